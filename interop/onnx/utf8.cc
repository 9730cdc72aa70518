#include "interop/onnx/utf8.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

namespace lacuna::interop {

bool is_utf8(std::string_view text) try {
  return std::ranges::all_of(text, isascii) || !nlohmann::json(text).dump().empty();
} catch (const nlohmann::json::type_error&) {
  return false;
}

std::string as_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  std::string escaped;
  for (const unsigned char byte : text)
    escaped += isascii(byte) != 0 ? fmt::format("{:c}", byte) : fmt::format("%{:02X}", byte);
  return escaped;
}

}  // namespace lacuna::interop

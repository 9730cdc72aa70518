#include "interop/onnx/utf8.h"

#include <fmt/format.h>
#include <lacuna/io/plain_text.h>

#include <cctype>

namespace lacuna::interop {

std::string as_utf8(std::string_view text) {
  if (io::is_utf8(text)) return std::string(text);
  std::string escaped;
  for (const unsigned char byte : text)
    escaped += isascii(byte) != 0 ? fmt::format("{:c}", byte) : fmt::format("%{:02X}", byte);
  return escaped;
}

}  // namespace lacuna::interop

#include "flag_names.h"

#include <lacuna/models/option_names.h>

#include <algorithm>

namespace lacuna::cli {

std::string with_flag_names(std::string_view message) {
  return models::with_option_names(message, [](std::string_view name, std::string_view value) -> std::string {
    if (name == "data") return "DATA";
    if (name == "header") return "--no-header";
    std::string flag = "--" + std::string(name);
    std::ranges::replace(flag, '_', '-');
    return value.empty() ? flag : flag + ' ' + std::string(value);
  });
}

}  // namespace lacuna::cli

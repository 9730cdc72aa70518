#include "flag_names.h"

#include <lacuna/models/option_names.h>

#include <algorithm>

namespace lacuna::cli {

std::string flag_name(std::string_view option) {
  if (option == "data") return "DATA";
  std::string flag = "--" + std::string(option.substr(0, option.find_last_not_of('_') + 1));
  std::ranges::replace(flag, '_', '-');
  return flag;
}

std::string with_flag_names(std::string_view message) {
  return models::with_option_names(message, [](std::string_view name, std::string_view value) -> std::string {
    if (name == "header") return "--no-header";
    return value.empty() ? flag_name(name) : flag_name(name) + ' ' + std::string(value);
  });
}

}  // namespace lacuna::cli

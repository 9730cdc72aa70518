// The library's messages name options, and the command's name flags.
#pragma once

#include <string>
#include <string_view>

namespace lacuna::cli {

/// Turns hash_rows into --hash-rows.
std::string flag_name(std::string_view option);
/// Turns {.hash_rows} into --hash-rows, {.task = Task::REGRESSION} into --task regression, and so on.
std::string with_flag_names(std::string_view message);

}  // namespace lacuna::cli

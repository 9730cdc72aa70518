// The names of options and of their values, for a program that takes them as text, as the command does.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

namespace lacuna::models {

// These are in the order of io::Task, io::Format and distributed::Algorithm. A value that `train` does not take has no
// name. The other enumerations have their names beside them.
inline constexpr std::array<std::string_view, 5> kTaskNames{"binary", "regression", "multiclass", "", "ranking"};
inline constexpr std::array<std::string_view, 3> kFormatNames{"csv", "libsvm", "libffm"};
inline constexpr std::array<std::string_view, 5> kAllreduceNames{"auto", "allgather", "doubling", "partition", "dense"};

/// Replaces each option of the ready-made models that a message names. For {.task = Task::RANKING}, `rename` is given
/// "task" and "ranking". For {.hash_rows}, the value is empty.
std::string with_option_names(std::string_view message,
                              const std::function<std::string(std::string_view name, std::string_view value)>& rename);

}  // namespace lacuna::models

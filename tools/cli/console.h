// Results go to standard output, and everything else to standard error.
#pragma once

#include <string>
#include <string_view>

namespace lacuna::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

/// Writes and flushes. Throws if that fails: a full disk must not pass for a short result.
void print_result(std::string_view text);
/// One line. A failure is ignored, since there is nowhere left to tell of it.
void print_progress(std::string_view line);
/// The same, with no line end.
void write_progress(std::string_view text);

/// A user's text for a message: in double quotes, with control characters escaped.
std::string in_quotes(std::string_view text);

/// A cell of delimited text, in quotes if it needs them.
std::string delimited_cell(std::string_view text, char delimiter);

}  // namespace lacuna::cli

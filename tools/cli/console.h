// Results go to standard output, and everything else to standard error.
#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna::cli {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

/// Writes and flushes. Throws if that fails: a full disk must not pass for a short result.
void print_result(std::string_view text);
/// One line. A failure is ignored, since there is nowhere left to tell of it.
void print_progress(std::string_view line);
/// The same, with no line end.
void write_progress(std::string_view text);
void print_notes(const std::vector<std::string>& notes);
/// Under mpirun, every rank but one mutes its progress.
void mute_progress(bool muted);

/// The message, in words that a user can act on.
std::string cause_of(const std::exception& error);

}  // namespace lacuna::cli

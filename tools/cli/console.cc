#include "tools/cli/console.h"

#include <lacuna/graph/error.h>

#include <cerrno>
#include <cstdio>
#include <new>
#include <string>
#include <system_error>

#include "graph/system/limits.h"

namespace lacuna::cli {
namespace {

/// Like the stream that it governs, it belongs to the process.
bool progress_is_muted = false;

}  // namespace

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  throw Error("cannot write to standard output: " + std::generic_category().message(errno));
}

void mute_progress(bool muted) { progress_is_muted = muted; }

void write_progress(std::string_view text) {
  if (!progress_is_muted) std::fwrite(text.data(), 1, text.size(), stderr);
}

void print_progress(std::string_view line) { write_progress(std::string(line) + '\n'); }

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) print_progress("note: " + note);
}

std::string cause_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) == nullptr) return error.what();
  return "out of memory; " + detail::describe_memory_limit();
}

}  // namespace lacuna::cli

#include "console.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace lacuna::cli {

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  throw Error("cannot write to standard output: " + std::generic_category().message(errno));
}

void write_progress(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void print_progress(std::string_view line) { write_progress(std::string(line) + '\n'); }

std::string in_quotes(std::string_view text) { return fmt::format("{:?}", text); }

std::string delimited_cell(std::string_view text, char delimiter) {
  if (text.find_first_of(std::string{delimiter, '\r', '\n', '"'}) == std::string_view::npos) return std::string(text);
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace lacuna::cli

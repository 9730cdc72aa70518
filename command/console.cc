#include "console.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace lacuna::cli {

void print_data(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() && std::fflush(stdout) == 0) return;
  throw Error("cannot write to standard output: " + std::generic_category().message(errno));
}

void draw_progress(std::string_view bytes) { std::fwrite(bytes.data(), 1, bytes.size(), stderr); }

void print_result(std::string_view text) { print_data(io::as_plain_text(text, io::TextPlace::MESSAGE)); }

void write_progress(std::string_view text) { draw_progress(io::as_plain_text(text, io::TextPlace::MESSAGE)); }

void print_progress(std::string_view line) { write_progress(std::string(line) + '\n'); }

std::string in_quotes(std::string_view text) { return fmt::format("{:?}", text); }

std::string Names::plain(std::string_view text, io::TextPlace place) {
  if (is_raw_) return std::string(text);
  std::string shown = io::as_plain_text(text, place);
  if (has_changed_one_ || shown == text) return shown;
  has_changed_one_ = true;
  print_progress(
      fmt::format("note: ids and names that a spreadsheet or a terminal would act on are escaped, such as {}; --raw "
                  "prints them as they are",
                  in_quotes(text)));
  return shown;
}

std::string Names::cell(std::string_view text, char delimiter) {
  std::string shown = plain(text, io::TextPlace::CELL);
  const auto needs_quotes = [&](char letter) {
    return letter == delimiter || letter == '\r' || letter == '\n' || letter == '"';
  };
  if (std::ranges::none_of(shown, needs_quotes)) return shown;
  std::string quoted = "\"";
  for (const char letter : shown) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

}  // namespace lacuna::cli

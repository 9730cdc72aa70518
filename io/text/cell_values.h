// What texts mean as numbers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "graph/system/message.h"
#include "io/text/text.h"
#include "io/text/text_source.h"

namespace lacuna::io {

/// How data frames and databases write a missing value.
inline constexpr auto kMissingSpellings = std::to_array<std::string_view>(
    {"", "NA", "N/A", "#N/A", "<NA>", "NaN", "-nan", "NULL", "None", "\\N", "?", "-", "."});
/// True for one of those, in any letter case.
bool is_missing(std::string_view text);
/// Parses a number whose decimal mark is a point or a comma.
std::optional<double> to_number(std::string_view text);
/// Rounds to a float. A number that is too large becomes an infinity.
float to_float(double number);

/// True for 1,234 and 1.234, but not for 1,23 or 0,123 or 1234,567.
bool may_group_thousands(std::string_view text);
/// True for digits with an optional sign.
bool is_whole_number(std::string_view text);
/// The number that one to nine digits stand for, or nothing for any other text. Most numbers in a log are such counts.
[[gnu::always_inline]] inline std::optional<int32_t> short_count(std::string_view text) {
  if (text.empty() || text.size() > 9) return std::nullopt;
  const uint32_t ninth = text.size() == 9 ? text[0] - '0' : 0;
  text.remove_prefix(text.size() / 9);
  // The last eight digits are checked and converted together, as the bytes of one integer.
  constexpr uint64_t kEachByte = 0x0101010101010101;
  uint64_t digits = (as_word(text) ^ '0' * kEachByte) << 8 * (8 - text.size());
  if (ninth > 9 || ((digits | (digits + 6 * kEachByte)) & 0xF0 * kEachByte) != 0) return std::nullopt;
  digits = (10 * digits + (digits >> 8)) & 0x00FF00FF00FF00FF;
  digits = (100 * digits + (digits >> 16)) & 0x0000FFFF0000FFFF;
  return static_cast<int32_t>(100'000'000 * ninth + static_cast<uint32_t>(10'000 * digits + (digits >> 32)));
}

struct Cell {
  /// Throws "path:line: column "name": "text" problem".
  [[noreturn]] void fail(std::string_view problem) const;

  const TextBlock& block;
  int64_t line;
  const std::string& column;
  std::string_view text;
};

/// Reads the numbers of one column of one file. Whether a comma is a decimal mark may be known only at the file's end.
class NumberReader {
 public:
  /// Returns the cell's number, or NaN if the number is missing. Any other text throws an error that ends with
  /// `advice`.
  float read(const Cell& cell, std::string_view advice);
  /// Forgets what it has seen.
  void clear() {
    point_.line = comma_.line = 0;
    mark_is_decimal_ = false;
  }
  bool has_comma() const { return comma_.line != 0; }
  bool has_point() const { return point_.line != 0; }
  /// True if `finish` would throw now, but a number further down could still show that the commas are decimal marks.
  bool is_undecided(char delimiter) const {
    return has_comma() && point_.line == 0 && !mark_is_decimal_ && delimiter != ';';
  }
  /// Adds what `later` saw in a later part of the same file.
  void append(const NumberReader& later);
  void write(detail::Message& message) const;
  /// Reads what `write` wrote in a part of the file that has `lines_before` lines before it.
  static NumberReader read(detail::Reader& message, int64_t lines_before);
  /// Throws if a comma may separate thousands. Returns a note if the meaning of a comma or a point had to be guessed.
  std::optional<std::string> finish(const std::string& path, const std::string& column, char delimiter) const;

 private:
  struct Sighting {
    std::string text{};
    int64_t line = 0;
  };
  Sighting point_;
  Sighting comma_;
  bool mark_is_decimal_ = false;
};

}  // namespace lacuna::io

// Small helpers for text that came from a user's file, and so may hold any bytes.
#pragma once

#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lacuna::io {

/// For messages: in double quotes, with control characters escaped, and cut short if it is long.
std::string quote(std::string_view text);
/// The first few, quoted, with commas between them.
std::string quote_list(std::span<const std::string> texts);
/// "1 row", "2 rows".
std::string counted(int64_t count, std::string_view noun);

/// `trim` without its quick test for texts that need no trimming.
std::string_view trim_ends(std::string_view text);
/// Without the spaces, tabs and no-break spaces at either end.
inline std::string_view trim(std::string_view text) {
  // As signed bytes, those of a no-break space are below a space too.
  const auto may_be_space = [](char letter) { return static_cast<signed char>(letter) <= ' '; };
  return !text.empty() && (may_be_space(text.front()) || may_be_space(text.back())) ? trim_ends(text) : text;
}
/// Compares ASCII letters in either case.
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words);

/// The number that is the whole of `text`, if it is one that fits.
template <class Number>
std::optional<Number> parse(std::string_view text) {
  Number number{};
  const std::from_chars_result result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc{} || result.ptr != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace lacuna::io

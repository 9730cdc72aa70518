// Small helpers for text that came from a user's file, and so may hold any bytes.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lacuna::io {

/// Formats a text for a message: in double quotes, with control characters escaped, and cut short if the text is long.
std::string quote(std::string_view text);
/// Quotes the first few texts, and joins them with commas.
std::string quote_list(std::span<const std::string> texts);
/// "1 row", "2 rows".
std::string counted(int64_t count, std::string_view noun);

/// `trim` without its quick test for texts that need no trimming.
std::string_view trim_ends(std::string_view text);
/// Removes the spaces, tabs and no-break spaces at both ends.
inline std::string_view trim(std::string_view text) {
  // As signed values, the bytes of a no-break space are also below a space.
  const auto may_be_space = [](char letter) { return static_cast<signed char>(letter) <= ' '; };
  return !text.empty() && (may_be_space(text.front()) || may_be_space(text.back())) ? trim_ends(text) : text;
}
inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
/// True if `text` equals one of `words`, ignoring the case of ASCII letters.
bool is_one_of(std::string_view text, std::initializer_list<std::string_view> words);

/// A text of one to eight bytes as a little-endian integer. Nothing is read past the text, and no loop depends on its
/// length, which a processor could not predict.
[[gnu::always_inline]] inline uint64_t as_word(std::string_view text) {
  const auto part_at = [&]<class Part>(Part part, size_t at) {
    std::memcpy(&part, text.data() + at, sizeof part);
    return uint64_t{part} << 8 * at;
  };
  if (text.size() >= 4) return part_at(uint32_t{}, 0) | part_at(uint32_t{}, text.size() - 4);
  return part_at(uint8_t{}, 0) | part_at(uint8_t{}, text.size() / 2) | part_at(uint8_t{}, text.size() - 1);
}

/// Parses all of `text` as a number. Returns nothing if the text is not a number, or does not fit in `Number`.
template <class Number>
std::optional<Number> parse(std::string_view text) {
  Number number{};
  const std::from_chars_result result = std::from_chars(text.data(), text.data() + text.size(), number);
  if (result.ec != std::errc{} || result.ptr != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace lacuna::io

// One value, one key. A cell becomes its canonical value here, before a vocabulary, a hash or a key sees it.
// docs/file-formats.md is the specification: stored models depend on every rule.
#pragma once

#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <forward_list>
#include <string>
#include <string_view>

#include "io/text/dates.h"
#include "io/text/text.h"

namespace lacuna::io {

/// What a column is known to hold, as far as that changes what its texts mean.
struct ValueRules {
  /// IDS come back to the user, as in a recommendation, so only their whole numbers and UUIDs are rewritten. Among
  /// NUMBERS and DATES, every spelling of a missing value is the empty text.
  enum class Holds { ANYTHING, IDS, NUMBERS, DATES };

  Holds holds = Holds::ANYTHING;
  /// True for codes such as the versions 3.1 and 3.10, whose decimals stay as they are.
  bool keeps_decimals = false;
  DateOrder order = DateOrder::UNKNOWN;
};

/// Thrown for a text that could stand for several values. The message goes after the quoted text.
class UnclearValue : public Error {
 public:
  using Error::Error;
};

inline constexpr const char* kRoundedId =
    "is an id that a float has rounded, so it may stand for several; keep ids as integers or texts";

/// `canonical` without its quick test.
[[gnu::noinline]] std::string_view rewritten(std::string_view text, const ValueRules& rules,
                                             std::forward_list<std::string>& spare);

/// True for a text that no rule changes. Most cells are digits or words, in an order that no branch could predict. So
/// their letters are tested all at once. The text may not be empty.
[[gnu::always_inline]] inline bool is_plain(std::string_view text, ValueRules::Holds holds) {
  // For the low five bits of two letters, a bit for each third letter with which they start a name that has a meaning.
  static constexpr auto kNames = [] {
    std::array<uint32_t, size_t{32} * 32> thirds{};
    for (std::string_view names = "trufaljanfebmaraprmayjunjulaugsepoctnovdecmontuewedthufrisatsun"; !names.empty();
         names.remove_prefix(3))
      thirds[names[0] % 32 * 32 + names[1] % 32] |= 1U << names[2] % 32;
    return thirds;
  }();
  constexpr uint64_t kEachByte = 0x0101010101010101;
  const size_t size = text.size(), part = std::min(size, sizeof(uint64_t));
  const uint64_t head = as_word({text.begin(), text.begin() + part}),
                 high_bits = 0x80 * kEachByte >> 8 * (sizeof(uint64_t) - part);
  const auto marks_in = [&](uint64_t word) { return ((word - '0' * kEachByte) | word) & high_bits; };
  const auto letters_in = [&](uint64_t word) { return (word + (0x7F - '9') * kEachByte) & high_bits; };
  if (holds != ValueRules::Holds::NUMBERS) {
    const bool is_name = (kNames[head % 32 * 32 + (head >> 8) % 32] >> (head >> 16) % 32) % 2 != 0;
    // Codes are tested first, since whether a hexadecimal one starts with a letter cannot be predicted.
    if (!is_name && size == part && marks_in(head) == 0) return true;
    if (!is_name && static_cast<signed char>(head) > '9' && static_cast<signed char>(text.back()) > 0 && size < 36)
      return true;
  }
  const uint64_t tail = as_word({text.end() - part, text.end()});
  return size <= 2 * part && (marks_in(head) | letters_in(head) | marks_in(tail) | letters_in(tail)) == 0;
}

/// The one spelling of a truth value, a number, a date or a UUID. Any other text stays as it is. The text must have
/// been trimmed. A text that is no part of the input is kept in `spare`.
[[gnu::always_inline]] inline std::string_view canonical(std::string_view text, const ValueRules& rules,
                                                         std::forward_list<std::string>& spare) {
  if (text.empty() || (rules.holds != ValueRules::Holds::DATES && is_plain(text, rules.holds))) return text;
  return rewritten(text, rules, spare);
}

/// The number that a cell among NUMBERS stands for, or its seconds among DATES. NaN if it has none.
[[gnu::noinline]] float amount_of(std::string_view text, const ValueRules& rules);
/// The seconds of a cell among DATES, which a float would round to minutes. NaN if it has none.
double seconds_of(std::string_view text, const ValueRules& rules);

/// A canonical value without its time of day, if it is a date that has one.
inline std::string_view day_of(std::string_view value) {
  return value.size() > 10 && value[4] == '-' && value[7] == '-' && value[10] == ' ' ? value.substr(0, 10) : value;
}

}  // namespace lacuna::io

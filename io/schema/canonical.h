// One value, one key. A cell becomes its canonical value here, before a vocabulary, a hash or a key sees it.
// docs/file-formats.md is the specification: stored models depend on every rule.
#pragma once

#include <lacuna/graph/error.h>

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
std::string_view rewritten(std::string_view text, const ValueRules& rules, std::forward_list<std::string>& spare);

/// The one spelling of a truth value, a number, a date or a UUID. Any other text stays as it is. The text must have
/// been trimmed. A text that is no part of the input is kept in `spare`.
[[gnu::always_inline]] inline std::string_view canonical(std::string_view text, const ValueRules& rules,
                                                         std::forward_list<std::string>& spare) {
  if (text.empty()) return text;
  if (text.size() > sizeof(uint64_t)) return rewritten(text, rules, spare);
  // Most cells are a few digits or letters, in an order that no branch could predict. So they are tested all at once.
  constexpr uint64_t kEachByte = 0x0101010101010101;
  const uint64_t word = as_word(text), used = ~uint64_t{0} >> 8 * (sizeof(uint64_t) - text.size());
  const uint64_t marks = ((word - '0' * kEachByte) | word) & 0x80 * kEachByte & used;
  const uint64_t above_nine = (word + (0x7F - '9') * kEachByte) & 0x80 * kEachByte & used;
  constexpr uint64_t kTrue = 0x65757274, kFalse = 0x65736C6166;
  const uint64_t lower = (word | ' ' * kEachByte) & used;
  const bool is_plain = rules.holds == ValueRules::Holds::DATES     ? false
                        : rules.holds == ValueRules::Holds::NUMBERS ? (marks | above_nine) == 0
                                                                    : marks == 0 && lower != kTrue && lower != kFalse;
  return is_plain ? text : rewritten(text, rules, spare);
}

/// The number that a cell among NUMBERS stands for, or its seconds among DATES. NaN if it has none.
float amount_of(std::string_view text, const ValueRules& rules);

}  // namespace lacuna::io

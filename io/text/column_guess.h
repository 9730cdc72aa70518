// Guessing what a column holds, from some of its cells.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "io/text/dates.h"

namespace lacuna::io {

enum class Content {
  TEXT,
  /// The numbers could be ids or amounts, and the file cannot say which.
  WHOLE_NUMBERS,
  /// Nearly every cell that is not missing looks like a number, and one is not whole.
  REAL_NUMBERS
};

class ContentGuess {
 public:
  /// If `by_value` is false, a number with a decimal mark or a signed exponent never counts as whole.
  explicit ContentGuess(bool by_value = false) : by_value_(by_value) {}

  void see(std::string_view text);
  /// Counts a cell that is neither a number nor a date, whatever it looks like.
  void see_other() { ++other_; }
  Content content() const;
  /// Set if nearly every cell that is not missing is a date or a time, and the cells show which part is the day.
  std::optional<DateOrder> date_order() const;

 private:
  bool by_value_;
  int64_t whole_ = 0;
  int64_t real_ = 0;
  int64_t other_ = 0;
  /// For each DateOrder, the cells that can be read in it.
  std::array<int64_t, 3> dates_{};
};

}  // namespace lacuna::io

// Guessing what a column holds, from some of its cells.
#pragma once

#include <cstdint>
#include <forward_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/parse/source.h"
#include "io/schema/schema.h"
#include "io/text/csv.h"
#include "io/text/dates.h"

namespace lacuna::io {

enum class Content {
  TEXT,
  /// The numbers could be ids or amounts, and the file cannot say which.
  WHOLE_NUMBERS,
  /// Nearly every cell that is not missing looks like a number, and one is not whole.
  REAL_NUMBERS,
  DATES,
  /// Dates such as 03/04/2025, none of which shows which part is the day.
  UNCLEAR_DATES
};

inline constexpr int64_t kSampledRows = 10'000;

/// The first cells of a column. It borrows their texts.
class ColumnSample {
 public:
  void see(std::string_view text);
  /// For a table's cell, in which a comma is no decimal mark.
  void see_typed(std::string_view text);
  /// `texts` keeps the copies of the other sample's cells.
  void see_copies(const ColumnSample& other, std::forward_list<std::string>& texts);

  /// Each of these looks at all the cells again.
  Content content() const;
  DateOrder date_order() const;
  /// The given separator or, if that is the default and the lists never have it, the likeliest other one.
  char separator(char given) const;
  bool has(char letter) const;
  /// True if the cells are lists whose items come again in other lists, or are all in brackets.
  bool holds_lists(char given_separator) const;
  /// True if the cells have several words each, and are too varied to be categories.
  bool holds_sentences() const;
  /// The finest part of a time that the cells have: WHOLE if they have no date, and WEEKDAY if they have no hour.
  TimePart finest_part() const;
  /// An item such as the version 3.10, if others have more or fewer decimals. No program writes amounts in that way.
  std::optional<std::string_view> code_with_decimals(char separator) const;
  /// True if each cell is 0, 1, -1 or a word for those.
  bool holds_signals() const;

  /// Those that are not missing.
  const std::vector<std::string_view>& cells() const { return cells_; }

 private:
  std::vector<std::string_view> cells_;
  bool has_decimal_commas_ = true;
};

/// The cells of some columns in the first rows of a block. It borrows the block.
class FirstCells {
 public:
  enum class BadRows { REFUSED, SKIPPED };

  FirstCells(const CsvHead& head, const RawBlock& top, std::span<const size_t> columns, BadRows bad_rows,
             int64_t most_rows = kSampledRows);
  /// By position in the file. The sample is empty if the column was not asked for. Of a table's lists, it has the
  /// items.
  const ColumnSample& of(size_t column) const { return samples_[column]; }

 private:
  std::vector<ColumnSample> samples_;
  std::optional<CsvRows> rows_;
  std::forward_list<std::string> texts_;
};

}  // namespace lacuna::io

// What a column's texts mean as numbers or as labels.
#pragma once

#include <vector>

#include "io/text_table.h"

namespace lacuna::io {

enum class Content {
  TEXT,
  /// Every cell is a whole number or is missing: ids or amounts, and the file cannot say which.
  WHOLE_NUMBERS,
  /// Nearly every cell that is not missing looks like a number, and one has a decimal mark or a signed exponent.
  REAL_NUMBERS
};

Content guess_content(const TextColumn& column);

/// The number that each of the column's distinct texts stands for: NaN for an empty cell and for NA, null and their
/// like. The decimal mark is a point or a comma. Throws for any other text, and where a comma may separate thousands.
std::vector<double> read_numbers(const TextTable& table, const TextColumn& column);

/// 0 or 1 for each row, from 0/1, -1/+1, false/true or no/yes. Throws for anything else, or unless both classes occur.
std::vector<float> read_labels(const TextTable& table, const TextColumn& column);

}  // namespace lacuna::io

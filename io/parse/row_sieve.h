// Taking the bad rows out of a stream's blocks. Whether a row is bad does not depend on where the blocks end.
#pragma once

#include <functional>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include "io/parse/parsed_block.h"

namespace lacuna::io {

/// The largest magnitudes that a good row may have.
struct RowLimits {
  /// Only for a regression.
  float label = std::numeric_limits<float>::infinity();
  float weight = std::numeric_limits<float>::infinity();
};

/// Sifts the blocks of one file, which must come in order.
class RowSieve {
 public:
  /// `check_class` throws for the cell of a label that names no class. While the classes are unknown it is empty, and
  /// a quoted cell is then never taken for several rows.
  RowSieve(const FileLayout& layout, RowLimits limits, std::function<void(const Cell&)> check_class = {})
      : layout_(layout), limits_(limits), check_class_(std::move(check_class)) {}

  /// A quick test of a parsed block, which does not look at the classes. If it fails, the block must be sifted.
  bool passes(const ParsedBlock& block);
  /// Moves the bad rows to `block.text.bad_rows`, in order, and parses the others again.
  void sift(ParsedBlock& block);

 private:
  void sift_text(TextBlock& block);
  void sift_table(ParsedBlock& block);
  /// Parses some text into `row_`, and returns why it is bad, or nothing.
  std::optional<std::string> fault_of(const TextBlock& file, std::string_view text, int64_t line);
  /// The same for the row that `row_` has been given.
  std::optional<std::string> fault_of_row();
  void check_numbers() const;
  /// True if most lines of a row are good rows by themselves, once the first line has lost its quotes.
  bool is_several_rows(const TextBlock& file, std::string_view text);
  /// Remembers the decimal marks of good rows.
  void accept(const ParsedBlock& rows);

  const FileLayout& layout_;
  RowLimits limits_;
  std::function<void(const Cell&)> check_class_;
  /// Labels that `check_class_` has taken.
  std::set<std::string, std::less<>> classes_;
  /// As `ParsedBlock::numbers`, for all the good rows so far.
  std::vector<NumberReader> numbers_;
  ParsedBlock row_;
};

}  // namespace lacuna::io

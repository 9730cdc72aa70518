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
  /// If the very first label is beyond `label` but within this, the labels are known to have moved there.
  float first_label = 0;
  /// For the further labels, if any.
  std::vector<float> more_labels{};
};

/// Sifts the blocks of one file, which must come in order.
class RowSieve {
 public:
  /// Throws for the cell of a label that names no class, unless it `may_be_new` and the task can gain one.
  using ClassCheck = std::function<void(size_t label, const Cell& cell, bool may_be_new)>;

  /// While the classes are unknown, `check_class` is empty, and a quoted cell is then never taken for several rows.
  RowSieve(const FileLayout& layout, RowLimits limits, ClassCheck check_class = {})
      : layout_(layout), limits_(std::move(limits)), check_class_(std::move(check_class)) {}

  /// A quick test of a parsed block, which does not look at the classes. If it fails, the block must be sifted.
  bool passes(const ParsedBlock& block);
  /// Call it with a block that is not sifted. It remembers the decimal marks of good rows.
  void accept(const ParsedBlock& rows);
  /// The limit of the labels rises when many in a row are beyond it, since they have then moved there.
  RowLimits limits() const { return limits_; }
  /// Moves the bad rows to `block.text.bad_rows`, in order, and parses the others again.
  void sift(ParsedBlock& block);

 private:
  void sift_text(TextBlock& block);
  void sift_table(ParsedBlock& block);
  /// Parses some text into `row_`, and returns why it is bad, or nothing.
  std::optional<std::string> fault_of(const TextBlock& file, std::string_view text, int64_t line,
                                      bool may_be_new = true);
  /// The same for the row that `row_` has been given.
  std::optional<std::string> fault_of_row(bool may_be_new = true);
  void check_numbers() const;
  void check_label(size_t label, bool may_be_new);
  /// True if most lines of a row are good rows by themselves, once the first line has lost its quotes.
  bool is_several_rows(const TextBlock& file, std::string_view text);
  /// Call it with each bad row, while `row_` has that row.
  void follow_labels();
  void make_room_for(float label);

  const FileLayout& layout_;
  RowLimits limits_;
  ClassCheck check_class_;
  /// For each label, the texts that `check_class_` has taken.
  std::vector<std::set<std::string, std::less<>>> classes_{layout_.labels.size()};
  /// As `ParsedBlock::numbers`, for all the good rows so far.
  std::vector<NumberReader> numbers_;
  /// The sizes of the latest labels, as far back as all are beyond the limit.
  std::vector<float> huge_labels_;
  ParsedBlock row_;
};

}  // namespace lacuna::io

// Taking one file through parsing, block by block, on all the threads of the current arena.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/parse/parsed_block.h"

namespace lacuna::io {

/// Finds gaps. A gap is an empty row, which could be either filler or a row of missing values. A wrong guess would pair
/// every later prediction with the wrong row. A file without labels may therefore have no gap before a row.
class GapFinder {
 public:
  void add(const ParsedBlock& block);
  /// Throws if a gap has a row after it. `rows_follow` says that more rows come after those that were added.
  void refuse_any(const TextBlock& file, bool rows_follow) const;

 private:
  /// `gap_` is the line of the first gap that has a row after it. `open_gap_` is the line of the first gap that has no
  /// row after it yet.
  int64_t gap_ = 0;
  int64_t open_gap_ = 0;
  int64_t last_line_ = 0;
};

/// Notices a regression's label that dwarfs all the others, as a total under the rows does.
class OutlierFinder {
 public:
  void add(float label, int64_t line);
  void write(detail::Message& message) const { message.put(largest_); }
  void append(detail::Reader& message, int64_t lines_before);
  std::optional<std::string> note(const TextBlock& file) const;

 private:
  struct Label {
    double value = 0;
    int64_t line = 0;
  };
  /// The two of the largest magnitude, in descending order.
  std::array<Label, 2> largest_{};
};

/// What is known of a file only once its blocks have been seen in order.
class FileTally {
 public:
  FileTally(const FileLayout& layout, std::string path)
      : layout_(layout), file_{.path = std::move(path), .is_table = layout.is_table()} {}

  /// Throws for a gap, and for a column that has both decimal commas and decimal points.
  void add(const ParsedBlock& block);
  /// True while the rest of the file may yet show that some numbers so far were misread.
  bool is_undecided() const;
  void write(detail::Message& message) const;
  /// Adds what `write` wrote in a later part of the file, which has `lines_before` lines before it. Gaps are left out.
  void append(detail::Reader& message, int64_t lines_before);
  /// Throws if the file must be refused. Otherwise adds to `notes` what the user should know about the file.
  void finish(bool is_last_file, std::vector<std::string>& notes) const;

 private:
  std::optional<std::string> finish_numbers(size_t reader) const;
  void note_other_columns(std::vector<std::string>& notes) const;

  const FileLayout& layout_;
  TextBlock file_;
  std::vector<NumberReader> numbers_;
  GapFinder gaps_;
  OutlierFinder outliers_;
  int64_t empty_rows_ = layout_.head ? layout_.head->empty_rows : 0;
  int64_t repeated_headers_ = 0;
  int64_t suspect_quote_ = 0;
  int64_t in_unseen_fields_ = 0;
};

/// The stages that each block goes through after it is parsed, in this order. Any stage may be empty.
struct BlockStages {
  using Stage = std::function<void(ParsedBlock&)>;

  /// Runs on any thread, and only if parsing succeeded. An exception from this stage is kept in the block's `error`.
  Stage prepare{};
  /// Runs on one block at a time, in the file's order. This stage must rethrow the block's `error`.
  Stage number{};
  /// Runs on any thread.
  Stage place{};
  /// Runs on one block at a time, in the file's order.
  Stage store{};
};

void run_blocks(Source& source, const FileLayout& layout, const BlockStages& stages);

/// One for each label that is read.
std::vector<LabelTexts> label_texts_for(const detail::SchemaData& schema, const Extras& extras);
/// Sets the block's labels to the numbers that `texts` gives their texts, and then rethrows the block's `error`.
/// The labels end at the row that failed, so the error that is thrown is the first in the file.
void number_labels(ParsedBlock& block, std::span<LabelTexts> texts);

/// Gives blocks their final labels, under a schema whose classes are known.
class LabelFinisher {
 public:
  /// With `takes_new_classes`, a multiclass first label gains each class that comes, unless the user has listed them.
  LabelFinisher(const detail::SchemaData& schema, const Extras& extras, bool takes_new_classes = false)
      : schema_(schema),
        extras_(extras),
        grows_(takes_new_classes && schema.task == Task::MULTICLASS && !schema.has_listed_classes) {}

  /// Throws if the block has a bad row, and then has gained no class. The next block may still be given.
  void finish(ParsedBlock& block);
  /// Throws unless the cell suits the label, or `may_be_new` and can become a class of it.
  void check(size_t label, const Cell& cell, bool may_be_new) const;
  /// Those of the first label.
  const Classes& classes() const { return labels_[0].classes; }

 private:
  const detail::SchemaData& schema_;
  const Extras& extras_;
  const bool grows_;
  std::vector<LabelColumn> labels_ = schema_.labels();
  std::vector<LabelTexts> texts_ = label_texts_for(schema_, extras_);
  /// For each label, the value of each of its texts so far.
  std::vector<std::vector<float>> values_ = std::vector<std::vector<float>>(texts_.size());
};

/// "a.csv" or "a.csv and 2 more", for notes and errors.
std::string name_of_files(const std::vector<std::string>& paths);

/// Notices when a file is read as having no header, but its first line looks like one.
class HeaderSuspicion {
 public:
  explicit HeaderSuspicion(const detail::SchemaData& schema) : schema_(schema) {}

  /// Call it with each encoded block.
  void add(const ParsedBlock& block);
  void add_row(std::span<const int32_t> ids);
  void note(const std::string& name, std::vector<std::string>& notes) const;

 private:
  const detail::SchemaData& schema_;
  /// For each of the first two rows, true if none of the row's values was seen in training.
  std::vector<bool> is_all_unseen_;
};

}  // namespace lacuna::io

// Taking one file through parsing, block by block, on all the threads of the current arena.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/features/parsed_block.h"

namespace lacuna::io {

/// Finds gaps: empty rows that may as well be rows of missing values. Whichever was meant, a wrong guess would pair
/// every later prediction with the wrong row, so files without labels may have no gap before a row.
class GapFinder {
 public:
  void add(const ParsedBlock& block);
  /// Throws if a gap has a row after it. `rows_follow` says that more rows come after those that were added.
  void refuse_any(const TextBlock& file, bool rows_follow) const;

 private:
  /// The lines of the first gap with a row after it, and of the first that has none yet.
  int64_t gap_ = 0;
  int64_t open_gap_ = 0;
  int64_t last_line_ = 0;
};

/// What is known of a file only once its blocks have been seen in order.
class FileTally {
 public:
  FileTally(const FileLayout& layout, std::string path) : layout_(layout), file_{std::move(path)} {}

  /// Throws for a gap, and for a column that has both decimal commas and decimal points.
  void add(const ParsedBlock& block);
  /// True while the rest of the file may yet show that some numbers so far were misread.
  bool is_undecided() const;
  /// Throws if the file is to be refused, and otherwise adds what the user should know about it.
  void finish(bool is_last_file, std::vector<std::string>& notes) const;

 private:
  std::optional<std::string> finish_numbers(size_t reader) const;

  const FileLayout& layout_;
  TextBlock file_;
  std::vector<NumberReader> numbers_;
  GapFinder gaps_;
  int64_t empty_rows_ = 0;
  int64_t suspect_quote_ = 0;
};

/// What happens to each block after it is parsed, in this order. Any may be empty.
struct BlockStages {
  using Stage = std::function<void(ParsedBlock&)>;

  /// On any thread, and only if parsing succeeded. What it throws is kept in the block's `error`.
  Stage prepare{};
  /// One block at a time, in the file's order. It must rethrow the block's `error`.
  Stage number{};
  /// On any thread.
  Stage place{};
  /// One block at a time, in the file's order.
  Stage store{};
};

void run_blocks(TextSource& source, const FileLayout& layout, const BlockStages& stages);

/// Reads the top of a file whose schema is known.
FileLayout layout_for(TextSource& source, const detail::SchemaData& schema, const Extras& extras);
/// Sets the block's `labels` to the numbers of its label texts, and then rethrows its `error`. The labels end at the
/// row that failed, so the error that is thrown is the first in the file.
void number_labels(ParsedBlock& block, const detail::SchemaData& schema, LabelTexts& texts);

/// "a.csv" or "a.csv and 2 more", for notes and errors.
std::string name_of_files(const std::vector<std::string>& paths);
/// Adds a note, if any of the columns' counts is above 0.
void note_unseen(const std::string& name, const detail::SchemaData& schema, std::span<const int64_t> counts,
                 std::string_view why, std::vector<std::string>& notes);

/// Notices when a file that is read without a header starts with one.
class HeaderSuspicion {
 public:
  /// Call it with each encoded block.
  void add(const ParsedBlock& block);
  void add_row(std::span<const int32_t> ids);
  void note(const std::string& name, const detail::SchemaData& schema, std::vector<std::string>& notes) const;

 private:
  /// For the first two rows, whether no value was seen in training.
  std::vector<bool> is_all_unseen_;
};

}  // namespace lacuna::io

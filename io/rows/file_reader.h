// From some files or tables to StoredRows, on one rank.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/parse/block_pipeline.h"
#include "io/rows/file_parts.h"
#include "io/rows/stored_rows.h"

namespace lacuna::io {

class FileReader {
 public:
  /// `growing` is `schema`, or null. `new_options` is set if the schema is new. The reader borrows the last two.
  FileReader(std::shared_ptr<const detail::SchemaData> schema, detail::SchemaData* growing, Extras extras,
             const SchemaOptions* new_options, const std::vector<std::string>& paths);

  /// Reads the next file whole.
  void read(Source& source, const FileLayout& layout, const std::string& path);
  /// `check` sees the head, if the file has one, before any row is read.
  void read(const std::string& path, const std::function<void(const CsvHead&)>& check = {});

  /// Collective. Reads this rank's parts in place of the whole files. Returns false, on every rank, if any rank met an
  /// error; the reader is then of no further use. A part does not know its line numbers, and may even start inside
  /// quotes. So only reading the files whole can tell whether the error is real, and where.
  bool read_parts(const detail::Ranks& ranks, const std::vector<FilePart>& parts);

  /// Collective after `read_parts`.
  std::shared_ptr<detail::StoredRows> finish();

 private:
  struct OpenPart;

  void read_blocks(Source& source, const FileLayout& layout, FileTally& tally);
  void number_column(size_t column, ParsedBlock& block);
  void number_texts(ParsedBlock& block);
  void store(ParsedBlock& block);
  /// Sets a label's classes in a new schema, and returns the class for each number that the label has.
  std::vector<float> label_values(size_t label);
  void finish_label(size_t label);

  void join_tallies(const OpenPart* first, OpenPart* last) const;
  void join_notes();
  void join_rows(const std::vector<std::vector<int32_t>>& label_numbers);

  /// Collective. Call it before the rows are encoded, which may drop companions.
  void take_unreadable_cells();
  void note_label_in_header() const;
  void note_header_in_rows() const;
  void note_rounded_numbers() const;
  void note_values_seen_once() const;
  void note_missing_ids() const;

  const std::shared_ptr<detail::StoredRows> rows_ = std::make_shared<detail::StoredRows>();
  const detail::SchemaData& schema_;
  detail::SchemaData* growing_;
  /// Its rows are right only if the schema does not grow.
  Schema fixed_;
  Extras extras_;
  const SchemaOptions* new_options_;
  const std::vector<std::string>& paths_;
  size_t files_left_;
  std::string name_;
  /// Set by `read_parts`.
  const detail::Ranks* ranks_ = nullptr;
  Codes codes_;
  /// Until `finish`, a class is its number here.
  std::vector<LabelTexts> label_texts_ = label_texts_for(schema_, extras_);
  /// A rank's labels and weights wait here until it has those of the ranks before it.
  std::deque<Spool<float>> own_labels_;
  Spool<float> own_weights_;
  UnknownTally unknown_;
  int64_t entries_ = 0;
  /// True if the first source is a table, whose header cannot be mistaken for a row.
  bool starts_with_table_ = open_table(paths_[0]) != nullptr;
};

}  // namespace lacuna::io

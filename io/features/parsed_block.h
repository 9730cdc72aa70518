// One block of a file on its way from text to codes.
#pragma once

#include <exception>
#include <optional>
#include <string_view>
#include <vector>

#include "io/features/stored_rows.h"
#include "io/text/cell_values.h"
#include "io/text/csv.h"

namespace lacuna::io {

/// Where one file has the schema's columns.
struct FileLayout {
  /// `head` is empty for LIBSVM and libffm.
  FileLayout(const detail::SchemaData& of, std::optional<CsvHead> csv_head, bool with_labels);

  char delimiter() const { return head ? head->delimiter : '\0'; }

  const detail::SchemaData& schema;
  std::optional<CsvHead> head;
  bool has_labels;
  std::vector<size_t> columns{};
  size_t label = 0;
  std::optional<size_t> weight{};
};

/// Its memory is kept from one block to the next.
struct ParsedBlock {
  /// A text that has yet to be numbered.
  struct Key {
    std::string_view text;
    /// Its hash, and then its code.
    uint32_t number;
    /// Its place in `ids` or, for a column with bags, in `entries`.
    uint32_t place;
  };

  /// Sets all below from `text`, but for the codes of the keys. It keeps what it would throw in `error`.
  void parse(const FileLayout& layout);
  /// Puts the keys' codes in their places.
  void place_codes(const detail::SchemaData& schema);

  TextBlock text;
  std::exception_ptr error;
  /// It owns the text of quoted cells.
  std::optional<CsvRows> csv;

  /// Of LIBSVM or libffm. A row with no features would then be a blank line.
  bool has_unlabelled_rows = false;
  std::vector<int64_t> lines;
  std::vector<int32_t> ids;
  std::vector<detail::StoredRows::BagEntry> entries;
  std::vector<int32_t> entry_columns;
  /// Counted from the block's first entry.
  std::vector<int64_t> entry_ends;
  /// By column.
  std::vector<std::vector<Key>> keys;
  /// One of these two, by the task.
  std::vector<std::string_view> label_texts;
  std::vector<float> labels;
  std::vector<float> weights;
  /// One for each column, then the label's and the weight's.
  std::vector<NumberReader> numbers;
};

}  // namespace lacuna::io

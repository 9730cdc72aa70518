// Where one file has the columns of a schema.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/parse/source.h"
#include "io/schema/schema.h"

namespace lacuna::io {

/// What to read besides the features.
struct Extras {
  /// The label and the weight, as far as the schema has them. Without this, an empty row may be refused.
  bool labels = false;
  /// The numeric columns' own numbers, even if the schema does not keep them.
  bool numbers = false;
  /// The name of a column whose texts are read as groups, or empty for none. In LIBSVM and libffm it can only be "qid".
  std::string group{};
  /// True to note the columns that the schema does not have.
  bool notes_other_columns = false;
};

/// The positions of the schema's columns in one file.
struct FileLayout {
  /// `csv_head` is empty for a text file of LIBSVM or libffm.
  FileLayout(const detail::SchemaData& of, std::optional<CsvHead> csv_head, Extras wanted);

  /// Sets `date_orders`, without moving on.
  void find_date_orders(Source& source);

  char delimiter() const { return head ? head->letter() : '\0'; }
  bool is_table() const { return head && head->is_table; }
  /// The name of the column that one of `ParsedBlock::numbers` reads.
  const std::string& name_of_numbers(size_t reader) const;

  const detail::SchemaData& schema;
  std::optional<CsvHead> head;
  Extras extras;
  std::vector<size_t> columns{};
  std::vector<size_t> vectors{};
  /// The labels that are read, and if there is a head their positions.
  std::vector<LabelColumn> labels{};
  std::vector<size_t> label_positions{};
  std::optional<size_t> weight{};
  std::optional<size_t> group{};
  /// All those positions, in ascending order.
  std::vector<size_t> used_positions{};
  /// For each of the schema's columns, the order that the file's own first dates show. It may be empty.
  std::vector<DateOrder> date_orders{};

 private:
  void find_named_columns();
  void find_sparse_columns();
};

/// What a schema says of the top of its files.
CsvHints hints_of(const detail::SchemaData& schema, bool has_labels);

/// Reads the top of a file whose schema is known.
FileLayout layout_for(Source& source, const detail::SchemaData& schema, const Extras& extras);

}  // namespace lacuna::io

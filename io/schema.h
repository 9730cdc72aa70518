// What a Schema holds. A feature is a column or a pair of columns. Each numbers its own values, and the features' rows
// follow one another in one table: the columns' first, then the crosses'.
#pragma once

#include <lacuna/io/dataset.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "io/csv.h"
#include "io/labels.h"
#include "io/vocabulary.h"

namespace lacuna::io {

inline constexpr int64_t kMaxCrossedColumns = 128;
inline constexpr int64_t kMaxTableRows = (int64_t{1} << 31) - 1;

enum class Encoding {
  VOCABULARY,
  BUCKETS,
  /// Any number of categories, each weighted by one over their number.
  MULTI,
  /// The indices and values of LIBSVM or libffm.
  SPARSE
};

struct ColumnFeature {
  bool is_bag() const { return encoding == Encoding::MULTI || encoding == Encoding::SPARSE; }
  /// How many table rows it has, unless the schema is hashed.
  int64_t size() const;
  /// What one of its own numbers stands for.
  std::string key(int32_t number) const;

  std::string name{};
  Encoding encoding = Encoding::VOCABULARY;
  Vocabulary values{};
  /// BUCKETS: ascending, and each a float. A number's bucket is the count of edges that are at or below it.
  std::vector<double> edges{};
  /// BUCKETS: a row after the buckets stands for a missing number.
  bool has_missing_row = false;
  /// A vocabulary that was guessed from whole numbers. It is not stored.
  bool may_be_amounts = false;
};

struct CrossFeature {
  /// Positions in `columns`.
  std::array<int32_t, 2> columns{};
  /// One row for each pair that occurred. A key is the bytes of two int32: each column's own number for its value.
  Vocabulary pairs{};
};

}  // namespace lacuna::io

namespace lacuna::detail {

struct SchemaData {
  /// The single-valued columns, which come before the others.
  int64_t single_columns() const;
  int64_t ids_per_example() const { return single_columns() + std::ssize(crosses); }
  /// The first row of each column, then of each cross, and last the table's end. For a hashed schema, only that end is
  /// set.
  std::vector<int64_t> first_rows() const;

  io::Format format = io::Format::CSV;
  /// For a file with no header, its number of columns; otherwise 0.
  int64_t unnamed_columns = 0;
  char multi_separator = '|';
  std::string label{};
  std::string weight{};
  io::Task task = io::Task::BINARY;
  io::Classes classes{};
  int64_t min_count = 1;
  /// 0 unless it is hashed.
  int64_t hash_rows = 0;
  std::vector<io::ColumnFeature> columns{};
  std::vector<io::CrossFeature> crosses{};
};

}  // namespace lacuna::detail

namespace lacuna::io {

/// Throws for options that no file could make right.
void check_schema_options(const SchemaOptions& options);

/// The features, with no values yet. The kind of a column is guessed from `sample`, the first rows.
detail::SchemaData plan_csv_schema(const SchemaOptions& options, const CsvHead& head, const TextBlock& sample,
                                   std::vector<std::string>& notes);
detail::SchemaData plan_sparse_schema(const SchemaOptions& options, Format format, const std::string& path);

}  // namespace lacuna::io

// From cells to rows of an embedding table. A feature is a column or a pair of columns, and gives each example one id.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "io/text_table.h"
#include "io/vocabulary.h"

namespace lacuna::io {

inline constexpr int64_t kMaxCrossedColumns = 128;
/// A model's limit: its table's rows times the weights in each.
inline constexpr int64_t kMaxWeights = (int64_t{1} << 31) - 1;

enum class Encoding { VOCABULARY, BUCKETS };

struct ColumnFeature {
  /// How many table rows it has.
  int64_t size() const;

  std::string name{};
  Encoding encoding = Encoding::VOCABULARY;
  /// VOCABULARY: one row for each.
  Vocabulary values{};
  /// BUCKETS: ascending. A number's bucket is the count of edges that are at or below it.
  std::vector<double> edges{};
  /// BUCKETS: a row after the buckets stands for a missing number.
  bool has_missing_row = false;
};

struct CrossFeature {
  /// Positions in `Schema::columns`.
  std::array<int32_t, 2> columns{};
  /// One row for each pair that occurred. A key is the bytes of two int32: each column's own number for its value.
  Vocabulary pairs{};
};

/// The features' rows follow one another in one table: the columns' first, then the crosses'.
struct Schema {
  int64_t feature_count() const { return std::ssize(columns) + std::ssize(crosses); }
  int64_t table_rows() const;
  std::vector<std::string> column_names() const;

  std::vector<ColumnFeature> columns{};
  std::vector<CrossFeature> crosses{};
};

struct SchemaOptions {
  /// Columns whose encoding is not to be guessed.
  std::set<std::string> numeric{};
  std::set<std::string> categorical{};
  /// Adds a feature for every pair of columns.
  bool cross = false;
  int64_t weights_per_row = 1;
};

/// Throws if so many columns cannot be crossed. `fit_schema` checks too; this can be asked before any row is read.
void check_crossable(const std::string& path, int64_t columns);
/// Throws if the model would pass kMaxWeights.
void check_model_size(const std::string& path, int64_t table_rows, int64_t weights_per_row);

/// A feature for each of the table's columns: buckets of about equal counts for real numbers, else a vocabulary.
Schema fit_schema(const TextTable& table, const SchemaOptions& options = {});

struct EncodedRows {
  int64_t size() const { return std::ssize(ids) / feature_count; }

  int64_t feature_count = 1;
  /// [rows, feature_count]: table rows, or kUnseen for a value or a pair that the schema does not have.
  std::vector<int32_t> ids{};
  /// For each column, how many of its cells are kUnseen.
  std::vector<int64_t> unseen{};
};

/// `table` has the schema's columns, in order.
EncodedRows encode(const Schema& schema, const TextTable& table);

}  // namespace lacuna::io

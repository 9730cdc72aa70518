#include "io/schema.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "io/cell_values.h"

namespace lacuna::io {
namespace {

void check_ids_fit_memory(const TextTable& table, int64_t feature_count) {
  constexpr double kGiB = 1 << 30;
  const double needed = static_cast<double>(table.rows() * feature_count) * sizeof(int32_t) / kGiB;
  const double present = static_cast<double>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)) / kGiB;
  if (needed <= present) return;
  throw Error(
      fmt::format("{}: {} rows of {} features need {:.1f} GiB, and this machine has {:.1f}; use fewer columns or rows",
                  table.path, table.rows(), feature_count, needed, present));
}

ColumnFeature fit_buckets(const TextTable& table, const TextColumn& column) {
  ColumnFeature feature{.name = column.name, .encoding = Encoding::BUCKETS};
  const std::vector<double> numbers = read_numbers(table, column);
  const std::vector<int64_t> counts = column.counts();
  // One number may have several spellings.
  std::map<double, int64_t> histogram;
  int64_t present = 0;
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (std::isnan(numbers[i])) continue;
    histogram[numbers[i]] += counts[i];
    present += counts[i];
  }
  feature.has_missing_row = present < table.rows();

  // As in a histogram, the cube root balances the buckets' width against the noise in each.
  const int64_t buckets = std::clamp<int64_t>(std::llround(std::cbrt(present)), 4, 256);
  int64_t filled = 0;
  for (const auto& [number, count] : histogram) {
    // A number common enough to fill a bucket gets its own, or the rare ones before it would be lost in it.
    if (filled > 0 && std::max(filled, count) * buckets >= present) {
      feature.edges.push_back(number);
      filled = 0;
    }
    filled += count;
  }
  return feature;
}

/// For each of the column's distinct texts, its number within the feature, or kUnseen.
std::vector<int32_t> number_texts(const ColumnFeature& feature, const TextTable& table, const TextColumn& column) {
  std::vector<int32_t> numbered(column.texts.size());
  if (feature.encoding == Encoding::VOCABULARY) {
    for (int32_t i = 0; i < column.texts.size(); ++i) numbered[i] = feature.values.find(column.texts[i]);
    return numbered;
  }
  std::ranges::transform(read_numbers(table, column), numbered.begin(), [&](double number) -> int32_t {
    if (std::isnan(number)) return feature.has_missing_row ? feature.size() - 1 : kUnseen;
    return std::ranges::upper_bound(feature.edges, number) - feature.edges.begin();
  });
  return numbered;
}

/// A table's cells as their features' own numbers.
class NumberedCells {
 public:
  NumberedCells(const Schema& schema, const TextTable& table) : table_(table) {
    for (size_t i = 0; i < schema.columns.size(); ++i)
      numbers_.push_back(number_texts(schema.columns[i], table, table.columns[i]));
  }

  int32_t at(int64_t row, size_t column) const { return numbers_[column][table_.columns[column].cells[row]]; }
  /// Valid until the next call.
  std::string_view pair_at(int64_t row, const CrossFeature& cross) {
    pair_ = {at(row, cross.columns[0]), at(row, cross.columns[1])};
    return {reinterpret_cast<const char*>(pair_.data()), sizeof pair_};
  }

 private:
  const TextTable& table_;
  std::vector<std::vector<int32_t>> numbers_;
  std::array<int32_t, 2> pair_{};
};

void fit_crosses(Schema& schema, const TextTable& table, int64_t weights_per_row) {
  NumberedCells cells(schema, table);
  int64_t table_rows = schema.table_rows();
  for (int32_t first = 0; first < std::ssize(schema.columns); ++first) {
    for (int32_t second = first + 1; second < std::ssize(schema.columns); ++second) {
      CrossFeature cross{.columns = {first, second}};
      for (int64_t row = 0; row < table.rows(); ++row) cross.pairs.add(cells.pair_at(row, cross));
      table_rows += cross.pairs.size();
      check_model_size(table.path, table_rows, weights_per_row);
      schema.crosses.push_back(std::move(cross));
    }
  }
}

}  // namespace

int64_t ColumnFeature::size() const {
  return encoding == Encoding::VOCABULARY ? values.size() : std::ssize(edges) + (has_missing_row ? 2 : 1);
}

int64_t Schema::table_rows() const {
  int64_t rows = 0;
  for (const ColumnFeature& column : columns) rows += column.size();
  for (const CrossFeature& cross : crosses) rows += cross.pairs.size();
  return rows;
}

std::vector<std::string> Schema::column_names() const {
  std::vector<std::string> names(columns.size());
  std::ranges::transform(columns, names.begin(), &ColumnFeature::name);
  return names;
}

void check_crossable(const std::string& path, int64_t columns) {
  if (columns <= kMaxCrossedColumns) return;
  throw Error(fmt::format(
      "{}: {} columns are more than the {} that can be crossed; choose some with --columns, or try --model fm", path,
      columns, kMaxCrossedColumns));
}

void check_model_size(const std::string& path, int64_t table_rows, int64_t weights_per_row) {
  if (table_rows <= kMaxWeights / weights_per_row) return;
  throw Error(fmt::format("{}: {} table rows of {} weights are more than the limit of {} weights in a model", path,
                          table_rows, weights_per_row, kMaxWeights));
}

Schema fit_schema(const TextTable& table, const SchemaOptions& options) {
  const int64_t width = std::ssize(table.columns);
  if (options.cross) check_crossable(table.path, width);
  check_ids_fit_memory(table, options.cross ? width * (width + 1) / 2 : width);
  Schema schema;
  for (const TextColumn& column : table.columns) {
    const bool numeric = options.numeric.contains(column.name) ||
                         (!options.categorical.contains(column.name) && guess_content(column) == Content::REAL_NUMBERS);
    schema.columns.push_back(numeric ? fit_buckets(table, column)
                                     : ColumnFeature{.name = column.name, .values = column.texts});
  }
  check_model_size(table.path, schema.table_rows(), options.weights_per_row);
  if (options.cross) fit_crosses(schema, table, options.weights_per_row);
  return schema;
}

EncodedRows encode(const Schema& schema, const TextTable& table) {
  const int64_t width = schema.feature_count();
  check_ids_fit_memory(table, width);
  NumberedCells cells(schema, table);
  EncodedRows encoded{.feature_count = width, .ids = std::vector<int32_t>(table.rows() * width)};
  int64_t feature = 0;
  int64_t first_row = 0;
  const auto add_feature = [&](int64_t size, const auto& number_at) {
    int64_t unseen = 0;
    for (int64_t row = 0; row < table.rows(); ++row) {
      const int32_t number = number_at(row);
      encoded.ids[row * width + feature] = number == kUnseen ? kUnseen : first_row + number;
      if (number == kUnseen) ++unseen;
    }
    ++feature;
    first_row += size;
    return unseen;
  };
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    encoded.unseen.push_back(add_feature(schema.columns[i].size(), [&](int64_t row) { return cells.at(row, i); }));
  }
  for (const CrossFeature& cross : schema.crosses) {
    add_feature(cross.pairs.size(), [&](int64_t row) { return cross.pairs.find(cells.pair_at(row, cross)); });
  }
  return encoded;
}

}  // namespace lacuna::io

#include "io/schema_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace lacuna::io {
namespace {

constexpr const char* kColumnCountKey = "lacuna.columns";
constexpr const char* kCrossCountKey = "lacuna.crosses";
constexpr int64_t kPairBytes = 2 * sizeof(int32_t);

/// Names the fields and tensors of one column or cross.
struct FeatureNames {
  std::string field(std::string_view part) const { return fmt::format("lacuna.{}.{}.{}", group, index, part); }
  std::string tensor(std::string_view part) const {
    return reserved_tensor_name(fmt::format("{}/{}/{}", group, index, part));
  }
  void check(const Archive& archive, bool holds, std::string_view part) const {
    if (!holds) archive.fail(fmt::format("the file is corrupted: {} is inconsistent", tensor(part)));
  }

  std::string_view group;
  int64_t index;
};

template <class Elements>
TensorBytes list_tensor(const std::string& dtype, const Elements& elements) {
  return {{dtype, {std::ssize(elements)}}, std::as_bytes(std::span(elements))};
}

void store_column(const ColumnFeature& column, const FeatureNames& names, SafetensorsContents& contents) {
  contents.tensors[names.tensor("name")] = text_tensor(column.name);
  if (column.encoding == Encoding::VOCABULARY) {
    contents.metadata[names.field("encoding")] = "vocabulary";
    contents.tensors[names.tensor("bytes")] = text_tensor(column.values.bytes());
    contents.tensors[names.tensor("offsets")] = list_tensor("I64", column.values.offsets());
  } else {
    contents.metadata[names.field("encoding")] = "buckets";
    contents.metadata[names.field("missing_row")] = std::to_string(column.has_missing_row ? 1 : 0);
    contents.tensors[names.tensor("edges")] = list_tensor("F64", column.edges);
  }
}

Vocabulary load_vocabulary(const Archive& archive, const FeatureNames& names) {
  const auto bytes = archive.read_all<char>(names.tensor("bytes"), "U8");
  const auto offsets = archive.read_all<int64_t>(names.tensor("offsets"), "I64");
  names.check(archive,
              !offsets.empty() && offsets.front() == 0 && offsets.back() == std::ssize(bytes) &&
                  std::ranges::is_sorted(offsets),
              "offsets");
  Vocabulary values;
  for (int64_t i = 0; i + 1 < std::ssize(offsets); ++i) {
    names.check(archive, values.add({bytes.data() + offsets[i], bytes.data() + offsets[i + 1]}) == i, "bytes");
  }
  return values;
}

ColumnFeature load_column(const Archive& archive, const FeatureNames& names) {
  const auto name = archive.read_all<char>(names.tensor("name"), "U8");
  ColumnFeature column{.name = {name.begin(), name.end()}};
  const std::string& encoding = archive.field(names.field("encoding"));
  if (encoding == "vocabulary") {
    column.values = load_vocabulary(archive, names);
    return column;
  }
  if (encoding != "buckets") archive.refuse_unknown(names.field("encoding"));
  column.encoding = Encoding::BUCKETS;
  column.has_missing_row = archive.count_field(names.field("missing_row")) != 0;
  column.edges = archive.read_all<double>(names.tensor("edges"), "F64");
  const bool has_nan = std::ranges::any_of(column.edges, [](double edge) { return std::isnan(edge); });
  names.check(archive, !has_nan && std::ranges::is_sorted(column.edges), "edges");
  return column;
}

void store_cross(const CrossFeature& cross, const FeatureNames& names, SafetensorsContents& contents) {
  contents.metadata[names.field("encoding")] = "pairs";
  contents.tensors[names.tensor("columns")] = list_tensor("I32", cross.columns);
  contents.tensors[names.tensor("pairs")] = {{"I32", {cross.pairs.size(), 2}}, text_tensor(cross.pairs.bytes()).bytes};
}

CrossFeature load_cross(const Archive& archive, const FeatureNames& names, int64_t column_count) {
  if (archive.field(names.field("encoding")) != "pairs") archive.refuse_unknown(names.field("encoding"));
  CrossFeature cross;
  archive.expect(names.tensor("columns"), {"I32", {2}});
  archive.read(names.tensor("columns"), std::as_writable_bytes(std::span(cross.columns)));
  for (const int32_t column : cross.columns) names.check(archive, column >= 0 && column < column_count, "columns");
  const auto numbers = archive.read_all<int32_t>(names.tensor("pairs"), "I32");
  const int64_t count = std::ssize(numbers) / 2;
  archive.expect(names.tensor("pairs"), {"I32", {count, 2}});
  for (int64_t i = 0; i < count; ++i) {
    names.check(archive, cross.pairs.add({reinterpret_cast<const char*>(&numbers[2 * i]), kPairBytes}) == i, "pairs");
  }
  return cross;
}

}  // namespace

TensorBytes text_tensor(const std::string& text) { return list_tensor("U8", text); }

void store_schema(const Schema& schema, SafetensorsContents& contents) {
  contents.metadata[kColumnCountKey] = std::to_string(schema.columns.size());
  contents.metadata[kCrossCountKey] = std::to_string(schema.crosses.size());
  for (int64_t i = 0; i < std::ssize(schema.columns); ++i) store_column(schema.columns[i], {"columns", i}, contents);
  for (int64_t i = 0; i < std::ssize(schema.crosses); ++i) store_cross(schema.crosses[i], {"crosses", i}, contents);
}

Schema load_schema(const Archive& archive) {
  const int64_t columns = archive.count_field(kColumnCountKey);
  const int64_t crosses = archive.count_field(kCrossCountKey);
  if (columns == 0) archive.fail("the file is corrupted: the model has no columns");
  Schema schema;
  for (int64_t i = 0; i < columns; ++i) schema.columns.push_back(load_column(archive, {"columns", i}));
  for (int64_t i = 0; i < crosses; ++i) schema.crosses.push_back(load_cross(archive, {"crosses", i}, columns));
  return schema;
}

}  // namespace lacuna::io

#include "io/features/schema_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/features/stored_rows.h"

namespace lacuna::io {
namespace {

constexpr const char* kColumnCountKey = "lacuna.columns";
constexpr const char* kCrossCountKey = "lacuna.crosses";
constexpr std::array<std::string_view, 4> kEncodingNames{"vocabulary", "buckets", "multi", "sparse"};
constexpr std::array<std::string_view, 3> kFormatNames{"csv", "libsvm", "libffm"};
constexpr std::array<std::string_view, 2> kTaskNames{"binary", "regression"};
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

TensorBytes text_tensor(const std::string& text) { return list_tensor("U8", text); }

std::string load_text(const Archive& archive, const std::string& tensor) {
  const auto text = archive.read_all<char>(tensor, "U8");
  return {text.begin(), text.end()};
}

template <class Enum>
Enum load_choice(const Archive& archive, const std::string& key, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, archive.field(key));
  if (found == names.end()) archive.refuse_unknown(key);
  return static_cast<Enum>(found - names.begin());
}

/// The texts and counts that a file may lack, by name.
template <class Data>
auto optional_texts(Data& schema) {
  return std::array{std::pair{"label/name", &schema.label}, std::pair{"label/positive", &schema.classes.positive},
                    std::pair{"label/negative", &schema.classes.negative}, std::pair{"weight/name", &schema.weight}};
}

template <class Data>
auto optional_counts(Data& schema) {
  return std::array{std::pair{"lacuna.unnamed_columns", &schema.unnamed_columns},
                    std::pair{"lacuna.min_count", &schema.min_count}, std::pair{"lacuna.hash_rows", &schema.hash_rows}};
}

void store_column(const ColumnFeature& column, const FeatureNames& names, SafetensorsContents& contents) {
  contents.tensors[names.tensor("name")] = text_tensor(column.name);
  contents.metadata[names.field("encoding")] = kEncodingNames[static_cast<size_t>(column.encoding)];
  if (column.encoding != Encoding::BUCKETS) {
    contents.tensors[names.tensor("bytes")] = text_tensor(column.values.bytes());
    contents.tensors[names.tensor("offsets")] = list_tensor("I64", column.values.offsets());
  } else {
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
  ColumnFeature column{.name = load_text(archive, names.tensor("name")),
                       .encoding = load_choice<Encoding>(archive, names.field("encoding"), kEncodingNames)};
  if (column.encoding != Encoding::BUCKETS) {
    column.values = load_vocabulary(archive, names);
    return column;
  }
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

CrossFeature load_cross(const Archive& archive, const FeatureNames& names, const detail::SchemaData& schema) {
  if (archive.field(names.field("encoding")) != "pairs") archive.refuse_unknown(names.field("encoding"));
  CrossFeature cross;
  archive.expect(names.tensor("columns"), {"I32", {2}});
  archive.read(names.tensor("columns"), std::as_writable_bytes(std::span(cross.columns)));
  for (const int32_t column : cross.columns)
    names.check(archive, column >= 0 && column < schema.single_columns(), "columns");
  const auto numbers = archive.read_all<int32_t>(names.tensor("pairs"), "I32");
  const int64_t count = std::ssize(numbers) / 2;
  archive.expect(names.tensor("pairs"), {"I32", {count, 2}});
  for (int64_t i = 0; i < count; ++i) {
    for (const int side : {0, 1})
      names.check(archive,
                  numbers[2 * i + side] >= 0 && numbers[2 * i + side] < schema.columns[cross.columns[side]].size(),
                  "pairs");
    names.check(archive, cross.pairs.add({reinterpret_cast<const char*>(&numbers[2 * i]), kPairBytes}) == i, "pairs");
  }
  return cross;
}

/// Whether the first values of `grown` are those of `saved`.
bool extends(const Vocabulary& grown, const Vocabulary& saved) {
  return grown.size() >= saved.size() && grown.bytes().starts_with(saved.bytes()) &&
         std::equal(saved.offsets().begin(), saved.offsets().end(), grown.offsets().begin());
}

}  // namespace

void store_schema(const Schema& schema, SafetensorsContents& contents) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  contents.metadata[kColumnCountKey] = std::to_string(data.columns.size());
  contents.metadata[kCrossCountKey] = std::to_string(data.crosses.size());
  contents.metadata["lacuna.task"] = kTaskNames[static_cast<size_t>(data.task)];
  contents.metadata["lacuna.text_format"] = kFormatNames[static_cast<size_t>(data.format)];
  contents.metadata["lacuna.multi_separator"] = std::to_string(static_cast<unsigned char>(data.multi_separator));
  for (const auto& [name, text] : optional_texts(data))
    contents.tensors[reserved_tensor_name(name)] = text_tensor(*text);
  for (const auto& [key, count] : optional_counts(data)) contents.metadata[key] = std::to_string(*count);
  for (int64_t i = 0; i < std::ssize(data.columns); ++i) store_column(data.columns[i], {"columns", i}, contents);
  for (int64_t i = 0; i < std::ssize(data.crosses); ++i) store_cross(data.crosses[i], {"crosses", i}, contents);
}

Schema load_schema(const Archive& archive) {
  if (!archive.has_field(kColumnCountKey)) archive.fail("the checkpoint was saved without a schema");
  const auto schema = std::make_shared<detail::SchemaData>();
  schema->task = load_choice<Task>(archive, "lacuna.task", kTaskNames);
  if (archive.has_field("lacuna.text_format"))
    schema->format = load_choice<Format>(archive, "lacuna.text_format", kFormatNames);
  if (archive.has_field("lacuna.multi_separator"))
    schema->multi_separator = static_cast<char>(archive.count_field("lacuna.multi_separator"));
  const std::set<std::string> tensors = archive.tensor_names();
  for (const auto& [name, text] : optional_texts(*schema)) {
    if (tensors.contains(reserved_tensor_name(name))) *text = load_text(archive, reserved_tensor_name(name));
  }
  for (const auto& [key, count] : optional_counts(*schema)) {
    if (archive.has_field(key)) *count = archive.count_field(key);
  }
  for (int64_t i = 0, count = archive.count_field(kColumnCountKey); i < count; ++i)
    schema->columns.push_back(load_column(archive, {"columns", i}));
  const auto fits_format = [&](const ColumnFeature& column) {
    return (column.encoding == Encoding::SPARSE) == (schema->format != Format::CSV);
  };
  if (schema->columns.empty() || !std::ranges::is_sorted(schema->columns, {}, &ColumnFeature::is_bag) ||
      !std::ranges::all_of(schema->columns, fits_format))
    archive.fail("the file is corrupted: its columns make no schema");
  for (int64_t i = 0, count = archive.count_field(kCrossCountKey); i < count; ++i)
    schema->crosses.push_back(load_cross(archive, {"crosses", i}, *schema));
  if (schema->first_rows().back() > kMaxTableRows || schema->min_count < 1)
    archive.fail("the file is corrupted: its schema has an impossible size");
  return detail::DatasetAccess::schema(schema);
}

TableGrowth growth_between(const Schema& saved, const Schema& grown, const Archive& archive) {
  const detail::SchemaData& from = *detail::DatasetAccess::data(saved);
  const detail::SchemaData& to = *detail::DatasetAccess::data(grown);
  const auto column_extends = [](const ColumnFeature& old, const ColumnFeature& now) {
    return now.name == old.name && now.encoding == old.encoding && now.edges == old.edges &&
           now.has_missing_row == old.has_missing_row && extends(now.values, old.values);
  };
  const auto cross_extends = [](const CrossFeature& old, const CrossFeature& now) {
    return now.columns == old.columns && extends(now.pairs, old.pairs);
  };
  if (from.hash_rows != to.hash_rows || !std::ranges::equal(from.columns, to.columns, column_extends) ||
      !std::ranges::equal(from.crosses, to.crosses, cross_extends))
    archive.fail(
        "its rows stand for other values than this schema's; read the new files with the saved schema, and {.extend = "
        "true}");
  TableGrowth growth{saved.table_rows(), grown.table_rows()};
  const std::vector<int64_t> old_firsts = from.first_rows();
  const std::vector<int64_t> new_firsts = to.first_rows();
  for (size_t i = 0; i + 1 < old_firsts.size(); ++i)
    growth.moves.push_back({old_firsts[i], new_firsts[i], old_firsts[i + 1] - old_firsts[i]});
  return growth;
}

void save_checkpoint(const Runtime& runtime, const Schema& schema, const std::string& path) {
  SafetensorsContents extras;
  store_schema(schema, extras);
  save_variables(runtime, path, std::move(extras));
}

Schema load_schema(const std::string& path) { return load_schema(Archive(path)); }

void load_checkpoint(Runtime& runtime, const Schema& schema, const std::string& path, const LoadOptions& options) {
  const Archive archive(path);
  load_variables(runtime, archive, options, growth_between(load_schema(archive), schema, archive));
}

}  // namespace lacuna::io

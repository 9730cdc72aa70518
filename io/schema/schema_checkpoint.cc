// Saving a checkpoint with its schema, and loading it for a schema that has grown since.
#include <algorithm>
#include <utility>

#include "io/checkpoint/user_data.h"
#include "io/schema/schema.h"
#include "io/schema/schema_file.h"

namespace lacuna::io {
namespace {

/// Whether the first values of `grown` are those of `saved`.
bool extends(const Vocabulary& grown, const Vocabulary& saved) {
  const Vocabulary::Arrays now = grown.arrays();
  const Vocabulary::Arrays old = saved.arrays();
  return grown.size() >= saved.size() && now.bytes.starts_with(old.bytes) &&
         std::ranges::equal(old.offsets, now.offsets.first(old.offsets.size()));
}

}  // namespace

TableGrowth growth_between(const Schema& saved, const Schema& grown, const Archive& archive) {
  const detail::SchemaData& from = *detail::DatasetAccess::data(saved);
  const detail::SchemaData& to = *detail::DatasetAccess::data(grown);
  // Comparing a mapped schema with itself would bring all of it into memory.
  if (&from == &to) return {};
  const auto column_extends = [](const ColumnFeature& old, const ColumnFeature& now) {
    return now.name == old.name && now.encoding == old.encoding && now.reading == old.reading && now.part == old.part &&
           now.owner == old.owner && now.along == old.along && now.fields == old.fields &&
           std::ranges::mismatch(old.scales.exponents(), now.scales.exponents()).in1 == old.scales.exponents().end() &&
           now.is_canonical == old.is_canonical && now.keeps_decimals == old.keeps_decimals &&
           now.buckets.extends(old.buckets) && extends(now.values, old.values);
  };
  const auto cross_extends = [](const CrossFeature& old, const CrossFeature& now) {
    return now.columns == old.columns && extends(now.pairs, old.pairs);
  };
  const auto label_extends = [](const LabelColumn& old, const LabelColumn& now) {
    return std::ranges::mismatch(old.classes.all, now.classes.all).in1 == old.classes.all.end();
  };
  if (from.hash_rows != to.hash_rows || from.is_keyed != to.is_keyed || from.vectors != to.vectors ||
      !std::ranges::equal(from.more_labels, to.more_labels, label_extends) ||
      !label_extends({.classes = from.classes}, {.classes = to.classes}) ||
      !std::ranges::equal(from.columns, to.columns, column_extends) ||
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
  save_checkpoint(runtime, schema, path, {});
}

void save_checkpoint(const Runtime& runtime, const Schema& schema, const std::string& path, const UserData& user_data) {
  SafetensorsContents extras;
  store_schema(schema, extras);
  store_user_data(user_data, extras);
  save_variables(runtime, path, std::move(extras));
}

Schema load_schema(const std::string& path) {
  Archive archive(path);
  return load_schema(archive);
}

void load_checkpoint(Runtime& runtime, const Schema& schema, const std::string& path, const LoadOptions& options) {
  Archive archive(path);
  load_variables(runtime, archive, options, {growth_between(load_schema(archive), schema, archive)});
}

}  // namespace lacuna::io

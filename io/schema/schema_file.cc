#include "io/schema/schema_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <utility>

#include "io/schema/schema.h"
#include "io/text/csv.h"

namespace lacuna::io {
namespace {

constexpr const char* kColumnCountKey = "lacuna.columns";
constexpr const char* kClassCountKey = "lacuna.classes";
constexpr const char* kPadsRowsKey = "lacuna.pad_rows";
constexpr const char* kMoreLabelsKey = "lacuna.more_labels";
constexpr const char* kSeparateBagsKey = "lacuna.separate_bags";
constexpr const char* kListedClassesKey = "lacuna.listed_classes";
constexpr const char* kKeepsNumbersKey = "lacuna.keep_numbers";
constexpr const char* kVectorCountKey = "lacuna.vectors";
constexpr const char* kValueKeysKey = "lacuna.value_keys";
constexpr const char* kKeyHashName = "xxh3";
constexpr const char* kCrossCountKey = "lacuna.crosses";
/// A file gives each pair of an Encoding and a Reading a name of its own, so that an older reader refuses a newer pair.
constexpr auto kEncodingNames = std::to_array<std::string_view>(
    {"vocabulary", "buckets", "multi", "sparse", "whole_numbers", "whole_number_buckets", "dates", "date_buckets",
     "day_first_date_buckets", "month_first_date_buckets", "list", "scaled_sparse", "ids", "day_first_dates",
     "month_first_dates", "number_list", "age_list", "words"});
constexpr std::array<std::pair<Encoding, Reading>, kEncodingNames.size()> kNamedEncodings{
    {{Encoding::VOCABULARY, Reading::EXACT},
     {Encoding::BUCKETS, Reading::EXACT},
     {Encoding::MULTI, Reading::EXACT},
     {Encoding::SPARSE, Reading::EXACT},
     {Encoding::VOCABULARY, Reading::WHOLE_NUMBER},
     {Encoding::BUCKETS, Reading::WHOLE_NUMBER},
     {Encoding::VOCABULARY, Reading::DATE},
     {Encoding::BUCKETS, Reading::DATE},
     {Encoding::BUCKETS, Reading::DAY_FIRST_DATE},
     {Encoding::BUCKETS, Reading::MONTH_FIRST_DATE},
     {Encoding::MULTI, Reading::LIST},
     {Encoding::SPARSE, Reading::SCALED},
     {Encoding::VOCABULARY, Reading::ID},
     {Encoding::VOCABULARY, Reading::DAY_FIRST_DATE},
     {Encoding::VOCABULARY, Reading::MONTH_FIRST_DATE},
     {Encoding::MULTI, Reading::NUMBER_LIST},
     {Encoding::MULTI, Reading::AGE_LIST},
     {Encoding::MULTI, Reading::WORDS}}};
constexpr std::array<std::string_view, 4> kTimePartNames{"whole", "day", "weekday", "hour"};
constexpr std::array<std::string_view, 3> kFormatNames{"csv", "libsvm", "libffm"};
constexpr std::array<std::string_view, 5> kTaskNames{"binary", "regression", "multiclass", "none", "ranking"};

/// Names the fields and tensors of one column, cross, vector column or further label.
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

TensorBytes text_tensor(std::string_view text) { return list_tensor("U8", text); }

std::string load_text(Archive& archive, const std::string& tensor) {
  const auto text = archive.read_all<char>(tensor, "U8");
  return {text.begin(), text.end()};
}

/// `prefix` starts the names of the classes' tensors.
void store_classes(const Classes& classes, const std::string& count_key, const std::string& prefix,
                   SafetensorsContents& contents) {
  if (!classes.all.empty()) contents.metadata[count_key] = std::to_string(classes.all.size());
  for (size_t i = 0; i < classes.all.size(); ++i)
    contents.tensors[prefix + std::to_string(i)] = text_tensor(classes.all[i]);
}

std::vector<std::string> load_classes(Archive& archive, const std::string& count_key, const std::string& prefix) {
  std::vector<std::string> classes;
  // A count below 2 is refused by asking for a class that is not there.
  while (std::ssize(classes) < std::max<int64_t>(2, archive.count_field(count_key)))
    classes.push_back(load_text(archive, prefix + std::to_string(classes.size())));
  return classes;
}

void store_label(const LabelColumn& label, const FeatureNames& names, SafetensorsContents& contents) {
  contents.metadata[names.field("task")] = kTaskNames[static_cast<size_t>(label.task)];
  contents.tensors[names.tensor("name")] = text_tensor(label.name);
  contents.tensors[names.tensor("positive")] = text_tensor(label.classes.positive);
  contents.tensors[names.tensor("negative")] = text_tensor(label.classes.negative);
  store_classes(label.classes, names.field("classes"), names.tensor("classes/"), contents);
}

LabelColumn load_label(Archive& archive, const FeatureNames& names) {
  LabelColumn label{
      .name = load_text(archive, names.tensor("name")),
      .task = archive.choice_field<Task>(names.field("task"), kTaskNames),
      .classes = {load_text(archive, names.tensor("positive")), load_text(archive, names.tensor("negative"))}};
  if (!has_label(label.task)) archive.refuse_unknown(names.field("task"));
  if (label.task == Task::MULTICLASS)
    label.classes.all = load_classes(archive, names.field("classes"), names.tensor("classes/"));
  return label;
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

void store_index(const Vocabulary& values, const FeatureNames& names, SafetensorsContents& contents) {
  const Vocabulary::Arrays arrays = values.arrays();
  contents.tensors[names.tensor("offsets")] = list_tensor("I64", arrays.offsets);
  contents.tensors[names.tensor("index")] = {{"U64", {std::ssize(arrays.slots), 2}}, std::as_bytes(arrays.slots)};
}

/// A vocabulary that stays in the file. Its arrays are read once here, without keeping them, to check that no lookup
/// can leave them or go round for ever.
Vocabulary map_vocabulary(Archive& archive, const FeatureNames& names, std::string_view bytes_part) {
  const std::string bytes = names.tensor(bytes_part);
  const std::string offsets = names.tensor("offsets");
  const std::string index = names.tensor("index");
  const auto count = static_cast<int64_t>(archive.size_of(offsets) / sizeof(int64_t)) - 1;
  const uint64_t places = archive.size_of(index) / sizeof(Vocabulary::Slot);
  archive.expect(offsets, {"I64", {count + 1}});
  archive.expect(index, {"U64", {static_cast<int64_t>(places), 2}});

  int64_t end = 0;
  bool ascends = true;
  archive.for_each<int64_t>(offsets, [&](int64_t offset) { ascends &= std::exchange(end, offset) <= offset; });
  names.check(archive, count >= 0 && count <= kMaxTableRows && ascends && std::cmp_equal(end, archive.size_of(bytes)),
              "offsets");
  int64_t used = 0;
  bool fits = true;
  archive.for_each<Vocabulary::Slot>(index, [&](const Vocabulary::Slot& slot) {
    used += slot.number != kUnseen ? 1 : 0;
    fits &= static_cast<uint32_t>(slot.number) + 1 <= count;
  });
  names.check(archive, fits && used == count && std::has_single_bit(places) && std::cmp_less_equal(2 * count, places),
              "index");

  archive.verify(bytes);
  const std::shared_ptr<std::byte> mapping = archive.map(bytes, 1);
  return {{{reinterpret_cast<const char*>(mapping.get()), static_cast<size_t>(end)},
           {reinterpret_cast<const int64_t*>(archive.map(offsets, 8).get()), static_cast<size_t>(count + 1)},
           {reinterpret_cast<const Vocabulary::Slot*>(archive.map(index, 8).get()), places}},
          mapping};
}

void store_buckets(const Buckets& buckets, const FeatureNames& names, SafetensorsContents& contents) {
  contents.metadata[names.field("missing_row")] = std::to_string(buckets.has_missing_row ? 1 : 0);
  contents.tensors[names.tensor("edges")] = list_tensor("F64", buckets.edges);
  if (!buckets.numbers.empty()) contents.tensors[names.tensor("numbers")] = list_tensor("I32", buckets.numbers);
  if (!buckets.zooms.empty())
    contents.tensors[names.tensor("zooms")] = {{"F32", {std::ssize(buckets.zooms), Buckets::kFineInZoom + 1}},
                                               std::as_bytes(std::span(buckets.zooms))};
  if (buckets.range)
    contents.tensors[names.tensor("range")] =
        owning_tensor("F64", std::vector{buckets.range->low, buckets.range->high});
}

Buckets load_buckets(Archive& archive, const FeatureNames& names) {
  Buckets buckets{.edges = archive.read_all<double>(names.tensor("edges"), "F64"),
                  .has_missing_row = archive.count_field(names.field("missing_row")) != 0};
  if (archive.has_tensor(names.tensor("numbers")))
    buckets.numbers = archive.read_all<int32_t>(names.tensor("numbers"), "I32");
  if (archive.has_tensor(names.tensor("range"))) {
    const std::vector<double> ends = archive.read_all<double>(names.tensor("range"), "F64");
    names.check(archive, ends.size() == 2 && archive.has_field(kValueKeysKey), "range");
    buckets.range = {ends[0], ends[1]};
  }
  if (const std::string zooms = names.tensor("zooms"); archive.has_tensor(zooms)) {
    const auto count = static_cast<int64_t>(archive.size_of(zooms) / sizeof(Buckets::Zoom));
    archive.expect(zooms, {"F32", {count, Buckets::kFineInZoom + 1}});
    buckets.zooms.resize(count);
    archive.read(zooms, std::as_writable_bytes(std::span(buckets.zooms)));
  }
  names.check(archive, buckets.is_consistent(), "edges");
  return buckets;
}

void store_column(const ColumnFeature& column, const FeatureNames& names, SafetensorsContents& contents) {
  contents.tensors[names.tensor("name")] = text_tensor(column.name);
  contents.metadata[names.field("encoding")] =
      kEncodingNames[std::ranges::find(kNamedEncodings, std::pair(column.encoding, column.reading)) -
                     kNamedEncodings.begin()];
  if (column.min_count > 1) contents.metadata[names.field("min_count")] = std::to_string(column.min_count);
  if (column.owner) contents.metadata[names.field("vocabulary")] = std::to_string(*column.owner);
  if (column.along) contents.metadata[names.field("along")] = std::to_string(*column.along);
  if (!column.fields.empty()) contents.tensors[names.tensor("fields")] = list_tensor("I32", column.fields);
  if (column.has_separator())
    contents.metadata[names.field("separator")] = std::to_string(static_cast<unsigned char>(column.separator));
  if (column.reading == Reading::SCALED) {
    const std::span<const IndexExponent> exponents = column.scales.exponents();
    contents.tensors[names.tensor("exponents")] = {{"I32", {std::ssize(exponents), 2}}, std::as_bytes(exponents)};
  }
  if (column.part != TimePart::WHOLE)
    contents.metadata[names.field("part")] = kTimePartNames[static_cast<size_t>(column.part)];
  if (column.keeps_time) contents.metadata[names.field("keeps_time")] = "1";
  if (column.keeps_decimals) contents.metadata[names.field("keeps_decimals")] = "1";
  if (!column.example.empty()) contents.tensors[names.tensor("example")] = text_tensor(column.example);
  if (column.encoding == Encoding::BUCKETS) return store_buckets(column.buckets, names, contents);
  contents.tensors[names.tensor("bytes")] = text_tensor(column.values.arrays().bytes);
  contents.tensors[names.tensor("offsets")] = list_tensor("I64", column.values.arrays().offsets);
}

Vocabulary load_vocabulary(Archive& archive, const FeatureNames& names) {
  if (archive.has_tensor(names.tensor("index"))) return map_vocabulary(archive, names, "bytes");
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

std::vector<IndexExponent> load_exponents(Archive& archive, const FeatureNames& names) {
  const std::string tensor = names.tensor("exponents");
  archive.expect(tensor, {"I32", {static_cast<int64_t>(archive.size_of(tensor) / sizeof(IndexExponent)), 2}});
  std::vector<IndexExponent> exponents;
  archive.for_each<IndexExponent>(tensor, [&](const IndexExponent& one) { exponents.push_back(one); });
  names.check(archive,
              std::ranges::all_of(exponents, [](IndexExponent one) { return one.exponent > 0 && one.exponent < 128; }),
              "exponents");
  return exponents;
}

ColumnFeature load_column(Archive& archive, const FeatureNames& names) {
  ColumnFeature column{.name = load_text(archive, names.tensor("name"))};
  std::tie(column.encoding, column.reading) =
      kNamedEncodings[archive.choice_field<size_t>(names.field("encoding"), kEncodingNames)];
  if (archive.has_field(names.field("vocabulary"))) {
    const int64_t owner = archive.count_field(names.field("vocabulary"));
    if (owner > names.index || !(column.is_id() || column.reading == Reading::LIST))
      archive.refuse_unknown(names.field("vocabulary"));
    column.owner = static_cast<int32_t>(owner);
  }
  if ((column.is_ordered() || column.owner || column.holds_words()) && archive.has_field(names.field("min_count")))
    column.min_count = std::max<int64_t>(1, archive.count_field(names.field("min_count")));
  if (archive.has_field(names.field("along")))
    column.along = static_cast<int32_t>(std::min<int64_t>(archive.count_field(names.field("along")), kMaxTableRows));
  if (archive.has_tensor(names.tensor("fields"))) {
    column.fields = archive.read_all<int32_t>(names.tensor("fields"), "I32");
    names.check(archive,
                std::ssize(column.fields) <= kMaxFields &&
                    std::ranges::adjacent_find(column.fields, std::greater_equal()) == column.fields.end(),
                "fields");
  }
  if (column.has_separator()) column.separator = static_cast<char>(archive.count_field(names.field("separator")));
  if (column.reading == Reading::SCALED) column.scales.append(load_exponents(archive, names));
  column.is_canonical = archive.has_field(kRecipeKey);
  if (archive.has_field(names.field("part"))) {
    column.part = archive.choice_field<TimePart>(names.field("part"), kTimePartNames);
    if (!column.holds_dates() || column.is_cyclic() != column.is_companion())
      archive.refuse_unknown(names.field("part"));
  }
  column.keeps_time = column.is_ordered() && archive.has_field(names.field("keeps_time"));
  column.keeps_decimals = archive.has_field(names.field("keeps_decimals"));
  if (archive.has_tensor(names.tensor("example"))) column.example = load_text(archive, names.tensor("example"));
  if (column.encoding == Encoding::BUCKETS) {
    column.buckets = load_buckets(archive, names);
  } else {
    column.values = load_vocabulary(archive, names);
  }
  return column;
}

void store_cross(const CrossFeature& cross, const FeatureNames& names, SafetensorsContents& contents) {
  contents.metadata[names.field("encoding")] = "pairs";
  contents.tensors[names.tensor("columns")] = list_tensor("I32", cross.columns);
  contents.tensors[names.tensor("pairs")] = {{"I32", {cross.pairs.size(), 2}},
                                             std::as_bytes(std::span(cross.pairs.arrays().bytes))};
}

CrossFeature load_cross(Archive& archive, const FeatureNames& names, const detail::SchemaData& schema) {
  if (archive.field(names.field("encoding")) != "pairs") archive.refuse_unknown(names.field("encoding"));
  CrossFeature cross;
  archive.expect(names.tensor("columns"), {"I32", {2}});
  archive.read(names.tensor("columns"), std::as_writable_bytes(std::span(cross.columns)));
  for (const int32_t column : cross.columns)
    names.check(archive, column >= 0 && column < schema.single_columns(), "columns");
  const auto count = static_cast<int64_t>(archive.size_of(names.tensor("pairs")) / sizeof(ValuePair));
  archive.expect(names.tensor("pairs"), {"I32", {count, 2}});
  const bool is_mapped = archive.has_tensor(names.tensor("index"));
  const std::array sizes{schema.columns[schema.owner_of(cross.columns[0])].size(),
                         schema.columns[schema.owner_of(cross.columns[1])].size()};
  bool fits = true;
  archive.for_each<ValuePair>(names.tensor("pairs"), [&](const ValuePair& pair) {
    fits &= pair.first >= 0 && pair.first < sizes[0] && pair.second >= 0 && pair.second < sizes[1];
    if (!is_mapped) cross.pairs.add(pair.key());
  });
  if (is_mapped) cross.pairs = map_vocabulary(archive, names, "pairs");
  names.check(archive, fits && cross.pairs.size() == count, "pairs");
  return cross;
}

void store_vectors(std::span<const VectorColumn> vectors, SafetensorsContents& contents) {
  if (!vectors.empty()) contents.metadata[kVectorCountKey] = std::to_string(vectors.size());
  for (FeatureNames names{"vectors", 0}; names.index < std::ssize(vectors); ++names.index) {
    contents.tensors[names.tensor("name")] = text_tensor(vectors[names.index].name);
    contents.metadata[names.field("width")] = std::to_string(vectors[names.index].width);
  }
}

std::vector<VectorColumn> load_vectors(Archive& archive) {
  std::vector<VectorColumn> vectors;
  int64_t room = kMaxVectorFloats;
  for (FeatureNames names{"vectors", 0}; names.index < archive.count_field(kVectorCountKey); ++names.index) {
    const int64_t width = archive.count_field(names.field("width"));
    if (width < 1 || width > room) archive.refuse_unknown(names.field("width"));
    room -= width;
    vectors.push_back({load_text(archive, names.tensor("name")), width});
  }
  return vectors;
}

bool are_columns_consistent(const detail::SchemaData& schema) {
  for (int64_t i = 0; i < std::ssize(schema.columns); ++i) {
    const ColumnFeature& column = schema.columns[i];
    if ((column.encoding == Encoding::SPARSE) != (schema.format != Format::CSV)) return false;
    if (column.along && (column.encoding != Encoding::MULTI || *column.along >= schema.separate_bag_count()))
      return false;
    if (schema.owner_of(i) == i) continue;
    const ColumnFeature& owner = schema.columns[schema.owner_of(i)];
    if (column.size() > 0 || owner.owner != column.owner || owner.min_count != column.min_count) return false;
  }
  return (schema.vectors.empty() ? !schema.columns.empty() : schema.format == Format::CSV && schema.is_canonical()) &&
         std::ranges::is_sorted(schema.columns, {}, &ColumnFeature::is_bag) &&
         (!schema.has_separate_bags || (schema.format != Format::LIBSVM && schema.separate_bag_count() > 0));
}

}  // namespace

void store_indexes(const Schema& schema, SafetensorsContents& contents) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  if (data.hash_rows > 0 || data.is_keyed) return;
  for (int64_t i = 0; i < std::ssize(data.columns); ++i) {
    if (data.columns[i].encoding != Encoding::BUCKETS) store_index(data.columns[i].values, {"columns", i}, contents);
  }
  for (int64_t i = 0; i < std::ssize(data.crosses); ++i) store_index(data.crosses[i].pairs, {"crosses", i}, contents);
}

void store_schema(const Schema& schema, SafetensorsContents& contents) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  contents.metadata[kColumnCountKey] = std::to_string(data.columns.size());
  contents.metadata[kCrossCountKey] = std::to_string(data.crosses.size());
  contents.metadata["lacuna.task"] = kTaskNames[static_cast<size_t>(data.task)];
  contents.metadata["lacuna.text_format"] = kFormatNames[static_cast<size_t>(data.format)];
  contents.metadata["lacuna.multi_separator"] = std::to_string(static_cast<unsigned char>(data.multi_separator));
  for (const auto& [name, text] : optional_texts(data))
    contents.tensors[reserved_tensor_name(name)] = text_tensor(*text);
  if (!data.delimiter.empty()) contents.tensors[reserved_tensor_name("delimiter")] = text_tensor(data.delimiter);
  if (data.is_canonical()) contents.metadata[kRecipeKey] = "2";
  if (data.has_listed_classes) contents.metadata[kListedClassesKey] = "1";
  if (data.keeps_numbers) contents.metadata[kKeepsNumbersKey] = "1";
  if (data.pads_rows) contents.metadata[kPadsRowsKey] = "1";
  if (data.is_keyed) contents.metadata[kValueKeysKey] = kKeyHashName;
  if (data.has_separate_bags) contents.metadata[kSeparateBagsKey] = "1";
  store_classes(data.classes, kClassCountKey, reserved_tensor_name("label/classes/"), contents);
  if (!data.more_labels.empty()) contents.metadata[kMoreLabelsKey] = std::to_string(data.more_labels.size());
  for (int64_t i = 0; i < std::ssize(data.more_labels); ++i)
    store_label(data.more_labels[i], {"more_labels", i}, contents);
  for (const auto& [key, count] : optional_counts(data)) contents.metadata[key] = std::to_string(*count);
  for (int64_t i = 0; i < std::ssize(data.columns); ++i) store_column(data.columns[i], {"columns", i}, contents);
  for (int64_t i = 0; i < std::ssize(data.crosses); ++i) store_cross(data.crosses[i], {"crosses", i}, contents);
  store_vectors(data.vectors, contents);
}

Schema load_schema(Archive& archive) {
  if (!archive.has_field(kColumnCountKey)) archive.fail("the checkpoint was saved without a schema");
  const auto schema = std::make_shared<detail::SchemaData>();
  schema->task = archive.choice_field<Task>("lacuna.task", kTaskNames);
  if (archive.has_field("lacuna.text_format"))
    schema->format = archive.choice_field<Format>("lacuna.text_format", kFormatNames);
  if (archive.has_field("lacuna.multi_separator"))
    schema->multi_separator = static_cast<char>(archive.count_field("lacuna.multi_separator"));
  for (const auto& [name, text] : optional_texts(*schema)) {
    if (archive.has_tensor(reserved_tensor_name(name))) *text = load_text(archive, reserved_tensor_name(name));
  }
  for (const auto& [key, count] : optional_counts(*schema)) {
    if (archive.has_field(key)) *count = archive.count_field(key);
  }
  if (archive.has_tensor(reserved_tensor_name("delimiter")))
    schema->delimiter = load_text(archive, reserved_tensor_name("delimiter"));
  if (archive.has_field(kRecipeKey) && archive.field(kRecipeKey) != "2") archive.refuse_unknown(kRecipeKey);
  schema->has_listed_classes = archive.has_field(kListedClassesKey);
  schema->keeps_numbers = archive.has_field(kKeepsNumbersKey);
  schema->pads_rows = archive.has_field(kPadsRowsKey);
  schema->has_separate_bags = archive.has_field(kSeparateBagsKey);
  schema->is_keyed = archive.has_field(kValueKeysKey);
  if (schema->is_keyed &&
      (archive.field(kValueKeysKey) != kKeyHashName || schema->hash_rows > 0 || !has_label(schema->task)))
    archive.refuse_unknown(kValueKeysKey);
  if (schema->task == Task::MULTICLASS)
    schema->classes.all = load_classes(archive, kClassCountKey, reserved_tensor_name("label/classes/"));
  if (archive.has_field(kMoreLabelsKey)) {
    if (!has_label(schema->task) || schema->format != Format::CSV) archive.refuse_unknown(kMoreLabelsKey);
    for (int64_t i = 0, count = archive.count_field(kMoreLabelsKey); i < count; ++i)
      schema->more_labels.push_back(load_label(archive, {"more_labels", i}));
  }
  for (int64_t i = 0, count = archive.count_field(kColumnCountKey); i < count; ++i)
    schema->columns.push_back(load_column(archive, {"columns", i}));
  if (archive.has_field(kVectorCountKey)) schema->vectors = load_vectors(archive);
  if (!are_columns_consistent(*schema)) archive.fail("the file is corrupted: its columns make no schema");
  for (int64_t i = 0, count = archive.count_field(kCrossCountKey); i < count; ++i)
    schema->crosses.push_back(load_cross(archive, {"crosses", i}, *schema));
  if ((!schema->is_keyed && schema->first_rows().back() > kMaxTableRows) || schema->min_count < 1 ||
      std::cmp_greater(schema->unnamed_columns, kMostColumns))
    archive.fail("the file is corrupted: its schema has an impossible size");
  first_recipe::index_instants(*schema);
  return detail::DatasetAccess::schema(schema);
}

}  // namespace lacuna::io

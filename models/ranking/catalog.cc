#include "models/ranking/catalog.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <forward_list>
#include <memory>
#include <set>
#include <utility>

#include "io/rows/stored_rows.h"
#include "io/text/csv.h"
#include "io/text/text.h"

namespace lacuna::models {
namespace {

using detail::DatasetAccess;
using detail::SchemaData;

constexpr std::string_view kMarks = "pair_marks";

io::Schema schema_of(SchemaData data) { return DatasetAccess::schema(std::make_shared<SchemaData>(std::move(data))); }

/// A column of ids that reads them as `data` does.
io::ColumnFeature empty_ids(const SchemaData& data, std::string name) {
  return {.name = std::move(name), .reading = io::Reading::ID, .is_canonical = data.is_canonical()};
}

/// A schema that reads files as `data` does, and has no columns.
SchemaData without_columns(const SchemaData& data) {
  return {.unnamed_columns = data.unnamed_columns,
          .delimiter = data.delimiter,
          .pads_rows = data.pads_rows,
          .multi_separator = data.multi_separator,
          .weight = data.weight,
          .task = data.task,
          .min_count = data.min_count};
}

std::string feature_prefix(Side side) { return std::string(kSideNames[side]) + '.'; }

/// Where the model's columns have a column of a file of features, or the end.
auto find_feature(auto& columns, Side side, const io::ColumnFeature& in_file) {
  return std::find_if(columns.begin() + kSides.size(), columns.end(), [&](const io::ColumnFeature& column) {
    return column.name == feature_prefix(side) + in_file.name && column.is_companion() == in_file.is_companion();
  });
}

std::string catalog_tensor(Side side, std::string_view part) {
  return io::reserved_tensor_name(fmt::format("{}s/{}", kSideNames[side], part));
}

std::string unnamed_columns_key(Side side) { return fmt::format("lacuna.{}s.unnamed_columns", kSideNames[side]); }

}  // namespace

void add_all(const io::Vocabulary& from, io::Vocabulary& to) {
  for (int32_t number = 0; number < from.size(); ++number) to.add(from[number]);
}

size_t id_column(const io::Schema& features) {
  const std::vector<io::ColumnFeature>& columns = DatasetAccess::data(features)->columns;
  return std::ranges::find_if(columns, &io::ColumnFeature::is_id) - columns.begin();
}

size_t id_column(const io::Schema& schema, std::string_view name) {
  const std::vector<io::ColumnFeature>& columns = DatasetAccess::data(schema)->columns;
  auto found = std::ranges::find(columns, name, &io::ColumnFeature::name);
  if (found == columns.end())
    found = std::ranges::find_if(columns, [&](const auto& column) { return io::is_one_of(column.name, {name}); });
  return found - columns.begin();
}

std::pair<int64_t, int64_t> Catalog::FeatureLists::range(int64_t member) const {
  if (member + 1 >= std::ssize(offsets)) return {};
  return {offsets[member], offsets[member + 1]};
}

void Catalog::FeatureLists::append(const FeatureLists& from, int64_t member) {
  const auto [first, end] = from.range(member);
  features.insert(features.end(), from.features.begin() + first, from.features.begin() + end);
  weights.insert(weights.end(), from.weights.begin() + first, from.weights.begin() + end);
  offsets.push_back(std::ssize(features));
}

bool Catalog::FeatureLists::are_same(int64_t a, int64_t b) const {
  return std::is_permutation(features.begin() + offsets[a], features.begin() + offsets[a + 1],
                             features.begin() + offsets[b], features.begin() + offsets[b + 1]);
}

Catalog::Catalog(const io::Schema& log, std::string_view user_column) : schema_(log) {
  SchemaData empty = without_columns(data());
  const size_t users = id_column(log, user_column);
  empty.columns = {empty_ids(data(), data().columns[users].name), empty_ids(data(), data().columns[1 - users].name)};
  set_schema(schema_of(std::move(empty)));
}

Catalog::Catalog(io::Schema schema, io::Archive& archive) : schema_(std::move(schema)) {
  const std::vector<io::ColumnFeature>& columns = data().columns;
  const auto require = [&](bool holds) {
    if (!holds) archive.fail("the file is corrupted: its users and items are inconsistent");
  };
  const auto is_finite = [](float number) { return std::isfinite(number); };
  require(columns.size() >= kSides.size() && columns[USERS].is_id() && columns[ITEMS].is_id() && !schema_.is_hashed());
  set_schema(schema_);
  popularity_ = archive.read_all<int64_t>(catalog_tensor(ITEMS, "popularity"), "I64");
  if (archive.has_tensor(io::reserved_tensor_name(kMarks)))
    marks_ = archive.read_all<int64_t>(io::reserved_tensor_name(kMarks), "I64");
  histories = Histories(archive);
  require(histories.fits(size(USERS), size(ITEMS)));
  require(std::ssize(popularity_) == size(ITEMS) && std::ranges::all_of(popularity_, detail::is_possible_count));
  for (const Side side : kSides) {
    auto& [offsets, features, weights] = sides_[side].lists;
    sides_[side].unnamed_columns = archive.count_field(unnamed_columns_key(side));
    offsets = archive.read_all<int64_t>(catalog_tensor(side, "offsets"), "I64");
    weights = archive.read_all<float>(catalog_tensor(side, "weights"), "F32");
    archive.expect(catalog_tensor(side, "features"), {"I32", {std::ssize(weights), 2}});
    features = archive.read_all<Feature>(catalog_tensor(side, "features"), "I32");
    require(!offsets.empty() && offsets.front() == 0 && offsets.back() == std::ssize(features) &&
            std::ranges::is_sorted(offsets) && std::ranges::all_of(weights, is_finite) &&
            std::cmp_less_equal(sides_[side].unnamed_columns, io::kMostColumns));
    require(std::ranges::all_of(features, [&](Feature one) {
      return one.column >= 0 && one.column < std::ssize(columns) && one.number >= 0 &&
             one.number < columns[one.column].size();
    }));
  }
}

void Catalog::store(io::SafetensorsContents& contents) const {
  contents.tensors[catalog_tensor(ITEMS, "popularity")] = io::list_tensor("I64", popularity_);
  histories.store(contents);
  if (!marks_.empty()) contents.tensors[io::reserved_tensor_name(kMarks)] = io::list_tensor("I64", marks_);
  for (const Side side : kSides) {
    const auto& [offsets, features, weights] = sides_[side].lists;
    contents.metadata[unnamed_columns_key(side)] = std::to_string(sides_[side].unnamed_columns);
    contents.tensors[catalog_tensor(side, "offsets")] = io::list_tensor("I64", offsets);
    contents.tensors[catalog_tensor(side, "weights")] = io::list_tensor("F32", weights);
    contents.tensors[catalog_tensor(side, "features")] = {{"I32", {std::ssize(features), 2}},
                                                          std::as_bytes(std::span(features))};
  }
}

const SchemaData& Catalog::data() const { return *DatasetAccess::data(schema_); }

void Catalog::set_schema(io::Schema schema) {
  schema_ = std::move(schema);
  for (const Side side : kSides)
    sides_[side].ids = {data().columns[side].values.arrays(), DatasetAccess::data(schema_)};
  popularity_.resize(size(ITEMS));
}

std::string Catalog::spelling(std::string_view id) const try {
  std::forward_list<std::string> spare;
  const io::ColumnFeature& users = data().columns[USERS];
  return std::string(users.value_in(io::trim(id), users.rules(), spare));
} catch (const io::UnclearValue& error) {
  throw Error(fmt::format("{} {}", io::quote(id), error.what()));
}

bool Catalog::has_features(Side side) const {
  return std::ranges::any_of(std::span(data().columns).subspan(kSides.size()), [&](const io::ColumnFeature& column) {
    return column.name.starts_with(feature_prefix(side));
  });
}

void Catalog::add_log(std::span<const Interaction> pairs, bool is_whole) {
  constexpr size_t kMarksKept = 256;
  const bool knows_marks = is_whole || !marks_.empty();
  if (is_whole) std::ranges::fill(popularity_, 0);
  std::set<int64_t> lowest(marks_.begin(), marks_.end());
  for (const Interaction& pair : pairs) {
    popularity_[pair.item] += is_positive(pair) ? 1 : 0;
    if (!knows_marks || (lowest.size() == kMarksKept && pair.mark() > *lowest.rbegin())) continue;
    lowest.insert(pair.mark());
    if (lowest.size() > kMarksKept) lowest.erase(std::prev(lowest.end()));
  }
  marks_.assign(lowest.begin(), lowest.end());
}

bool Catalog::has_only_pairs_of(std::span<const Interaction> pairs) const {
  const auto is_kept = [&](const Interaction& pair) {
    return pair.mark() <= marks_.back() && std::ranges::binary_search(marks_, pair.mark());
  };
  if (!marks_.empty()) return std::ranges::count_if(pairs, is_kept) == std::ssize(marks_);
  // Without marks, all that can be seen is that each item has its users.
  std::vector<int64_t> left = popularity_;
  for (const Interaction& pair : pairs) left[pair.item] -= is_positive(pair) ? 1 : 0;
  return std::ranges::max(left) <= 0;
}

void Catalog::append_bag(Side side, int64_t member, std::optional<int64_t> column, io::Batch& batch) const {
  const std::span<const int64_t> first_rows = DatasetAccess::first_rows(schema_);
  const auto add = [&](int64_t of_column, int64_t number, float weight) {
    if (column.value_or(of_column) != of_column) return;
    batch.bag_ids.push_back((column ? 1 : first_rows[of_column]) + number);
    batch.bag_weights.push_back(weight);
  };
  if (batch.bag_offsets.empty()) batch.bag_offsets.push_back(0);
  if (member >= 0) {
    if (first_rows[side] + member < first_rows[side + 1]) add(side, member, 1);
    const FeatureLists& lists = sides_[side].lists;
    for (auto [i, end] = lists.range(member); i < end; ++i)
      add(lists.features[i].column, lists.features[i].number, lists.weights[i]);
  }
  batch.bag_offsets.push_back(std::ssize(batch.bag_ids));
}

io::Schema Catalog::log_schema(std::span<const Side> sides, bool with_weight) const {
  SchemaData log = without_columns(data());
  if (!with_weight) log.weight.clear();
  for (const Side side : sides) log.columns.push_back(empty_ids(data(), column(side)));
  return schema_of(std::move(log));
}

io::Schema Catalog::pair_schema() const {
  SchemaData pairs = *DatasetAccess::data(log_schema(kSides, false));
  for (const Side side : kSides) pairs.columns[side].values = ids(side);
  return schema_of(std::move(pairs));
}

io::Schema Catalog::features_schema(Side side) const {
  SchemaData file = without_columns(data());
  file.task = io::Task::NONE;
  file.weight.clear();
  file.unnamed_columns = sides_[side].unnamed_columns;
  file.columns.push_back(empty_ids(data(), file.unnamed_columns > 0 ? "1" : column(side)));
  for (const io::ColumnFeature& column : std::span(data().columns).subspan(kSides.size())) {
    if (column.name.starts_with(feature_prefix(side)))
      file.columns.emplace_back(column).name.erase(0, feature_prefix(side).size());
  }
  return schema_of(std::move(file));
}

void Catalog::add_rows_for_log(const io::Schema& log) {
  SchemaData grown = data();
  for (const Side side : kSides)
    add_all(DatasetAccess::data(log)->columns[id_column(log, column(side))].values, grown.columns[side].values);
  set_schema(schema_of(std::move(grown)));
}

void Catalog::add_rows_for_features(Side side, const io::Schema& file) {
  const SchemaData& from = *DatasetAccess::data(file);
  SchemaData grown = data();
  grown.min_count = from.min_count;
  sides_[side].unnamed_columns = from.unnamed_columns;
  for (io::ColumnFeature feature : from.columns) {
    if (feature.is_id()) {
      add_all(feature.values, grown.columns[side].values);
      continue;
    }
    const auto known = find_feature(grown.columns, side, feature);
    feature.name.insert(0, feature_prefix(side));
    if (feature.name == column(USERS) || feature.name == column(ITEMS))
      throw Error(fmt::format("the log's column {} has the name that a feature gets", io::quote(feature.name)));
    (known != grown.columns.end() ? *known : grown.columns.emplace_back()) = std::move(feature);
  }
  // Only a new model gains columns, and it has no features yet whose columns could move.
  std::ranges::stable_sort(grown.columns, {},
                           [](const auto& one) { return std::pair(one.is_bag(), one.is_companion()); });
  if (grown.first_rows().back() > io::kMaxTableRows)
    throw Error(fmt::format("the ids and the features need more than {} table rows", io::kMaxTableRows));
  set_schema(schema_of(std::move(grown)));
}

std::pair<Catalog::FeatureLists, int64_t> Catalog::features_in(Side side, const io::Dataset& file) const {
  const SchemaData& from = *DatasetAccess::data(file.schema());
  const std::span<const int64_t> first_rows = DatasetAccess::first_rows(file.schema());
  std::vector<int32_t> columns;
  for (const io::ColumnFeature& feature : from.columns)
    columns.push_back(static_cast<int32_t>(find_feature(data().columns, side, feature) - data().columns.begin()));
  // However many columns there are, together they move a member's vector about as fast as its own row does.
  const float scale = 1 / std::sqrt(std::max(1.0F, static_cast<float>(columns.size() - 1)));

  FeatureLists lists;
  int64_t unseen = 0;
  const auto add = [&](int64_t row, float weight) {
    if (row == io::kUnseen) return;
    const int64_t in_file = std::ranges::upper_bound(first_rows, row) - first_rows.begin() - 1;
    if (from.columns[in_file].is_id()) return;
    const Feature feature{columns[in_file], static_cast<int32_t>(row - first_rows[in_file])};
    if (feature.number >= data().columns[feature.column].size()) {
      ++unseen;
      return;
    }
    lists.features.push_back(feature);
    lists.weights.push_back(weight * scale);
  };
  io::Batch batch;
  for (int64_t row = 0; row < file.size(); ++row) {
    file.gather({&row, 1}, batch);
    for (const int64_t id : batch.ids) add(id, 1);
    for (size_t i = 0; i < batch.bag_ids.size(); ++i) add(batch.bag_ids[i], batch.bag_weights[i]);
    lists.offsets.push_back(std::ssize(lists.features));
  }
  return {std::move(lists), unseen};
}

std::vector<std::string> Catalog::set_features(Side side, const io::Dataset& file, const std::string& name) {
  const detail::StoredRows& rows = DatasetAccess::rows(file);
  const size_t id_place = id_column(file.schema());
  const int64_t first_id = DatasetAccess::first_rows(file.schema())[id_place];
  const auto [given, unseen] = features_in(side, file);

  Members& members = sides_[side];
  std::vector<int64_t> row_of(size(side), -1);
  for (int64_t row = 0; row < file.size(); ++row) {
    const int32_t id = rows.ids.values[row * rows.width + id_place];
    if (id == io::kUnseen) continue;
    const std::string_view text = rows.schema->columns[id_place].values[static_cast<int32_t>(id - first_id)];
    const int32_t member = members.ids.add(text);
    row_of.resize(size(side), -1);
    if (const int64_t earlier = std::exchange(row_of[member], row); earlier >= 0 && !given.are_same(earlier, row)) {
      throw Error(fmt::format("{}: {} {} has two rows that differ; give it one, with a {{.multi}} column for a list",
                              name, kSideNames[side], io::quote(text)));
    }
  }
  FeatureLists merged;
  for (int64_t member = 0; member < size(side); ++member)
    row_of[member] >= 0 ? merged.append(given, row_of[member]) : merged.append(members.lists, member);
  members.lists = std::move(merged);
  popularity_.resize(size(ITEMS));

  std::vector<std::string> notes = file.notes();
  if (given.features.empty())
    notes.push_back(fmt::format("{}: no {} has a feature that the model can use", name, kSideNames[side]));
  if (unseen > 0)
    notes.push_back(fmt::format("{}: left out {} not seen in training", name, io::counted(unseen, "value")));
  return notes;
}

}  // namespace lacuna::models

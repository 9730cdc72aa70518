// The functions of a Model, and feeding it.
#include <lacuna/models/model.h>

#include <algorithm>
#include <cmath>

#include "graph/dim_algebra.h"
#include "graph/runtime/feeds.h"
#include "graph/sources.h"
#include "models/network/builder.h"

namespace lacuna::models {

Value Model::find_value(std::string_view name) const {
  const detail::Nodes& nodes = detail::Access::nodes(graph);
  if (!nodes.has_name(std::string(name))) return {};
  detail::NodeId id = 0;
  while (nodes[id].name != name) ++id;
  return detail::Access::value(graph, id);
}

const Model::Input* Model::input(Input::Source source) const {
  const auto found = std::ranges::find(inputs, source, &Input::source);
  return found == inputs.end() ? nullptr : &*found;
}

int64_t Model::weight_count(const Runtime& runtime) const {
  int64_t count = 0;
  for (const Value& value : graph.variables()) {
    const detail::Variable& variable = *detail::as_variable(value);
    if (variable.keys) count += runtime.row_count(value.as<Table>()) * variable.shape[1];
    if (value.is<Table>() || variable.role == detail::Role::TRAINABLE) count += detail::element_count(variable.shape);
  }
  return count;
}

Feeder::Feeder(const Model& model, const io::Schema& schema) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const auto first_row = [&](int64_t feature) {
    return has_own_tables(schema) ? std::optional(detail::DatasetAccess::first_rows(schema)[data.owner_of(feature)])
                                  : std::nullopt;
  };
  for (const Model::Input& input : model.inputs) {
    Part& part = parts_.emplace_back() = {input, input.source == Model::Input::IDS ? data.ids_per_example() : 0};
    if (input.source == Model::Input::NUMBER) part.width = schema.numbers_per_example();
    if (input.source == Model::Input::IDS) part.first_row = first_row(input.position);
    if (input.is_of_list()) {
      part.first_row = first_row(data.single_columns() + input.position);
      part.lengths_from =
          input.is_along() ? data.columns[data.single_columns() + input.position].along.value() : input.position;
    }
    feature_count_ += input.source < Model::Input::LABEL ? 1 : 0;
  }
  std::stable_partition(parts_.begin(), parts_.end(),
                        [](const Part& part) { return part.input.source < Model::Input::LABEL; });
  // The feeds are kept, because making one counts a reference to the graph, and threads would contend for that count.
  for (const Part& part : parts_) {
    const Value& feed = part.input.feed;
    feeds_.push_back(feed.is<Bags>()  ? Feed(feed.as<Bags>(), BagsView())
                     : feed.is<Ids>() ? Feed(feed.as<Ids>(), part.ids)
                                      : Feed(feed.as<Dense>(), part.floats));
  }
}

float Feeder::scaled(float number, double mean, double deviation) {
  const float distance = (number - static_cast<float>(mean)) / static_cast<float>(deviation);
  if (std::isnan(distance) || deviation == 0) return 0;
  const float size = std::min(std::abs(distance), kFarthest);
  return size <= kFarDistance ? distance : std::copysign(kFarDistance + std::log(size / kFarDistance), distance);
}

void Feeder::copy_sequences(Part& part, const io::Batch& batch) {
  const io::Batch::NamedBags& own = batch.separate_bags.at(part.input.position);
  const std::vector<int64_t>& ends = batch.separate_bags.at(part.lengths_from).offsets;
  part.ids.clear();
  part.floats.clear();
  part.offsets.assign(1, 0);
  for (size_t row = 1; row < ends.size(); ++row) {
    // An empty parallel list stands for missing items.
    for (int64_t back = std::min(part.input.last, ends[row] - ends[row - 1]); back > 0; --back) {
      const int64_t place = own.offsets.at(row) - back;
      const bool is_missing = place < own.offsets[row - 1];
      part.ids.push_back(is_missing ? io::kUnseen : own.ids[place]);
      part.floats.push_back(is_missing ? 0 : own.weights[place]);
    }
    part.offsets.push_back(std::ssize(part.ids));
  }
}

BagsView Feeder::feature_data(Part& part, const io::Batch& batch) {
  const Model::Input& input = part.input;
  const auto own_row = [first = part.first_row](int64_t row) {
    return !first ? row : row == io::kUnseen ? 0 : row - *first + 1;
  };
  switch (input.source) {
    case Model::Input::JOINT_IDS: return {.ids = batch.ids};
    case Model::Input::JOINT_BAGS: return batch.bags();
    case Model::Input::IDS:
      part.ids.resize(batch.ids.size() / part.width);
      for (size_t i = 0; i < part.ids.size(); ++i) part.ids[i] = own_row(batch.ids[i * part.width + input.position]);
      return {.ids = part.ids};
    case Model::Input::SEQUENCE:
    case Model::Input::IDS_ALONG:
      copy_sequences(part, batch);
      std::ranges::transform(part.ids, part.ids.begin(), own_row);
      return input.is_along() ? BagsView{.ids = part.ids} : BagsView{part.ids, part.offsets};
    case Model::Input::NUMBERS_ALONG: copy_sequences(part, batch); return {.weights = part.floats};
    case Model::Input::NUMBER:
      part.floats.resize(batch.numbers.size() / part.width);
      for (size_t i = 0; i < part.floats.size(); ++i)
        part.floats[i] = scaled(batch.numbers[i * part.width + input.position], input.mean, input.deviation);
      return {.weights = part.floats};
    case Model::Input::VECTOR: return {.weights = batch.vectors.at(input.position)};
    default:
      BagsView bags = batch.separate_bags.at(input.position).bags();
      if (!part.first_row) return bags;
      part.ids.resize(bags.ids.size());
      std::ranges::transform(bags.ids, part.ids.begin(), own_row);
      bags.ids = part.ids;
      return bags;
  }
}

std::span<const Feed> Feeder::features(const io::Batch& batch) {
  for (size_t i = 0; i < feature_count_; ++i) detail::FeedAccess::data(feeds_[i]) = feature_data(parts_[i], batch);
  return std::span(feeds_).first(feature_count_);
}

std::span<const Feed> Feeder::all(const io::Batch& batch, double total_weight, double scale) {
  features(batch);
  for (size_t i = feature_count_; i < parts_.size(); ++i) {
    Part& part = parts_[i];
    const bool is_first = part.input.position == 0, is_weight = part.input.source == Model::Input::WEIGHTS;
    const std::vector<float>& labels = is_first ? batch.labels : batch.more_labels.at(part.input.position - 1);
    const double factor = 1 / total_weight, divisor = is_first ? scale : 1;
    part.floats.resize(labels.size());
    for (size_t row = 0; row < labels.size(); ++row) {
      const double value = is_weight ? batch.weights[row] * factor : labels[row] / divisor;
      // A row of weight 0 may hold a label that the loss cannot take.
      part.floats[row] = std::isnan(labels[row]) || batch.weights[row] == 0 ? 0 : static_cast<float>(value);
    }
    BagsView& data = detail::FeedAccess::data(feeds_[i]) = {.weights = part.floats};
    if (part.input.source != Model::Input::CLASSES) continue;
    part.ids.assign(part.floats.begin(), part.floats.end());
    data = {.ids = part.ids};
  }
  return feeds_;
}

}  // namespace lacuna::models

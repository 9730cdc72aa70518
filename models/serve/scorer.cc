#include "models/serve/scorer.h"

#include <algorithm>

#include "graph/runtime/compiled_step.h"

namespace lacuna::models {
namespace {

std::vector<Value> first_outputs(const Model& model, size_t count) {
  std::vector<Value> values(count);
  std::ranges::transform(std::span(model.outputs).first(count), values.begin(), &Model::Output::value);
  return values;
}

int64_t batch_size_for(const Model& model, const io::Schema& schema) {
  constexpr int64_t kWeightsInBatch = 1 << 19, kIdsInBag = 64;
  int64_t widest = kDefaultDim;
  for (const Model::ValueTable& one : model.tables) widest = std::max(widest, one.table.row_width());
  int64_t floats = widest * (schema.ids_per_example() + (schema.has_bags() ? kIdsInBag : 0));
  for (const io::VectorColumn& column : schema.vectors()) floats += column.width;
  return 1 + kWeightsInBatch / std::max<int64_t>(1, floats);
}

}  // namespace

Scorer::Scorer(const Model& model, Runtime& runtime, const io::Schema& schema, size_t outputs)
    : fetches_(first_outputs(model, outputs)),
      schema_(schema),
      step_(runtime.compile(fetches_)),
      batch_size_(batch_size_for(model, schema)),
      is_local_(detail::state_of(runtime).owners() == nullptr && detail::state_of(runtime).replica == nullptr) {
  for (const Model::Output& output : std::span(model.outputs).first(outputs))
    starts_.push_back(starts_.back() + output.width());
}

Scorer::Scorer(const Model& model, Runtime& runtime, const io::Schema& schema)
    : Scorer(model, runtime, schema,
             std::ranges::count_if(model.outputs, [](const Model::Output& one) { return one.label.has_value(); })) {}

std::span<const float> Scorer::part(std::span<const float> results, size_t output) const {
  const size_t rows = results.size() / starts_.back();
  return results.subspan(rows * starts_[output], rows * (starts_[output + 1] - starts_[output]));
}

void Scorer::run(Scratch& scratch, std::vector<float>& results) const {
  const Result result = step_(scratch.feeder.features(scratch.batch));
  results.clear();
  for (const Value& fetch : fetches_)
    std::ranges::copy(result.tensor(fetch.as<Dense>()).values, std::back_inserter(results));
}

void Scorer::run(Scratch& scratch, io::ParsedBlock& block) const {
  run(
      step_, [&](const io::Batch& batch, int64_t /*rows*/) { return scratch.feeder.features(batch); }, scratch.batch,
      block);
}

void Scorer::run(const Step& step, const std::function<std::span<const Feed>(const io::Batch&, int64_t)>& feeds_of,
                 io::Batch& batch, io::ParsedBlock& block) const {
  block.outputs.resize(block.size() * starts_.back());
  for (int64_t first = 0; first < block.size(); first += batch_size_) {
    const int64_t rows = std::min(batch_size_, block.size() - first);
    const auto place_of = [&](size_t i) {
      return block.outputs.begin() + block.size() * starts_[i] + first * (starts_[i + 1] - starts_[i]);
    };
    const auto keep = [&](const detail::Workspace& workspace) {
      for (size_t i = 0; i < size(); ++i)
        std::copy_n(workspace.fetched(i).floats, workspace.fetched(i).size, place_of(i));
    };
    block.gather(schema_, first, first + rows, batch);
    if (is_local_) {
      detail::compiled_of(step).evaluate(feeds_of(batch, rows), std::cref(keep));
      continue;
    }
    const Result result = step(feeds_of(batch, rows));
    for (size_t i = 0; i < size(); ++i) std::ranges::copy(result.tensor(fetches_[i].as<Dense>()).values, place_of(i));
  }
  require_finite_outputs(block.outputs);
}

LabelScores::LabelScores(const Model& model, const Scorer& scorer, const io::Schema& schema, double scale)
    : model_(model), scorer_(scorer) {
  const std::vector<io::LabelColumn> labels = detail::DatasetAccess::data(schema)->labels();
  for (const Model::Output& output : model.outputs) {
    if (output.label) keepers_.emplace_back(labels[*output.label].task, output.label == 0 ? scale : 1);
  }
}

void LabelScores::add(std::span<const float> results, const io::Batch& batch) {
  for (size_t i = 0; i < keepers_.size(); ++i) {
    const int64_t label = model_.outputs[i].label.value_or(0);
    keepers_[i].add(scorer_.part(results, i), label == 0 ? batch.labels : batch.more_labels[label - 1], batch.weights);
  }
}

void LabelScores::add(const io::ParsedBlock& block) {
  for (size_t i = 0; i < keepers_.size(); ++i)
    keepers_[i].add(scorer_.part(block.outputs, i), block.labels[model_.outputs[i].label.value_or(0)].values,
                    block.weights, block.groups);
}

Scores LabelScores::finish(const detail::Ranks* ranks) {
  Scores scores = keepers_[0].finish(ranks);
  for (size_t i = 1; i < keepers_.size(); ++i) {
    scores.label = model_.outputs[0].name;
    scores.more_labels.emplace_back(keepers_[i].finish(ranks)).label = model_.outputs[i].name;
  }
  return scores;
}

}  // namespace lacuna::models

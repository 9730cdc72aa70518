#include <lacuna/models/model.h>

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <array>

#include "graph/dim_algebra.h"
#include "graph/store/precision.h"
#include "models/serving/model_size.h"

// The variables' names and shapes are part of the model file's format.

namespace lacuna::models {
namespace {

constexpr int64_t kMaxWeights = detail::kMaxElements;
constexpr std::array<int64_t, 2> kHiddenUnits{64, 32};

/// The rows of one table that an example uses.
struct Embedded {
  Embedded(const Model& model, const Table& table) {
    if (model.ids) {
      const Dense rows = lookup(table, model.ids, {.padding_id = io::kUnseen});
      add(sum(rows, 1), sum(square(rows), 1), reshape(rows, {Dim::batch(), -1}));
    }
    if (model.bags) {
      const Dense pooled = bag_lookup(table, model.bags, {.padding_id = io::kUnseen});
      add(pooled, bag_lookup(table, model.bags, {Combiner::SUM_OF_SQUARES, io::kUnseen}), pooled);
    }
    if (model.separate_bags.empty()) return;
    parts.pop_back();
    for (const Bags& bags : model.separate_bags) parts.push_back(bag_lookup(table, bags, {.padding_id = io::kUnseen}));
  }

  void add(Dense more, Dense more_squares, Dense part) {
    total = total ? total + more : more;
    squares = squares ? squares + more_squares : more_squares;
    parts.push_back(part);
  }

  Dense total;
  Dense squares;
  /// Side by side, these are each column's row, and then the sum of the bag's, or of each separate bag's.
  std::vector<Dense> parts;
};

Table add_table(Model& model, const ModelSpec& spec, const io::Schema& schema, std::string_view name, int64_t width,
                const Initializer& initializer) {
  using enum Table::Precision;
  VariableOptions options{.trainable = spec.table_precision != INT8, .precision = spec.table_precision};
  if (options.precision == INT8 && detail::encoded_bytes(BFLOAT16, width) <= detail::encoded_bytes(INT8, width))
    options.precision = BFLOAT16;
  if (!schema.is_keyed()) return model.graph.table(name, schema.table_rows(), width, initializer, options);
  Table::KeyOptions keys = spec.keys;
  keys.trainable = options.trainable;
  keys.precision = options.precision;
  return model.graph.keyed_table(name, width, initializer, keys);
}

/// Takes [batch, outputs] to the shape of `Model::outputs`.
Dense as_outputs(const Dense& x) { return x.shape()[1] == 1 ? reshape(x, {-1}) : x; }

Dense linear(Model& model, const ModelSpec& spec, const io::Schema& schema, int64_t outputs) {
  model.weights = add_table(model, spec, schema, "weights", outputs, init::zeros());
  model.bias =
      model.graph.parameter("bias", outputs == 1 ? Shape() : Shape{outputs}, init::constant(spec.initial_bias));
  const NameScope scope(model.graph, "linear");
  const Embedded weights(model, model.weights);
  model.squares = weights.squares;
  return as_outputs(weights.total) + model.bias;
}

/// The dot product of every pair of factors, in linear time: half of (the sum squared, less the squares' sum).
/// With several outputs, each weighs the terms of the dot products in its own way.
Dense pairs(const Embedded& factors, int64_t outputs) {
  Graph graph = factors.total.graph();
  const NameScope scope(graph, "pairs");
  const Dense terms = square(factors.total) - factors.squares;
  if (outputs == 1) return 0.5 * sum(terms, 1);
  return 0.5 * matmul(terms, graph.parameter("weights", {terms.shape()[1], outputs}, init::normal(1)));
}

Dense perceptron(const Embedded& factors, int64_t outputs) {
  Dense x = concat(factors.parts, 1);
  x = dense("hidden_1", x, kHiddenUnits[0], {Activation::RELU});
  x = dense("hidden_2", x, kHiddenUnits[1], {Activation::RELU});
  return as_outputs(dense("output", x, outputs));
}

/// How many bags the perceptron takes one by one.
int64_t separate_bag_count(const ModelSpec& spec, const io::Schema& schema) {
  const int64_t count = std::ssize(schema.separate_bags());
  return spec.type == ModelType::DEEPFM && count > 1 ? count : 0;
}

void two_towers(Model& model, const ModelSpec& spec, const io::Schema& schema) {
  if (spec.type != ModelType::FM) throw OptionError("a ranking model must be {.model = ModelType::FM}");
  model.bags = model.graph.bags("bags", {.weighted = true});
  model.factors = add_table(model, spec, schema, "factors", spec.dim, init::normal(0.01));
  model.bias = model.graph.parameter("bias", {spec.dim}, init::zeros());
  model.outputs = bag_lookup(model.factors, model.bags);
  model.squares = bag_lookup(model.factors, model.bags, {Combiner::SUM_OF_SQUARES});
}

}  // namespace

int64_t count_weights(const ModelSpec& spec, const io::Schema& schema, int64_t keys) {
  if (schema.task() == io::Task::RANKING) return count_weights(spec, schema.table_rows(), 0, 0) + spec.dim;
  const int64_t bags = std::max<int64_t>(1, separate_bag_count(spec, schema));
  return count_weights(spec, schema.table_rows() + keys, schema.ids_per_example() + bags, output_count(schema));
}

int64_t count_weights(const ModelSpec& spec, int64_t table_rows, int64_t inputs, int64_t outputs) {
  const int64_t deep = spec.type == ModelType::DEEPFM ? (inputs * spec.dim + kHiddenUnits[1]) * kHiddenUnits[0] : 0;
  const int64_t weights = outputs + table_rows * (outputs + (spec.has_factors() ? spec.dim : 0)) + deep;
  if (weights <= kMaxWeights) return weights;
  throw Error(fmt::format(
      "{} table rows make {} weights, more than the limit of {} weights in a model; use a smaller {{.dim}}, "
      "{{.min_count}} or fewer {{.hash_rows}}",
      table_rows, weights, kMaxWeights));
}

Model::Model(const ModelSpec& spec, const io::Schema& schema) {
  if (spec.has_factors() && (spec.dim < 1 || spec.dim > kMaxDim))
    throw OptionError(fmt::format("{{.dim}} must be from 1 to {}, not {}", kMaxDim, spec.dim));
  if (schema.task() == io::Task::NONE) throw Error("a ready-made model needs a task, and this schema has none");
  const int64_t width = output_count(schema);
  count_weights(spec, schema);
  if (schema.task() == io::Task::RANKING) {
    two_towers(*this, spec, schema);
    return;
  }
  if (schema.ids_per_example() > 0) ids = graph.ids("ids", {schema.ids_per_example()});
  if (schema.has_bags()) bags = graph.bags("bags", {.weighted = true});
  outputs = linear(*this, spec, schema, width);
  if (!spec.has_factors()) return;
  for (int64_t i = 0, count = separate_bag_count(spec, schema); i < count; ++i)
    separate_bags.push_back(graph.bags(fmt::format("bags_{}", i + 1), {.weighted = true}));
  factors = add_table(*this, spec, schema, "factors", spec.dim, init::normal(0.01));
  const Embedded embedded = [&] {
    const NameScope scope(graph, "embedding");
    return Embedded(*this, factors);
  }();
  squares = embedded.squares;
  outputs = outputs + pairs(embedded, width);
  if (spec.type == ModelType::DEEPFM) outputs = outputs + perceptron(embedded, width);
}

std::vector<Feed> Model::feeds(const io::Batch& batch) const {
  std::vector<Feed> all;
  if (ids) all.emplace_back(ids, batch.ids);
  if (bags) all.emplace_back(bags, batch.bags());
  for (size_t i = 0; i < separate_bags.size(); ++i)
    all.emplace_back(separate_bags[i], i < batch.separate_bags.size() ? batch.separate_bags[i].bags() : BagsView());
  return all;
}

}  // namespace lacuna::models

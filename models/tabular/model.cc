#include <lacuna/models/model.h>

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "graph/dim_algebra.h"
#include "graph/store/precision.h"
#include "io/schema/schema.h"
#include "models/tabular/model_size.h"

// The variables' names and shapes are part of the model file's format.

namespace lacuna::models {
namespace {

constexpr int64_t kMaxWeights = detail::kMaxElements;
constexpr std::array<int64_t, 2> kHiddenUnits{64, 32};

/// The rows of one table that an example uses.
struct Embedded {
  /// The last `pairs` ids are those of crossed columns, and get only `pair_share` of their gradients.
  Embedded(const Model& model, const Table& table, int64_t pairs, double pair_share) {
    const auto add_ids = [&](const Ids& ids, double share) {
      const Dense rows = lookup(table, ids, {.padding_id = io::kUnseen});
      const auto slowed = [&](const Dense& x) { return share == 1 ? x : with_gradient_share(x, share); };
      add(slowed(sum(rows, 1)), slowed(sum(square(rows), 1)), slowed(reshape(rows, {Dim::batch(), -1})));
    };
    if (model.ids && pairs == 0) add_ids(model.ids, 1);
    if (model.ids && pairs > 0) {
      const int64_t singles = model.ids.shape()[1].value() - pairs;
      add_ids(slice(model.ids, 1, 0, singles), 1);
      add_ids(slice(model.ids, 1, singles, pairs), pair_share);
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

  /// Gives each unknown id its slot's row.
  void add_strangers(const Model& model, const Dense& strangers) {
    total = total + matmul(model.unknown, strangers);
    squares = squares + matmul(model.unknown, square(strangers));
    if (!model.ids) return;
    const Dim ids = model.ids.shape()[1];
    const Dense rows = expand_dims(slice(model.unknown, 1, 0, ids), 2) * slice(strangers, 0, 0, ids);
    parts[0] = parts[0] + reshape(rows, {Dim::batch(), -1});
  }

  Dense total;
  Dense squares;
  /// Side by side, these are each column's row, and then the sum of the bag's, or of each separate bag's.
  std::vector<Dense> parts;
};

/// The weights start at zero, so a row of zeros has not been learnt, whether it is padding, a key that the table lacks
/// or a row that no value has hashed to.
Dense unknown_slots(const Model& model, bool has_lists) {
  const NameScope scope(model.graph, "unknown");
  const auto is_zero = [](const Dense& rows) {
    return equal(rows.shape().back() == 1 ? squeeze(rows, -1) : sum(square(rows), -1), 0);
  };
  std::vector<Dense> slots;
  if (model.ids) slots.push_back(is_zero(lookup(model.weights, model.ids, {.padding_id = io::kUnseen})));
  if (has_lists) {
    // An empty list is no stranger.
    constexpr int64_t kNoItem = -2;
    slots.push_back(expand_dims(is_zero(bag_lookup(model.weights, model.bags, {.padding_id = io::kUnseen})), 1) *
                    not_equal(last_ids(model.bags, 1, {.padding_id = kNoItem}), kNoItem));
  }
  return slots.size() == 1 ? slots[0] : concat(slots, 1);
}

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

/// Makes a labelled model's outputs. A second call uses the parameters that the first has made.
class Layers {
 public:
  Layers(Model& model, const ModelSpec& spec, const io::Schema& schema)
      : model_(model), spec_(spec), schema_(schema), outputs_(output_count(schema)) {}

  Dense for_training() {
    const bool slows_pairs = detail::DatasetAccess::data(schema_)->is_canonical() && pair_share(schema_) < 1;
    return forward(slows_pairs ? std::ssize(detail::DatasetAccess::data(schema_)->crosses) : 0, false);
  }
  Dense with_strangers() { return forward(0, true); }

 private:
  Dense forward(int64_t slow_pairs, bool has_strangers) {
    const auto embed = [&](const char* scope_name, const Table& table, const Dense& strangers) {
      const NameScope scope(model_.graph, scope_name);
      Embedded rows(model_, table, slow_pairs, pair_share(schema_));
      if (has_strangers) {
        rows.add_strangers(model_, strangers);
      } else {
        model_.squares = rows.squares;
      }
      return rows;
    };
    if (!model_.weights) {
      model_.weights = add_table(model_, spec_, schema_, "weights", outputs_, init::zeros());
      model_.bias = parameter("bias", outputs_ == 1 ? Shape() : Shape{outputs_}, init::constant(spec_.initial_bias));
    }
    const Embedded weights = embed("linear", model_.weights, model_.unknown_weights);
    Dense outputs = in_scope("linear", [&] { return as_outputs(weights.total) + model_.bias; });
    if (!spec_.has_factors()) return outputs;
    if (!model_.factors) model_.factors = add_table(model_, spec_, schema_, "factors", spec_.dim, init::normal(0.01));
    const Embedded factors = embed("embedding", model_.factors, model_.unknown_factors);
    outputs = outputs + in_scope("pairs", [&] { return pairs(factors); });
    return spec_.type == ModelType::DEEPFM ? outputs + perceptron(factors) : outputs;
  }

  /// The dot product of every pair of factors, in linear time: half of (the sum squared, less the squares' sum).
  /// With several outputs, each weighs the terms of the dot products in its own way.
  Dense pairs(const Embedded& factors) {
    const Dense terms = square(factors.total) - factors.squares;
    if (outputs_ == 1) return 0.5 * sum(terms, 1);
    if (!pair_weights_) pair_weights_ = parameter("weights", {terms.shape()[1], outputs_}, init::normal(1));
    return 0.5 * matmul(terms, pair_weights_);
  }

  Dense perceptron(const Embedded& factors) {
    Dense x = concat(factors.parts, 1);
    x = layer("hidden_1", x, kHiddenUnits[0], Activation::RELU);
    x = layer("hidden_2", x, kHiddenUnits[1], Activation::RELU);
    return as_outputs(layer("output", x, outputs_, Activation::NONE));
  }

  Dense layer(const std::string& name, const Dense& x, int64_t units, Activation activation) {
    const NameScope scope(model_.graph, name);
    auto& [weights, bias] = layers_[name];
    if (!weights) {
      weights = parameter("weights", {x.shape()[1], units}, init::glorot_uniform());
      bias = parameter("bias", {units}, init::zeros());
    }
    return dense(x, weights, bias, {activation});
  }

  Parameter parameter(std::string_view name, const Shape& shape, const Initializer& initializer) {
    return model_.graph.parameter(name, shape, initializer);
  }
  Dense in_scope(std::string_view name, const std::function<Dense()>& make) {
    const NameScope scope(model_.graph, name);
    return make();
  }

  Model& model_;
  const ModelSpec& spec_;
  const io::Schema& schema_;
  int64_t outputs_;
  Parameter pair_weights_;
  std::map<std::string, std::pair<Parameter, Parameter>> layers_;
};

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
  model.outputs = model.training_outputs = bag_lookup(model.factors, model.bags);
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
  for (int64_t i = 0, count = separate_bag_count(spec, schema); i < count; ++i)
    separate_bags.push_back(graph.bags(fmt::format("bags_{}", i + 1), {.weighted = true}));
  Layers layers(*this, spec, schema);
  outputs = training_outputs = layers.for_training();
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  if (!data.is_canonical() || data.format != io::Format::CSV) return;
  unknown = unknown_slots(*this, schema.has_bags());
  const Dim slots = unknown.shape()[1];
  unknown_weights = graph.parameter("unknown/weights", {slots, width}, init::zeros(), {.trainable = false});
  if (factors)
    unknown_factors = graph.parameter("unknown/factors", {slots, spec.dim}, init::zeros(), {.trainable = false});
  outputs = layers.with_strangers();
}

double pair_share(const io::Schema& schema) {
  constexpr double kPairsAtFullShare = 64;
  const auto pairs = static_cast<double>(detail::DatasetAccess::data(schema)->crosses.size());
  return pairs <= kPairsAtFullShare ? 1 : std::pow(kPairsAtFullShare / pairs, 1.5);
}

Dense with_gradient_share(const Dense& x, const Operand& share) {
  return stop_gradient(x) + share * (x - stop_gradient(x));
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

#include "models/tabular/ready_made.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/shape.h>

#include <cmath>

#include "graph/dim_algebra.h"
#include "io/schema/schema.h"
#include "models/network/gradient_share.h"

// The variables' names and shapes are part of the model file's format.

namespace lacuna::models {
namespace {

/// The rows of one table that an example uses.
struct Embedded {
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

/// The model has two outputs over the same variables. In training, an unknown value reads zeros, and the pairs of
/// `cross` learn slowly. In a prediction, it reads its slot's row for strangers.
class Layers {
 public:
  Layers(Network& net, const ModelSpec& spec) : net_(net), spec_(spec) {
    if (spec.has_factors()) factors_ = net.joint_table("factors", spec.dim, init::normal(0.01));
  }

  void define() {
    const Dense for_training = forward({});
    if (!data_.is_canonical() || data_.format != io::Format::CSV) return void(net_.predict(for_training));
    const Dense unknown = unknown_slots(weights_, ids_, bags_);
    if (data_.is_keyed) frozen("unknown/evidence", {unknown.shape()[1], outputs_ + 1});
    net_.predict(forward(unknown), {.in_training = for_training});
  }

 private:
  Dense forward(const Dense& unknown) {
    const Embedded weights = embed("linear", weights_, unknown);
    Dense outputs = in_scope("linear", [&] { return as_outputs(weights.total) + bias_; });
    if (!factors_ && !unknown) net_.penalize(weights.squares);
    if (!factors_) return outputs;
    const Embedded factors = embed("embedding", factors_, unknown);
    if (!unknown) net_.penalize(factors.squares);
    outputs = outputs + in_scope("pairs", [&] { return pairs(factors); });
    return spec_.type == ModelType::DEEPFM ? outputs + perceptron(factors) : outputs;
  }

  Embedded embed(std::string_view scope_name, const Table& table, const Dense& unknown) {
    const Dense strangers =
        unknown ? frozen("unknown/" + table.name(), {unknown.shape()[1], table.row_width()}) : Dense();
    const NameScope scope(net_.graph(), scope_name);
    Embedded all;
    const auto add_ids = [&](const Ids& ids, double share) {
      const Dense rows = lookup(table, ids, {.padding_id = io::kUnseen});
      const auto slowed = [&](const Dense& x) { return share == 1 ? x : with_gradient_share(x, share); };
      all.add(slowed(sum(rows, 1)), slowed(sum(square(rows), 1)), slowed(reshape(rows, {Dim::batch(), -1})));
    };
    if (const double share = pair_share(net_.schema()); !unknown && data_.is_canonical() && share < 1) {
      add_ids(slice(ids_, 1, 0, data_.single_columns()), 1);
      add_ids(slice(ids_, 1, data_.single_columns(), std::ssize(data_.crosses)), share);
    } else if (ids_) {
      add_ids(ids_, 1);
    }
    if (bags_) {
      const Dense pooled = bag_lookup(table, bags_, {.padding_id = io::kUnseen});
      all.add(pooled, bag_lookup(table, bags_, {Combiner::SUM_OF_SQUARES, io::kUnseen}), pooled);
    }
    if (const int64_t lists = data_.separate_bag_count(); spec_.type == ModelType::DEEPFM && lists > 1) {
      all.parts.pop_back();
      for (int64_t list = 0; list < lists; ++list)
        all.parts.push_back(bag_lookup(table, net_.joint_bags(list), {.padding_id = io::kUnseen}));
    }
    if (!unknown) return all;

    all.total = all.total + matmul(unknown, strangers);
    all.squares = all.squares + matmul(unknown, square(strangers));
    if (!ids_) return all;
    const Dim count = ids_.shape()[1];
    const Dense rows = expand_dims(slice(unknown, 1, 0, count), 2) * slice(strangers, 0, 0, count);
    all.parts[0] = all.parts[0] + reshape(rows, {Dim::batch(), -1});
    return all;
  }

  /// The dot product of every pair of factors, in linear time: half of (the sum squared, less the squares' sum).
  /// With several outputs, each weighs the terms of the dot products in its own way.
  Dense pairs(const Embedded& factors) {
    const Dense terms = square(factors.total) - factors.squares;
    if (outputs_ == 1) return 0.5 * sum(terms, 1);
    if (!pair_weights_) pair_weights_ = net_.graph().parameter("weights", {spec_.dim, outputs_}, init::normal(1));
    return 0.5 * matmul(terms, pair_weights_);
  }

  Dense perceptron(const Embedded& factors) {
    Dense x = concat(factors.parts, 1);
    x = layer("hidden_1", x, 64, Activation::RELU);
    x = layer("hidden_2", x, 32, Activation::RELU);
    return as_outputs(layer("output", x, outputs_, Activation::NONE));
  }

  Dense layer(std::string_view name, const Dense& x, int64_t units, Activation activation) {
    const NameScope scope(net_.graph(), name, {.shared = true});
    const Parameter weights = net_.graph().parameter("weights", {x.shape()[1], units}, init::glorot_uniform());
    return dense(x, weights, net_.graph().parameter("bias", {units}, init::zeros()), {activation});
  }

  Parameter frozen(const std::string& name, const Shape& shape) {
    return net_.graph().parameter(name, shape, init::zeros(), {.trainable = false});
  }

  Dense in_scope(std::string_view name, const std::function<Dense()>& make) {
    const NameScope scope(net_.graph(), name);
    return make();
  }

  static Dense as_outputs(const Dense& x) { return x.shape()[1] == 1 ? reshape(x, {-1}) : x; }

  Network& net_;
  const ModelSpec& spec_;
  const detail::SchemaData& data_ = *detail::DatasetAccess::data(net_.schema());
  const int64_t outputs_ = net_.width();
  const Ids ids_ = net_.joint_ids();
  const Bags bags_ = net_.joint_bags();
  const Table weights_ = net_.joint_table("weights", outputs_, init::zeros());
  const Parameter bias_ =
      net_.graph().parameter("bias", outputs_ == 1 ? Shape() : Shape{outputs_}, init::constant(spec_.initial_bias));
  Table factors_;
  Parameter pair_weights_;
};

}  // namespace

void define_ready_made(Network& net, const ModelSpec& spec) {
  check_size(spec, net.schema().table_rows(), net.width());
  Layers(net, spec).define();
}

ReadyMade::ReadyMade(const Model& model, const ModelSpec& spec) {
  if (spec.is_deep()) return;
  ids = model.find<Ids>("ids");
  bags = model.find<Bags>("bags");
  weights = model.find<Table>("weights");
  factors = model.find<Table>("factors");
  bias = model.find<Parameter>("bias");
  unknown_weights = model.find<Parameter>("unknown/weights");
  unknown_factors = model.find<Parameter>("unknown/factors");
  stranger_evidence = model.find<Parameter>("unknown/evidence");
}

// The weights start at zero, so a row of zeros has not been learnt, whether it is padding, a key that the table lacks
// or a row that no value has hashed to.
Dense unknown_slots(const Table& weights, const Ids& ids, const Bags& bags) {
  const NameScope scope(weights.graph(), "unknown");
  const auto is_zero = [](const Dense& rows) {
    return equal(rows.shape().back() == 1 ? squeeze(rows, -1) : sum(square(rows), -1), 0);
  };
  std::vector<Dense> slots;
  if (ids) slots.push_back(is_zero(lookup(weights, ids, {.padding_id = io::kUnseen})));
  if (bags) {
    // An empty list is no stranger.
    constexpr int64_t kNoItem = -2;
    slots.push_back(expand_dims(is_zero(bag_lookup(weights, bags, {.padding_id = io::kUnseen})), 1) *
                    not_equal(last_ids(bags, 1, {.padding_id = kNoItem}), kNoItem));
  }
  return slots.size() == 1 ? slots[0] : concat(slots, 1);
}

void check_size(const ModelSpec& spec, int64_t table_rows, int64_t outputs) {
  const int64_t weights = outputs + table_rows * (outputs + (spec.has_factors() ? spec.dim : 0));
  if (weights <= detail::kMaxElements) return;
  throw Error(fmt::format(
      "{} table rows make {} weights, more than the limit of {} weights in a model; use a smaller {{.dim}}, "
      "{{.min_count}} or fewer {{.hash_rows}}",
      table_rows, weights, detail::kMaxElements));
}

double pair_share(const io::Schema& schema) {
  constexpr double kPairsAtFullShare = 64;
  const auto pairs = static_cast<double>(detail::DatasetAccess::data(schema)->crosses.size());
  return pairs <= kPairsAtFullShare ? 1 : std::pow(kPairsAtFullShare / pairs, 1.5);
}

}  // namespace lacuna::models

// The functions of a Network that take outputs and say how to train them.
#include <fmt/format.h>
#include <lacuna/io/plain_text.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <cmath>

#include "graph/dim_algebra.h"
#include "graph/sources.h"
#include "io/text/text.h"
#include "models/network/amounts.h"
#include "models/network/builder.h"

namespace lacuna::models {
namespace {

/// What a regression's output says of its unit. Its author may have given it only a sign, or the label's own unit.
enum class Unit { NONE, SIGN, OWN };

Unit unit_of(const Dense& x) {
  const detail::Nodes& nodes = detail::Access::nodes(x.graph());
  const auto is_constant = [&](detail::NodeId id) { return nodes[id].op_as<detail::Constant>() != nullptr; };
  for (const detail::Node* node = &detail::Access::node(x);;) {
    const std::string name = node->op->name() == "dense" ? node->op->attributes() : std::string(node->op->name());
    const bool has_constant = std::ranges::any_of(node->inputs, is_constant);
    if (io::is_one_of(name, {"relu", "softplus", "exp", "square", "abs"})) return Unit::SIGN;
    if (io::is_one_of(name, {"sigmoid", "tanh"}) || (has_constant && io::is_one_of(name, {"add", "subtract", "where"})))
      return Unit::OWN;
    const bool keeps_unit =
        name == "reshape" || name == "negate" || (has_constant && io::is_one_of(name, {"multiply", "divide"}));
    if (!keeps_unit || std::ranges::all_of(node->inputs, is_constant)) return Unit::NONE;
    node = &nodes[*std::ranges::find_if_not(node->inputs, is_constant)];
  }
}

template <class Handle>
Handle label_feed(Builder& builder, Model::Input::Source source, int64_t label, std::string_view name,
                  SourceLocation where) {
  Graph& graph = builder.model.graph;
  const detail::ContextGuard root(graph, detail::Context());
  const bool has_name = label > 0 && !builder.is_planning && io::is_utf8(builder.labels[label].name);
  const std::string numbered = has_name    ? fmt::format("{} of {}", name, builder.labels[label].name)
                               : label > 0 ? fmt::format("{}_{}", name, label + 1)
                                           : std::string(name);
  const auto make = [&] {
    return std::is_same_v<Handle, Ids> ? Value(graph.ids(numbered, {}, where)) : graph.input(numbered, {}, where);
  };
  return builder.input(source, label, make).template as<Handle>();
}

void add_output(Builder& builder, const Model::Output& output, std::string_view function, SourceLocation where) {
  if (std::ranges::count(builder.model.outputs, output.name, &Model::Output::name) > 0)
    builder.fail(where, function, fmt::format("the model has an output {} already", io::quote(output.name)));
  builder.model.outputs.push_back(output);
}

}  // namespace

Dense Network::predict(Dense outputs, const PredictOptions& options, SourceLocation where) {
  return predict({}, std::move(outputs), options, where);
}

Dense Network::predict(std::string_view label, Dense outputs, const PredictOptions& options, SourceLocation where) {
  const detail::Composite call("predict", {outputs}, where);
  const int64_t position = builder_.label(label, "predict", where);
  if (!is_by_example(outputs)) call.fail("the outputs must be [batch] or [batch, width]");
  if (!(options.weight >= 0) || std::isinf(options.weight)) call.fail("the weight must be finite and at least 0");
  const bool is_single = outputs.shape().size() == 1 || outputs.shape()[1] == 1;
  if (builder_.is_planning) {
    builder_.wishes.labels[position].options = options;
    const Dense predicted = is_single ? reshape(outputs, {Dim::batch()}) : outputs;
    // It may read further columns.
    if (options.loss) options.loss(predicted, this->label(label, where));
    return predicted;
  }

  const io::LabelColumn& column = builder_.labels.at(position);
  if (const int64_t wanted = width_of(column); wanted == 1 ? !is_single : outputs.shape().back() != wanted)
    call.fail(fmt::format("the label {} needs {} for each example, as Network::width gives", io::quote(column.name),
                          io::counted(wanted, "number")));
  const bool is_amount = column.task == io::Task::REGRESSION;
  const bool has_spread = is_amount && position < std::ssize(builder_.spreads.labels);
  Spread spread = has_spread ? builder_.spreads.labels[position] : Spread();
  const Unit unit = !has_spread          ? Unit::OWN
                    : !options.is_scaled ? unit_of(outputs)
                    : *options.is_scaled ? Unit::NONE
                                         : Unit::OWN;
  if (unit != Unit::OWN && spread.deviation == 0 && builder_.spreads.are_of_first_rows)
    builder_.fail(
        where, "predict",
        fmt::format("the label {} does not vary in the stream's first rows, so its scale is unknown; start the "
                    "model on a file with {{.keyed}}, and resume it with {{.stream}}",
                    io::quote(column.name)));
  if (spread.deviation == 0) spread.deviation = 1;
  const ModelSpec& spec = builder_.spec;
  const bool is_free = unit == Unit::NONE || !has_spread;
  // What the definition says of its output comes before what the labels' shape suggests.
  const bool takes_loss =
      is_amount && position == 0 && (!spec.has_long_tail || (is_free && !options.loss && !options.is_scaled));
  const Loss type = takes_loss ? spec.loss : Loss::SQUARED;
  if (type != Loss::SQUARED && options.loss) throw OptionError("{.loss} cannot go with a model that has its own loss");
  const double size = has_log_link(type) && has_spread ? spread.mean : spread.deviation;

  const auto finished = [&](const Dense& x) {
    const Dense flat = is_single && x.shape().size() > 1 ? reshape(x, {Dim::batch()}) : x;
    if (has_log_link(type) && is_free) return from_logarithm(flat) * size;
    return unit == Unit::OWN    ? flat
           : unit == Unit::SIGN ? flat * std::hypot(spread.mean, spread.deviation)
                                : flat * spread.deviation + spread.mean;
  };
  const Dense predicted = finished(outputs), trained = options.in_training ? finished(options.in_training) : predicted;

  const detail::ContextGuard root(graph(), detail::Context{.where = where});
  const bool has_floor = is_amount && (has_spread ? spread.is_never_negative : spec.has_floor) && unit != Unit::SIGN &&
                         !options.loss && !(has_log_link(type) && is_free);
  add_output(builder_,
             {column.name.empty() ? "prediction" : column.name, has_floor ? with_floor(predicted, position) : predicted,
              position},
             "predict", where);

  const NameScope scope(graph(), "loss");
  const LossOptions each{.reduction = Reduction::NONE};
  const Dense of_task = sum(weights(label) * (is_amount   ? squared_loss(trained, this->label(label), each)
                                              : is_single ? logistic_loss(trained, this->label(label), each)
                                                          : softmax_cross_entropy(trained, classes(label), each)));
  if (position == 0) builder_.model.loss = of_task;
  Dense loss = of_task;
  double factor = options.weight / (spread.deviation * spread.deviation);
  if (type != Loss::SQUARED || (takes_loss && spec.has_long_tail)) {
    builder_.model.loss_type = type;
    builder_.has_own_loss |= options.weight > 0;
    loss = sum(weights(label) * loss_of_amounts(type, trained / size, this->label(label) / size));
    factor = options.weight;
  } else if (options.loss) {
    const auto scaled = [&](const Dense& x) { return unit == Unit::NONE ? (x - spread.mean) / spread.deviation : x; };
    const Dense own = options.loss(scaled(trained), scaled(this->label(label)));
    builder_.has_own_loss |= options.weight > 0;
    if (own.shape() != Shape{Dim::batch()})
      builder_.fail(where, "predict", fmt::format("the loss must be [batch], and is {}", to_string(own.type())));
    loss = sum(weights(label) * own);
    factor = options.weight;
  }
  if (factor > 0) builder_.label_losses.push_back(factor == 1 ? loss : loss * factor);
  return predicted;
}

int64_t Network::width(std::string_view label, SourceLocation where) {
  const int64_t position = builder_.label(label, "width", where);
  // Until the rows have been read, the classes are not known.
  if (builder_.is_planning) return label.empty() && builder_.data.task != io::Task::MULTICLASS ? 1 : 2;
  return width_of(builder_.labels.at(position));
}

Dense Network::label(std::string_view label, SourceLocation where) {
  return label_feed<Dense>(builder_, Model::Input::LABEL, builder_.label(label, "label", where), "labels", where);
}

Ids Network::classes(std::string_view label, SourceLocation where) {
  const int64_t position = builder_.label(label, "classes", where);
  if (builder_.is_planning) builder_.wishes.labels[position].has_classes = true;
  return label_feed<Ids>(builder_, Model::Input::CLASSES, position, "classes", where);
}

Dense Network::weights(std::string_view label, SourceLocation where) {
  // Every label has the same weights where it is not missing, so asking for them names no label.
  const int64_t position = label.empty() ? 0 : builder_.label(label, "weights", where);
  return label_feed<Dense>(builder_, Model::Input::WEIGHTS, position, "example_weights", where);
}

void Network::output(std::string_view name, Dense value, SourceLocation where) {
  const detail::Composite call("output", {value}, where);
  if (builder_.is_ranking) call.fail("the only outputs of a ranking are the vectors that rank takes");
  if (name.empty() || !io::is_utf8(name)) call.fail("the name must be UTF-8, and not empty");
  if (!is_by_example(value)) call.fail("the value must be [batch] or [batch, width]");
  add_output(builder_, {std::string(name), value}, "output", where);
}

void Network::add_loss(Dense loss, SourceLocation where) {
  const detail::Composite call("add_loss", {loss}, where);
  if (!loss.shape().empty() && loss.shape() != Shape{Dim::batch()}) call.fail("the loss must be a scalar or [batch]");
  builder_.losses.push_back(loss.shape().empty() ? loss : sum(weights() * loss));
}

void Network::penalize(Dense squares, SourceLocation where) {
  const detail::Composite call("penalize", {squares}, where);
  if (!(is_by_example(squares) && squares.shape().size() == 2) && !(builder_.is_ranking && is_by_item(squares)))
    call.fail("the squares must be [batch, width]");
  builder_.squares.push_back(squares);
}

void Network::optimize(std::string_view scope, const OptimizerChoice& choice, SourceLocation where) {
  if (const double rate = choice.learning_rate.value_or(1); !(rate > 0) || std::isinf(rate))
    builder_.fail(where, "optimize", fmt::format("the learning rate must be finite and above 0, not {}", rate));
  builder_.optimizers.push_back({std::string(scope), choice, where});
}

void Network::clip(double max_norm, SourceLocation where) {
  if (!(max_norm > 0) || std::isinf(max_norm))
    builder_.fail(where, "clip", fmt::format("the norm must be finite and above 0, not {}", max_norm));
  builder_.model.clip_norm = max_norm;
}

}  // namespace lacuna::models

#include "models/run/objective.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include "models/tabular/model_size.h"

namespace lacuna::models {

Objective::Objective(const Recipe& recipe, const io::Schema& schema)
    : model(recipe.model, schema),
      labels(schema.task() == io::Task::BINARY || schema.task() == io::Task::REGRESSION ? model.graph.input("labels")
                                                                                        : Dense()),
      classes(labels ? Ids() : model.graph.ids("labels")) {
  const Dense outputs =
      schema.task() == io::Task::RANKING ? ranking_logits(recipe.known_share) : model.training_outputs;
  if (model.unknown && schema.is_keyed())
    stranger_evidence = model.graph.parameter("unknown/evidence", {model.unknown.shape()[1], output_count(schema) + 1},
                                              init::zeros(), {.trainable = false});
  const NameScope scope(model.graph, "loss");
  const LossOptions each{.reduction = Reduction::NONE};
  loss = sum(weights * (classes                             ? softmax_cross_entropy(outputs, classes, each)
                        : schema.task() == io::Task::BINARY ? logistic_loss(outputs, labels, each)
                                                            : squared_loss(outputs, labels, each)));
  if (!candidates.is_known) return;
  const Dense chances = slice(softmax(outputs), 1, 1, candidates.is_known.shape()[0]);
  loss = loss - sum(candidates.earlier_weights * log(sum(chances * candidates.is_known, 1) + 1e-6));
}

Dense Objective::ranking_logits(double known_share) {
  Graph& graph = model.graph;
  const Dim count = Dim::symbol("candidates"), rows = Dim::symbol("candidate_rows");
  candidates = {graph.bags("items", {.weighted = true}),       graph.input("corrections"),
                graph.shared_ids("candidates/rows", {rows}),   graph.shared_input("candidates/weights", {rows, 1}),
                graph.shared_ids("candidates/owners", {rows}), graph.shared_input("candidates/corrections", {count})};
  Dense users = model.outputs, bias = model.bias;
  Dense items = bag_lookup(model.factors, candidates.own_items);
  Dense item_squares = bag_lookup(model.factors, candidates.own_items, {Combiner::SUM_OF_SQUARES});
  Dense others = [&] {
    const NameScope scope(graph, "candidates");
    const Dense weighted = lookup(model.factors, candidates.rows) * candidates.row_weights;
    return to_dense(indexed_slices(candidates.row_owners, weighted), count);
  }();
  if (known_share < 1) {
    const NameScope scope(graph, "shares");
    candidates.user_shares = graph.input("users", {1});
    candidates.item_shares = graph.input("items", {1});
    candidates.shares = graph.shared_input("candidates", {count, 1});
    candidates.earlier_weights = graph.input("earlier_weights");
    candidates.is_known = graph.shared_input("is_known", {count});
    for (Dense* const x : {&users, &squares}) *x = with_gradient_share(*x, candidates.user_shares);
    for (Dense* const x : {&items, &item_squares}) *x = with_gradient_share(*x, candidates.item_shares);
    others = with_gradient_share(others, candidates.shares);
    bias = with_gradient_share(bias, known_share);
  }
  users = users + bias;
  squares = squares + item_squares;
  const NameScope scope(graph, "logits");
  return concat({expand_dims(dot(users, items) - candidates.own_corrections, 1),
                 matmul(users, others, {.transpose_b = true}) - candidates.corrections},
                1);
}

Update Objective::update(const Recipe& recipe) const {
  Dense total = loss;
  if (recipe.l2 > 0) {
    const NameScope scope(model.graph, "loss");
    total = loss + recipe.l2 * sum(weights * sum(squares, 1));
  }
  return make_optimizer(recipe.optimizer).minimize(total);
}

Step Objective::compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const {
  runtime.use(strategy);
  return runtime.compile({loss}, update(recipe));
}

}  // namespace lacuna::models

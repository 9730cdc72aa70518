#include "models/training/objective.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

namespace lacuna::models {

Objective::Objective(const ModelSpec& spec, const io::Schema& schema)
    : model(spec, schema),
      labels(schema.task() == io::Task::BINARY || schema.task() == io::Task::REGRESSION ? model.graph.input("labels")
                                                                                        : Dense()),
      classes(labels ? Ids() : model.graph.ids("labels")) {
  const Dense outputs = schema.task() == io::Task::RANKING ? ranking_logits() : model.outputs;
  const NameScope scope(model.graph, "loss");
  const LossOptions each{.reduction = Reduction::NONE};
  loss = sum(weights * (classes                             ? softmax_cross_entropy(outputs, classes, each)
                        : schema.task() == io::Task::BINARY ? logistic_loss(outputs, labels, each)
                                                            : squared_loss(outputs, labels, each)));
}

Dense Objective::ranking_logits() {
  Graph& graph = model.graph;
  const Dim count = Dim::symbol("candidates"), rows = Dim::symbol("candidate_rows");
  candidates = {graph.bags("items", {.weighted = true}),       graph.input("corrections"),
                graph.shared_ids("candidates/rows", {rows}),   graph.shared_input("candidates/weights", {rows, 1}),
                graph.shared_ids("candidates/owners", {rows}), graph.shared_input("candidates/corrections", {count})};
  const Dense users = model.outputs + model.bias;
  const Dense items = bag_lookup(model.factors, candidates.own_items);
  squares = squares + bag_lookup(model.factors, candidates.own_items, {Combiner::SUM_OF_SQUARES});
  const Dense others = [&] {
    const NameScope scope(graph, "candidates");
    const Dense weighted = lookup(model.factors, candidates.rows) * candidates.row_weights;
    return to_dense(indexed_slices(candidates.row_owners, weighted), count);
  }();
  const NameScope scope(graph, "logits");
  return concat({expand_dims(dot(users, items) - candidates.own_corrections, 1),
                 matmul(users, others, {.transpose_b = true}) - candidates.corrections},
                1);
}

Step Objective::compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const {
  Dense total = loss;
  if (recipe.l2 > 0) {
    const NameScope scope(model.graph, "loss");
    total = loss + recipe.l2 * sum(weights * sum(squares, 1));
  }
  runtime.use(strategy);
  return runtime.compile({loss}, make_optimizer(recipe.optimizer).minimize(total));
}

}  // namespace lacuna::models

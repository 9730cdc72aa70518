#include "models/ranking/two_towers.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/shape.h>

#include "models/network/gradient_share.h"
#include "models/tabular/ready_made.h"

namespace lacuna::models {

Candidates::Candidates(Graph& graph, bool has_shares)
    : own_items(graph.bags("items", {.weighted = true})),
      own_corrections(graph.input("corrections")),
      rows(graph.shared_ids("candidates/rows", {Dim::symbol("candidate_rows")})),
      row_weights(graph.shared_input("candidates/weights", {rows.shape()[0], 1})),
      row_owners(graph.shared_ids("candidates/owners", rows.shape())),
      corrections(graph.shared_input("candidates/corrections", {Dim::symbol("candidates")})) {
  if (!has_shares) return;
  user_shares = graph.input("shares/users", {1});
  item_shares = graph.input("shares/items", {1});
  shares = graph.shared_input("shares/candidates", {corrections.shape()[0], 1});
  earlier_weights = graph.input("shares/earlier_weights");
  is_known = graph.shared_input("shares/is_known", corrections.shape());
}

Candidates::Candidates(const Model& model)
    : own_items(model.find<Bags>("items")),
      own_corrections(model.find<Dense>("corrections")),
      rows(model.find<Ids>("candidates/rows")),
      row_weights(model.find<Dense>("candidates/weights")),
      row_owners(model.find<Ids>("candidates/owners")),
      corrections(model.find<Dense>("candidates/corrections")),
      user_shares(model.find<Dense>("shares/users")),
      item_shares(model.find<Dense>("shares/items")),
      shares(model.find<Dense>("shares/candidates")),
      earlier_weights(model.find<Dense>("shares/earlier_weights")),
      is_known(model.find<Dense>("shares/is_known")) {}

void define_two_towers(Network& net, const ModelSpec& spec) {
  if (spec.type != ModelType::FM) throw OptionError("a ranking model must be {.model = ModelType::FM}");
  check_size(spec, net.schema().table_rows(), 0);
  Graph& graph = net.graph();
  const Table factors = net.joint_table("factors", spec.dim, init::normal(0.01));
  Dense bias = graph.parameter("bias", {spec.dim}, init::zeros());
  Dense users = bag_lookup(factors, net.joint_bags());
  net.output("user", users + bias);
  net.output("item", users);

  const Candidates fed(graph, spec.known_share < 1);
  const Dim count = fed.corrections.shape()[0];
  Dense items = bag_lookup(factors, fed.own_items);
  Dense user_squares = bag_lookup(factors, net.joint_bags(), {Combiner::SUM_OF_SQUARES});
  Dense item_squares = bag_lookup(factors, fed.own_items, {Combiner::SUM_OF_SQUARES});
  Dense others = [&] {
    const NameScope scope(graph, "candidates");
    return to_dense(indexed_slices(fed.row_owners, lookup(factors, fed.rows) * fed.row_weights), count);
  }();
  if (fed.shares) {
    const NameScope scope(graph, "shares");
    for (Dense* const x : {&users, &user_squares}) *x = with_gradient_share(*x, fed.user_shares);
    for (Dense* const x : {&items, &item_squares}) *x = with_gradient_share(*x, fed.item_shares);
    others = with_gradient_share(others, fed.shares);
    bias = with_gradient_share(bias, spec.known_share);
  }
  users = users + bias;
  net.penalize(user_squares + item_squares);
  const Dense logits = [&] {
    const NameScope scope(graph, "logits");
    return concat({expand_dims(dot(users, items) - fed.own_corrections, 1),
                   matmul(users, others, {.transpose_b = true}) - fed.corrections},
                  1);
  }();

  const NameScope scope(graph, "loss");
  net.add_loss(softmax_cross_entropy(logits, net.classes(), {.reduction = Reduction::NONE}));
  if (!fed.shares) return;
  const Dense chances = slice(softmax(logits), 1, 1, count);
  net.add_loss(-sum(fed.earlier_weights * log(sum(chances * fed.is_known, 1) + 1e-6)));
}

}  // namespace lacuna::models

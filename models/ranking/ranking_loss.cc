#include "models/ranking/ranking_loss.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/ragged.h>
#include <lacuna/ops/shape.h>

#include "models/network/builder.h"
#include "models/network/gradient_share.h"
#include "models/ranking/catalog.h"

namespace lacuna::models {

SoftmaxFeeds::SoftmaxFeeds(Model& model, bool has_shares) {
  Graph& graph = model.graph;
  const NameScope scope(graph, "softmax_feeds");
  const Bags history =
      is_by_example(model.ranking.queries) ? Bags() : model.input(Model::Input::HISTORY)->feed.as<Bags>();
  wanted = history ? graph.ids_along("wanted", history) : graph.ids("wanted");
  wanted_corrections = history ? graph.input_along("wanted_corrections", history) : graph.input("wanted_corrections");
  classes = history ? graph.ids_along("classes", history) : graph.ids("classes");
  candidates = graph.shared_ids("candidates", {Dim::symbol("candidates")});
  corrections = graph.shared_input("corrections", candidates.shape());
  if (!has_shares) return;
  user_shares = graph.input("user_shares", {1});
  item_shares = graph.shared_input("item_shares", {items_axis(), 1});
  earlier_weights = graph.input("earlier_weights");
  is_known = graph.shared_input("is_known", candidates.shape());
}

SoftmaxFeeds::SoftmaxFeeds(const Model& model)
    : wanted(model.find<Ids>("softmax_feeds/wanted")),
      wanted_corrections(model.find<Dense>("softmax_feeds/wanted_corrections")),
      classes(model.find<Ids>("softmax_feeds/classes")),
      candidates(model.find<Ids>("softmax_feeds/candidates")),
      corrections(model.find<Dense>("softmax_feeds/corrections")),
      user_shares(model.find<Dense>("softmax_feeds/user_shares")),
      item_shares(model.find<Dense>("softmax_feeds/item_shares")),
      earlier_weights(model.find<Dense>("softmax_feeds/earlier_weights")),
      is_known(model.find<Dense>("softmax_feeds/is_known")) {}

void add_ranking_loss(Model& model, const ModelSpec& spec) {
  const SoftmaxFeeds fed(model, spec.known_share < 1);
  const NameScope scope(model.graph, "loss");
  const auto with_share = [](const Dense& x, const Dense& shares) {
    return !shares ? x : with_gradient_share(x, x.shape().size() == 1 ? squeeze(shares, 1) : shares);
  };
  const auto weighted_mean = [weights = model.input(Model::Input::WEIGHTS)->feed.as<Dense>()](const Dense& x) {
    return sum(weights * (is_by_example(x) ? x : ragged::mean(x)));
  };
  const Dense queries = with_share(model.ranking.queries, fed.user_shares);
  const Dense items = with_share(model.outputs[ITEMS].value, fed.item_shares);
  const Dense own = dot(queries, gather(items, fed.wanted)) - fed.wanted_corrections;
  const Dense others = matmul(queries, gather(items, fed.candidates), {.transpose_b = true}) - fed.corrections;
  const Dense logits = concat({expand_dims(own, 1), others}, 1);
  model.loss = weighted_mean(softmax_cross_entropy(logits, fed.classes, {.reduction = Reduction::NONE}));
  model.objective = model.objective ? model.loss + model.objective : model.loss;
  if (fed.is_known) {
    const Dense chances = slice(softmax(logits), 1, 1, fed.candidates.shape()[0]);
    model.objective = model.objective - sum(fed.earlier_weights * log(sum(chances * fed.is_known, 1) + 1e-6));
  }

  std::vector<Dense> penalties;
  if (const Dense& squares = model.ranking.user_squares)
    penalties.push_back(weighted_mean(with_share(squares, fed.user_shares)));
  if (const Dense& squares = model.ranking.item_squares)
    penalties.push_back(
        weighted_mean(squeeze(gather(with_share(expand_dims(squares, 1), fed.item_shares), fed.wanted), 1)));
  if (!penalties.empty()) model.penalty = add_n(penalties);
}

}  // namespace lacuna::models

#include "models/ranking/ranking_loss.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/ragged.h>
#include <lacuna/ops/shape.h>

#include "models/network/builder.h"
#include "models/network/gradient_share.h"
#include "models/ranking/catalog.h"
#include "ops/embedding/log_sum_exp.h"

namespace lacuna::models {

SoftmaxFeeds::SoftmaxFeeds(Model& model, bool has_shares) {
  Graph& graph = model.graph;
  const NameScope scope(graph, "softmax_feeds");
  const Bags history =
      is_by_example(model.ranking.queries) ? Bags() : model.input(Model::Input::HISTORY)->feed.as<Bags>();
  const auto for_each_query = [&](const char* name) {
    return history ? graph.input_along(name, history) : graph.input(name);
  };
  wanted = history ? graph.ids_along("wanted", history) : graph.ids("wanted");
  wanted_corrections = for_each_query("wanted_corrections");
  is_apart = for_each_query("is_apart");
  candidates = graph.shared_ids("candidates", {Dim::symbol("candidates")});
  corrections = graph.shared_input("corrections", candidates.shape());
  if (!has_shares) return;
  user_shares = graph.input("user_shares", {1});
  item_shares = graph.shared_input("item_shares", {items_axis(), 1});
  earlier_weights = graph.input("earlier_weights");
  is_new = graph.shared_input("is_new", candidates.shape());
}

SoftmaxFeeds::SoftmaxFeeds(const Model& model)
    : wanted(model.find<Ids>("softmax_feeds/wanted")),
      wanted_corrections(model.find<Dense>("softmax_feeds/wanted_corrections")),
      is_apart(model.find<Dense>("softmax_feeds/is_apart")),
      candidates(model.find<Ids>("softmax_feeds/candidates")),
      corrections(model.find<Dense>("softmax_feeds/corrections")),
      user_shares(model.find<Dense>("softmax_feeds/user_shares")),
      item_shares(model.find<Dense>("softmax_feeds/item_shares")),
      earlier_weights(model.find<Dense>("softmax_feeds/earlier_weights")),
      is_new(model.find<Dense>("softmax_feeds/is_new")) {}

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
  const Dense candidates = gather(items, fed.candidates);
  const Dense all = detail::log_sum_exp(queries, candidates, -fed.corrections);
  const Dense lead = dot(queries, gather(items, fed.wanted)) - fed.wanted_corrections - all;
  // The right item joins the sum unless it is a candidate, and so is in it already.
  model.loss = weighted_mean(fed.is_apart * softplus(lead) - lead);
  model.objective = model.objective ? model.loss + model.objective : model.loss;
  if (fed.is_new) {
    // The new items keep a millionth of their chances, so that the loss is bounded.
    constexpr double kLogOfMillion = 13.8;
    const Dense known = detail::log_sum_exp(queries, candidates, -fed.corrections - kLogOfMillion * fed.is_new);
    model.objective = model.objective + sum(fed.earlier_weights * (all - known));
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

#include "models/ranking/two_towers.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/ragged.h>

#include "models/network/builder.h"
#include "models/ranking/catalog.h"
#include "models/tabular/ready_made.h"

namespace lacuna::models {
namespace {

/// A user's or an item's vector is the sum of its table rows. All users share a bias.
void define_factors(Network& net, const ModelSpec& spec) {
  check_size(spec, net.schema().table_rows(), 0);
  const Table factors = net.joint_table("factors", spec.dim, init::normal(0.01));
  const Dense bias = net.graph().parameter("bias", {spec.dim}, init::zeros());
  for (const Side side : kSides) net.penalize(bag_lookup(factors, net.joint_bags(side), {Combiner::SUM_OF_SQUARES}));
  const Dense users = bag_lookup(factors, net.joint_bags(USERS)) + bias;
  net.rank(users, bag_lookup(factors, net.joint_bags(ITEMS)));
}

/// Kang and McAuley's self-attentive recommender, with each layer norm before its layers.
void define_sasrec(Network& net, const ModelSpec& spec) {
  constexpr int64_t kLength = 50;
  constexpr double kDropout = 0.5;
  const int64_t width = spec.dim;
  if (width < 2) throw OptionError("{.model = ModelType::SASREC} needs a {.dim} of at least 2");
  const std::vector<std::string> columns = net.columns();
  const Bags history = net.history({.last = kLength});
  Dense items = net.embed(columns[ITEMS], width);
  Dense x = lookup(net.graph().table("positions", kLength, width, init::normal(0.03)), ragged::positions(history));
  for (const std::string& feature : std::span(columns).subspan(kSides.size())) {
    const Dense rows = net.embed(feature, width);
    is_by_item(rows) ? items = items + rows : x = x + ragged::repeat(rows, history);
  }
  x = dropout(layer_norm("first_norm", x + gather(items, ragged::ids(history))), kDropout);
  for (const int block : {1, 2}) {
    const NameScope scope(net.graph(), fmt::format("block_{}", block));
    const nn::AttentionOptions attention{.heads = width % 2 == 0 ? 2 : 1, .causal = true, .dropout = 0.2};
    x = x + dropout(nn::self_attention("attention", layer_norm("norm_1", x), attention), kDropout);
    x = x + dropout(dense("narrow", nn::gelu(dense("wide", layer_norm("norm_2", x), 4 * width)), width), kDropout);
  }
  net.rank(layer_norm("last_norm", x), items);
}

}  // namespace

void define_recommender(Network& net, const ModelSpec& spec) {
  if (spec.type != ModelType::FM && spec.type != ModelType::SASREC)
    throw OptionError("a ranking model must be {.model = ModelType::FM} or sasrec");
  (spec.type == ModelType::FM ? define_factors : define_sasrec)(net, spec);
}

}  // namespace lacuna::models

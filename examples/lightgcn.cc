// LightGCN, which smooths the vectors of users and items over the network of who touched what. Run `lightgcn LOG` on a
// log that has the column user and, after it, the column item. Every tenth row is held out.
#include <lacuna/lacuna.h>

#include <cmath>
#include <iostream>

using namespace lacuna;

int main(int argc, char** argv) {
  const std::vector<std::string> ids{"user", "item"};
  const io::Dataset log({argv + 1, argv + argc}, {.task = io::Task::NONE, .columns = ids, .ids = ids});
  // The schema's rows are the nodes: first the users, and then the items.
  const int64_t nodes = log.schema().table_rows(), user_count = log.schema().columns()[0].rows;
  std::vector<std::vector<int64_t>> links(nodes), held_out(user_count);
  std::vector<int64_t> users, items, seen;
  io::Batch pair, edges{.bag_offsets = {0}};
  for (int64_t row = 0; row < log.size(); ++row) {
    log.gather({&row, 1}, pair);
    (row % 10 == 9 ? held_out : links).at(pair.ids[0]).push_back(pair.ids[1]);
    if (row % 10 != 9) links.at(items.emplace_back(pair.ids[1])).push_back(users.emplace_back(pair.ids[0]));
  }
  for (const std::vector<int64_t>& own : links) {
    for (const int64_t other : own) {
      edges.bag_ids.push_back(other);
      edges.bag_weights.push_back(1 / std::sqrt(static_cast<float>(own.size() * links[other].size())));
      if (other >= user_count) seen.push_back(other - user_count);
    }
    edges.bag_offsets.push_back(std::ssize(edges.bag_ids));
  }

  Graph graph;
  Bags neighbours = graph.shared_bags("neighbours", nodes, {.weighted = true});
  Bags known = graph.shared_bags("known", user_count);
  Ids user = graph.ids("user"), item = graph.ids("item");
  Dense layer = graph.parameter("vectors", {nodes, 64}, init::normal(0.03)), total = layer;
  for (int depth = 0; depth < 3; ++depth) total = total + (layer = bag_lookup(layer, neighbours));
  Ids other = NegativeSampler(std::vector<int64_t>(nodes - user_count, 1)).sample(graph, {Dim::batch()}) + user_count;
  Dense taste = gather(total, user);
  Dense loss = nn::bpr_loss(dot(taste, gather(total, item)), dot(taste, gather(total, other)));
  Dense catalog = slice(total, 0, user_count, nodes - user_count);
  Ids best = nn::top_k(slice(total, 0, 0, user_count), catalog, 10, {.exclude = known}).indices + user_count;

  Runtime runtime(graph);
  const Step step = runtime.compile({loss}, optim::Adam({.learning_rate = 0.003}).minimize(loss));
  for (int i = 0; i < 100; ++i) step({{neighbours, edges.bags()}, {user, users}, {item, items}});
  const BagsView own{seen, std::span(edges.bag_offsets).first(user_count + 1)};
  const std::vector<int64_t> top =
      runtime.compile({best})({{neighbours, edges.bags()}, {known, own}}).tensor(best).values;
  int64_t hits = 0;
  for (size_t place = 0; place < top.size(); ++place) hits += std::ranges::count(held_out[place / 10], top[place]);
  std::cout << "found " << hits << " of " << log.size() / 10 << " held-out rows among their users' best 10 items\n";
}

// Draws one small model several ways. The manual's pictures of it come from here.
#include <lacuna/lacuna.h>

#include <iostream>
#include <vector>

using namespace lacuna;

namespace {

/// Four lookups in one table, so that its gradient has four sparse terms.
struct Model {
  explicit Model(AggregationMethod method) {
    Table items = graph.table("items", 100'000, 64, init::normal(0.05));
    std::vector<Dense> rows;
    for (const char* name : {"seen", "liked", "saved", "bought"}) {
      const NameScope scope(graph, name);
      const Ids ids = graph.ids("item");
      rows.push_back(lookup(items, ids));
      feeds.emplace_back(ids, std::vector<int64_t>(1024, std::ssize(rows)));
    }
    const NameScope scope(graph, "loss");
    loss = mean(square(add_n(rows)));
    update = optim::Adagrad({.aggregation_method = method}).minimize(loss);
  }

  Graph graph;
  std::vector<Feed> feeds;
  Dense loss;
  Update update;
};

}  // namespace

int main() {
  io::save_picture(Model(AggregationMethod::ADD_N).graph, "add_n.svg", {.collapse = {"*"}});
  io::save_picture(Model(AggregationMethod::TREE).graph, "tree.svg", {.collapse = {"*"}});

  // The graph that runs, with each node's time, and when each ran.
  const Model model(AggregationMethod::DEFAULT);
  Runtime runtime(model.graph);
  Step step = runtime.compile({model.loss}, model.update);
  const Profile profile(runtime);
  for (int i = 0; i < 20; ++i) step(model.feeds);
  io::save_picture(step.graph(), "profiled.svg", {.profile = profile});
  io::save_trace(profile, "trace.json");
  std::cout << "wrote add_n.svg, tree.svg, profiled.svg and trace.json\n";
}

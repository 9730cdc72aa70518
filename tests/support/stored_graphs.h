// Using a graph of which nothing is known, as the fuzzer and the tests of stored graphs do.
#pragma once

#include <lacuna/graph/picture/picture.h>
#include <lacuna/graph/runtime/runtime.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/stored_graph.h>
#include <lacuna/optim/optimizers.h>

#include <algorithm>
#include <array>
#include <vector>

#include "graph/dim_algebra.h"
#include "graph/sources.h"

namespace lacuna::test {

/// Every symbol stands for 3.
inline std::vector<int64_t> small_lengths(const Shape& shape) {
  detail::Bindings threes;
  for (const Dim& dim : shape) {
    for (const std::string& symbol : detail::symbols_in(dim)) threes[symbol] = 3;
  }
  return detail::evaluate(shape, threes);
}

inline bool is_small(const Graph& graph) {
  const detail::Nodes& nodes = detail::Access::nodes(graph);
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    const auto* variable = nodes[id].op_as<detail::Variable>();
    double elements = 1;
    for (const int64_t length : variable != nullptr ? variable->shape : small_lengths(nodes[id].type.shape))
      elements *= std::max(1.0, static_cast<double>(length));
    if (elements > 10'000) return false;
  }
  return nodes.size() <= 1000;
}

inline std::vector<Feed> small_feeds(const Graph& graph) {
  static constexpr std::array<int64_t, 3> kIds{2, 0, 1};
  static constexpr std::array<int64_t, 4> kOffsets{0, 2, 2, 3};
  static constexpr std::array<float, 3> kFloats{0.25F, 1, 0.5F};
  std::vector<Feed> feeds;
  for (detail::NodeId id = 0; id < detail::Access::nodes(graph).size(); ++id) {
    const Value feed = detail::Access::value(graph, id);
    if (detail::Access::node(feed).op_as<detail::Placeholder>() == nullptr) continue;
    const std::vector<int64_t> shape = small_lengths(feed.shape());
    const auto repeated = [&]<class T>(const std::array<T, 3>& pattern) {
      std::vector<T> values(detail::element_count(shape));
      for (size_t i = 0; i < values.size(); ++i) values[i] = pattern[(i + i / 3) % 3];
      return values;
    };
    if (feed.is<Dense>()) feeds.emplace_back(feed.as<Dense>(), repeated(kFloats), shape);
    if (feed.is<Ids>()) feeds.emplace_back(feed.as<Ids>(), repeated(kIds), shape);
    if (feed.is<Bags>())
      feeds.emplace_back(feed.as<Bags>(),
                         BagsView{kIds, kOffsets, std::span(kFloats).first(feed.type().weighted ? 3 : 0)});
  }
  return feeds;
}

/// The values of the Dense roots: in evaluation, in a step that trains on their sum, and in evaluation again.
inline std::vector<float> evaluate_and_train(const std::vector<Value>& roots) {
  Graph graph = roots.front().graph();
  std::vector<Value> fetches;
  Dense loss = graph.constant(0);
  for (const Value& root : roots) {
    if (!root.is<Table>() && !root.is<Bags>()) fetches.push_back(root);
    if (root.is<Dense>()) loss = loss + sum(root.as<Dense>());
  }
  const std::vector<Feed> feeds = small_feeds(graph);
  std::vector<float> seen;
  const auto run = [&](const Step& step) {
    const Result result = step(feeds);
    for (const Value& fetch : fetches) {
      if (fetch.is<Dense>()) std::ranges::copy(result.tensor(fetch.as<Dense>()).values, std::back_inserter(seen));
    }
  };
  Runtime runtime(graph, {.seed = 5, .threads = 1});
  const Step evaluation = runtime.compile(fetches);
  run(evaluation);
  run(runtime.compile(fetches, optim::Sgd({.learning_rate = 0.001}).minimize(loss)));
  run(evaluation);
  return seen;
}

}  // namespace lacuna::test

#include <lacuna/lacuna.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "graph/node.h"
#include "tools/bench/benchmarks.h"

namespace lacuna::bench {
namespace {

constexpr int kTerms = 64;
/// 4 MiB of float32.
constexpr int64_t kTermRows = 16384;
constexpr int64_t kWidth = 64;
constexpr int64_t kTableRows = 100'000;
constexpr int kRounds = 9;

/// The number of sums between the gradient and its furthest term.
int64_t sum_depth(const detail::Nodes& nodes, detail::NodeId id) {
  constexpr std::array<std::string_view, 4> kSums{"add_n", "running_sum", "merge", "running_merge"};
  if (std::ranges::count(kSums, nodes[id].op->name()) == 0) return 0;
  int64_t below = 0;
  for (const detail::NodeId input : nodes[id].inputs) below = std::max(below, sum_depth(nodes, input));
  return below + 1;
}

void measure_terms(bool sparse, const Settings& settings, std::vector<Line>& lines) {
  // One variable with 64 consumers, each of which scales the same matrix differently to make its term.
  Graph graph;
  const Table table = graph.table("table", sparse ? kTableRows : kTermRows, kWidth, init::zeros());
  const Dense matrix = graph.parameter("matrix", {kTermRows, kWidth}, init::normal(1));
  std::mt19937_64 random(1);
  std::vector<std::vector<int64_t>> ids(kTerms, std::vector<int64_t>(kTermRows));
  std::vector<Feed> feeds;
  Dense loss = graph.constant(0);
  for (int term = 0; term < kTerms; ++term) {
    const Ids rows = graph.shared_ids("rows" + std::to_string(term), {kTermRows});
    for (int64_t& id : ids[term])
      id = static_cast<int64_t>(std::pow(kTableRows, std::uniform_real_distribution()(random))) - 1;
    feeds.emplace_back(rows, ids[term]);
    loss = loss + sum((sparse ? lookup(table, rows) : as_dense(table)) * matrix) * (term + 1);
  }

  const std::array<std::pair<const char*, AggregationMethod>, 4> methods{
      {{"add_n", AggregationMethod::ADD_N},
       {"tree", AggregationMethod::TREE},
       {"experimental_tree", AggregationMethod::EXPERIMENTAL_TREE},
       {"default", AggregationMethod::DEFAULT}}};
  Runtime runtime(graph, {.threads = settings.threads});
  std::vector<Value> sums;
  std::vector<Step> steps;
  for (const auto& method : methods) {
    sums.push_back(gradients(loss, {table}, method.second).front());
    steps.push_back(runtime.compile({sums.back()}));
    steps.back()(feeds);
  }
  // The methods take turns, so that a noisy moment falls on all alike.
  std::vector<std::vector<double>> times(methods.size());
  for (size_t run = 0; run < kRounds * methods.size(); ++run) {
    times[run % methods.size()].push_back(milliseconds([&] { steps[run % methods.size()](feeds); }));
  }
  for (size_t i = 0; i < methods.size(); ++i) {
    const auto bytes = static_cast<double>(steps[i].planned_bytes());
    lines.push_back({{"terms", sparse ? "sparse" : "dense"},
                     {"method", methods[i].first},
                     {"depth", sum_depth(detail::Access::nodes(graph), detail::Access::id(sums[i]))},
                     {"ms", median(times[i])},
                     {"time_ratio", median(times[i]) / median(times[0])},
                     {"planned_mib", bytes / (1 << 20)},
                     {"memory_ratio", bytes / static_cast<double>(steps[0].planned_bytes())}});
  }
}

}  // namespace

std::vector<Line> aggregation(const Settings& settings) {
  std::vector<Line> lines;
  for (const bool sparse : {false, true}) measure_terms(sparse, settings, lines);
  return lines;
}

}  // namespace lacuna::bench

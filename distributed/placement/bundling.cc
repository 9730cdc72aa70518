#include <algorithm>
#include <map>

#include "distributed/placement/exchange.h"
#include "graph/dim_algebra.h"

namespace lacuna::detail {
namespace {

/// A bucket is sent once it holds this many floats, 1 MiB: enough that its bytes outweigh its rounds.
constexpr int64_t kBucketFloats = 1 << 18;

/// In the order in which they are ready.
std::vector<std::vector<NodeId>> bundles_of(const Nodes& nodes, std::vector<NodeId> pending) {
  const auto depth = [&](NodeId id) { return nodes[id].depth; };
  std::ranges::stable_sort(pending, {}, depth);
  std::vector<std::vector<NodeId>> bundles;
  std::map<ExchangeKind, size_t> open;
  int64_t floats = 0;
  for (const NodeId id : pending) {
    const ExchangeKind kind = nodes[id].op_as<PendingExchange>()->kind;
    if (open.emplace(kind, bundles.size()).second) bundles.emplace_back();
    bundles[open[kind]].push_back(id);
    if (kind != ExchangeKind::DENSE_SUM || !is_constant(nodes[id].type.shape)) continue;
    floats += element_count(nodes[id].type.shape).value();
    if (floats < kBucketFloats) continue;
    open.erase(kind);
    floats = 0;
  }
  // Rows go first, so that the gradients of dense weights can be computed while the rows travel.
  std::ranges::stable_sort(bundles, {}, [&](const std::vector<NodeId>& bundle) {
    return nodes[bundle[0]].op_as<PendingExchange>()->kind == ExchangeKind::ALL_TO_ALL ? 0 : depth(bundle.back());
  });
  return bundles;
}

}  // namespace

Program bundle_exchanges(const Program& program, const std::shared_ptr<ExchangeContext>& context) {
  const Nodes& nodes = program.nodes();
  Program result{.training = program.training};
  std::vector<NodeId> renamed(nodes.size(), kNoNode);
  const auto moved = [&](NodeId id) {
    Node node = nodes[id];
    for (NodeId& input : node.inputs) input = renamed[input];
    return node;
  };
  NodeId previous = kNoNode;
  for (const Wave& wave : waves_of(nodes)) {
    for (const std::vector<NodeId>& bundle : bundles_of(nodes, wave.pending)) {
      std::vector<Node> pending(bundle.size());
      std::ranges::transform(bundle, pending.begin(), moved);
      previous = add_exchange(result.graph, pending, previous, context);
      for (NodeId i = 0; i < std::ssize(bundle); ++i) renamed[bundle[i]] = previous + 1 + i;
    }
    for (const NodeId id : wave.others) renamed[id] = Access::nodes(result.graph).append(moved(id));
  }
  for (const NodeId id : program.fetches) result.fetches.push_back(renamed[id]);
  for (const NodeId id : program.writes) result.writes.push_back(renamed[id]);
  verify(result, "bundle_exchanges");
  return result;
}

}  // namespace lacuna::detail

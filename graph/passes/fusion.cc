#include "graph/passes/fusion.h"

#include <fmt/format.h>

#include "graph/passes/passes.h"

namespace lacuna::detail {

Program Fusion::run() {
  const Nodes& old = program_.nodes();
  const std::vector<bool> live = live_nodes(program_);
  std::vector<std::vector<const Node*>> old_readers(old.size());
  for (const NodeId id : program_.fetches) old_readers[id].push_back(nullptr);
  for (NodeId id = 0; id < old.size(); ++id) {
    if (!live[id]) continue;
    for (const NodeId input : old[id].inputs) old_readers[input].push_back(&old[id]);
  }
  NodeId old_id = -1;
  return rewrite(program_, "fuse", [&](const Graph& graph, Node node) {
    do ++old_id;
    while (!live[old_id]);
    nodes_ = &Access::nodes(graph);
    const auto* builtin = node.op_as<Builtin>();
    std::optional<Node> fused = builtin != nullptr ? builtin->fused(*this, node) : std::nullopt;
    const NodeId id = nodes_->append(fused ? *std::move(fused) : std::move(node));
    readers_.resize(id + 1);
    readers_[id] = std::move(old_readers[old_id]);
    return id;
  });
}

Node Fusion::replaced(Node node, std::shared_ptr<const Op> op, std::vector<NodeId> inputs) const {
  node.op = std::move(op);
  node.inputs = std::move(inputs);
  Inference inference(*nodes_, node);
  node.type = node.op->infer(inference);
  return node;
}

NodeId Fusion::add(const Node& node, std::shared_ptr<const Op> op, std::vector<NodeId> inputs) {
  const Op& wanted = *op;
  const auto [found, is_new] = added_.try_emplace(
      {typeid(wanted), fmt::format("{}:{}{{{}}}", node.subset, wanted.name(), wanted.attributes()), inputs});
  if (!is_new) return found->second;
  Node added = replaced(node, std::move(op), std::move(inputs));
  added.name = fmt::format("{}/{}", node.name, added.op->name());
  return found->second = nodes_->append(std::move(added));
}

Program fuse(const Program& program, bool bfloat16_products) {
  Program fused = program;
  for (const auto stage : {Fusion::Stage::BROADCASTS, Fusion::Stage::ROWS, Fusion::Stage::STRIDES})
    fused = Fusion(fused, stage, bfloat16_products).run();
  return fused;
}

}  // namespace lacuna::detail

#include "graph/passes/program.h"

#include <fmt/format.h>

#include "graph/builtin.h"

namespace lacuna::detail {
std::vector<bool> live_nodes(const Program& program) {
  const Nodes& nodes = program.nodes();
  std::vector<bool> live(nodes.size());
  for (const NodeId id : program.fetches) live[id] = true;
  for (const NodeId id : program.writes) live[id] = true;
  for (NodeId id = nodes.size() - 1; id >= 0; --id) {
    if (!live[id]) continue;
    for (const NodeId input : nodes[id].inputs) live[input] = true;
  }
  return live;
}

Program rewrite(const Program& program, std::string_view pass, const RewriteRule& rule) {
  const Nodes& nodes = program.nodes();
  const std::vector<bool> live = live_nodes(program);
  Program result{.training = program.training};
  std::vector<NodeId> renamed(nodes.size(), kNoNode);
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (!live[id]) continue;
    Node node = nodes[id];
    for (NodeId& input : node.inputs) input = renamed[input];
    renamed[id] = rule(result.graph, std::move(node));
  }
  for (const NodeId id : program.fetches) result.fetches.push_back(renamed[id]);
  for (const NodeId id : program.writes) result.writes.push_back(renamed[id]);
  verify(result, pass);
  return result;
}

void verify(const Program& program, std::string_view pass) {
  const Nodes& nodes = program.nodes();
  const auto require = [&](bool holds, std::string_view name, std::string_view problem) {
    if (!holds) throw Error(fmt::format("the graph is broken after the pass \"{}\": {} {}", pass, name, problem));
  };
  const auto is_update = [&](NodeId id) { return nodes[id].type.kind == Kind::UPDATE; };
  size_t updates = 0;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    const Node& node = nodes[id];
    for (const NodeId input : node.inputs) {
      require(input >= 0 && input < id, node.name, "comes before one of its inputs");
      require(!is_update(input), node.name, "reads an update");
    }
    Inference inference(nodes, node);
    require(node.op->infer(inference) == node.type, node.name, "does not have the type that its op infers");
    updates += is_update(id) ? 1 : 0;
  }
  for (const NodeId id : program.fetches)
    require(id >= 0 && id < nodes.size() && !is_update(id), "a fetch", "is no value");
  for (const NodeId id : program.writes)
    require(id >= 0 && id < nodes.size() && is_update(id), "a write", "is no update");
  require(updates == program.writes.size(), "an update", "is not among the writes exactly once");
}

NodeId memory_owner(const Nodes& nodes, NodeId id) {
  while (nodes[id].op_as<Builtin>() != nullptr && nodes[id].op_as<Builtin>()->is_view()) id = nodes[id].inputs[0];
  return id;
}

}  // namespace lacuna::detail

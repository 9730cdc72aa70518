#include "graph/passes/passes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "graph/builtin.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

struct Copy final : Builtin {
  std::string_view name() const override { return "copy"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override { std::ranges::copy(kernel.input(0).values, kernel.output().values.begin()); }
};

}  // namespace

Program remove_identities(const Program& program) {
  return rewrite(program, "remove_identities", [&](const Graph& graph, Node node) {
    const auto* builtin = node.op_as<Builtin>();
    Inference in(Access::nodes(graph), node);
    const std::optional<size_t> equal = builtin != nullptr ? builtin->equal_input(in, program.training) : std::nullopt;
    if (equal) return node.inputs[*equal];
    if (const auto simpler = builtin != nullptr && !program.training ? builtin->in_evaluation() : nullptr)
      node.op = simpler;
    return keep(graph, std::move(node));
  });
}

Program merge_common_subexpressions(const Program& program) {
  std::unordered_map<std::string, std::vector<NodeId>> seen;
  return rewrite(program, "merge_common_subexpressions", [&](const Graph& graph, Node node) {
    const bool draws_by_its_name = node.op->is_random() && node.op_as<Builtin>() == nullptr;
    // An op that is not equal to itself can never be merged, so it is kept out of `seen`.
    if (draws_by_its_name || !node.op->equals(*node.op)) return keep(graph, std::move(node));
    std::vector<NodeId>& alike =
        seen[fmt::format("{}:{}({}){{{}}}{}", node.subset, node.op->name(), fmt::join(node.inputs, ","),
                         node.op->attributes(), to_string(node.type))];
    for (const NodeId earlier : alike) {
      if (node.op->equals(*Access::nodes(graph)[earlier].op)) return earlier;
    }
    return alike.emplace_back(keep(graph, std::move(node)));
  });
}

Program isolate_updates(const Program& program) {
  return rewrite(program, "isolate_updates", [](const Graph& graph, Node node) {
    Nodes& nodes = Access::nodes(graph);
    if (node.type.kind == Kind::UPDATE && nodes[memory_owner(nodes, node.inputs[1])].op_as<Variable>() != nullptr) {
      const ContextGuard context(graph, {.scope = node.scope, .phase = Phase::UPDATE});
      node.inputs[1] = nodes.add(std::make_shared<Copy>(), {node.inputs[1]}, node.name + "/copy", node.where);
    }
    return keep(graph, std::move(node));
  });
}

}  // namespace lacuna::detail

#include "graph/passes/passes.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "graph/runtime/frame.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

bool is_foldable(const Nodes& nodes, const Node& node) {
  constexpr int64_t kAlwaysSmallEnough = 1024;
  const bool is_tensor = node.type.kind == Kind::DENSE || node.type.kind == Kind::IDS;
  if (!is_tensor || node.op->is_random() || node.inputs.empty() || !is_constant(node.type.shape)) return false;
  if (node.op_as<Builtin>() != nullptr && !is_constant(node.op_as<Builtin>()->dims_read())) return false;
  int64_t budget = kAlwaysSmallEnough;
  for (const NodeId input : node.inputs) {
    if (nodes[input].op_as<Constant>() == nullptr) return false;
    budget += element_count(nodes[input].type.shape).value();
  }
  return element_count(node.type.shape).value() <= budget;
}

std::shared_ptr<const Constant> run_on_constants(const Nodes& nodes, const Node& node) {
  const auto* builtin = node.op_as<Builtin>();
  std::vector<std::vector<int64_t>> shapes;
  std::vector<Slot> slots(node.inputs.size());
  std::vector<const Slot*> inputs;
  shapes.reserve(node.inputs.size() + 1);
  Extents extents;
  for (const NodeId input : node.inputs) {
    Slot& slot = slots[inputs.size()];
    slot = constant_slot(nodes[input]);
    slot.set_shape(shapes.emplace_back(evaluate(nodes[input].type.shape, {})));
    inputs.push_back(&slot);
    extents.inputs.push_back(slot.shape);
  }
  Slot output{.node = &node};
  output.set_shape(shapes.emplace_back(evaluate(node.type.shape, {})));
  extents.output = output.shape;
  auto result =
      std::make_shared<Constant>(node.type, std::vector<float>(node.type.kind == Kind::DENSE ? output.size : 0),
                                 std::vector<int64_t>(node.type.kind == Kind::IDS ? output.size : 0));
  if (builtin != nullptr && builtin->is_view()) {
    result->floats = nodes[node.inputs[0]].op_as<Constant>()->floats;
    result->ids = nodes[node.inputs[0]].op_as<Constant>()->ids;
  }
  output.floats = result->floats.data();
  output.ints = result->ids.data();
  std::vector<std::byte> scratch(builtin != nullptr ? builtin->scratch_bytes(extents) : 0);
  const Environment environment;
  run_node({.inputs = inputs, .output = &output, .scratch = scratch.data(), .environment = &environment});
  return result;
}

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
    return builtin != nullptr && builtin->is_identity(in, program.training) ? node.inputs[0]
                                                                            : keep(graph, std::move(node));
  });
}

Program fold_constants(const Program& program) {
  return rewrite(program, "fold_constants", [](const Graph& graph, Node node) {
    if (is_foldable(Access::nodes(graph), node)) {
      node.op = run_on_constants(Access::nodes(graph), node);
      node.inputs.clear();
    }
    return keep(graph, std::move(node));
  });
}

Program merge_common_subexpressions(const Program& program) {
  std::unordered_map<std::string, std::vector<NodeId>> seen;
  return rewrite(program, "merge_common_subexpressions", [&](const Graph& graph, Node node) {
    const bool draws_by_its_name = node.op->is_random() && node.op_as<Builtin>() == nullptr;
    // An op that is not even equal to itself would only lengthen the lists.
    if (draws_by_its_name || !node.op->equals(*node.op)) return keep(graph, std::move(node));
    std::vector<NodeId>& alike =
        seen[fmt::format("{}:{}({}){{{}}}{}", node.share, node.op->name(), fmt::join(node.inputs, ","),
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

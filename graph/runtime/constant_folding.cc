#include "graph/runtime/constant_folding.h"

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

}  // namespace

Program fold_constants(const Program& program) {
  return rewrite(program, "fold_constants", [](const Graph& graph, Node node) {
    if (is_foldable(Access::nodes(graph), node)) {
      node.op = run_on_constants(Access::nodes(graph), node);
      node.inputs.clear();
    }
    return keep(graph, std::move(node));
  });
}

}  // namespace lacuna::detail

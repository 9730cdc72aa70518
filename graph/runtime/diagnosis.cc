#include "graph/runtime/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

#include "graph/passes/passes.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

/// NaN if the value holds one, and otherwise an infinity if it holds one.
std::optional<float> worst_element(const Slot& slot) {
  const Type& type = slot.node->type;
  if (type.kind == Kind::IDS || (type.kind == Kind::BAGS && !type.weighted)) return std::nullopt;
  std::optional<float> worst;
  for (const float value : std::span(slot.floats, type.kind == Kind::BAGS ? slot.shape[1] : slot.float_count())) {
    if (std::isnan(value)) return std::abs(value);
    if (std::isinf(value)) worst = value;
  }
  return worst;
}

/// The input that is most likely to have spoilt the node, or kNoNode if all are finite. An infinity in the forward pass
/// may well be a mask, so NaN counts for more, and then a gradient.
NodeId spoilt_input(const Node& node, std::span<const Slot> slots) {
  NodeId suspect = kNoNode;
  std::tuple<bool, bool, bool> suspicion{};
  for (const NodeId input : node.inputs) {
    const std::optional<float> worst = worst_element(slots[input]);
    if (!worst) continue;
    const std::tuple own(true, std::isnan(*worst), slots[input].node->phase != Phase::FORWARD);
    if (own > suspicion) std::tie(suspicion, suspect) = std::tie(own, input);
  }
  return suspect;
}

std::string_view remedy_for(const Node& node) {
  const auto* builtin = node.op_as<Builtin>();
  if (builtin != nullptr && !builtin->remedy().empty()) return builtin->remedy();
  return "check the inputs' scale, or lower the learning rate";
}

std::string blame_forward(const Node& node, float value) {
  if (node.op_as<Placeholder>() != nullptr)
    return fmt::format("feed \"{}\" holds {}; check the data", node.name, value);
  if (node.op_as<Variable>() != nullptr)
    return fmt::format("\"{}\" holds {}; check what was written or loaded into it", node.name, value);
  if (node.op_as<Constant>() != nullptr) return located(node, fmt::format("a constant is {}; use a finite one", value));
  return located(node, fmt::format("its value is {}; {}", value, remedy_for(node)));
}

}  // namespace

Program gradient_program(const Program& written, const Op* variable) {
  const Nodes& nodes = written.nodes();
  const NodeId write =
      *std::ranges::find(written.writes, variable, [&](NodeId id) { return nodes[nodes[id].inputs[0]].op.get(); });
  return remove_identities({.graph = written.graph, .fetches = {nodes[write].inputs[1]}, .training = true});
}

std::string explain_non_finite(const Program& written, const Program& gradient, std::span<const Slot> slots) {
  NodeId source = gradient.fetches[0];
  if (!worst_element(slots[source])) return "";
  const Slot* first_backward = nullptr;
  for (NodeId id = source; id != kNoNode; id = spoilt_input(*slots[id].node, slots)) {
    source = id;
    if (slots[id].node->differentiates != kNoNode) first_backward = &slots[id];
  }
  const Slot& cause = slots[source];
  if (first_backward == nullptr) return blame_forward(*cause.node, *worst_element(cause));
  const Node& op = written.nodes()[first_backward->node->differentiates];
  const std::string first = located(op, fmt::format("its gradient is {}", *worst_element(*first_backward)));
  if (first_backward == &cause) return fmt::format("{}; {}", first, remedy_for(op));
  return fmt::format("{}, because {}", first, blame_forward(*cause.node, *worst_element(cause)));
}

}  // namespace lacuna::detail

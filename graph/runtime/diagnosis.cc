#include "graph/runtime/diagnosis.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "graph/passes/passes.h"
#include "graph/sources.h"
#include "graph/store/keyed_rows.h"

namespace lacuna::detail {
namespace {

float element_of(const Slot& slot, int64_t index) {
  if (slot.node->type.kind != Kind::TABLE) return slot.floats[index];
  return slot.stored.at(index / slot.stored.width, index % slot.stored.width);
}

/// One element of a value that is NaN or infinite.
struct Spoilt {
  float value() const {
    const float element = element_of(*slot, index);
    return std::isnan(element) ? std::abs(element) : element;
  }
  const Node& node() const { return *slot->node; }

  const Slot* slot;
  int64_t index;
};

/// The first NaN among the elements [begin, end), if NaN counts, and otherwise the first infinity.
std::optional<Spoilt> find_spoilt(const Slot& slot, int64_t begin, int64_t end, bool counts_nan) {
  std::optional<Spoilt> found;
  for (int64_t index = begin; index < end; ++index) {
    const float element = element_of(slot, index);
    if (counts_nan && std::isnan(element)) return Spoilt{&slot, index};
    if (!found && std::isinf(element)) found = Spoilt{&slot, index};
  }
  return found;
}

int64_t floats_in(const Slot& slot) {
  const Type& type = slot.node->type;
  if (slot.keys != nullptr) return slot.keys->used_slots() * slot.width();
  if (type.kind == Kind::BAGS) return type.weighted ? slot.shape[1] : 0;
  return type.kind == Kind::IDS ? 0 : slot.float_count();
}

std::optional<Spoilt> find_spoilt(const Slot& slot) { return find_spoilt(slot, 0, floats_in(slot), true); }

/// The element of `input` that broadcasting takes to element `index` of `output`.
int64_t index_before_broadcast(const Slot& input, const Slot& output, int64_t index) {
  int64_t found = 0, step = 1;
  auto output_length = output.shape.rbegin();
  for (auto length = input.shape.rbegin(); length != input.shape.rend(); ++length, ++output_length) {
    found += index % *output_length % *length * step;
    index /= *output_length;
    step *= *length;
  }
  return found;
}

/// The element of an input that most likely spoilt this one. NaN never makes an infinity. An infinity in the forward
/// pass may well be a mask, so NaN counts for more, and then a gradient.
std::optional<Spoilt> cause_among_inputs(const Spoilt& effect, std::span<const Slot> slots) {
  const auto* builtin = effect.node().op_as<Builtin>();
  const bool is_elementwise = builtin != nullptr && builtin->is_elementwise();
  const auto suspicion = [](const Spoilt& s) {
    return std::pair(std::isnan(s.value()), s.node().phase != Phase::FORWARD);
  };
  std::span<const NodeId> inputs = effect.node().inputs;
  if (is_elementwise && builtin->is_selection()) {
    const Slot& condition = slots[inputs[0]];
    const bool holds = condition.floats[index_before_broadcast(condition, *effect.slot, effect.index)] != 0;
    inputs = inputs.subspan(holds ? 1 : 2, 1);
  }
  std::optional<Spoilt> cause;
  for (const NodeId id : inputs) {
    const Slot& input = slots[id];
    const int64_t begin = is_elementwise ? index_before_broadcast(input, *effect.slot, effect.index) : 0;
    const int64_t end = is_elementwise ? std::min(begin + 1, floats_in(input)) : floats_in(input);
    const std::optional<Spoilt> found = find_spoilt(input, begin, end, std::isnan(effect.value()));
    if (found && (!cause || suspicion(*found) > suspicion(*cause))) cause = found;
  }
  return cause;
}

/// The elements that spoilt one another, from `effect` back to one whose inputs are finite.
std::vector<Spoilt> trail_from(const Spoilt& effect, std::span<const Slot> slots) {
  std::vector<Spoilt> trail{effect};
  while (const std::optional<Spoilt> cause = cause_among_inputs(trail.back(), slots)) trail.push_back(*cause);
  return trail;
}

/// The element that brought NaN into the forward value of `op` through one of its inputs, if there is one.
std::optional<Spoilt> source_of_nan_in(const Node& op, std::span<const Slot> slots) {
  const auto forward = std::ranges::find(slots, op.name, [](const Slot& slot) { return slot.node->name; });
  if (forward == slots.end()) return std::nullopt;
  const std::optional<Spoilt> element = find_spoilt(*forward);
  if (!element || !std::isnan(element->value())) return std::nullopt;
  const Spoilt source = trail_from(*element, slots).back();
  if (source.slot == element->slot) return std::nullopt;
  return source;
}

std::string_view remedy_for(const Node& node) {
  const auto* builtin = node.op_as<Builtin>();
  if (builtin == nullptr) return "keep its inputs away from points where it, or its gradient, is not defined";
  return builtin->remedy().empty() ? "check the inputs' scale, or lower the learning rate" : builtin->remedy();
}

std::string blame_forward(const Spoilt& cause) {
  const Node& node = cause.node();
  const float value = cause.value();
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
  const std::optional<Spoilt> effect = find_spoilt(slots[gradient.fetches[0]]);
  if (!effect) return "";
  const std::vector<Spoilt> trail = trail_from(*effect, slots);
  const auto first_backward =
      std::find_if(trail.rbegin(), trail.rend(), [](const Spoilt& s) { return s.node().differentiates != kNoNode; });
  if (first_backward == trail.rend()) return blame_forward(trail.back());
  const Node& op = written.nodes()[first_backward->node().differentiates];
  const std::string first = located(op, fmt::format("its gradient is {}", first_backward->value()));
  // A comparison turns NaN into 0, so the trail of a gradient such as reduce_max's ends short of its cause.
  const std::optional<Spoilt> cause = first_backward == trail.rbegin() ? source_of_nan_in(op, slots) : trail.back();
  if (cause) return fmt::format("{}, because {}", first, blame_forward(*cause));
  return fmt::format("{}; {}", first, remedy_for(op));
}

}  // namespace lacuna::detail

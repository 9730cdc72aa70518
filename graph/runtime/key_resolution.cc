#include "graph/runtime/key_resolution.h"

#include <fmt/format.h>

#include "graph/runtime/frame.h"
#include "graph/store/keyed_rows.h"

namespace lacuna::detail {
namespace {

struct ResolveKeys final : Builtin {
  explicit ResolveKeys(std::optional<int64_t> padding_id) : padding(padding_id) {}
  std::string_view name() const override { return "resolve_keys"; }
  std::string attributes() const override { return padding ? fmt::format("padding_id={}", *padding) : ""; }
  Type infer(Inference& in) const override { return in.type(1); }
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override { return std::nullopt; }

  void run(Kernel& kernel) const override {
    constexpr int64_t kKeysInTask = 2048;
    const Frame& frame = frame_of(kernel);
    const Slot& keys = frame.input(1);
    Slot& slots = *frame.output;
    // What an owner was sent is shorter than its type says.
    slots.set_shape(keys.shape);
    slots.offsets = keys.offsets;
    slots.floats = keys.floats;
    const int64_t count = keys.node->type.kind == Kind::BAGS ? keys.shape[1] : keys.size;
    kernel.parallel_for(count, kKeysInTask, [&](int64_t begin, int64_t end) {
      frame.input(0).keys->resolve({keys.ints + begin, keys.ints + end}, padding, frame.environment->training,
                                   slots.ints + begin);
    });
  }

  std::optional<int64_t> padding;
};

}  // namespace

std::shared_ptr<const Op> slots_of_keys(std::optional<int64_t> padding) {
  return std::make_shared<ResolveKeys>(padding);
}

bool resolves_keys(const Node& node) { return node.op_as<ResolveKeys>() != nullptr; }

Program resolve_keys(const Program& program) {
  return rewrite(program, "resolve_keys", [](const Graph& graph, Node node) {
    Nodes& nodes = Access::nodes(graph);
    if (node.inputs.empty() || !is_keyed(nodes[node.inputs[0]]) || node.type.kind == Kind::UPDATE ||
        resolves_keys(node))
      return keep(graph, std::move(node));
    const auto* builtin = node.op_as<Builtin>();
    const std::optional<SlotReader> reader = builtin != nullptr ? builtin->on_slots() : std::nullopt;
    if (!reader) {
      throw Error(located(
          node, fmt::format("this op needs numbered rows, and table \"{}\" is keyed", nodes[node.inputs[0]].name)));
    }
    if (!reader->op) return keep(graph, std::move(node));
    const ContextGuard context(graph, {.scope = node.scope, .phase = node.phase});
    const NodeId keys = node.inputs[1];
    node.inputs[1] =
        nodes.add(slots_of_keys(reader->padding), {node.inputs[0], keys}, node.name + "/slots", node.where);
    if (node.type.kind == Kind::INDEXED_SLICES) node.inputs.push_back(keys);
    node.op = reader->op;
    return keep(graph, std::move(node));
  });
}

}  // namespace lacuna::detail

#include "ops/embedding/fused_lookups.h"

#include <algorithm>
#include <array>

#include "graph/passes/fusion.h"
#include "graph/system/buffer.h"
#include "ops/dense/reshape.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/lookup.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

/// The lookup that produces the value `id`, directly or through reshapes. Null if there is no such lookup, or if the
/// lookup or one of the reshapes has a second reader.
const Node* fusable_lookup(const Fusion& fusion, NodeId id) {
  if (fusion.stage != Fusion::Stage::ROWS) return nullptr;
  while (fusion.has_one_reader(id) && fusion[id].op_as<Reshape>() != nullptr) id = fusion[id].inputs[0];
  if (!fusion.has_one_reader(id) || fusion[id].op_as<Lookup>() == nullptr) return nullptr;
  const Dim& width = fusion[id].type.shape.back();
  return width.is_constant() && width != 0 ? &fusion[id] : nullptr;
}

/// The inputs are a table or a matrix, and ids. Each output row is the sum of the rows of some consecutive ids, the
/// same number of ids for every output row.
struct SumOfLookup final : Builtin {
  SumOfLookup(const Node& fused_lookup, Type result)
      : lookup(fused_lookup), padding(lookup.op_as<Lookup>()->padding), type(std::move(result)) {}
  std::string_view name() const override { return "lookup_and_sum"; }
  std::string attributes() const override { return lookup.op->attributes(); }
  Type infer(Inference& /*in*/) const override { return type; }
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override {
    return TileRule{{false, true}};
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const PickedRows picked(frame.input(0).row_view(), ids_of(frame.input(1)), nullptr, padding);
    const int64_t bags = frame.output->size / picked.width();
    if (bags == 0) return;
    const int64_t length = std::ssize(picked.rows) / bags;
    constexpr int64_t kMostBags = 256;
    std::atomic<bool> all_fit = true;
    kernel.parallel_for(bags, std::min(kMostBags, ceil_div(frame.finer(picked_grain(picked.width())), length + 1)),
                        [&](int64_t begin, int64_t end) {
                          const PickedRows part = picked.sub(begin * length, end * length);
                          if (!ids_fit(part.rows, frame.input(0).shape[0], part.padding)) return all_fit.store(false);
                          std::array<int64_t, kMostBags + 1> offsets;
                          for (int64_t bag = 0; bag <= end - begin; ++bag) offsets[bag] = bag * length;
                          sum_bags(part, std::span(offsets).first(end - begin + 1),
                                   frame.output->floats + begin * picked.width());
                        });
    if (all_fit) return;
    // A bad id is reported as an error of the original lookup.
    Slot output{.node = &lookup};
    check_rows(Kernel({.output = &output, .environment = frame.environment}), frame.input(1), frame.input(0), padding);
  }

  Node lookup;
  std::optional<int64_t> padding;
  Type type;
};

}  // namespace

std::optional<Node> fuse_sum(Fusion& fusion, const Node& sum, size_t begin, size_t end) {
  const Node* const lookup = fusable_lookup(fusion, sum.inputs[0]);
  const Shape& shape = fusion[sum.inputs[0]].type.shape;
  // A sum over the first axis is one long sum, which the ordinary op does in parallel.
  if (lookup == nullptr || begin == 0 || element_count(std::span(shape).subspan(end)) != lookup->type.shape.back())
    return std::nullopt;
  return fusion.replaced(sum, std::make_shared<SumOfLookup>(*lookup, sum.type), lookup->inputs);
}

}  // namespace lacuna::detail

#include "ops/embedding/fused_lookups.h"

#include <fmt/format.h>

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

/// A lookup that has been fused into another node. A bad id is still reported as an error of the original lookup.
struct FusedLookup {
  explicit FusedLookup(const Node& lookup) : node(lookup), padding(lookup.op_as<Lookup>()->padding) {}

  PickedRows rows(const Slot& matrix, const Slot& ids) const {
    return {matrix.row_view(), ids_of(ids), nullptr, padding};
  }
  void check(const Kernel& kernel, const Slot& matrix, const Slot& ids) const {
    Slot output{.node = &node};
    check_rows(Kernel({.output = &output, .environment = frame_of(kernel).environment}), ids, matrix, padding);
  }

  Node node;
  std::optional<int64_t> padding;
};

/// The inputs are a table or a matrix, and ids. Each output row is the sum of the rows of some consecutive ids, the
/// same number of ids for every output row.
struct SumOfLookup final : Builtin {
  SumOfLookup(const Node& fused_lookup, Type result) : lookup(fused_lookup), type(std::move(result)) {}
  std::string_view name() const override { return "lookup_and_sum"; }
  std::string attributes() const override { return lookup.node.op->attributes(); }
  Type infer(Inference& /*in*/) const override { return type; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const PickedRows picked = lookup.rows(frame.input(0), frame.input(1));
    const int64_t bags = frame.output->size / picked.width();
    if (bags == 0) return;
    const int64_t length = std::ssize(picked.rows) / bags;
    constexpr int64_t kMostBags = 256;
    std::atomic<bool> all_fit = true;
    kernel.parallel_for(
        bags, std::min(kMostBags, ceil_div(picked_grain(picked.width()), length + 1)), [&](int64_t begin, int64_t end) {
          const PickedRows part = picked.sub(begin * length, end * length);
          if (!ids_fit(part.rows, frame.input(0).shape[0], part.padding)) return all_fit.store(false);
          std::array<int64_t, kMostBags + 1> offsets;
          for (int64_t bag = 0; bag <= end - begin; ++bag) offsets[bag] = bag * length;
          sum_bags(part, std::span(offsets).first(end - begin + 1), frame.output->floats + begin * picked.width());
        });
    if (!all_fit) lookup.check(kernel, frame.input(0), frame.input(1));
  }

  FusedLookup lookup;
  Type type;
};

/// A concatenation in which some parts are lookups. An ordinary part has one input. A lookup has two: the table or
/// matrix, and the ids.
struct ConcatOfLookups final : Builtin {
  struct Part {
    size_t input;
    int64_t width;
    std::optional<FusedLookup> lookup{};
  };

  explicit ConcatOfLookups(Type result) : type(std::move(result)) {}
  std::string_view name() const override { return "lookup_and_concat"; }
  std::string attributes() const override {
    return fmt::format("{} of {} parts looked up",
                       std::ranges::count_if(parts, [](const Part& part) { return part.lookup.has_value(); }),
                       parts.size());
  }
  Type infer(Inference& /*in*/) const override { return type; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    // Enough rows for prefetching to get going in each table.
    constexpr int64_t kFewestRows = 128;
    std::atomic<bool> all_fit = true;
    kernel.parallel_for(frame.output->size / width, std::max(kFewestRows, row_grain(width)),
                        [&](int64_t begin, int64_t end) {
                          float* out = frame.output->floats + begin * width;
                          for (const Part& part : parts) {
                            if (!fill(frame, part, begin, end, out)) all_fit = false;
                            out += part.width;
                          }
                        });
    for (const Part& part : parts) {
      if (!all_fit && part.lookup) part.lookup->check(kernel, frame.input(part.input), frame.input(part.input + 1));
    }
  }

  /// Writes one part of the output rows [begin, end). Returns false if an id is outside its table.
  bool fill(const Frame& frame, const Part& part, int64_t begin, int64_t end, float* out) const {
    const Slot& source = frame.input(part.input);
    if (!part.lookup) {
      for (int64_t row = begin; row < end; ++row, out += width)
        std::copy_n(source.floats + row * part.width, part.width, out);
      return true;
    }
    const int64_t run = part.width / source.width();
    const PickedRows picked = part.lookup->rows(source, frame.input(part.input + 1)).sub(begin * run, end * run);
    if (!ids_fit(picked.rows, source.shape[0], picked.padding)) return false;
    gather_rows(picked, out, run, width - part.width);
    return true;
  }

  Type type;
  int64_t width = 0;
  std::vector<Part> parts;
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

std::optional<Node> fuse_concat(Fusion& fusion, const Node& concat, size_t axis) {
  if (axis == 0 || !is_constant(Shape(concat.type.shape.begin() + axis, concat.type.shape.end()))) return std::nullopt;
  const auto op = std::make_shared<ConcatOfLookups>(concat.type);
  std::vector<NodeId> inputs;
  for (const NodeId input : concat.inputs) {
    ConcatOfLookups::Part& part = op->parts.emplace_back(
        ConcatOfLookups::Part{inputs.size(), element_count(std::span(fusion[input].type.shape).subspan(axis)).value()});
    op->width += part.width;
    const Node* const lookup = fusable_lookup(fusion, input);
    if (lookup != nullptr && part.width > 0 && part.width % lookup->type.shape.back().value() == 0) {
      part.lookup.emplace(*lookup);
      inputs.insert(inputs.end(), lookup->inputs.begin(), lookup->inputs.end());
    } else {
      inputs.push_back(input);
    }
  }
  if (inputs.size() == concat.inputs.size()) return std::nullopt;
  return fusion.replaced(concat, op, inputs);
}

}  // namespace lacuna::detail

// The gradient of a slice.
#include "ops/dense/window.h"

#include <lacuna/ops/shape.h>

#include "graph/dim_algebra.h"
#include "graph/passes/fusion.h"
#include "ops/dense/matmul.h"
#include "ops/embedding/rows.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

struct Pad final : Window {
  using Window::Window;
  std::string_view name() const override { return "pad"; }
  std::shared_ptr<const Op> resized(const Shape& output) const override {
    return std::make_shared<Pad>(axis, begin, output[axis]);
  }
  void run(Kernel& kernel) const override {
    const Slot& part = frame_of(kernel).input(0);
    const Slot& whole = *frame_of(kernel).output;
    parallel_zero(kernel, whole.floats, whole.size);
    copy_elements(kernel, part.shape, part_of(part, 0), window(kernel, part, whole));
  }
  void gradient(Backward& back) const override {
    back.add(0, slice(back.output_gradient(), static_cast<int>(axis), begin, back.input(0).shape()[axis]));
  }
};

/// Input 1, with input 0 added to a part of it.
struct AddToPart final : Window {
  explicit AddToPart(const Pad& pad) : Window(pad.axis, pad.begin, pad.length) {}
  std::string_view name() const override { return "add_to_part"; }
  Overwrite overwrites(size_t input, const Type& /*input_type*/, const Type& /*output_type*/) const override {
    return input == 1 ? Overwrite::ALWAYS : Overwrite::NEVER;
  }

  void run(Kernel& kernel) const override {
    const Slot& part = frame_of(kernel).input(0);
    const Slot& whole = *frame_of(kernel).output;
    parallel_copy(kernel, frame_of(kernel).input(1).floats, whole.size, whole.floats);
    const Located place = window(kernel, part, whole);
    const auto add = [&](const Block& block) {
      const Block::Operand& target = block.operands[0];
      for (int64_t plane = 0; plane < block.planes; ++plane) {
        for (int64_t row = 0; row < block.rows; ++row) {
          const float* const terms = part.floats + block.at(plane, row);
          float* const sums = whole.floats + place.offset + target.at(plane, row);
          if (target.column_step == 1) {
            add_floats(sums, terms, block.columns, sums);
          } else {
            for (int64_t i = 0; i < block.columns; ++i) sums[i * target.column_step] += terms[i];
          }
        }
      }
    };
    Walk(part.shape, {&place.steps, 1}).visit_in_parallel(kernel, part.size, std::cref(add));
  }
};

}  // namespace

Type Slice::infer(Inference& in) const {
  Type type = Window::infer(in);
  const Dim& whole = in.type(0).shape[axis];
  // With symbols, a slice that is not sure to overrun is checked when it runs.
  const bool from_end = begin.is_constant() && begin.value() < 0;
  const auto exceeds = [](const Dim& a, const Dim& b) { return difference(a, b + 1).has_value(); };
  if (exceeds(0, length) ||
      (from_end ? exceeds(-1 * begin, whole) || exceeds(length, -1 * begin) : exceeds(begin + length, whole))) {
    in.fail(fmt::format("{} positions from {} do not fit axis {}", to_string(length), to_string(begin), axis));
  }
  return type;
}

void Slice::gradient(Backward& back) const {
  back.add(0, make_node(Pad(axis, begin, back.input(0).shape()[axis]), {back.output_gradient()}));
}

std::optional<Node> Slice::fused(Fusion& fusion, const Node& node) const { return fuse_sliced_product(fusion, node); }

std::optional<Node> fuse_padded_terms(Fusion& fusion, const Node& sum) {
  if (fusion.stage != Fusion::Stage::STRIDES) return std::nullopt;
  Node rest = sum;
  const auto padded = std::stable_partition(rest.inputs.begin(), rest.inputs.end(), [&](NodeId id) {
    return fusion[id].op_as<Pad>() == nullptr || !fusion.has_one_reader(id);
  });
  // If all the terms are padded, the first one's zeros are needed.
  const std::vector<NodeId> pads(std::max(padded, rest.inputs.begin() + 1), rest.inputs.end());
  if (pads.empty()) return std::nullopt;
  rest.inputs.resize(rest.inputs.size() - pads.size());
  NodeId total = rest.inputs[0];
  if (rest.inputs.size() > 1)
    total = fusion.add(sum, sum.op, read_through_views(fusion, rest, Views::ROWS_OR_REPEATS).inputs);
  const auto adder = [&](NodeId pad) { return std::make_shared<AddToPart>(*fusion[pad].op_as<Pad>()); };
  for (const NodeId pad : std::span(pads).first(pads.size() - 1))
    total = fusion.add(fusion[pad], adder(pad), {fusion[pad].inputs[0], total});
  return fusion.replaced(sum, adder(pads.back()), {fusion[pads.back()].inputs[0], total});
}

}  // namespace lacuna::detail

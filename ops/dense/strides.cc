#include "ops/dense/strides.h"

#include <algorithm>
#include <memory>
#include <string>

#include "graph/passes/fusion.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

/// A Rearrangement whose readers go to the elements of its input.
struct StridedView final : Builtin {
  explicit StridedView(std::shared_ptr<const Op> rearranging) : op(std::move(rearranging)) {}
  std::string_view name() const override { return op->name(); }
  std::string attributes() const override { return op->attributes() + ", as a view"; }
  Type infer(Inference& in) const override { return op->infer(in); }
  bool is_view() const override { return true; }
  bool is_strided() const override { return true; }
  Shape dims_read() const override { return builtin.dims_read(); }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return builtin.tile_rule(in, output);
  }

  void run(Kernel& kernel) const override {
    const Located found = rearrangement.locate(kernel);
    Slot& out = *frame_of(kernel).output;
    if (out.size > 0) out.floats += found.offset;
    out.steps = found.steps;
  }

  std::shared_ptr<const Op> op;
  const Builtin& builtin = dynamic_cast<const Builtin&>(*op);
  const Rearrangement& rearrangement = dynamic_cast<const Rearrangement&>(*op);
};

/// Kernels take the innermost axis that is longer than 1 for their columns, so a view must be sure which axis that is.
bool can_be_read(const Node& node, Views readable) {
  const auto* op = node.op_as<Rearrangement>();
  const Shape& shape = node.type.shape;
  if (op == nullptr || node.type.kind != Kind::DENSE || shape.empty()) return false;
  const std::optional<size_t> axis = op->adjacent_axis(shape.size());
  if (!axis) return readable == Views::ROWS_OR_REPEATS;
  const size_t innermost_axes = readable == Views::MATRICES ? 2 : 1;
  return *axis + innermost_axes >= shape.size() && shape[*axis].is_constant() && shape[*axis].value() > 1;
}

/// A strip of columns at a time, so that each cache line that is read is used up.
template <class Element>
void copy_one_by_one(const Block& block, const Element* from, Element* to) {
  constexpr int64_t kStrip = 32;
  const Block::Operand source = block.operands[0], target = block.operands[1];
  for (int64_t plane = 0; plane < block.planes; ++plane) {
    for (int64_t strip = 0; strip < block.columns; strip += kStrip) {
      for (int64_t row = 0; row < block.rows; ++row) {
        for (int64_t column = strip; column < std::min(block.columns, strip + kStrip); ++column)
          to[target.at(plane, row) + column * target.column_step] =
              from[source.at(plane, row) + column * source.column_step];
      }
    }
  }
}

void copy_floats(const Block& block, const float* from, float* to) {
  const bool has_rows = block.operands[0].column_step <= 1 && block.operands[1].column_step == 1;
  has_rows ? copy_rows_of(block, from, to) : copy_one_by_one(block, from, to);
}

}  // namespace

Steps steps_of(const Slot& slot, size_t rank) {
  Steps steps{};
  const size_t missing = rank - slot.shape.size();
  int64_t step = 1;
  for (size_t axis = slot.shape.size(); axis-- > 0; step *= slot.shape[axis]) {
    if (slot.shape[axis] != 1) steps[missing + axis] = slot.steps ? (*slot.steps)[axis] : step;
  }
  return steps;
}

Walk::Walk(std::span<const int64_t> shape, std::span<const Steps> operands) : operands_(operands.size()) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    bool joins = rank_ > 0;
    for (size_t i = 0; joins && i < operands_; ++i)
      joins = operands[i][axis] == steps_[i][rank_ - 1] * lengths_[rank_ - 1];
    if (joins) {
      lengths_[rank_ - 1] *= shape[axis];
      continue;
    }
    for (size_t i = 0; i < operands_; ++i) steps_[i][rank_] = operands[i][axis];
    lengths_[rank_++] = shape[axis];
  }
}

void Walk::visit(int64_t begin, int64_t end, const BlockBody& body) const {
  while (begin < end) {
    Block block{.offset = begin};
    Steps position{};
    size_t used = 0;
    for (int64_t rest = begin; rest > 0; rest /= lengths_[used++]) position[used] = rest % lengths_[used];
    block.columns = std::min(lengths_[0] - position[0], end - begin);
    if (block.columns == lengths_[0] && rank_ > 1)
      block.rows = std::min(lengths_[1] - position[1], (end - begin) / block.columns);
    if (block.rows == lengths_[1] && rank_ > 2)
      block.planes = std::min(lengths_[2] - position[2], (end - begin) / (block.columns * block.rows));
    for (size_t i = 0; i < operands_; ++i) {
      block.operands[i] = {0, steps_[i][2], steps_[i][1], steps_[i][0]};
      for (size_t axis = 0; axis < used; ++axis) block.operands[i].offset += position[axis] * steps_[i][axis];
    }
    body(block);
    begin += block.size();
  }
}

int64_t Walk::grain_near(int64_t wanted) const {
  int64_t unit = 1;
  for (size_t axis = 0; axis < rank_ && unit * lengths_[axis] <= wanted; ++axis) unit *= lengths_[axis];
  return unit <= 1 ? wanted : wanted - wanted % unit;
}

void Walk::visit_in_parallel(const Kernel& kernel, int64_t size, const BlockBody& body) const {
  if (size <= kGrain || frame_of(kernel).is_alone()) return visit(0, size, body);
  kernel.parallel_for(size, grain_near(kGrain), [&](int64_t begin, int64_t end) { visit(begin, end, body); });
}

void for_each_block(const Kernel& kernel, const BlockBody& body) {
  const Frame& frame = frame_of(kernel);
  const int64_t size = frame.output->size;
  const auto is_plain = [size](const Slot* input) {
    return !input->steps && (input->size == size || input->size == 1);
  };
  // Working out a walk would take longer than a small op's work.
  if (std::ranges::all_of(frame.inputs, is_plain)) {
    return kernel.parallel_for(size, kGrain, [&](int64_t begin, int64_t end) {
      Block block{.offset = begin, .columns = end - begin};
      for (size_t i = 0; i < frame.inputs.size(); ++i) {
        if (frame.input(i).size == size) block.operands[i] = {.offset = begin, .column_step = 1};
      }
      body(block);
    });
  }
  std::array<Steps, kMostOperands> operands;
  for (size_t i = 0; i < frame.inputs.size(); ++i) operands[i] = steps_of(frame.input(i), frame.output->shape.size());
  Walk(frame.output->shape, std::span(operands).first(frame.inputs.size())).visit_in_parallel(kernel, size, body);
}

void copy_elements(const Kernel& kernel, std::span<const int64_t> shape, const Located& from, const Located& to) {
  const auto copy = [&](const Block& block) {
    if (from.slot.node->type.kind == Kind::IDS)
      return copy_one_by_one(block, from.slot.ints + from.offset, to.slot.ints + to.offset);
    copy_floats(block, from.slot.floats + from.offset, to.slot.floats + to.offset);
  };
  Walk(shape, std::array{from.steps, to.steps}).visit_in_parallel(kernel, element_count(shape), std::cref(copy));
}

void copy_to_output(const Kernel& kernel, const Located& elements) {
  const Slot& out = *frame_of(kernel).output;
  copy_elements(kernel, out.shape, elements, {out, 0, steps_of(out, out.shape.size())});
}

Node read_through_views(Fusion& fusion, Node node, Views readable) {
  if (fusion.stage != Fusion::Stage::STRIDES) return node;
  for (NodeId& id : node.inputs) {
    const Node& input = fusion[id];
    if (can_be_read(input, readable)) id = fusion.add(input, std::make_shared<StridedView>(input.op), input.inputs);
  }
  return node;
}

}  // namespace lacuna::detail

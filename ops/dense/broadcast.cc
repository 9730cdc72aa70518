#include "ops/dense/broadcast.h"

#include <lacuna/ops/shape.h>

#include <algorithm>

#include "graph/runtime/frame.h"
#include "ops/dense/reduce.h"
#include "ops/simd/rows.h"

namespace lacuna {
namespace detail {
namespace {

/// The largest number of axes that have the same symbolic length: 2 for [batch, batch, 3].
int64_t most_alike_axes(const Shape& shape) {
  int64_t most = 0;
  for (const Dim& dim : shape) most = std::max<int64_t>(most, dim.is_constant() ? 0 : std::ranges::count(shape, dim));
  return most;
}

/// The output's axes, innermost first, simplified for looping. Axes of length 1 are dropped. Neighbouring axes are
/// joined if every operand can step through them as one axis.
struct Walk {
  Walk(std::span<const int64_t> shape, std::span<const Steps> operands) {
    lengths.fill(1);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (shape[axis] == 1) continue;
      bool joins = rank > 0;
      for (size_t i = 0; joins && i < operands.size(); ++i) {
        joins = operands[i][axis] == steps[i][rank - 1] * lengths[rank - 1];
      }
      for (size_t i = 0; !joins && i < operands.size(); ++i) steps[i][rank] = operands[i][axis];
      lengths[joins ? rank - 1 : rank++] *= shape[axis];
    }
  }

  /// The largest block that starts at `begin` and ends by `end`.
  Block block_at(int64_t begin, int64_t end) const {
    Block block{.offset = begin, .rows = 1};
    Steps position{};
    int64_t rest = begin;
    for (size_t axis = 0; rest > 0; ++axis) {
      position[axis] = rest % lengths[axis];
      rest /= lengths[axis];
    }
    block.columns = std::min(lengths[0] - position[0], end - begin);
    if (block.columns == lengths[0]) block.rows = std::min(lengths[1] - position[1], (end - begin) / lengths[0]);
    for (size_t i = 0; i < kMostOperands; ++i) {
      block.operands[i] = {.row_step = steps[i][1], .column_step = steps[i][0]};
      for (size_t axis = 0; axis < rank; ++axis) block.operands[i].offset += position[axis] * steps[i][axis];
    }
    return block;
  }

  size_t rank = 0;
  Steps lengths{};
  std::array<Steps, kMostOperands> steps{};
};

}  // namespace

void BroadcastTo::run(Kernel& kernel) const {
  const float* x = kernel.input(0).values.data();
  float* out = kernel.output().values.data();
  for_each_broadcast_block(kernel, [x, out](const Block& block) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const float* from = x + block.operands[0].at(row);
      float* to = out + block.offset + row * block.columns;
      if (block.operands[0].column_step == 0) {
        std::fill_n(to, block.columns, *from);
      } else {
        std::copy_n(from, block.columns, to);
      }
    }
  });
}

void BroadcastTo::run_link(std::span<const LinkOperand> operands, int64_t count, float* out) const {
  // The input never has the output's shape, so in a chain the input is a single number.
  std::fill_n(out, count, *operands[0].values);
}

void BroadcastTo::gradient(Backward& back) const { back.add(0, sum_to(back.output_gradient(), back.input(0).shape())); }

Shape broadcast_shape(Inference& in) {
  Shape shape;
  int64_t alike_in_operands = 0;
  bool gained_axes = false;
  for (size_t i = 0; i < in.input_count(); ++i) {
    if (shape.size() < in.type(i).shape.size()) shape.resize(in.type(i).shape.size(), 1);
  }
  for (size_t i = 0; i < in.input_count(); ++i) {
    const Shape& operand = in.type(i).shape;
    alike_in_operands = std::max(alike_in_operands, most_alike_axes(operand));
    gained_axes = gained_axes || (operand.size() < shape.size() && !is_constant(operand));
    auto out = shape.end() - std::ssize(operand);
    for (const Dim& dim : operand) {
      if (*out == 1) *out = dim;
      if (dim != 1 && dim != *out) in.fail("shapes do not broadcast");
      ++out;
    }
  }
  if (gained_axes && most_alike_axes(shape) > alike_in_operands) {
    in.fail(
        "broadcasting would pair every position of an axis with every other; reshape one operand to match the other");
  }
  return shape;
}

void for_each_block(const Kernel& kernel, std::span<const Steps> operands,
                    const std::function<void(const Block&)>& body) {
  const Slot& output = *frame_of(kernel).output;
  const Walk walk(output.shape, operands);
  kernel.parallel_for(output.size, kGrain, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const Block block = walk.block_at(begin, end);
      body(block);
      begin += block.rows * block.columns;
    }
  });
}

void for_each_broadcast_block(const Kernel& kernel, const std::function<void(const Block&)>& body) {
  const Frame& frame = frame_of(kernel);
  const int64_t size = frame.output->size;
  // Working out a walk would take longer than a small op's work.
  if (std::ranges::all_of(frame.inputs, [&](const Slot* input) { return input->size == size || input->size == 1; })) {
    return kernel.parallel_for(size, kGrain, [&](int64_t begin, int64_t end) {
      Block block{.offset = begin, .rows = 1, .columns = end - begin};
      for (size_t i = 0; i < frame.inputs.size(); ++i) {
        if (frame.input(i).size == size) block.operands[i] = {.offset = begin, .column_step = 1};
      }
      body(block);
    });
  }
  std::array<Steps, kMostOperands> operands{};
  for (size_t i = 0; i < frame.inputs.size(); ++i) {
    const std::span<const int64_t> shape = frame.input(i).shape;
    const size_t missing = frame.output->shape.size() - shape.size();
    int64_t step = 1;
    for (size_t axis = shape.size(); axis-- > 0; step *= shape[axis]) {
      operands[i][missing + axis] = shape[axis] == 1 ? 0 : step;
    }
  }
  for_each_block(kernel, std::span(operands).first(frame.inputs.size()), body);
}

Type Elementwise::infer(Inference& in) const {
  for (size_t i = 0; i < in.input_count(); ++i) in.dense(i);
  return Type::dense(broadcast_shape(in));
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](const Dim& own, const Dim& wanted) { return own == 1 || own == wanted; });
}

Dense sum_to(Dense x, const Shape& shape) {
  Shape padded = shape;
  padded.insert(padded.begin(), x.shape().size() - shape.size(), 1);
  // Each run of neighbouring axes is one reduction, the last run first so that the others keep their numbers.
  for (size_t end = padded.size(); end > 0;) {
    size_t begin = end;
    while (begin > 0 && padded[begin - 1] != x.shape()[begin - 1]) --begin;
    if (begin < end) x = sum_axes(x, begin, end);
    end = begin < end ? begin : end - 1;
  }
  return reshape(x, shape);
}

}  // namespace detail

Dense broadcast_to(Dense x, const Shape& shape, SourceLocation where) {
  const detail::Composite call("broadcast_to", {x}, where);
  if (!detail::broadcasts_to(x.shape(), shape)) call.fail("it does not broadcast to " + to_string(shape));
  return x.shape() == shape ? x : make_node(detail::BroadcastTo(shape), {x});
}

}  // namespace lacuna

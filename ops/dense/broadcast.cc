#include "ops/dense/broadcast.h"

#include <lacuna/ops/shape.h>

#include <algorithm>

#include "graph/passes/fusion.h"
#include "ops/dense/reduce.h"

namespace lacuna {
namespace detail {
namespace {

/// The largest number of axes that have the same symbolic length: 2 for [batch, batch, 3].
int64_t most_alike_axes(const Shape& shape) {
  int64_t most = 0;
  for (const Dim& dim : shape) most = std::max<int64_t>(most, dim.is_constant() ? 0 : std::ranges::count(shape, dim));
  return most;
}

}  // namespace

Type BroadcastTo::infer(Inference& in) const {
  if (!broadcasts_to(in.dense(0).shape, shape)) in.fail("it does not broadcast to " + to_string(shape));
  return Type::dense(shape);
}

Located BroadcastTo::locate(const Kernel& kernel) const {
  const Slot& x = frame_of(kernel).input(0);
  return {x, 0, steps_of(x, shape.size())};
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

Type Elementwise::infer(Inference& in) const {
  for (size_t i = 0; i < in.input_count(); ++i) in.dense(i);
  return Type::dense(broadcast_shape(in));
}

std::optional<Node> Pointwise::fused(Fusion& fusion, const Node& node) const {
  if (fusion.stage != Fusion::Stage::BROADCASTS) return read_through_views(fusion, node, Views::ROWS);
  std::vector<NodeId> inputs = node.inputs;
  for (NodeId& input : inputs) {
    if (fusion[input].op_as<BroadcastTo>() != nullptr) input = fusion[input].inputs[0];
    // The type rule refuses some broadcasts that add axes in front of a symbolic one.
    const Shape& shape = fusion[input].type.shape;
    if (shape.size() < node.type.shape.size() && !is_constant(shape)) return std::nullopt;
  }
  if (inputs == node.inputs) return std::nullopt;
  Node direct = fusion.replaced(node, node.op, inputs);
  if (direct.type == node.type) return direct;
  return fusion.replaced(node, std::make_shared<BroadcastTo>(node.type.shape), {fusion.add(node, node.op, inputs)});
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
  return x.shape() == shape ? x : make_node(detail::BroadcastTo(shape), {x});
}

}  // namespace lacuna

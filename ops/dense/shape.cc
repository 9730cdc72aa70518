#include <fmt/format.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <numeric>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/reshape.h"
#include "ops/dense/window.h"
#include "ops/embedding/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

template <class Handle>
Handle reshape_any(Handle x, Shape shape, SourceLocation where) {
  const Composite call("reshape", {x}, where);
  if (std::ranges::count(shape, Dim(-1)) > 1) call.fail("only one dimension may be -1");
  if (const auto open = std::ranges::find(shape, Dim(-1)); open != shape.end()) {
    const std::string asked = to_string(shape);
    *open = 1;
    // A dimension that both shapes have cancels, even if it is a sum.
    Shape rest = x.shape();
    Dim divisor = 1;
    for (const Dim& dim : shape) {
      const auto same = std::ranges::find(rest, dim);
      if (same == rest.end())
        divisor = divisor * dim;
      else
        *same = 1;
    }
    const std::optional<Dim> length = quotient(element_count(rest), divisor);
    if (!length) call.fail("the elements do not fit " + asked);
    *open = *length;
  }
  return shape == x.shape() ? x : make_node<Handle>(Reshape(shape), {x});
}

template <class Handle>
Handle expand_any(Handle x, int axis, SourceLocation where) {
  const Composite call("expand_dims", {x}, where);
  Shape shape = x.shape();
  const int64_t axes = std::ssize(shape) + 1;
  if (axis < -axes || axis >= axes) call.fail(fmt::format("the result would have no axis {}", axis));
  shape.insert(shape.begin() + (axis + axes) % axes, 1);
  return reshape(x, shape);
}

template <class Handle>
Handle squeeze_any(Handle x, int axis, SourceLocation where) {
  const Composite call("squeeze", {x}, where);
  Shape shape = x.shape();
  if (shape[call.axis(axis)] != 1) call.fail(fmt::format("axis {} must have length 1", axis));
  shape.erase(shape.begin() + static_cast<int64_t>(call.axis(axis)));
  return reshape(x, shape);
}

struct Transpose final : Builtin, Rearrangement {
  explicit Transpose(std::vector<int64_t> order) : axes(std::move(order)) {}
  std::string_view name() const override { return "transpose"; }
  bool is_additive() const override { return true; }
  OpSettings settings() override { return {{"axes", &axes}}; }
  Type infer(Inference& in) const override {
    std::vector<int64_t> every(in.dense(0).shape.size());
    std::iota(every.begin(), every.end(), 0);
    if (axes.size() != every.size() || !std::ranges::is_permutation(axes, every))
      in.fail(fmt::format("the axes {} are not each axis once", summary(axes, ", ")));
    Shape shape(axes.size());
    std::ranges::transform(axes, shape.begin(), [&](int64_t axis) { return in.dense(0).shape[axis]; });
    return Type::dense(shape);
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }

  Located locate(const Kernel& kernel) const override {
    Located found{frame_of(kernel).input(0)};
    const Steps steps = steps_of(found.slot, axes.size());
    std::ranges::transform(axes, found.steps.begin(), [&](int64_t axis) { return steps[axis]; });
    return found;
  }
  std::optional<size_t> adjacent_axis(size_t /*rank*/) const override {
    return std::ranges::max_element(axes) - axes.begin();
  }
  void run(Kernel& kernel) const override { copy_to_output(kernel, locate(kernel)); }

  void gradient(Backward& back) const override {
    std::vector<int> inverse(axes.size());
    for (int i = 0; i < std::ssize(axes); ++i) inverse[axes[i]] = i;
    back.add(0, transpose(back.output_gradient(), inverse));
  }

  std::vector<int64_t> axes;
};

struct Concat final : AlongAxis {
  using AlongAxis::AlongAxis;
  std::string_view name() const override { return "concat"; }
  OpSettings settings() override { return {{"axis", &axis}}; }

  Type infer(Inference& in) const override {
    require_axis(in);
    const Kind kind = input_of_kind(in, 0, {Kind::DENSE, Kind::IDS}).kind;
    Shape shape = in.type(0).shape;
    std::vector<Dim> lengths;
    for (size_t i = 0; i < in.input_count(); ++i) {
      const Shape& part = input_of_kind(in, i, {kind}).shape;
      if (part.size() != shape.size()) in.fail("the parts differ in their number of axes");
      shape[axis] = lengths.emplace_back(part[axis]);
      if (part != shape) in.fail(fmt::format("the parts differ on an axis other than {}", axis));
    }
    shape[axis] = sum_of(lengths);
    return {kind, shape};
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    int64_t first = 0;
    for (const Slot* part : frame.inputs) {
      copy_elements(kernel, part->shape, part_of(*part, 0), part_of(*frame.output, first));
      first += part->shape[axis];
    }
  }

  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    return node.type.kind == Kind::DENSE ? read_through_views(fusion, node, Views::ROWS_OR_REPEATS) : node;
  }

  void gradient(Backward& back) const override {
    Dim begin = 0;
    for (size_t i = 0; i < back.input_count(); ++i) {
      const Dim length = back.input(i).shape()[axis];
      if (back.needs(i)) back.add(i, slice(back.output_gradient(), static_cast<int>(axis), begin, length));
      begin = begin + length;
    }
  }
};

template <class Handle>
Handle concat_any(const std::vector<Handle>& parts, int axis, SourceLocation where) {
  const std::vector<Value> inputs(parts.begin(), parts.end());
  const Composite call("concat", inputs, where);
  const size_t along = call.axis(axis);
  return parts.size() == 1 ? parts[0] : make_node<Handle>(Concat(along), inputs);
}

template <class Handle>
Handle slice_any(Handle x, int axis, const Dim& begin, const Dim& length, SourceLocation where) {
  const Composite call("slice", {x}, where);
  return make_node<Handle>(Slice(call.axis(axis), begin, length), {x});
}

template <class Handle>
std::vector<Handle> unstack_any(Handle x, int axis, SourceLocation where) {
  const Composite call("unstack", {x}, where);
  const Dim length = x.shape()[call.axis(axis)];
  if (!length.is_constant()) call.fail(fmt::format("axis {} must have a constant length", axis));
  std::vector<Handle> parts;
  for (int64_t i = 0; i < length.value(); ++i) parts.push_back(squeeze(slice(x, axis, i, 1), axis));
  return parts;
}

struct Positions final : Builtin {
  explicit Positions(Dim count) : length(std::move(count)) {}
  std::string_view name() const override { return "positions"; }
  OpSettings settings() override { return {{"length", &length}}; }
  Type infer(Inference& /*in*/) const override { return Type::ids({length}); }
  std::shared_ptr<const Op> resized(const Shape& output) const override { return positions_below(output[0]); }
  void run(Kernel& kernel) const override {
    const std::span<int64_t> out = kernel.output_ids().values;
    std::iota(out.begin(), out.end(), int64_t{0});
  }

  Dim length;
};

}  // namespace

std::shared_ptr<const Op> positions_below(const Dim& length) { return std::make_shared<Positions>(length); }

std::shared_ptr<const Op> concat_op(size_t axis) { return std::make_shared<Concat>(axis); }

std::optional<size_t> concat_axis(const Node& node) {
  return node.op_as<Concat>() != nullptr ? std::optional(node.op_as<Concat>()->axis) : std::nullopt;
}

StoredOps shape_ops() {
  return {
      stored(Reshape(Shape()), 1),        stored(BroadcastTo(Shape()), 1), stored(Transpose(std::vector<int64_t>()), 1),
      stored(Concat(0), {2, kAnyNumber}), stored(Slice(0, 0, 0), 1),       stored(Positions(0), 0)};
}

}  // namespace detail

Dense reshape(Dense x, const Shape& shape, SourceLocation where) { return detail::reshape_any(x, shape, where); }
Ids reshape(Ids ids, const Shape& shape, SourceLocation where) { return detail::reshape_any(ids, shape, where); }

Dense expand_dims(Dense x, int axis, SourceLocation where) { return detail::expand_any(x, axis, where); }
Ids expand_dims(Ids ids, int axis, SourceLocation where) { return detail::expand_any(ids, axis, where); }

Dense squeeze(Dense x, int axis, SourceLocation where) { return detail::squeeze_any(x, axis, where); }
Ids squeeze(Ids ids, int axis, SourceLocation where) { return detail::squeeze_any(ids, axis, where); }

Dense transpose(Dense x, SourceLocation where) {
  const detail::Composite call("transpose", {x}, where);
  std::vector<int> axes(x.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[call.axis(-2)], axes[call.axis(-1)]);
  return transpose(x, axes);
}

Dense transpose(Dense x, const std::vector<int>& axes, SourceLocation where) {
  const detail::Composite call("transpose", {x}, where);
  std::vector<int64_t> order(axes.size());
  std::ranges::transform(axes, order.begin(), [&](int axis) { return static_cast<int64_t>(call.axis(axis)); });
  return make_node(detail::Transpose(order), {x});
}

Dense concat(const std::vector<Dense>& parts, int axis, SourceLocation where) {
  return detail::concat_any(parts, axis, where);
}
Ids concat(const std::vector<Ids>& parts, int axis, SourceLocation where) {
  return detail::concat_any(parts, axis, where);
}

Dense slice(Dense x, int axis, const Dim& begin, const Dim& length, SourceLocation where) {
  return detail::slice_any(x, axis, begin, length, where);
}

Ids slice(Ids ids, int axis, const Dim& begin, const Dim& length, SourceLocation where) {
  return detail::slice_any(ids, axis, begin, length, where);
}

std::vector<Dense> unstack(Dense x, int axis, SourceLocation where) { return detail::unstack_any(x, axis, where); }
std::vector<Ids> unstack(Ids ids, int axis, SourceLocation where) { return detail::unstack_any(ids, axis, where); }

Ids positions(const Value& x, int axis, SourceLocation where) {
  const detail::Composite call("positions", {x}, where);
  if (!x.is<Dense>() && !x.is<Ids>()) call.fail("only Dense and Ids have axes");
  return x.graph().add(std::make_shared<detail::Positions>(x.shape()[call.axis(axis)]), {}).as<Ids>();
}

}  // namespace lacuna

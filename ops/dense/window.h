// The base classes of the ops that join and cut along an axis, and the slice op, which fusion patterns look for.
#pragma once

#include <fmt/format.h>

#include "graph/builtin.h"
#include "ops/dense/strides.h"

namespace lacuna::detail {

/// An op that works along one axis. It separates examples unless that axis is the example axis.
struct AlongAxis : Builtin {
  explicit AlongAxis(size_t along) : axis(along) {}
  bool separates_examples(Inference& in) const override {
    const Type output = infer(in);
    const bool cuts_examples = depends_on_batch(in.type(0).shape[axis]) || depends_on_batch(output.shape[axis]);
    return !cuts_examples && examples_lead(in, output);
  }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return axis > 0 ? std::optional(cut_like_output(in, output)) : std::nullopt;
  }

  void require_axis(Inference& in) const {
    if (axis >= in.type(0).shape.size()) in.fail(fmt::format("there is no axis {}", axis));
  }

  /// The part of `whole` that starts at position `first` of the axis.
  Located part_of(const Slot& whole, int64_t first) const {
    const Steps steps = steps_of(whole, whole.shape.size());
    return {whole, first * steps[axis], steps};
  }

  size_t axis;
};

/// The base of Slice and Pad, each of which is the other's gradient. Both relate a shorter tensor, the part, to a
/// longer one, the whole. The part starts at position `begin` of the whole's axis. `length` is the output's length
/// along the axis.
struct Window : AlongAxis {
  Window(size_t along, Dim first, Dim output_length)
      : AlongAxis(along), begin(std::move(first)), length(std::move(output_length)) {}
  OpSettings settings() override { return {{"axis", &axis}, {"begin", &begin}, {"length", &length}}; }
  Shape dims_read() const override { return {begin}; }
  bool is_additive() const override { return true; }
  Type infer(Inference& in) const override {
    Type type = input_of_kind(in, 0, {Kind::DENSE, Kind::IDS});
    require_axis(in);
    type.shape[axis] = length;
    return type;
  }

  /// Where the part lies in the whole. Fails if it does not fit.
  Located window(const Kernel& kernel, const Slot& part, const Slot& whole) const {
    const int64_t given = frame_of(kernel).environment->value_of(begin);
    const int64_t first = given < 0 ? given + whole.shape[axis] : given;
    if (first < 0 || first > whole.shape[axis] - part.shape[axis]) {
      kernel.fail(
          fmt::format("{} positions from {} do not fit an axis of {}", part.shape[axis], given, whole.shape[axis]));
    }
    return part_of(whole, first);
  }

  Dim begin;
  Dim length;
};

struct Slice final : Window, Rearrangement {
  using Window::Window;
  std::string_view name() const override { return "slice"; }
  Type infer(Inference& in) const override;
  std::shared_ptr<const Op> resized(const Shape& output) const override {
    return std::make_shared<Slice>(axis, begin, output[axis]);
  }
  Located locate(const Kernel& kernel) const override {
    return window(kernel, *frame_of(kernel).output, frame_of(kernel).input(0));
  }
  std::optional<size_t> adjacent_axis(size_t rank) const override { return rank - 1; }
  void run(Kernel& kernel) const override { copy_to_output(kernel, locate(kernel)); }
  void gradient(Backward& back) const override;
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override;
};

std::shared_ptr<const Op> concat_op(size_t axis);
/// If the node is a concat, its axis.
std::optional<size_t> concat_axis(const Node& node);

/// Fuses a sum of Dense terms with those that are the gradients of slices. Each is added where it belongs, and is never
/// padded with zeros. Otherwise the gradient of n slices, as in a recurrent layer, would take time in n squared.
std::optional<Node> fuse_padded_terms(Fusion& fusion, const Node& sum);

}  // namespace lacuna::detail

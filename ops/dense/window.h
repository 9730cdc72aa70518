// The base classes of the ops that join and cut along an axis, and the slice op, which fusion patterns look for.
#pragma once

#include <fmt/format.h>

#include "graph/builtin.h"
#include "graph/runtime/frame.h"
#include "ops/dense/reduce.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {

/// An op that works along one axis. It separates examples unless that axis is the example axis.
struct AlongAxis : Builtin {
  explicit AlongAxis(size_t along) : axis(along) {}
  bool separates_examples(Inference& in) const override {
    const Type output = infer(in);
    const bool cuts_examples = depends_on_batch(in.type(0).shape[axis]) || depends_on_batch(output.shape[axis]);
    return !cuts_examples && examples_lead(in, output);
  }
  Folded folded(const Slot& slot) const { return fold(slot.shape, axis, axis + 1); }

  size_t axis;
};

/// The base of Slice and Pad, each of which is the other's gradient. Both relate a shorter tensor, the part, to a
/// longer one, the whole. The part starts at position `begin` of the whole's axis. `length` is the output's length
/// along the axis.
struct Window : AlongAxis {
  Window(size_t along, Dim first, Dim output_length)
      : AlongAxis(along), begin(std::move(first)), length(std::move(output_length)) {}
  std::string attributes() const override {
    return fmt::format("axis={}, begin={}, length={}", axis, to_string(begin), to_string(length));
  }
  Shape dims_read() const override { return {begin}; }
  bool is_additive() const override { return true; }
  Type infer(Inference& in) const override {
    Type type = in.type(0);
    type.shape[axis] = length;
    return type;
  }

  /// Calls `body(part's row, whole's row, offset of the part in the whole's row)` for each position of the outer axes.
  /// The rows are spans of floats or of ids.
  template <class Body>
  void for_each_row(const Kernel& kernel, const Slot& part, const Slot& whole, const Body& body) const {
    const Folded shape = folded(whole);
    const int64_t given = frame_of(kernel).environment->value_of(begin);
    const int64_t first = given < 0 ? given + shape.length : given;
    if (first < 0 || first + part.shape[axis] > shape.length) {
      kernel.fail(fmt::format("{} positions from {} do not fit an axis of {}", part.shape[axis], given, shape.length));
    }
    const int64_t part_width = part.shape[axis] * shape.inner;
    const int64_t whole_width = shape.length * shape.inner;
    const auto run = [&](auto* part_values, auto* whole_values) {
      kernel.parallel_for(shape.outer, row_grain(whole_width), [&](int64_t first_row, int64_t last_row) {
        for (int64_t row = first_row; row < last_row; ++row) {
          const std::span whole_row(whole_values + row * whole_width, whole_width);
          body(std::span(part_values + row * part_width, part_width), whole_row, first * shape.inner);
        }
      });
    };
    whole.node->type.kind == Kind::IDS ? run(part.ints, whole.ints) : run(part.floats, whole.floats);
  }

  Dim begin;
  Dim length;
};

struct Slice final : Window {
  using Window::Window;
  std::string_view name() const override { return "slice"; }
  void run(Kernel& kernel) const override;
  void gradient(Backward& back) const override;
};

}  // namespace lacuna::detail

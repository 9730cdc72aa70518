#include <lacuna/ops/math.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "graph/runtime/frame.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

/// Along the last axis. The squares are summed in double precision.
struct Norm final : Builtin {
  std::string_view name() const override { return "norm"; }
  Type infer(Inference& in) const override {
    if (in.dense(0).shape.empty()) in.fail("a scalar has no rows");
    const Shape& shape = in.dense(0).shape;
    return Type::dense(Shape(shape.begin(), shape.end() - 1));
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in), 1); }

  void run(Kernel& kernel) const override {
    const Slot& x = frame_of(kernel).input(0);
    const std::span<float> out = kernel.output().values;
    kernel.parallel_for(std::ssize(out), row_grain(x.width()), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        out[row] = static_cast<float>(std::sqrt(sum_of_squares(x.floats + row * x.width(), x.width())));
    });
  }

  void gradient(Backward& back) const override {
    const Dense length = expand_dims(back.output(), -1);
    back.add(0, back.input(0) / where(length, length, 1) * expand_dims(back.output_gradient(), -1));
  }
};

}  // namespace

StoredOps norm_ops() { return {stored(Norm(), 1)}; }

}  // namespace detail

Dense nn::norm(Dense x, ReduceOptions options, SourceLocation where) { return norm(x, -1, options, where); }

Dense nn::norm(Dense x, int axis, ReduceOptions options, SourceLocation where) {
  const detail::Composite call("norm", {x}, where);
  const auto along = static_cast<int>(call.axis(axis));
  if (detail::depends_on_batch(x.shape()[along])) {
    // Ranks that split the batch can add up their partial sums of squares, but not their partial lengths.
    const Dense squares = sum(square(x), along, options);
    return lacuna::where(squares, sqrt(lacuna::where(squares, squares, 1)), 0);
  }
  std::vector<int> axes(x.shape().size());
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + along, axes.begin() + along + 1, axes.end());
  const Dense lengths = make_node(detail::Norm(), {std::ranges::is_sorted(axes) ? x : transpose(x, axes)});
  return options.keep_axis ? expand_dims(lengths, along) : lengths;
}

}  // namespace lacuna

// Sum, mean and max over axes, and the dot product of rows.
#include "ops/dense/reduce.h"

#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "ops/dense/broadcast.h"
#include "ops/embedding/fused_lookups.h"
#include "ops/simd/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/reduce.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Reduces [outer, length, inner] to [outer, ceil(length / chunk), inner], for a range of the first two axes.
template <class Row, class Pair>
HWY_INLINE void reduce_chunks(const float* x, Folded shape, int64_t chunk, int64_t begin, int64_t end, float* out,
                              const Row& reduce_row, const Pair& reduce_pair) {
  const int64_t chunks = ceil_div(shape.length, chunk);
  for (int64_t unit = begin; unit < end; ++unit) {
    const int64_t first = chunks == 1 ? 0 : unit % chunks * chunk;
    const int64_t count = std::min(chunk, shape.length - first);
    const float* from = x + ((chunks == 1 ? unit : unit / chunks) * shape.length + first) * shape.inner;
    float* to = out + unit * shape.inner;
    if (shape.inner == 1) {
      *to = reduce_row(from, count);
      continue;
    }
    std::copy_n(from, shape.inner, to);
    for (int64_t row = 1; row < count; ++row) {
      for_lanes(shape.inner, [&](auto d, int64_t i) HWY_ATTR {
        hn::StoreU(reduce_pair(hn::LoadU(d, to + i), hn::LoadU(d, from + row * shape.inner + i)), d, to + i);
      });
    }
  }
}

void sum_chunks(const float* x, Folded shape, int64_t chunk, int64_t begin, int64_t end, float* out) {
  const auto row_sum = [](const float* row, int64_t count) HWY_ATTR {
    return sum_lanes(count, [&](auto d, int64_t i) HWY_ATTR { return hn::LoadU(d, row + i); });
  };
  reduce_chunks(x, shape, chunk, begin, end, out, row_sum, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
}

void max_chunks(const float* x, Folded shape, int64_t chunk, int64_t begin, int64_t end, float* out) {
  const auto row_max = [](const float* row, int64_t count) HWY_ATTR {
    const float nan_or_zero = sum_lanes(count, [&](auto d, int64_t i) HWY_ATTR {
      return hn::IfThenElseZero(hn::IsNaN(hn::LoadU(d, row + i)), hn::LoadU(d, row + i));
    });
    return row_maximum(row, count) + nan_or_zero;
  };
  const auto larger = [](auto a, auto b) HWY_ATTR { return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a); };
  reduce_chunks(x, shape, chunk, begin, end, out, row_max, larger);
}

void dot_rows(const float* a, const float* b, int64_t width, int64_t begin, int64_t end, float* out) {
  for (int64_t row = begin; row < end; ++row) {
    out[row] = sum_lanes(width, [&](auto d, int64_t i) HWY_ATTR {
      return hn::Mul(hn::LoadU(d, a + row * width + i), hn::LoadU(d, b + row * width + i));
    });
  }
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(sum_chunks);
HWY_EXPORT(max_chunks);
HWY_EXPORT(dot_rows);

/// Over the axes [begin, end). A long reduction is done in chunks of fixed size and then over their results, which
/// lets it run in parallel and keeps its rounding error small.
struct Reduce : Builtin {
  using ChunkKernel = void (*)(const float*, Folded, int64_t, int64_t, int64_t, float*);
  static constexpr int64_t kRowsInChunk = 64;
  static constexpr int64_t kElementsInChunk = 2048;

  Reduce(size_t first_axis, size_t past_last_axis) : begin(first_axis), end(past_last_axis) {}

  std::string attributes() const override {
    return end == begin + 1 ? "axis=" + std::to_string(begin)
                            : "axes=" + std::to_string(begin) + ".." + std::to_string(end - 1);
  }

  Type infer(Inference& in) const override {
    Shape shape = in.dense(0).shape;
    shape.erase(shape.begin() + begin, shape.begin() + end);
    return Type::dense(shape);
  }

  int64_t scratch_bytes(const Extents& extents) const override {
    const Folded shape = fold(extents.inputs[0], begin, end);
    if (shape.length <= kRowsInChunk) return 0;
    return shape.outer * ceil_div(shape.length, kRowsInChunk) * shape.inner * int64_t{sizeof(float)};
  }

  void reduce(const Kernel& kernel, ChunkKernel chunk_kernel, float of_nothing) const {
    const auto pass = [&](const float* x, Folded shape, int64_t chunk, float* out) {
      const int64_t grain = row_grain(std::min(chunk, shape.length) * shape.inner);
      kernel.parallel_for(shape.outer * ceil_div(shape.length, chunk), grain,
                          [&](int64_t first, int64_t last) { chunk_kernel(x, shape, chunk, first, last, out); });
    };
    const TensorView<const float> x = kernel.input(0);
    const std::span<float> out = kernel.output().values;
    if (x.values.empty()) return std::fill(out.begin(), out.end(), of_nothing);
    const Folded shape = fold(x.shape, begin, end);
    const int64_t chunk = shape.inner == 1 ? kElementsInChunk : kRowsInChunk;
    if (shape.length <= chunk) return pass(x.values.data(), shape, chunk, out.data());
    auto* partial = reinterpret_cast<float*>(frame_of(kernel).scratch);
    const int64_t chunks = ceil_div(shape.length, chunk);
    pass(x.values.data(), shape, chunk, partial);
    pass(partial, {shape.outer, chunks, shape.inner}, chunks, out.data());
  }

  /// `reduced` with the axes put back, at length 1.
  Dense keep_axes(Dense reduced) const {
    Shape shape = reduced.shape();
    shape.insert(shape.begin() + begin, end - begin, 1);
    return reshape(reduced, shape);
  }

  /// Like `keep_axes`, but leaves a scalar as it is, since a scalar broadcasts to any shape.
  Dense line_up(Dense reduced) const { return reduced.shape().empty() ? reduced : keep_axes(reduced); }

  size_t begin;
  size_t end;
};

struct Sum final : Reduce {
  using Reduce::Reduce;
  std::string_view name() const override { return "sum"; }
  bool is_additive() const override { return true; }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }
  void run(Kernel& kernel) const override { reduce(kernel, LACUNA_DISPATCH(sum_chunks), 0); }
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    return fuse_sum(fusion, node, begin, end);
  }
  void gradient(Backward& back) const override {
    back.add(0, broadcast_to(line_up(back.output_gradient()), back.input(0).shape()));
  }
};

struct Max final : Reduce {
  using Reduce::Reduce;
  std::string_view name() const override { return "reduce_max"; }
  bool separates_examples(Inference& in) const override {
    return examples_lead(in, infer(in), in.type(0).shape.size() - begin);
  }
  void run(Kernel& kernel) const override {
    reduce(kernel, LACUNA_DISPATCH(max_chunks), -std::numeric_limits<float>::infinity());
  }
  void gradient(Backward& back) const override {
    const Dense winners = equal(back.input(0), line_up(back.output()));
    back.add(0, winners * line_up(back.output_gradient() / sum_axes(winners, begin, end)));
  }
};

/// The divisor of a mean over a symbolic number of elements. It counts the elements of the whole batch, on all ranks.
/// It is 1 if there are no elements.
struct Count final : Builtin {
  explicit Count(Dim elements) : dim(std::move(elements)) {}
  std::string_view name() const override { return "count"; }
  std::string attributes() const override { return to_string(dim); }
  Type infer(Inference& /*in*/) const override { return Type::dense({}); }
  Shape dims_read() const override { return {dim}; }
  void run(Kernel& kernel) const override {
    const int64_t count = frame_of(kernel).environment->value_of(dim);
    kernel.output().values[0] = static_cast<float>(std::max<int64_t>(1, count));
  }

  Dim dim;
};

struct Dot final : Builtin {
  std::string_view name() const override { return "dot"; }
  Type infer(Inference& in) const override {
    const Shape& shape = in.dense(0).shape;
    return Type::dense(Shape(shape.begin(), shape.end() - 1));
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const int64_t width = frame.input(0).width();
    const auto apply = LACUNA_DISPATCH(dot_rows);
    kernel.parallel_for(frame.output->size, row_grain(width), [&](int64_t begin, int64_t end) {
      apply(frame.input(0).floats, frame.input(1).floats, width, begin, end, frame.output->floats);
    });
  }

  void gradient(Backward& back) const override {
    Shape column = back.output().shape();
    column.emplace_back(1);
    const Dense g = reshape(back.output_gradient(), column);
    for (const size_t input : {0, 1}) {
      if (back.needs(input)) back.add(input, g * back.input(1 - input));
    }
  }
};

template <class Reduction>
Dense over_all(Dense x) {
  return x.shape().empty() ? x : make_node(Reduction(0, x.shape().size()), {x});
}

template <class Reduction>
Dense over_axis(Dense x, size_t axis, ReduceOptions options) {
  const Reduction op(axis, axis + 1);
  const Dense reduced = make_node(op, {x});
  return options.keep_axis ? op.keep_axes(reduced) : reduced;
}

Dense divide_by_count(Dense total, const Dim& count) {
  if (count.is_constant()) return total / static_cast<double>(std::max<int64_t>(1, count.value()));
  return total / total.graph().add(std::make_shared<Count>(count), {}).as<Dense>();
}

}  // namespace

std::optional<std::pair<size_t, size_t>> summed_axes(const Node& node) {
  const auto* sum = node.op_as<Sum>();
  return sum != nullptr ? std::optional(std::pair(sum->begin, sum->end)) : std::nullopt;
}

Dense sum_axes(Dense x, size_t begin, size_t end) { return begin == end ? x : make_node(Sum(begin, end), {x}); }

}  // namespace detail

Dense sum(Dense x, SourceLocation where) {
  const detail::Composite call("sum", {x}, where);
  return detail::over_all<detail::Sum>(x);
}

Dense sum(Dense x, int axis, ReduceOptions options, SourceLocation where) {
  const detail::Composite call("sum", {x}, where);
  return detail::over_axis<detail::Sum>(x, call.axis(axis), options);
}

Dense mean(Dense x, SourceLocation where) {
  const detail::Composite call("mean", {x}, where);
  return detail::divide_by_count(sum(x), detail::element_count(x.shape()));
}

Dense mean(Dense x, int axis, ReduceOptions options, SourceLocation where) {
  const detail::Composite call("mean", {x}, where);
  return detail::divide_by_count(sum(x, axis, options), x.shape()[call.axis(axis)]);
}

Dense reduce_max(Dense x, SourceLocation where) {
  const detail::Composite call("reduce_max", {x}, where);
  return detail::over_all<detail::Max>(x);
}

Dense reduce_max(Dense x, int axis, ReduceOptions options, SourceLocation where) {
  const detail::Composite call("reduce_max", {x}, where);
  return detail::over_axis<detail::Max>(x, call.axis(axis), options);
}

Dense dot(Dense a, Dense b, SourceLocation where) {
  const detail::Composite call("dot", {a, b}, where);
  if (a.shape().empty() || b.shape().empty()) call.fail("a scalar has no rows");
  if (a.shape().back() != b.shape().back()) call.fail("widths differ");
  return a.shape() == b.shape() ? make_node(detail::Dot(), {a, b}) : sum(a * b, -1);
}

}  // namespace lacuna
#endif

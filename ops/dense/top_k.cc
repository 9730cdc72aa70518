#include <fmt/format.h>
#include <lacuna/ops/math.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/builtin.h"
#include "graph/runtime/frame.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

Shape with_last_axis(Shape shape, const Dim& length) {
  shape.back() = length;
  return shape;
}

/// Keeps the best so far in a heap with the worst of them on top, so that most elements cost one comparison.
void select_largest(std::span<const float> row, std::span<int64_t> best) {
  const auto beats = [&](int64_t a, int64_t b) {
    if (std::isnan(row[a]) != std::isnan(row[b])) return std::isnan(row[a]);
    return row[a] > row[b] || (!(row[a] < row[b]) && a < b);
  };
  std::iota(best.begin(), best.end(), int64_t{0});
  std::make_heap(best.begin(), best.end(), beats);
  for (int64_t i = std::ssize(best); i < std::ssize(row); ++i) {
    if (row[i] <= row[best.front()] || !beats(i, best.front())) continue;
    std::pop_heap(best.begin(), best.end(), beats);
    best.back() = i;
    std::push_heap(best.begin(), best.end(), beats);
  }
  std::sort_heap(best.begin(), best.end(), beats);
}

struct WithinRows : Builtin {
  bool separates_examples(Inference& in) const override {
    const Type output = infer(in);
    return examples_lead(in, output, 1) && !depends_on_batch(output.shape.back());
  }
};

struct TopIndices final : WithinRows {
  explicit TopIndices(int64_t count) : k(count) {}
  std::string_view name() const override { return "top_k"; }
  OpSettings settings() override { return {{"k", &k}}; }
  Type infer(Inference& in) const override {
    const Shape& shape = in.dense(0).shape;
    if (shape.empty()) in.fail("there is no axis -1");
    if (k < 1 || (shape.back().is_constant() && k > shape.back().value()))
      in.fail(fmt::format("k must be from 1 to the length of the last axis, not {}", k));
    return Type::ids(with_last_axis(shape, k));
  }

  void run(Kernel& kernel) const override {
    const Slot& x = frame_of(kernel).input(0);
    const int64_t width = x.width();
    if (k > width && x.rows() > 0) kernel.fail(fmt::format("k is {}, but the last axis has {} elements", k, width));
    const std::span<int64_t> out = kernel.output_ids().values;
    kernel.parallel_for(x.rows(), row_grain(width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        select_largest(std::span(x.floats + row * width, width), out.subspan(row * k, k));
    });
  }

  int64_t k;
};

/// Calls `body(element of the picked, element of the whole)` for each index of input 1, in parallel.
template <class Body>
void for_each_pick(const Kernel& kernel, int64_t width, const Body& body) {
  const Slot& picks = frame_of(kernel).input(1);
  const int64_t k = picks.width();
  kernel.parallel_for(picks.size, kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i, i / k * width + picks.ints[i]);
  });
}

/// Puts values at indices, which are distinct within a row, in rows of zeros.
struct PutAlongRows final : WithinRows {
  explicit PutAlongRows(Dim row_width) : width(std::move(row_width)) {}
  std::string_view name() const override { return "top_k_gradient"; }
  OpSettings settings() override { return {{"width", &width}}; }
  Type infer(Inference& in) const override { return Type::dense(with_last_axis(in.dense(0).shape, width)); }
  std::shared_ptr<const Op> resized(const Shape& output) const override {
    return std::make_shared<PutAlongRows>(output.back());
  }
  void run(Kernel& kernel) const override {
    const std::span<const float> values = kernel.input(0).values;
    const TensorView<float> out = kernel.output();
    std::ranges::fill(out.values, 0.0F);
    for_each_pick(kernel, out.shape.back(), [&](int64_t picked, int64_t whole) { out.values[whole] = values[picked]; });
  }

  Dim width;
};

struct TakeAlongRows final : WithinRows {
  std::string_view name() const override { return "top_k_values"; }
  /// The kernel trusts the indices.
  void restore(Inference& in) override {
    const Node& indices = Access::input(in, 1);
    if (indices.op_as<TopIndices>() == nullptr || indices.inputs[0] != Access::checked_node(in).inputs[0])
      in.fail("input 1 must be the top_k of input 0");
  }
  Type infer(Inference& in) const override { return Type::dense(in.ids(1).shape); }
  void run(Kernel& kernel) const override {
    const TensorView<const float> x = kernel.input(0);
    const std::span<float> out = kernel.output().values;
    for_each_pick(kernel, x.shape.back(), [&](int64_t picked, int64_t whole) { out[picked] = x.values[whole]; });
  }
  void gradient(Backward& back) const override {
    back.add(0, make_node(PutAlongRows(back.input(0).shape().back()), {back.output_gradient(), back.input<Ids>(1)}));
  }
};

}  // namespace

StoredOps top_k_ops() { return {stored(TopIndices(1), 1), stored(TakeAlongRows(), 2)}; }

}  // namespace detail

TopK top_k(Dense x, int64_t k, SourceLocation where) {
  const detail::Composite call("top_k", {x}, where);
  const Ids indices = make_node<Ids>(detail::TopIndices(k), {x});
  return {make_node(detail::TakeAlongRows(), {x, indices}), indices};
}

}  // namespace lacuna

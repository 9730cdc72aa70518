// Sums, maxima and running sums along sequences.
#include <lacuna/ops/math.h>
#include <lacuna/ops/ragged.h>
#include <lacuna/ops/shape.h>

#include "ops/ragged/segments.h"
#include "ops/stored/registry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/ragged/sums.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Sets row i of `out` to the rows of segment i, combined in order, for i in [begin, end).
template <class Combine>
HWY_INLINE void pool(const float* x, const Segments& segments, int64_t begin, int64_t end, int64_t width, float* out,
                     const Combine& combine) {
  for (int64_t i = begin; i < end; ++i) {
    const float* const rows = x + segments.start(i) * width;
    const int64_t length = segments.length(i);
    for_lanes(width, [&](auto d, int64_t column) HWY_ATTR {
      auto total = length > 0 ? hn::LoadU(d, rows + column) : hn::Zero(d);
      for (int64_t row = 1; row < length; ++row) total = combine(total, hn::LoadU(d, rows + row * width + column));
      hn::StoreU(total, d, out + i * width + column);
    });
  }
}

void sum_segments(const float* x, const Segments& segments, int64_t begin, int64_t end, int64_t width, float* out) {
  pool(x, segments, begin, end, width, out, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
}

void max_of_segments(const float* x, const Segments& segments, int64_t begin, int64_t end, int64_t width, float* out) {
  pool(x, segments, begin, end, width, out,
       [](auto a, auto b) HWY_ATTR { return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a); });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <limits>
#include <vector>

#include "ops/dense/window.h"

namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(sum_segments);
HWY_EXPORT(max_of_segments);

struct Pool final : WithinBags {
  explicit Pool(bool takes_maximum) : is_max(takes_maximum) {}
  std::string_view name() const override { return is_max ? "ragged_max" : "ragged_sum"; }
  Type infer(Inference& in) const override { return with_rows(along_bags(in, 0), bags_type(in).shape[0]); }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Segments bags(frame.input(1));
    const int64_t width = row_size(frame.input(0));
    const auto apply = is_max ? LACUNA_DISPATCH(max_of_segments) : LACUNA_DISPATCH(sum_segments);
    bags.for_each_range(kernel, width, [&](int64_t begin, int64_t end) {
      apply(frame.input(0).floats, bags, begin, end, width, frame.output->floats);
    });
  }
  void gradient(Backward& back) const override {
    const auto bags = back.input<Bags>(1);
    const Dense g = back.output_gradient();
    if (!is_max) return back.add(0, ragged::repeat(g, bags));
    const Dense winners = equal(back.input(0), ragged::repeat(back.output(), bags));
    back.add(0, winners * ragged::repeat(g / maximum(ragged::sum(winners), 1), bags));
  }

  bool is_max;
};

/// Along an axis or, if there is a second input, within each of those bags. It sums in double precision.
struct Cumsum final : AlongAxis {
  Cumsum(size_t along, bool backwards) : AlongAxis(along), reverse(backwards) {}
  std::string_view name() const override { return "cumsum"; }
  OpSettings settings() override { return {{"axis", &axis}, {"reverse", &reverse}}; }
  Type infer(Inference& in) const override {
    require_axis(in);
    if (in.input_count() > 1 && axis != 0) in.fail("the ragged axis is the first");
    return in.input_count() > 1 ? WithinBags::along_bags(in, 0) : in.dense(0);
  }
  bool separates_examples(Inference& in) const override {
    return in.input_count() > 1 ? examples_lead(in, infer(in)) : AlongAxis::separates_examples(in);
  }
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return in.input_count() > 1 ? TileRule{{true, true}} : AlongAxis::tile_rule(in, output);
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& x = frame.input(0);
    const Segments all = frame.inputs.size() > 1 ? Segments(frame.input(1))
                                                 : Segments(element_count(x.shape.first(axis)), x.shape[axis]);
    const int64_t width = row_size(x, axis + 1);
    all.for_each_range(kernel, width, [&](int64_t begin, int64_t end) {
      std::vector<double> totals;
      for (int64_t i = begin; i < end; ++i) {
        totals.assign(width, 0);
        for (int64_t done = 0; done < all.length(i); ++done) {
          const int64_t first = (reverse ? all.start(i + 1) - 1 - done : all.start(i) + done) * width;
          for (int64_t k = 0; k < width; ++k)
            frame.output->floats[first + k] = static_cast<float>(totals[k] += x.floats[first + k]);
        }
      }
    });
  }

  void gradient(Backward& back) const override {
    std::vector<Value> inputs{back.output_gradient()};
    if (back.input_count() > 1) inputs.push_back(back.input<Bags>(1));
    back.add(0, make_node(Cumsum(axis, !reverse), inputs));
  }

  bool reverse;
};

}  // namespace

StoredOps ragged_sum_ops() { return {stored(Pool(false), 2), stored(Pool(true), 2), stored(Cumsum(0, false), {1, 2})}; }

}  // namespace detail

Dense ragged::sum(Dense x, SourceLocation where) {
  const detail::Composite call("ragged::sum", {x}, where);
  return make_node(detail::Pool(false), {x, detail::bags_of(call, x)});
}

Dense ragged::max(Dense x, SourceLocation where) {
  const detail::Composite call("ragged::max", {x}, where);
  return make_node(detail::Pool(true), {x, detail::bags_of(call, x)});
}

Dense ragged::mean(Dense x, SourceLocation where) {
  const detail::Composite call("ragged::mean", {x}, where);
  const Dense counts = to_floats(maximum(lengths(detail::bags_of(call, x)), 1));
  Shape column(x.shape().size(), 1);
  column[0] = counts.shape()[0];
  return ragged::sum(x) / reshape(counts, column);
}

Dense ragged::softmax(Dense x, SourceLocation where) {
  const detail::Composite call("ragged::softmax", {x}, where);
  const Bags bags = detail::bags_of(call, x);
  // A sequence of nothing but -infinity gives zeros, as in softmax.
  const Dense largest = maximum(max(stop_gradient(x)), std::numeric_limits<float>::lowest());
  const Dense powers = exp(x - repeat(largest, bags)), totals = ragged::sum(powers);
  return powers / repeat(lacuna::where(totals, totals, 1), bags);
}

Dense ragged::cumsum(Dense x, SourceLocation where) {
  const detail::Composite call("ragged::cumsum", {x}, where);
  return make_node(detail::Cumsum(0, false), {x, detail::bags_of(call, x)});
}

Dense cumsum(Dense x, int axis, CumsumOptions options, SourceLocation where) {
  const detail::Composite call("cumsum", {x}, where);
  if (call.axis(axis) == 0 && detail::find_bags(x))
    call.fail("the sum would run on from one example into the next; use ragged::cumsum");
  return make_node(detail::Cumsum(call.axis(axis), options.reverse), {x});
}

}  // namespace lacuna
#endif

// Softmax, and its cross-entropy with class labels.
#include "ops/dense/softmax.h"

#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>

#include <cmath>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/embedding/ids.h"
#include "ops/simd/rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/softmax.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Sets `out` to softmax(x) times `factor`. A row of nothing but -infinity gives zeros.
void softmax_row(const float* x, int64_t width, float factor, float* out) {
  const float maximum = row_maximum(x, width);
  const float shift = maximum == -kInfinity ? 0 : maximum;
  const float total = sum_lanes(width, [&](auto d, int64_t i) HWY_ATTR {
    const auto weight = vector_exp(d, hn::Sub(hn::LoadU(d, x + i), hn::Set(d, shift)));
    hn::StoreU(weight, d, out + i);
    return weight;
  });
  if (total == 0) return;
  for_lanes(width, [&](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::Mul(hn::LoadU(d, out + i), hn::Set(d, factor / total)), d, out + i);
  });
}

float cross_entropy_row(const float* x, int64_t width, int64_t label) {
  const float maximum = row_maximum(x, width);
  const float total = sum_lanes(width, [&](auto d, int64_t i) HWY_ATTR {
    return vector_exp(d, hn::Sub(hn::LoadU(d, x + i), hn::Set(d, maximum)));
  });
  return (maximum - x[label]) + std::log(total);
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(softmax_row);
HWY_EXPORT(cross_entropy_row);

/// Calls `body(row, its logits, width)` for each row of input 0, in parallel.
template <class Body>
void for_each_row(const Kernel& kernel, const Body& body) {
  const Slot& logits = frame_of(kernel).input(0);
  const int64_t width = logits.width();
  // An exponential costs several times what a plain element does.
  kernel.parallel_for(logits.rows(), row_grain(4 * width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row, logits.floats + row * width, width);
  });
}

void check_labels(const Kernel& kernel) {
  const Frame& frame = frame_of(kernel);
  const int64_t classes = frame.input(0).width();
  check_ids(kernel, frame.input(1), classes, {},
            [&](int64_t) { return "the " + std::to_string(classes) + " classes"; });
}

struct OnLogits : Builtin {
  Type infer(Inference& in) const override {
    if (in.dense(0).shape.empty()) in.fail("the logits need an axis of classes");
    if (in.dense(0).shape.back() == 1) in.fail("over a last axis of 1 the result is constant; reshape that axis away");
    return in.dense(0);
  }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in), 1); }
  Overwrite overwrites(size_t input, const Type& input_type, const Type& output_type) const override {
    return input == 0 && input_type == output_type ? Overwrite::IF_FREE : Overwrite::NEVER;
  }
};

struct Softmax final : OnLogits {
  std::string_view name() const override { return "softmax"; }
  void run(Kernel& kernel) const override {
    float* out = kernel.output().values.data();
    for_each_row(kernel, [&](int64_t row, const float* x, int64_t width) {
      LACUNA_DISPATCH(softmax_row)(x, width, 1, out + row * width);
    });
  }
  void gradient(Backward& back) const override {
    const Dense weighted = back.output_gradient() * back.output();
    back.add(0, weighted - back.output() * sum(weighted, -1, {.keep_axis = true}));
  }
};

/// The inputs are the logits, the labels and the gradient of the losses.
struct CrossEntropyGradient final : OnLogits {
  std::string_view name() const override { return "softmax_cross_entropy_gradient"; }
  void run(Kernel& kernel) const override {
    check_labels(kernel);
    const std::span<const int64_t> labels = kernel.input_ids(1).values;
    const std::span<const float> g = kernel.input(2).values;
    float* out = kernel.output().values.data();
    for_each_row(kernel, [&](int64_t row, const float* x, int64_t width) {
      LACUNA_DISPATCH(softmax_row)(x, width, g[row], out + row * width);
      out[row * width + labels[row]] -= g[row];
    });
  }
};

struct CrossEntropy final : OnLogits {
  std::string_view name() const override { return "softmax_cross_entropy"; }
  Type infer(Inference& in) const override {
    Shape shape = OnLogits::infer(in).shape;
    shape.pop_back();
    if (in.ids(1).shape != shape) in.fail("the labels must have the shape of the logits without their last axis");
    return Type::dense(shape);
  }
  void run(Kernel& kernel) const override {
    check_labels(kernel);
    const std::span<const int64_t> labels = kernel.input_ids(1).values;
    const std::span<float> out = kernel.output().values;
    for_each_row(kernel, [&](int64_t row, const float* x, int64_t width) {
      out[row] = LACUNA_DISPATCH(cross_entropy_row)(x, width, labels[row]);
    });
  }
  void gradient(Backward& back) const override {
    back.add(0, make_node(CrossEntropyGradient(), {back.input(0), back.input<Ids>(1), back.output_gradient()}));
  }
};

}  // namespace

Dense cross_entropies(Dense logits, Ids labels) { return make_node(CrossEntropy(), {logits, labels}); }

}  // namespace detail

Dense softmax(Dense logits, const SoftmaxOptions& options, SourceLocation where) {
  if (!options.mask) return make_node(detail::Softmax(), {logits}, where);
  const detail::Composite call("softmax", {logits, options.mask}, where);
  if (!detail::broadcasts_to(options.mask.shape(), logits.shape()))
    call.fail("the mask does not broadcast to the logits");
  return softmax(lacuna::where(options.mask, logits, -std::numeric_limits<double>::infinity()));
}

}  // namespace lacuna
#endif

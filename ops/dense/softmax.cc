// Softmax, its logarithm, and its cross-entropy with class labels.
#include "ops/dense/softmax.h"

#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/nn.h>

#include <array>
#include <bit>
#include <cmath>

#include "graph/passes/fusion.h"
#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "ops/dense/broadcast.h"
#include "ops/embedding/ids.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/softmax.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Sets each row of `out` to softmax(x), times the row's factor if there are any. A row of nothing but -infinity gives
/// zeros.
HWY_FLATTEN void softmax_rows(const float* x, int64_t all_rows, int64_t width, const float* factors, float* out) {
  constexpr int64_t kFloatsInCache = 4096, kMostRows = 64;
  const int64_t at_once = std::clamp<int64_t>(std::bit_floor<uint64_t>(kFloatsInCache / (width + 1)), 1, kMostRows);
  with_widest(width, [&](auto d) HWY_ATTR {
    for (int64_t first = 0; first < all_rows; first += at_once, x += at_once * width, out += at_once * width) {
      const int64_t rows = std::min(at_once, all_rows - first);
      std::array<float, kMostRows> of_row;
      fold_rows(
          d, rows, of_row.data(), [&](int64_t row) HWY_ATTR { return partial_maxima(d, width, x + row * width); },
          [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
      for (int64_t row = 0; row < rows; ++row) {
        const auto shift = hn::Max(hn::Set(d, of_row[row]), hn::Set(d, std::numeric_limits<float>::lowest()));
        set_row(d, width, out + row * width,
                [&](int64_t i) HWY_ATTR { return hn::Sub(hn::LoadU(d, x + row * width + i), shift); });
      }
      // One loop takes the exponentials of all the rows, since a short row would waste much of its last vector.
      for_lanes(rows * width, [&](auto any, int64_t i)
                                  HWY_ATTR { hn::StoreU(exp_below_one(any, hn::LoadU(any, out + i)), any, out + i); });
      sum_rows(d, rows, width, of_row.data(),
               [&](int64_t row, int64_t i) HWY_ATTR { return hn::LoadU(d, out + row * width + i); });
      for_lanes(rows, [&](auto any, int64_t row) HWY_ATTR {
        const auto totals = hn::LoadU(any, &of_row[row]);
        const auto scales =
            hn::Div(factors != nullptr ? hn::LoadU(any, factors + first + row) : hn::Set(any, 1.0F), totals);
        hn::StoreU(hn::IfThenZeroElse(hn::Eq(totals, hn::Zero(any)), scales), any, &of_row[row]);
      });
      for (int64_t row = 0; row < rows; ++row) {
        const auto scale = hn::Set(d, of_row[row]);
        set_row(d, width, out + row * width,
                [&](int64_t i) HWY_ATTR { return hn::Mul(hn::LoadU(d, out + row * width + i), scale); });
      }
    }
  });
}

/// log(sum(exp(x - maximum)))
HWY_INLINE float log_of_total(const float* x, int64_t width, float maximum) {
  return std::log(sum_lanes(width, [&](auto d, int64_t i) HWY_ATTR {
    return exp_below_one(d, hn::Sub(hn::LoadU(d, x + i), hn::Set(d, maximum)));
  }));
}

float cross_entropy_row(const float* x, int64_t width, int64_t label) {
  const float maximum = row_maximum(x, width);
  return (maximum - x[label]) + log_of_total(x, width, maximum);
}

void log_softmax_row(const float* x, int64_t width, float* out) {
  const float maximum = row_maximum(x, width);
  const float logarithm = log_of_total(x, width, maximum);
  for_lanes(width, [&](auto d, int64_t i) HWY_ATTR {
    hn::StoreU(hn::Sub(hn::Sub(hn::LoadU(d, x + i), hn::Set(d, maximum)), hn::Set(d, logarithm)), d, out + i);
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(softmax_rows);
HWY_EXPORT(log_softmax_row);
HWY_EXPORT(cross_entropy_row);

/// Calls `body(first row, number of rows, their logits, width)` on runs of rows of input 0, in parallel.
template <class Body>
void for_each_run(const Kernel& kernel, const Body& body) {
  const Slot& logits = frame_of(kernel).input(0);
  const int64_t width = logits.width();
  // An exponential costs several times what a plain element does.
  kernel.parallel_for(
      logits.rows(), round_up(frame_of(kernel).finer(row_grain(4 * width)), width < 256 ? 16 : 1),
      [&](int64_t begin, int64_t end) { body(begin, end - begin, logits.floats + begin * width, width); });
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
  std::optional<TileRule> tile_rule(Inference& in, const Type& output) const override {
    return in.type(0).shape.size() > 1 ? std::optional(cut_like_output(in, output)) : std::nullopt;
  }
  Overwrite overwrites(size_t input, const Type& input_type, const Type& output_type) const override {
    return input == 0 && input_type == output_type ? Overwrite::IF_FREE : Overwrite::NEVER;
  }
};

struct Softmax final : OnLogits {
  std::string_view name() const override { return "softmax"; }
  void run(Kernel& kernel) const override {
    float* out = kernel.output().values.data();
    for_each_run(kernel, [&](int64_t first, int64_t rows, const float* x, int64_t width) {
      LACUNA_DISPATCH(softmax_rows)(x, rows, width, nullptr, out + first * width);
    });
  }
  void gradient(Backward& back) const override {
    const Dense g = back.output_gradient();
    back.add(0, (g - sum(g * back.output(), -1, {.keep_axis = true})) * back.output());
  }
};

struct LogSoftmax final : OnLogits {
  std::string_view name() const override { return "log_softmax"; }
  void run(Kernel& kernel) const override {
    float* out = kernel.output().values.data();
    for_each_run(kernel, [&](int64_t first, int64_t rows, const float* x, int64_t width) {
      for (int64_t row = 0; row < rows; ++row)
        LACUNA_DISPATCH(log_softmax_row)(x + row * width, width, out + (first + row) * width);
    });
  }
  void gradient(Backward& back) const override {
    const Dense g = back.output_gradient();
    back.add(0, g - softmax(back.input(0)) * sum(g, -1, {.keep_axis = true}));
  }
};

/// A loss and its gradient both need the softmax of the logits. If a step has both, they read it from one node.
std::optional<NodeId> shared_softmax(Fusion& fusion, const Node& node);

/// The inputs are the logits or their softmax, the labels, and the gradient of the losses.
struct CrossEntropyGradient final : OnLogits {
  explicit CrossEntropyGradient(bool takes_softmax = false) : has_softmax(takes_softmax) {}
  std::string_view name() const override { return "softmax_cross_entropy_gradient"; }
  std::string attributes() const override { return has_softmax ? "from the softmax" : ""; }
  void run(Kernel& kernel) const override {
    check_labels(kernel);
    const std::span<const int64_t> labels = kernel.input_ids(1).values;
    const std::span<const float> g = kernel.input(2).values;
    float* out = kernel.output().values.data();
    for_each_run(kernel, [&](int64_t first, int64_t rows, const float* x, int64_t width) {
      if (!has_softmax) LACUNA_DISPATCH(softmax_rows)(x, rows, width, &g[first], out + first * width);
      for (int64_t row = first; row < first + rows; ++row, x += width) {
        if (has_softmax) scale_floats(x, g[row], width, out + row * width);
        out[row * width + labels[row]] -= g[row];
      }
    });
  }
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    const std::optional<NodeId> softmax = shared_softmax(fusion, node);
    if (!softmax) return std::nullopt;
    return fusion.replaced(node, std::make_shared<CrossEntropyGradient>(true),
                           {*softmax, node.inputs[1], node.inputs[2]});
  }

  bool has_softmax;
};

/// The inputs are the logits, the labels and, after fusion, perhaps the softmax of the logits.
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
    const float* const softmax = frame_of(kernel).inputs.size() > 2 ? frame_of(kernel).input(2).floats : nullptr;
    for_each_run(kernel, [&](int64_t first, int64_t rows, const float* x, int64_t width) {
      for (int64_t row = first; row < first + rows; ++row, x += width) {
        const float probability = softmax != nullptr ? softmax[row * width + labels[row]] : 0;
        out[row] = probability > 1e-30F ? 0 - std::log(probability)
                                        : LACUNA_DISPATCH(cross_entropy_row)(x, width, labels[row]);
      }
    });
  }
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    const std::optional<NodeId> softmax = shared_softmax(fusion, node);
    return softmax ? std::optional(fusion.replaced(node, node.op, {node.inputs[0], node.inputs[1], *softmax}))
                   : std::nullopt;
  }
  void gradient(Backward& back) const override {
    back.add(0, make_node(CrossEntropyGradient(), {back.input(0), back.input<Ids>(1), back.output_gradient()}));
  }
};

std::optional<NodeId> shared_softmax(Fusion& fusion, const Node& node) {
  const NodeId logits = node.inputs[0];
  bool has_loss = false, has_gradient = false;
  for (const Node* reader : fusion.readers_of(logits)) {
    has_loss = has_loss || (reader != nullptr && reader->op_as<CrossEntropy>() != nullptr);
    has_gradient = has_gradient || (reader != nullptr && reader->op_as<CrossEntropyGradient>() != nullptr);
  }
  if (fusion.stage != Fusion::Stage::BROADCASTS || !has_loss || !has_gradient) return std::nullopt;
  return fusion.add(node, std::make_shared<Softmax>(), {logits});
}

}  // namespace

void softmax_in_place(float* x, int64_t rows, int64_t width) {
  LACUNA_DISPATCH(softmax_rows)(x, rows, width, nullptr, x);
}

Dense cross_entropies(Dense logits, Ids labels) { return make_node(CrossEntropy(), {logits, labels}); }

StoredOps softmax_ops() { return {stored(Softmax(), 1), stored(LogSoftmax(), 1), stored(CrossEntropy(), 2)}; }

}  // namespace detail

Dense softmax(Dense logits, const SoftmaxOptions& options, SourceLocation where) {
  if (!options.mask) return make_node(detail::Softmax(), {logits}, where);
  const detail::Composite call("softmax", {logits, options.mask}, where);
  if (!detail::broadcasts_to(options.mask.shape(), logits.shape()))
    call.fail("the mask does not broadcast to the logits");
  return softmax(lacuna::where(options.mask, logits, -std::numeric_limits<double>::infinity()));
}

Dense nn::log_softmax(Dense logits, SourceLocation where) { return make_node(detail::LogSoftmax(), {logits}, where); }

}  // namespace lacuna
#endif

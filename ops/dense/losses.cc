#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/shape.h>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/softmax.h"
#include "ops/embedding/ids.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/losses.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

void logistic_losses(const float* logits, const float* labels, int64_t count, float* out) {
  for_lanes(count, [&](auto d, int64_t i) HWY_ATTR {
    const auto x = hn::LoadU(d, logits + i);
    const auto hinge = hn::NegMulAdd(x, hn::LoadU(d, labels + i), vector_relu(d, x));
    hn::StoreU(hn::Add(hinge, softplus_excess(d, x)), d, out + i);
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <fmt/format.h>

namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(logistic_losses);

/// Fails unless each element of the input is from 0 to `highest`.
void require_within(const Kernel& kernel, size_t input, std::string_view what, float highest,
                    std::string_view problem) {
  const std::span<const float> values = kernel.input(input).values;
  const auto bad = std::ranges::find_if_not(values, [&](float value) { return value >= 0 && value <= highest; });
  if (bad == values.end()) return;
  kernel.fail(fmt::format("{} {} at {} {}", what, *bad,
                          element_name(kernel, frame_of(kernel).input(input), bad - values.begin()), problem));
}

struct LogisticLoss final : Elementwise {
  std::string_view name() const override { return "logistic_loss"; }
  Type infer(Inference& in) const override {
    if (in.dense(0) != in.dense(1)) in.fail("shapes differ; reshape one to the other");
    return in.type(0);
  }

  void run(Kernel& kernel) const override {
    const std::span<const float> labels = kernel.input(1).values;
    require_within(kernel, 1, "label", 1, "is outside [0, 1]");
    const float* logits = kernel.input(0).values.data();
    float* out = kernel.output().values.data();
    kernel.parallel_for(std::ssize(labels), kGrain / 4, [&](int64_t begin, int64_t end) {
      LACUNA_DISPATCH(logistic_losses)(logits + begin, &labels[begin], end - begin, out + begin);
    });
  }

  void gradient(Backward& back) const override {
    if (back.needs(0)) back.add(0, (sigmoid(back.input(0)) - back.input(1)) * back.output_gradient());
    if (back.needs(1)) back.add(1, -back.input(0) * back.output_gradient());
  }
};

/// Passes on weights or probabilities unchanged, and fails if one is out of range.
struct CheckRange final : Builtin {
  enum class Of { WEIGHTS, PROBABILITIES };
  explicit CheckRange(Of checked) : of(checked) {}
  std::string_view name() const override { return of == Of::WEIGHTS ? "check_weights" : "check_probabilities"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  bool is_view() const override { return true; }
  bool separates_examples(Inference& /*in*/) const override { return true; }
  void run(Kernel& kernel) const override {
    if (of == Of::PROBABILITIES) return require_within(kernel, 0, "probability", 1, "is outside [0, 1]");
    require_within(kernel, 0, "weight", std::numeric_limits<float>::max(), "is negative or not finite");
  }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }

  Of of;
};

constexpr double kInfinite = std::numeric_limits<double>::infinity();

/// weights * losses. A loss of no weight is left out even if it is infinite.
Dense weigh(Dense losses, Dense weights) { return where(weights + less(losses, kInfinite), losses, 0) * weights; }

void require_same_shape(const Composite& call, const Dense& outputs, const Dense& labels) {
  if (outputs.shape() != labels.shape()) call.fail("shapes differ; reshape one to the other");
}

Dense reduce_losses(Dense losses, const LossOptions& options) {
  if (!options.weights) {
    if (options.reduction == Reduction::NONE) return losses;
    return options.reduction == Reduction::SUM ? sum(losses) : mean(losses);
  }
  const Composite call("loss", {losses, options.weights}, {});
  Shape shape = options.weights.shape();
  if (shape.size() > losses.shape().size() || !std::equal(shape.begin(), shape.end(), losses.shape().begin())) {
    call.fail("the weights must have the labels' shape, or a leading part of it");
  }
  shape.resize(losses.shape().size(), 1);
  const Dense weights =
      broadcast_to(reshape(make_node(CheckRange(CheckRange::Of::WEIGHTS), {options.weights}), shape), losses.shape());
  Dense weighted = weigh(losses, weights);
  if (options.reduction == Reduction::NONE) return weighted;
  if (options.reduction == Reduction::SUM) return sum(weighted);
  const Dense total_weight = sum(weights);
  return sum(weighted) / where(total_weight, total_weight, kInfinite);
}

}  // namespace

StoredOps loss_ops() {
  return {stored(LogisticLoss(), 2), stored(CheckRange(CheckRange::Of::WEIGHTS), 1),
          stored(CheckRange(CheckRange::Of::PROBABILITIES), 1)};
}

}  // namespace detail

Dense logistic_loss(Dense logits, Dense labels, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("logistic_loss", {logits, labels}, where);
  return detail::reduce_losses(make_node(detail::LogisticLoss(), {logits, labels}), options);
}

Dense softmax_cross_entropy(Dense logits, Ids labels, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("softmax_cross_entropy", {logits, labels}, where);
  return detail::reduce_losses(detail::cross_entropies(logits, labels), options);
}

Dense nn::softmax_cross_entropy(Dense logits, Dense probabilities, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("softmax_cross_entropy", {logits, probabilities}, where);
  detail::require_same_shape(call, logits, probabilities);
  const Dense checked = make_node(detail::CheckRange(detail::CheckRange::Of::PROBABILITIES), {probabilities});
  return detail::reduce_losses(sum(detail::weigh(-log_softmax(logits), checked), -1), options);
}

Dense squared_loss(Dense predictions, Dense labels, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("squared_loss", {predictions, labels}, where);
  detail::require_same_shape(call, predictions, labels);
  return detail::reduce_losses(square(predictions - labels), options);
}

}  // namespace lacuna
#endif

#include "ops/dense/losses.h"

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

Dense checked_weights(const Dense& losses, const Dense& weights) {
  const Composite call("loss", {losses, weights}, {});
  Shape shape = weights.shape();
  if (shape.size() > losses.shape().size() || !std::equal(shape.begin(), shape.end(), losses.shape().begin())) {
    call.fail("the weights must have the labels' shape, or a leading part of it");
  }
  shape.resize(losses.shape().size(), 1);
  return broadcast_to(reshape(make_node(CheckRange(CheckRange::Of::WEIGHTS), {weights}), shape), losses.shape());
}

/// Names new nodes after the labels, so that an error about a label shows whose it is.
ContextGuard named_after(const Value& labels) {
  Context context = Access::nodes(labels.graph()).context;
  context.prefix = labels.name() + "/";
  return {labels.graph(), context};
}

/// Applies `loss` to each output and its label. Where the label is ignored, both are replaced by 0 first.
Dense loss_on_numbers(const Composite& call, Dense outputs, Dense labels, const LossOptions& options,
                      Dense (*loss)(Dense outputs, Dense labels)) {
  require_same_shape(call, outputs, labels);
  if (!options.ignored_label) return reduce_losses(loss(outputs, labels), options);
  const ContextGuard names = named_after(labels);
  const Dense counts = 1 - equal(labels, static_cast<double>(*options.ignored_label));
  return reduce_losses(loss(where(counts, outputs, 0), where(counts, labels, 0)), options, counts);
}

}  // namespace

ClassLabels::ClassLabels(Ids labels, const LossOptions& options) : classes(labels) {
  if (!options.ignored_label) return;
  const ContextGuard names = named_after(labels);
  counts = not_equal(labels, *options.ignored_label);
  classes = labels * to_ids(counts);
}

Dense reduce_losses(Dense losses, const LossOptions& options, const Dense& counts) {
  if (!options.weights && !counts) {
    if (options.reduction == Reduction::NONE) return losses;
    return options.reduction == Reduction::SUM ? sum(losses) : mean(losses);
  }
  Dense weights = options.weights ? checked_weights(losses, options.weights) : counts;
  if (options.weights && counts) weights = weights * counts;
  Dense weighted = weigh(losses, weights);
  if (options.reduction == Reduction::NONE) return weighted;
  if (options.reduction == Reduction::SUM) return sum(weighted);
  const Dense total_weight = sum(weights);
  return sum(weighted) / where(total_weight, total_weight, kInfinite);
}

StoredOps loss_ops() {
  return {stored(LogisticLoss(), 2), stored(CheckRange(CheckRange::Of::WEIGHTS), 1),
          stored(CheckRange(CheckRange::Of::PROBABILITIES), 1)};
}

}  // namespace detail

Dense logistic_loss(Dense logits, Dense labels, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("logistic_loss", {logits, labels}, where);
  return detail::loss_on_numbers(call, logits, labels, options, [](Dense x, Dense y) {
    return make_node(detail::LogisticLoss(), {x, y});
  });
}

Dense softmax_cross_entropy(Dense logits, Ids labels, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("softmax_cross_entropy", {logits, labels}, where);
  const detail::ClassLabels kept(labels, options);
  return detail::reduce_losses(detail::cross_entropies(logits, kept.classes), options, kept.counts);
}

Dense nn::softmax_cross_entropy(Dense logits, Dense probabilities, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("softmax_cross_entropy", {logits, probabilities}, where);
  detail::require_same_shape(call, logits, probabilities);
  if (options.ignored_label) call.fail("probabilities have no label to ignore; give such a row the weight 0");
  const Dense checked = make_node(detail::CheckRange(detail::CheckRange::Of::PROBABILITIES), {probabilities});
  return detail::reduce_losses(sum(detail::weigh(-log_softmax(logits), checked), -1), options);
}

Dense squared_loss(Dense predictions, Dense labels, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("squared_loss", {predictions, labels}, where);
  return detail::loss_on_numbers(call, predictions, labels, options, [](Dense x, Dense y) { return square(x - y); });
}

Dense nn::bpr_loss(Dense positives, Dense negatives, const LossOptions& options, SourceLocation where) {
  const detail::Composite call("bpr_loss", {positives, negatives}, where);
  const Shape &own = positives.shape(), &others = negatives.shape();
  const bool has_several = others.size() == own.size() + 1;
  if (own != Shape(others.begin(), others.end() - (has_several ? 1 : 0)))
    call.fail("the negatives must have the shape of the positives, or that and one more axis");
  if (options.ignored_label) call.fail("a pair has no label to ignore; give it the weight 0");
  return detail::reduce_losses(
      has_several ? mean(softplus(negatives - expand_dims(positives, -1)), -1) : softplus(negatives - positives),
      options);
}

}  // namespace lacuna
#endif

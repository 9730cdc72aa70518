// Batch normalisation, and the running averages that it keeps.
#include <fmt/format.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/shape.h>

#include <cmath>

#include "graph/marker.h"
#include "graph/runtime/diagnosis.h"
#include "graph/sources.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

/// Passes on input 0, which is the next value of the variable that is input 1. Refuses the step unless it is finite.
struct CheckAverage final : Builtin {
  std::string_view name() const override { return "check_finite"; }
  /// An update must not read the memory of a variable, which another update may be writing.
  void restore(Inference& in) override {
    const auto* maker = Access::input(in, 0).op_as<Builtin>();
    if (maker == nullptr || !maker->is_selection()) in.fail("input 0 must be a where");
  }
  Type infer(Inference& in) const override {
    if (in.dense(0) != in.dense(1)) in.fail("shapes differ");
    return in.type(0);
  }
  bool is_view() const override { return true; }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const float largest = largest_magnitude(frame.input(0).floats, frame.input(0).size);
    if (std::isfinite(largest)) return;
    const Node& variable = *frame.input(1).node;
    throw NonFiniteGradient(
        fmt::format("step {}: the running average \"{}\" would be non-finite ({}), so nothing was updated",
                    frame.environment->step + 1, variable.name, largest),
        variable.op.get());
  }
};

/// Sets the variable that is input 0 to the mean of the other inputs. There are several only if a layer is shared.
struct Assign final : Builtin {
  std::string_view name() const override { return "assign"; }
  void restore(Inference& in) override {
    const auto* variable = Access::input(in, 0).op_as<Variable>();
    if (variable == nullptr || variable->role != Role::FROZEN) in.fail("input 0 must be a frozen parameter");
    if (Access::input(in, 1).op_as<CheckAverage>() == nullptr) in.fail("input 1 must be a check_finite");
  }
  Type infer(Inference& in) const override {
    if (in.dense(0) != in.dense(1)) in.fail("shapes differ");
    return {Kind::UPDATE};
  }
  bool equals(const Op& /*other*/) const override { return false; }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const auto nexts = frame.inputs.subspan(1);
    for (int64_t i = 0; i < frame.input(1).size; ++i) {
      double total = 0;
      for (const Slot* next : nexts) total += next->floats[i];
      frame.input(0).floats[i] = static_cast<float>(total / static_cast<double>(nexts.size()));
    }
  }
};

/// Adds the update that moves `average` towards `total` / `count`, unless the count is 0. Ranks that have batches of
/// their own pool their totals and counts, so that their replicas stay equal.
NodeId add_running_average(const Parameter& average, double decay, const Dense& total, const Dense& count) {
  Context context = Access::nodes(average.graph()).context;
  context.prefix = average.name() + "/";
  context.phase = Phase::UPDATE;
  const ContextGuard guard(average.graph(), context);
  const Dense pooled_count = make_node(GradientMarker(), {count});
  const Dense target = make_node(GradientMarker(), {total}) / where(pooled_count, pooled_count, 1);
  const Dense next = where(pooled_count, decay * average + (1 - decay) * target, average);
  return Access::id(make_node<Value>(Assign(), {average, make_node(CheckAverage(), {next, average})}));
}

}  // namespace

StoredOps batch_norm_ops() {
  return {stored(CheckAverage(), 2), stored(Assign(), 2), stored(GradientMarker(), 1), stored(ByMode(), 2)};
}

}  // namespace detail

Dense nn::batch_norm(std::string_view name, Dense x, BatchNormOptions options, SourceLocation where) {
  const detail::Composite call("batch_norm", {x}, where);
  if (x.shape().size() < 2) call.fail("x needs an axis of examples and a last axis; reshape [batch] to [batch, 1]");
  const Dim width = x.shape().back();
  if (!width.is_constant()) call.fail("the last axis must have a constant length");
  if (!(options.decay >= 0 && options.decay < 1))
    call.fail(fmt::format("decay must be at least 0 and less than 1, not {}", options.decay));
  if (!(options.epsilon >= 0)) call.fail("epsilon must not be negative");

  Graph graph = x.graph();
  const NameScope scope(graph, name);
  const Parameter gain = graph.parameter("gain", {width}, init::constant(1));
  const Parameter bias = graph.parameter("bias", {width}, init::zeros());
  const Parameter running_mean = graph.parameter("mean", {width}, init::zeros(), {.trainable = false});
  const Parameter running_variance = graph.parameter("variance", {width}, init::constant(1), {.trainable = false});

  const Dim rows = detail::element_count(std::span(x.shape()).first(x.shape().size() - 1));
  const auto column_sums = [&](const Dense& values) { return sum(reshape(values, {rows, width}), 0); };
  const Dense count = sum(broadcast_to(graph.constant(1), {rows}));
  const auto statistic = [&](const Parameter& running, const Dense& total, const Dense& divisor_for_running) {
    const detail::ByMode choice(detail::add_running_average(running, options.decay, total, divisor_for_running));
    return make_node(choice, {total / maximum(count, 1), running});
  };
  const Dense centred = x - statistic(running_mean, column_sums(x), count);
  // The running variance is the unbiased one.
  const Dense variance = statistic(running_variance, column_sums(square(centred)), maximum(count - 1, 0));
  return centred * (gain / sqrt(variance + options.epsilon)) + bias;
}

}  // namespace lacuna

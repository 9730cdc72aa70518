#include <fmt/format.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/math.h>
#include <lacuna/optim/optimizers.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/builtin.h"
#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "ops/simd/rows.h"
#include "optim/update_ops.h"

namespace lacuna {
namespace detail {
namespace {

/// Computes the global norm of its inputs, which are Dense values and coalesced slices. With `max_norm`, it computes
/// instead the factor that clips the inputs to that norm. The sum is in double precision, in which the square of a
/// float32 cannot overflow.
struct GlobalNorm final : Builtin {
  explicit GlobalNorm(std::optional<double> limit) : max_norm(limit) {}
  std::string_view name() const override { return max_norm ? "clip_factor" : "global_norm"; }
  std::string attributes() const override { return max_norm ? fmt::format("max_norm={}", *max_norm) : ""; }
  Type infer(Inference& in) const override {
    for (size_t i = 0; i < in.input_count(); ++i) {
      if (!in.type(i).coalesced) in.dense(i);
    }
    return Type::dense({});
  }
  std::shared_ptr<const Op> joint_norm() const override { return std::make_shared<GlobalNorm>(std::nullopt); }
  int64_t scratch_bytes(const Extents& extents) const override {
    int64_t pieces = 0;
    for (const auto shape : extents.inputs) pieces = std::max(pieces, ceil_div(element_count(shape), kGrain));
    return pieces * int64_t{sizeof(double)};
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    auto* partial = reinterpret_cast<double*>(frame.scratch);
    double total = 0;
    for (const Slot* input : frame.inputs) {
      const int64_t size = input->float_count();
      kernel.parallel_for(size, kGrain, [&](int64_t begin, int64_t end) {
        partial[begin / kGrain] = sum_of_squares(input->floats + begin, end - begin);
      });
      total = std::accumulate(partial, partial + ceil_div(size, kGrain), total);
    }
    double result = std::sqrt(total);
    // If the norm is not finite, the factor is 1. The update's check then names the gradient that is at fault, and not
    // another gradient that the factor would have spoilt.
    if (max_norm) result = std::isfinite(result) && result > *max_norm ? *max_norm / result : 1;
    kernel.output().values[0] = static_cast<float>(result);
  }

  std::optional<double> max_norm;
};

std::vector<Value> values_of(const std::vector<optim::Gradient>& gradients) {
  std::vector<Value> values(gradients.size());
  std::ranges::transform(gradients, values.begin(), &optim::Gradient::value);
  return values;
}

/// Puts new nodes with the updates of the gradient's variable.
ContextGuard with_updates_of(const optim::Gradient& gradient) {
  const Graph graph = gradient.value.graph();
  if (!Access::belongs(gradient.variable, graph)) return {graph, Phase::UPDATE};
  return {graph, context_for(gradient.variable, "", Phase::UPDATE)};
}

std::vector<Value> merged(const std::vector<optim::Gradient>& gradients) {
  std::vector<Value> values;
  for (const optim::Gradient& gradient : gradients) {
    const ContextGuard context = with_updates_of(gradient);
    values.push_back(gradient.value.is<IndexedSlices>() ? coalesce(gradient.value.as<IndexedSlices>())
                                                        : gradient.value);
  }
  return values;
}

}  // namespace
}  // namespace detail

namespace optim {

Dense global_norm(const std::vector<Gradient>& gradients, SourceLocation where) {
  const detail::Composite call("global_norm", detail::values_of(gradients), where);
  const detail::ContextGuard context(call.graph(), detail::Phase::UPDATE);
  return make_node(detail::GlobalNorm(std::nullopt), detail::merged(gradients));
}

std::vector<Gradient> clip_by_global_norm(const std::vector<Gradient>& gradients, double max_norm,
                                          SourceLocation where) {
  const detail::Composite call("clip_by_global_norm", detail::values_of(gradients), where);
  if (!(max_norm > 0)) call.fail(fmt::format("max_norm must be above 0, not {}", max_norm));
  const detail::ContextGuard context(call.graph(), detail::Phase::UPDATE);
  const std::vector<Value> values = detail::merged(gradients);
  const Dense factor = make_node(detail::GlobalNorm(max_norm), values);
  std::vector<Gradient> clipped = gradients;
  for (size_t i = 0; i < values.size(); ++i) {
    const detail::ContextGuard scope = detail::with_updates_of(gradients[i]);
    clipped[i].value =
        values[i].is<Dense>() ? Value(values[i].as<Dense>() * factor) : scale(values[i].as<IndexedSlices>(), factor);
  }
  return clipped;
}

}  // namespace optim
}  // namespace lacuna

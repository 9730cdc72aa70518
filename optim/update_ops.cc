#include "optim/update_ops.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>

#include <atomic>
#include <cmath>

#include "graph/builtin.h"
#include "ops/ids.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

bool is_slices(const Slot& slot) { return slot.node->type.kind == Kind::INDEXED_SLICES; }

/// Of a gradient and its variable.
struct CheckGradient final : Builtin {
  explicit CheckGradient(Method applied) : method(std::move(applied)) {}
  std::string_view name() const override { return "check_finite"; }
  Type infer(Inference& in) const override { return in.type(0); }
  bool is_view() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& gradient = frame.input(0);
    if (is_slices(gradient)) check_rows(kernel, gradient, frame.input(1));
    const double rate = method.learning_rate(frame.environment->step);
    // Below this, neither a gradient's square nor any number of steps along it overflows a float.
    const double limit = 1e18 / std::max(1.0, rate);

    const int64_t size = gradient.float_count();
    std::atomic<bool> within_limit = true;
    kernel.parallel_for(size, 4 * kGrain, [&](int64_t begin, int64_t end) {
      if (!(largest_magnitude(gradient.floats + begin, end - begin) <= limit)) within_limit = false;
    });
    if (within_limit) return;
    const float largest = largest_magnitude(gradient.floats, size);
    throw NonFiniteError(
        fmt::format("step {}: the gradient of \"{}\" {} ({}), so nothing was updated; check the inputs' scale, or "
                    "lower the learning rate",
                    frame.environment->step + 1, frame.input(1).node->name,
                    std::isfinite(largest) ? "is too large to apply" : "is non-finite", std::abs(largest)));
  }

  Method method;
};

/// Of a variable, its checked gradient and its state.
struct ApplyRule final : Builtin {
  explicit ApplyRule(Method applied) : method(std::move(applied)) {}
  std::string_view name() const override { return method.rule->name; }
  std::string attributes() const override {
    return fmt::format("learning_rate={}{}", method.learning_rate.description(), method.rule->settings);
  }
  Type infer(Inference& /*in*/) const override { return {Kind::UPDATE}; }
  float rate_at(int64_t step) const override { return static_cast<float>(method.learning_rate(step)); }
  bool equals(const Op& /*other*/) const override { return false; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Rule& rule = *method.rule;
    const Slot& variable = frame.input(0);
    const Slot& gradient = frame.input(1);
    RowsToUpdate all{.gradient = gradient.floats,
                     .weights = variable.floats,
                     .rate = rate_at(frame.environment->step),
                     .weight_decay = method.weight_decay,
                     .update_number = rule.counts_updates ? ++*frame.inputs.back()->ints : 0};
    for (size_t k = 0; k < rule.state.size(); ++k) all.state[k] = frame.input(2 + k).floats;

    if (is_slices(gradient)) {
      const int64_t width = gradient.width();
      kernel.parallel_for(gradient.row_count, row_grain(width + 16), [&](int64_t begin, int64_t end) {
        RowsToUpdate part = all;
        part.rows = gradient.ints + begin;
        part.count = end - begin;
        part.width = width;
        part.gradient += begin * width;
        rule.apply(part);
      });
      return;
    }
    // Unless its state goes by rows, a dense variable is cut anywhere and each piece is one long row.
    const int64_t units = rule.row_wise ? frame.input(2).size : variable.size;
    if (variable.size == 0) return;
    const int64_t unit_width = variable.size / units;
    kernel.parallel_for(units, row_grain(unit_width), [&](int64_t begin, int64_t end) {
      RowsToUpdate part = all;
      part.count = rule.row_wise ? end - begin : 1;
      part.width = rule.row_wise ? unit_width : end - begin;
      part.gradient += begin * unit_width;
      part.weights += begin * unit_width;
      for (size_t k = 0; k < rule.state.size(); ++k) part.state[k] += begin;
      rule.apply(part);
    });
  }

  Method method;
};

}  // namespace

Value add_update(const Method& method, const Value& variable, const Value& gradient, const std::vector<Value>& state) {
  // Repeated rows are merged first, since every rule but plain SGD would otherwise take them for separate steps.
  const Value merged = gradient.is<IndexedSlices>() ? coalesce(gradient.as<IndexedSlices>()) : gradient;
  auto checked = make_node<Value>(CheckGradient(method), {merged, variable});
  if (checked.is<IndexedSlices>() && method.rule->slices == Rule::Slices::UPDATE_ALL_ROWS) {
    checked = to_dense(checked.as<IndexedSlices>(), variable.as<Table>().rows());
  }
  std::vector<Value> inputs{variable, checked};
  inputs.insert(inputs.end(), state.begin(), state.end());
  return make_node<Value>(ApplyRule(method), inputs);
}

}  // namespace lacuna::detail

#include "optim/update_ops.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>

#include <array>
#include <atomic>
#include <cmath>

#include "graph/passes/fusion.h"
#include "graph/sources.h"
#include "ops/ids.h"
#include "ops/simd/denormals.h"
#include "ops/sum_by_id.h"

namespace lacuna::detail {
namespace {

bool is_slices(const Slot& slot) { return slot.node->type.kind == Kind::INDEXED_SLICES; }

/// The floats of a summed gradient that are made at a time, when it is not kept.
constexpr int64_t kFloatsAtOnce = 2048;

/// Calls `body(some groups, their sums, how many groups follow)` on all the groups, in parallel.
template <class Body>
void for_each_batch_of_sums(const Kernel& kernel, const SumById::Rows& rows, const Body& body) {
  const int64_t at_once = kFloatsAtOnce / rows.spread.width;
  rows.groups.for_each_stretch(kernel, rows.spread.width, [&](const IdGroups::Stretch& stretch) {
    alignas(kCacheLine) std::array<float, kFloatsAtOnce> sums;
    for (int64_t begin = 0; begin < stretch.groups.count; begin += at_once) {
      const int64_t end = std::min(begin + at_once, stretch.groups.count);
      const IdGroups::Stretch batch = stretch.sub(begin, end);
      sum_groups(rows.spread, batch.groups, sums.data());
      body(batch, sums.data(), stretch.groups.count - end);
    }
  });
}

/// The larger, or NaN if either is.
void raise_to(std::atomic<float>& largest, float magnitude) {
  for (float seen = largest;
       !std::isnan(seen) && !(seen >= magnitude) && !largest.compare_exchange_weak(seen, magnitude);) {
  }
}

float largest_of(const Kernel& kernel, const float* values, int64_t count) {
  std::atomic<float> largest = 0;
  kernel.parallel_for(count, 4 * kGrain, [&](int64_t begin, int64_t end) {
    raise_to(largest, largest_magnitude(values + begin, end - begin));
  });
  return largest;
}

/// Of a Dense, or of the weights of Bags.
struct LargestMagnitude final : Builtin {
  std::string_view name() const override { return "largest_magnitude"; }
  Type infer(Inference& /*in*/) const override { return Type::dense({}); }
  void run(Kernel& kernel) const override {
    const Slot& x = frame_of(kernel).input(0);
    *frame_of(kernel).output->floats =
        largest_of(kernel, x.floats, x.node->type.kind == Kind::BAGS ? x.shape[1] : x.size);
  }
};

/// Input 1 is the variable.
struct GradientCheck : Builtin {
  explicit GradientCheck(Method applied) : method(std::move(applied)) {}
  std::string_view name() const override { return "check_finite"; }
  Type infer(Inference& in) const override { return in.type(0); }
  bool is_view() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }

  /// Below this, neither a gradient's square nor any number of steps along it overflows a float.
  double limit(const Frame& frame) const { return 1e18 / std::max(1.0, method.learning_rate(frame.environment->step)); }

  void require_within_limit(const Frame& frame, float largest) const {
    if (largest <= limit(frame)) return;
    throw NonFiniteError(
        fmt::format("step {}: the gradient of \"{}\" {} ({}), so nothing was updated; check the inputs' scale, or "
                    "lower the learning rate",
                    frame.environment->step + 1, frame.input(1).node->name,
                    std::isfinite(largest) ? "is too large to apply" : "is non-finite", std::abs(largest)));
  }

  Method method;
};

/// Of a gradient and its variable.
struct CheckGradient final : GradientCheck {
  using GradientCheck::GradientCheck;
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& gradient = frame.input(0);
    if (is_slices(gradient)) check_rows(kernel, gradient, frame.input(1));
    require_within_limit(frame, largest_of(kernel, gradient.floats, gradient.float_count()));
  }
};

/// The same for a gradient that the update is to sum as it goes. Its inputs are the sum's values, the variable, the
/// sum's other inputs, and the largest magnitudes of its values and its scales.
struct CheckUnsummed final : GradientCheck {
  CheckUnsummed(Method applied, std::shared_ptr<const SumById> unmade)
      : GradientCheck(std::move(applied)), sum(std::move(unmade)) {}
  Shape dims_read() const override { return sum->dims_read(); }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const size_t factors = frame.inputs.size() / 2 - 1;
    const SumById::Rows rows = sum->bind(frame.input(0), frame.inputs.subspan(2, factors), frame.environment->bindings);
    for (const IdGroups::Part& part : rows.groups.parts) {
      Slot ids{.node = &checked, .ints = rows.groups.ids + part.first, .row_count = part.groups};
      check_rows(kernel, ids, frame.input(1));
    }
    // Twice, for the rounding of a long sum.
    auto bound = 2 * static_cast<double>(rows.groups.largest_group());
    for (const Slot* largest : frame.inputs.last(factors)) bound *= *largest->floats;
    if (bound <= limit(frame)) return;
    std::atomic<float> largest = 0;
    for_each_batch_of_sums(kernel, rows, [&](const IdGroups::Stretch& batch, const float* sums, int64_t /*to_come*/) {
      raise_to(largest, largest_magnitude(sums, batch.groups.count * sum->width()));
    });
    require_within_limit(frame, largest);
  }

  std::shared_ptr<const SumById> sum;
  /// The slices that were never made, for errors to name.
  Node checked;
};

/// Of a variable, its checked gradient and its state. With `sum`, the gradient is only that op's first input, and its
/// others come last.
struct ApplyRule final : Builtin {
  explicit ApplyRule(Method applied, std::shared_ptr<const SumById> unmade = {})
      : method(std::move(applied)), sum(std::move(unmade)) {}
  std::string_view name() const override { return method.rule->name; }
  std::string attributes() const override {
    return fmt::format("learning_rate={}{}{}", method.learning_rate.description(), method.rule->settings,
                       sum ? ", with sum_by_id of " + sum->attributes() : "");
  }
  Type infer(Inference& /*in*/) const override { return {Kind::UPDATE}; }
  float rate_at(int64_t step) const override { return static_cast<float>(method.learning_rate(step)); }
  bool equals(const Op& /*other*/) const override { return false; }
  Shape dims_read() const override { return sum ? sum->dims_read() : Shape{}; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Rule& rule = *method.rule;
    const Slot& gradient = frame.input(1);
    const std::span<const Slot* const> after_state = frame.inputs.subspan(2 + rule.state.size());
    RowsToUpdate all{.gradient = gradient.floats,
                     .weights = frame.input(0).floats,
                     .rate = rate_at(frame.environment->step),
                     .weight_decay = method.weight_decay,
                     .update_number = rule.counts_updates ? ++*after_state[0]->ints : 0};
    for (size_t k = 0; k < rule.state.size(); ++k) all.state[k] = frame.input(2 + k).floats;
    if (sum) {
      sum_and_update(
          kernel, all,
          sum->bind(gradient, after_state.subspan(rule.counts_updates ? 1 : 0), frame.environment->bindings));
    } else if (is_slices(gradient)) {
      update_rows(kernel, all, gradient);
    } else {
      update_whole(kernel, all);
    }
  }

  void apply(const RowsToUpdate& rows) const {
    // Moments decay towards zero, and get there through numbers that some processors take a hundred cycles over.
    const WithoutDenormals flushing;
    method.rule->apply(rows);
  }

  void sum_and_update(const Kernel& kernel, const RowsToUpdate& all, const SumById::Rows& rows) const {
    for_each_batch_of_sums(kernel, rows, [&](const IdGroups::Stretch& batch, const float* sums, int64_t to_come) {
      RowsToUpdate part = all;
      part.rows = batch.ids;
      part.count = batch.groups.count;
      part.rows_to_come = to_come;
      part.width = rows.spread.width;
      part.gradient = sums;
      apply(part);
    });
  }

  void update_rows(const Kernel& kernel, const RowsToUpdate& all, const Slot& gradient) const {
    const int64_t width = gradient.width();
    kernel.parallel_for(gradient.row_count, picked_grain(width), [&](int64_t begin, int64_t end) {
      RowsToUpdate part = all;
      part.rows = gradient.ints + begin;
      part.count = end - begin;
      part.width = width;
      part.gradient += begin * width;
      apply(part);
    });
  }

  /// Unless its state goes by rows, a dense variable is cut anywhere and each piece is one long row.
  void update_whole(const Kernel& kernel, const RowsToUpdate& all) const {
    const Rule& rule = *method.rule;
    const int64_t size = frame_of(kernel).input(0).size;
    const int64_t units = rule.row_wise ? frame_of(kernel).input(2).size : size;
    if (size == 0) return;
    const int64_t unit_width = size / units;
    kernel.parallel_for(units, row_grain(unit_width), [&](int64_t begin, int64_t end) {
      RowsToUpdate part = all;
      part.count = rule.row_wise ? end - begin : 1;
      part.width = rule.row_wise ? unit_width : end - begin;
      part.gradient += begin * unit_width;
      part.weights += begin * unit_width;
      for (size_t k = 0; k < rule.state.size(); ++k) part.state[k] += begin;
      apply(part);
    });
  }

  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    const Node& check = fusion[node.inputs[1]];
    if (check.op_as<CheckGradient>() == nullptr || !fusion.has_one_reader(check.inputs[0])) return std::nullopt;
    const Node& summed = fusion[check.inputs[0]];
    const auto unmade = std::dynamic_pointer_cast<const SumById>(summed.op);
    // Updates run side by side, so none may read another's variable.
    const auto is_variable = [&](NodeId id) {
      return fusion[memory_owner(fusion.nodes(), id)].op_as<Variable>() != nullptr;
    };
    if (!unmade || unmade->width() > kFloatsAtOnce || std::ranges::any_of(summed.inputs, is_variable))
      return std::nullopt;

    std::vector<NodeId> checked = summed.inputs;
    checked.insert(checked.begin() + 1, node.inputs[0]);
    for (size_t input = 0; input < summed.inputs.size(); input += 2)
      checked.push_back(fusion.add(summed, std::make_shared<LargestMagnitude>(), {summed.inputs[input]}));
    const auto new_check = std::make_shared<CheckUnsummed>(method, unmade);
    new_check->checked = summed;
    std::vector<NodeId> inputs = node.inputs;
    inputs[1] = fusion.add(node, new_check, checked);
    inputs.insert(inputs.end(), summed.inputs.begin() + 1, summed.inputs.end());
    return fusion.replaced(node, std::make_shared<ApplyRule>(method, unmade), inputs);
  }

  Method method;
  std::shared_ptr<const SumById> sum;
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

#include "optim/guards.h"

#include <fmt/format.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <limits>

#include "graph/passes/fusion.h"
#include "graph/runtime/diagnosis.h"
#include "graph/sources.h"
#include "graph/store/keyed_rows.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/sum_by_id.h"

#if __FINITE_MATH_ONLY__
#error "These checks need NaN and infinity; compile Lacuna without -ffast-math."
#endif

namespace lacuna::detail {
namespace {

/// The largest of some magnitudes, or NaN if one is. It compares their bits, in whose order NaN is above infinity.
class Largest {
 public:
  void raise_to(float magnitude) {
    const auto bits = std::bit_cast<uint32_t>(magnitude);
    for (uint32_t seen = bits_; seen < bits && !bits_.compare_exchange_weak(seen, bits);) {
    }
  }
  float value() const { return std::bit_cast<float>(bits_.load()); }

 private:
  std::atomic<uint32_t> bits_ = 0;
};

float largest_of(const Kernel& kernel, const float* values, int64_t count) {
  Largest largest;
  kernel.parallel_for(count, frame_of(kernel).finer(4 * kGrain), [&](int64_t begin, int64_t end) {
    largest.raise_to(largest_magnitude(values + begin, end - begin));
  });
  return largest.value();
}

/// The largest absolute value in a Dense, or among the weights of Bags. In a region, the result is the sum of the
/// tiles' largest values, which is still an upper bound.
struct LargestMagnitude final : Builtin {
  std::string_view name() const override { return "largest_magnitude"; }
  Type infer(Inference& /*in*/) const override { return Type::dense({}); }
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override {
    return TileRule{{true}, true};
  }
  void run(Kernel& kernel) const override {
    const Slot& x = frame_of(kernel).input(0);
    *frame_of(kernel).output->floats =
        largest_of(kernel, x.floats, x.node->type.kind == Kind::BAGS ? x.shape[1] : x.size);
  }
};

/// Checks a stored gradient. The inputs are the gradient and its variable.
struct CheckGradient final : FiniteCheck {
  using FiniteCheck::FiniteCheck;
  bool is_row_wise() const override { return true; }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& gradient = frame.input(0);
    // When a failed step is run again, the slices name rows of the whole table, even if this rank has only a shard.
    const Node& variable = *frame.input(1).node;
    if (KeyedRows* const keys = frame.input(1).keys) {
      keys->expect(gradient.row_count);
    } else if (gradient.node->type.kind == Kind::INDEXED_SLICES) {
      check_rows(kernel, gradient, {.node = &variable, .shape = variable.op_as<Variable>()->shape});
    }
    require_within_limit(frame, largest_of(kernel, gradient.floats, gradient.float_count()));
  }
};

/// Checks the gradient of a fused update. Such an update never stores its gradient, so the check uses an upper bound,
/// and computes the sums only if the bound is too large.
/// The inputs are the sum's groups, the variable, the sum's values and scales, and the largest magnitude of each of
/// those.
struct CheckUnsummed final : FiniteCheck {
  CheckUnsummed(Method applied, Node fused_sum) : FiniteCheck(std::move(applied)), checked(std::move(fused_sum)) {}
  std::string attributes() const override { return "before " + std::string(sum->name()) + " of " + sum->attributes(); }
  Shape dims_read() const override { return sum->dims_read(); }

  /// An upper bound for the elements of any lookup's rows. Unlike a maximum, a sum keeps NaN.
  double largest_row(std::span<const Slot* const> magnitudes) const {
    double bound = 0;
    auto next = magnitudes.begin();
    for (const SumById::Term& term : sum->terms()) {
      const double values = *(*next++)->floats;
      bound += term.has_scales ? values * *(*next++)->floats : values;
    }
    return bound;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const size_t factors = frame.inputs.size() / 2 - 1;
    const SumById::Rows rows = sum->bind(frame.input(0), frame.inputs.subspan(2, factors), frame.environment->bindings);
    KeyedRows* const keys = frame.input(1).keys;
    if (keys != nullptr) keys->expect(rows.groups.group_count());
    const int64_t parts = keys != nullptr ? 0 : std::ssize(rows.groups.parts);
    const auto ids_in = [&](int64_t part) {
      return Slot{.node = &checked,
                  .ints = rows.groups.ids + rows.groups.parts[part].first,
                  .row_count = rows.groups.parts[part].groups};
    };
    std::atomic<bool> all_fit = true;
    kernel.parallel_for(parts, frame.finer(128), [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        if (!ids_fit(ids_of(ids_in(part)), frame.input(1).shape[0], {})) all_fit = false;
      }
    });
    for (int64_t part = 0; !all_fit && part < parts; ++part) check_rows(kernel, ids_in(part), frame.input(1));
    // The factor of 2 allows for the rounding error of a long sum.
    if (2 * static_cast<double>(rows.largest_group) * largest_row(frame.inputs.last(factors)) <= limit(frame)) return;
    Largest largest;
    for_each_chunk_of_sums(kernel, rows, [&](const IdGroups::Range& chunk, const float* sums, int64_t /*to_come*/) {
      largest.raise_to(largest_magnitude(sums, chunk.groups.count * sum->width()));
    });
    require_within_limit(frame, largest.value());
  }

  /// The SumById node that was fused into the update.
  Node checked;
  const SumById* sum = checked.op_as<SumById>();
};

}  // namespace

double FiniteCheck::limit(const Frame& frame) const {
  return 1e18 / std::max(1.0, method.learning_rate(frame.environment->step));
}

void FiniteCheck::require_within_limit(const Frame& frame, float largest) const {
  if (largest <= limit(frame)) return;
  const Node& variable = *frame.input(1).node;
  const bool is_finite = largest <= std::numeric_limits<float>::max();
  const std::string refusal =
      fmt::format("step {}: the gradient of \"{}\" is {} ({}), so nothing was updated", frame.environment->step + 1,
                  variable.name, is_finite ? "too large to apply" : "non-finite", std::abs(largest));
  if (is_finite) throw NonFiniteError(refusal + "; check the inputs' scale, or lower the learning rate");
  throw NonFiniteGradient(refusal, variable.op.get());
}

Value checked_gradient(const Method& method, const Value& gradient, const Value& variable) {
  return make_node<Value>(CheckGradient(method), {gradient, variable});
}

NodeId add_unsummed_check(Fusion& fusion, const Method& method, const Node& summed, NodeId variable) {
  std::vector<NodeId> inputs = summed.inputs;
  inputs.insert(inputs.begin() + 1, variable);
  for (size_t input = 1; input < summed.inputs.size(); ++input)
    inputs.push_back(fusion.add(summed, std::make_shared<LargestMagnitude>(), {summed.inputs[input]}));
  return fusion.add(summed, std::make_shared<CheckUnsummed>(method, summed), inputs);
}

}  // namespace lacuna::detail

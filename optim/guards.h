// The nodes that refuse a gradient before any variable is written.
#pragma once

#include "graph/builtin.h"
#include "optim/rule.h"

namespace lacuna::detail {

/// The base of the ops that check a gradient. The output is a view of input 0, and input 1 is the variable.
struct FiniteCheck : Builtin {
  explicit FiniteCheck(Method applied) : method(std::move(applied)) {}
  std::string_view name() const override { return "check_finite"; }
  Type infer(Inference& in) const override { return in.type(0); }
  bool is_view() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }

  /// The largest magnitude that a gradient may have in this step. Below the limit, neither the gradient's square nor
  /// any number of steps along the gradient overflows a float.
  double limit(const Frame& frame) const;
  /// Throws NonFiniteError if `largest` is NaN or above the limit.
  void require_within_limit(const Frame& frame, float largest) const;

  Method method;
};

/// Adds a node that checks the gradient and passes it on unchanged. The step fails if a row number is outside the
/// variable, or if a value is too large to apply.
Value checked_gradient(const Method& method, const Value& gradient, const Value& variable);

/// Adds the same check for a gradient that is never stored, because the SumById node `summed` is being fused into the
/// update. The new node passes on the first input of `summed`.
NodeId add_unsummed_check(Fusion& fusion, const Method& method, const Node& summed, NodeId variable);

}  // namespace lacuna::detail

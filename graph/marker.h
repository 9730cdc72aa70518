// Ops that only tell the passes something about a value. Compiling removes them.
#pragma once

#include <vector>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"

namespace lacuna::detail {

/// Marks the finished gradient of one variable, or a statistic that updates one, so that a distributed pass knows where
/// to sum it across ranks. In a single process the marker does nothing.
struct GradientMarker final : Identity {
  std::string_view name() const override { return "gradient"; }
  void restore(Inference& in) override { in.dense(0); }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }
};

/// Input 0 in a training step, and input 1 in evaluation. Both have the same constant shape.
struct ByMode final : Identity {
  explicit ByMode(NodeId training_update = kNoNode) : update(training_update) {}
  std::string_view name() const override { return "by_mode"; }
  void restore(Inference& in) override {
    if (in.dense(0) != in.dense(1) || !is_constant(in.type(0).shape))
      in.fail("the inputs must have one constant shape");
  }
  std::optional<size_t> equal_input(Inference& /*in*/, bool training) const override { return training ? 0 : 1; }
  /// Input 1 gets no gradient.
  void gradient(Backward& back) const override {
    const Dense g = back.output_gradient();
    const std::vector<float> zeros(element_count(g.shape()).value());
    back.add(0, make_node(ByMode(), {g, g.graph().constant(g.shape(), zeros)}));
  }

  /// An update node of the user's graph, or kNoNode. Every training step that needs this value runs that update too.
  NodeId update;
};

}  // namespace lacuna::detail

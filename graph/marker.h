#pragma once

#include "graph/builtin.h"

namespace lacuna::detail {

/// Marks the finished gradient of one variable, so that a distributed pass knows where to sum the gradient across
/// ranks. In a single process the marker does nothing.
struct GradientMarker final : Identity {
  std::string_view name() const override { return "gradient"; }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }
};

}  // namespace lacuna::detail

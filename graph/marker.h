#pragma once

#include "graph/builtin.h"

namespace lacuna::detail {

/// Marks a finished gradient of one variable: the place where a distributed pass sums it across ranks. In one process
/// it is the identity.
struct GradientMarker final : Identity {
  std::string_view name() const override { return "gradient"; }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient()); }
};

}  // namespace lacuna::detail

// The random mask of dropout, for an op that applies one in its own kernel.
#pragma once

#include <cstdint>
#include <string>

#include "graph/runtime/frame.h"

namespace lacuna::detail {

struct DropoutMask {
  OpSettings settings() { return {{"rate", &rate}, {"as", &stream}}; }
  void check(Inference& in) const;
  /// The same mask, for a node of the gradient.
  DropoutMask again(Backward& back) const;

  /// What this step's draws depend on.
  uint64_t key(const Frame& frame) const;
  /// Keeps or drops element i by a hash of `key` and `first` + i. `out` may be `x`.
  void apply(const float* x, int64_t count, uint64_t key, int64_t first, float* out) const;

  double rate = 0;
  /// The node whose random numbers it draws. Empty for the node's own.
  std::string stream{};
};

}  // namespace lacuna::detail

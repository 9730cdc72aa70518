// Runs of elementwise ops as one node, whose intermediate values never leave the cache.
#pragma once

#include <optional>
#include <span>

#include "graph/node.h"

namespace lacuna::detail {

class Fusion;

struct LinkOperand {
  const float* values = nullptr;
  /// 0 for a single number, and otherwise 1.
  int64_t step = 0;
};

/// An op that can be a link of a chain, when each input has the output's shape or is a single number.
class ChainLink {
 public:
  virtual ~ChainLink() = default;
  /// `out` may be an operand.
  virtual void run_link(std::span<const LinkOperand> operands, int64_t count, float* out) const = 0;
};

/// The node, whose op is a ChainLink, joined with the links and chains that only it reads.
std::optional<Node> extend_chain(Fusion& fusion, const Node& node);

}  // namespace lacuna::detail

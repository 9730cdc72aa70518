// A chain is one node that runs several elementwise ops, its links. The values between the links stay in cache.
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

/// An op that can be a link of a chain. A node qualifies only if each input has the output's shape or is a single
/// number.
class ChainLink {
 public:
  virtual ~ChainLink() = default;
  /// Computes `count` elements of the output. `out` may be the memory of an operand.
  virtual void run_link(std::span<const LinkOperand> operands, int64_t count, float* out) const = 0;
};

/// Joins `node`, whose op is a ChainLink, with those of its inputs that are links or chains and have no other reader.
/// Returns nothing if no input can be joined.
std::optional<Node> extend_chain(Fusion& fusion, const Node& node);

}  // namespace lacuna::detail

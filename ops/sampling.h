// Drawing ids at random, inside the graph.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace lacuna {

namespace detail {
struct AliasTable;
}

struct NegativeSamplerOptions {
  /// 0 makes all ids that have a count equally likely. The default is word2vec's.
  double power = 0.75;
};

/// Draws id i with a chance in proportion to counts[i]^power, in constant time. Immutable, and cheap to copy.
class NegativeSampler {
 public:
  /// An id with a count of zero is never drawn.
  explicit NegativeSampler(const std::vector<int64_t>& counts, NegativeSamplerOptions options = {});

  /// New independent draws in each training step: {Dim::batch(), 5} gives each example its own, and {64} a set that all
  /// share. They do not depend on the threads or on how ranks split the batch. A draw may be an example's own answer.
  Ids sample(Graph graph, const Shape& shape, SourceLocation where = {}) const;

  /// The log of each id's chance in one draw, which a sampled softmax subtracts from its logits.
  Dense log_probability(Ids ids, SourceLocation where = {}) const;

 private:
  std::shared_ptr<const detail::AliasTable> table_;
};

}  // namespace lacuna

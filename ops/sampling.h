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
  /// The power that the counts are raised to. With 0, all ids whose count is above zero are equally likely. The default
  /// is word2vec's.
  double power = 0.75;
};

/// Draws id i with a probability proportional to counts[i]^power. A draw takes constant time. A sampler is immutable
/// and cheap to copy.
class NegativeSampler {
 public:
  /// An id with a count of zero is never drawn.
  explicit NegativeSampler(const std::vector<int64_t>& counts, NegativeSamplerOptions options = {});

  /// Draws new, independent ids in each training step. The shape {Dim::batch(), 5} gives each example 5 ids of its own,
  /// and {64} gives 64 ids that are common to all examples. The draws do not depend on the number of threads or on how
  /// ranks split the batch. A drawn id may happen to be the example's true label.
  Ids sample(Graph graph, const Shape& shape, SourceLocation where = {}) const;

  /// The log of each id's probability in one draw. A sampled softmax subtracts this from its logits.
  Dense log_probability(Ids ids, SourceLocation where = {}) const;

 private:
  std::shared_ptr<const detail::AliasTable> table_;
};

}  // namespace lacuna

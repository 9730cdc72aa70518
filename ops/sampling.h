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

  /// Draws `count` ids for each example, none of which is among that example's positives. The result is [batch, count].
  /// The other ids keep their probabilities relative to each other. An example whose positives leave no id that can be
  /// drawn gets -1s. Even when the positives hold nearly all the probability, the time is bounded: about log(ids) steps
  /// for each positive and each draw.
  /// The positives may be in any order and may repeat, and -1 stands for none. Any other id that the sampler does not
  /// have fails the step. As Ids, the positives are [batch] or [batch, m].
  Ids sample(Bags positives, int64_t count, SourceLocation where = {}) const;
  Ids sample(Ids positives, int64_t count, SourceLocation where = {}) const;

  /// The log of each id's probability in one draw that avoids nothing. A sampled softmax subtracts this from its
  /// logits.
  Dense log_probability(Ids ids, SourceLocation where = {}) const;

 private:
  std::shared_ptr<detail::AliasTable> table_;
};

}  // namespace lacuna

// The ops on bags, as the shard pass takes them apart and puts them together again.
#pragma once

#include <lacuna/ops/embedding.h>

#include <memory>
#include <optional>

#include "graph/node.h"

namespace lacuna::detail {

/// Describes an op on bags. Input 1 of each is the Bags.
struct BagOp {
  enum class Job {
    /// Input 0 is a table or a matrix, and the output has a row for each bag.
    LOOKUP,
    /// Multiplies each bag's row, in input 0, by what the combiner multiplies the bag's sum by.
    SCALE,
    /// The gradient of LOOKUP. Input 0 is the gradient of each bag's row. But with Combiner::SUM_OF_SQUARES, input 0 is
    /// the table, and input 2 is that gradient.
    GRADIENT
  };

  static std::optional<BagOp> of(const Node& node);
  std::shared_ptr<const Op> make() const;

  bool squares() const { return options.combiner == Combiner::SUM_OF_SQUARES; }
  /// True if a bag's row is not just the sum of a term for each id.
  bool needs_scale() const { return options.combiner == Combiner::MEAN || options.combiner == Combiner::SQRT_N; }

  Job job = Job::LOOKUP;
  BagLookupOptions options{};
};

}  // namespace lacuna::detail

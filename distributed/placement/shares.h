// Cutting a batch into shares.
#pragma once

#include <memory>
#include <vector>

#include "distributed/world/world_state.h"
#include "graph/runtime/distribution.h"

namespace lacuna::detail {

int64_t batch_size(const Bindings& bindings);

/// False for a feed that is common to all examples.
bool has_examples(const Value& feed);

class BatchSlicer {
 public:
  /// Cuts the batch into `parts` parts, and returns the parts [first, end) as one Share. Its feeds are valid until the
  /// next call.
  Share slice(const Share& fed, int first, int end, int parts);

 private:
  std::vector<Feed> feeds_;
  std::vector<std::vector<int64_t>> offsets_;
};

/// For a World of one rank: the step runs as it was written, and its examples are only counted.
std::unique_ptr<DistributedStep> lone_step(std::shared_ptr<WorldState> world);

}  // namespace lacuna::detail

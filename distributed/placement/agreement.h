// What ranks compare, and making their replicas the same before they train.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "distributed/world/peers.h"
#include "graph/builtin.h"
#include "graph/passes/program.h"
#include "graph/runtime/state.h"

namespace lacuna::detail {

uint64_t digest_of_batch(std::span<const Feed> feeds);
/// Of the names and shapes.
uint64_t digest_of_layout(const std::vector<Storage>& variables);

class LearningRates {
 public:
  explicit LearningRates(const Program& program);
  uint32_t digest_at(int64_t step) const;

 private:
  std::vector<std::shared_ptr<const Builtin>> updates_;
};

/// Fails the World unless every rank has the same `step` (a digest of the compiled graph and its options) and
/// variables. Then gives each rank rank 0's seed and step count, and rank 0's values of any variable that differs.
void agree_on_replicas(Peers& peers, State& state, uint64_t step);

}  // namespace lacuna::detail

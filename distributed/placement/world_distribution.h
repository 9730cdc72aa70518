// The base of every strategy that runs on a World.
#pragma once

#include <memory>
#include <utility>

#include "distributed/groups/replica.h"
#include "distributed/world/world_state.h"
#include "graph/runtime/distribution.h"

namespace lacuna::detail {

/// Keeps the World alive, and answers the Runtime's questions about it. A strategy adds `distribute`.
class WorldDistribution : public Distribution {
 public:
  explicit WorldDistribution(std::shared_ptr<WorldState> world) : world_(std::move(world)) {}

  int rank() const final { return world_->processes().rank(); }
  int default_threads() const final { return world_->resources().threads; }
  int ranks_sharing_memory() const final { return world_->resources().ranks_sharing_memory; }
  std::unique_ptr<GroupReplica> join_group(Store& store) const final { return groups::join(world_, store); }

 protected:
  const std::shared_ptr<WorldState>& world() const { return world_; }

 private:
  std::shared_ptr<WorldState> world_;
};

}  // namespace lacuna::detail

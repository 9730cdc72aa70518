// A World as the Ranks that checkpoints, data sets and the Store work with.
#pragma once

#include <memory>

#include "distributed/world/world_state.h"
#include "graph/system/ranks.h"

namespace lacuna::detail {

class WorldRanks final : public Ranks {
 public:
  explicit WorldRanks(std::shared_ptr<WorldState> world) : world_(std::move(world)) {}

  int rank() const override { return world_->rank(); }
  int size() const override { return world_->size(); }
  void all_to_all(std::string_view call, const Write& write, const Read& read) const override;
  void all_gather(std::string_view call, const std::function<void(Message&)>& write, const Read& read) const override;

 private:
  std::shared_ptr<WorldState> world_;
};

}  // namespace lacuna::detail

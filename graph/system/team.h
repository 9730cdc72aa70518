// The ranks of a job, as the code that does not link MPI knows them.
#pragma once

#include <memory>
#include <utility>

namespace lacuna::detail {
class Ranks;
}  // namespace lacuna::detail

namespace lacuna::distributed {

class World;

/// Ranks that share some work. A World converts to the Team of all its ranks. The default is this process alone.
class Team {
 public:
  Team() = default;

 private:
  friend class World;
  friend class detail::Ranks;
  explicit Team(std::shared_ptr<const detail::Ranks> ranks) : ranks_(std::move(ranks)) {}

  std::shared_ptr<const detail::Ranks> ranks_;
};

}  // namespace lacuna::distributed

// The calls of a World that depend on how its ranks talk to each other.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "distributed/world/guarded_link.h"
#include "distributed/world/job.h"
#include "distributed/world/job_statistics.h"
#include "graph/system/message.h"

namespace lacuna::detail {

/// A World starts with a CollectiveProtocol. A strategy that must not wait for every rank replaces it.
class WorldProtocol {
 public:
  using WriteMessage = std::function<void(Message&)>;
  using ReadMessage = std::function<void(Reader message, int from)>;

  virtual ~WorldProtocol() = default;

  /// Brings one message from each other rank to rank 0. The other ranks call `write`. Rank 0 calls `read` for each
  /// message that came, in the order of the ranks.
  virtual void gather(const WriteMessage& write, const ReadMessage& read) = 0;

  // These two implement the functions of the same names in World. `late_steps` may leave out zeros at the end.
  virtual double broadcast(double value) = 0;
  virtual std::vector<int64_t> late_steps() = 0;

  // These four implement the functions of the same names in job.h.
  virtual bool is_coded() const = 0;
  virtual void reset_statistics() = 0;
  virtual JobStatistics gather_statistics() = 0;
  /// Calling `leave_job` again is harmless.
  virtual JobEnd leave_job() = 0;
};

/// Every call that sends anything is a collective, which waits for all the ranks that it needs.
class CollectiveProtocol final : public WorldProtocol {
 public:
  explicit CollectiveProtocol(GuardedLink& link) : link_(link) {}

  void gather(const WriteMessage& write, const ReadMessage& read) override;
  double broadcast(double value) override;
  std::vector<int64_t> late_steps() override { return {}; }
  bool is_coded() const override { return false; }
  void reset_statistics() override;
  JobStatistics gather_statistics() override;
  JobEnd leave_job() override { return link_.leave(); }

 private:
  GuardedLink& link_;
};

}  // namespace lacuna::detail

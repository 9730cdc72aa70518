// How a World's ranks talk during a coded run: rank 0 is the coordinator, and each other rank is its worker.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <thread>
#include <vector>

#include "distributed/coded/protocol/coordinator.h"
#include "distributed/coded/protocol/worker.h"
#include "distributed/world/world_state.h"

namespace lacuna::detail {

/// Owns this rank's Coordinator or Worker, and uses it to implement the World's own calls, such as `broadcast`.
class CodedProtocol final : public WorldProtocol {
 public:
  /// Switches the World to this protocol for the rest of the World's life, unless that was done before. No message is
  /// sent. The World owns the result.
  static CodedProtocol& install(WorldState& world);

  /// Only `install` calls this. `link` is the Link inside `guarded`, and the caller holds the lock of `guarded`.
  CodedProtocol(GuardedLink& guarded, Link& link);

  // These run `work` as `GuardedLink::run_guarded` does. The first is for rank 0, and the second for the other ranks.
  void as_coordinator(const std::function<void(Coordinator&)>& work);
  void as_worker(const std::function<void(Worker&)>& work);

  void gather(const WriteMessage& write, const ReadMessage& read) override;
  double broadcast(double value) override;
  std::vector<int64_t> late_steps() override { return gather_statistics().late_steps; }
  bool is_coded() const override { return true; }
  void reset_statistics() override;
  JobStatistics gather_statistics() override;
  JobEnd leave_job() override;

 private:
  /// The progress thread's loop. It moves rank 0's messages and answers roll calls while the program is outside the
  /// World's calls, for example while it evaluates or saves.
  void progress_in_background(const std::stop_token& stop);

  GuardedLink& link_;
  // One of these two is null.
  std::shared_ptr<Coordinator> coordinator_;
  std::shared_ptr<Worker> worker_;
  std::jthread progress_thread_;
};

}  // namespace lacuna::detail

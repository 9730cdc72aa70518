// A program made ready to run against a Runtime's variables.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/runtime/diagnosis.h"
#include "graph/runtime/distribution.h"
#include "graph/runtime/frame.h"
#include "graph/runtime/scheduler.h"
#include "graph/runtime/state.h"
#include "graph/system/buffer.h"

namespace lacuna::detail {

/// A step has two stages. The first computes everything and is the only one that can fail; the second makes the
/// writes. So an update waits for every reader of its variable, and a refused step changes nothing.
class CompiledStep {
 public:
  /// `written` is the program on the user's graph, and `program` what the passes made of it. The caller holds the
  /// state's mutex.
  CompiledStep(std::shared_ptr<State> state, Program written, Program program,
               std::unique_ptr<DistributedStep> distributed);

  Result run(std::span<const Feed> feeds);

  const Graph& graph();
  int64_t planned_bytes() const;

 private:
  /// The nodes of one share and one symbolic shape, and its lengths in this step.
  struct ShapeGroup {
    const Shape* shape = nullptr;
    int32_t share = 0;
    std::vector<int64_t> lengths{};
    std::vector<NodeId> members{};
  };

  void attach_variables();
  void group_shapes();
  Result run_locked(std::span<const Feed> feeds);
  /// Runs the failed gradient's nodes again, one by one and on this rank alone, and says where it stopped being finite.
  std::string diagnose(const NonFiniteGradient& error, std::span<const Feed> feeds) const;
  void prepare(std::span<const Share> shares);
  Result run_shares(std::span<const Share> shares);
  void require_feeds(std::span<const Feed> feeds);
  void attach_feeds(std::span<const Share> shares);
  void resize(std::span<const Share> shares);
  void replan(Bindings capacity, const Bindings& needed);
  Result collect() const;
  Result skipped_result(const Bindings& bindings) const;

  std::shared_ptr<State> state_;
  Program written_;
  Program program_;
  /// The user's handles.
  std::vector<Value> fetches_;
  /// One node at a time, each value in memory of its own.
  bool is_serial_;
  /// What users are shown, since they may add to it.
  Graph shown_;
  std::once_flag copied_;
  /// Null without a strategy.
  std::unique_ptr<DistributedStep> distributed_;
  /// The error of a call that the other ranks cannot go on from.
  std::optional<std::string> job_failure_;
  /// For each share, from the op of each feed that the program reads to its node.
  std::vector<std::unordered_map<const Op*, NodeId>> feed_nodes_;
  std::vector<NodeId> required_feeds_;
  std::vector<ShapeGroup> shapes_;
  std::vector<std::string> symbols_;

  /// One for each share.
  std::vector<Environment> environments_;
  std::vector<Slot> slots_;
  std::vector<const Slot*> frame_inputs_;
  std::vector<Frame> frames_;

  bool planned_ = false;
  bool sized_ = false;
  Bindings capacity_;
  int64_t planned_bytes_ = 0;
  /// The bytes of all the values at the capacity, were none to share memory.
  double demanded_bytes_ = 0;
  Buffer memory_;
  Scheduler compute_;
  Scheduler write_;
  /// Reused by each call: which feeds it has been given.
  std::vector<const Op*> fed_;
};

}  // namespace lacuna::detail

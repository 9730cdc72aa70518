// One round of a coded step: workers encode and reply, and the coordinator decodes and sends back the sum.
#pragma once

#include <lacuna/distributed/coded.h>

#include <memory>
#include <vector>

#include "distributed/coded/codes/replies.h"
#include "distributed/coded/protocol/coded_protocol.h"
#include "distributed/coded/snapshot.h"
#include "distributed/placement/placement.h"
#include "distributed/world/world_state.h"
#include "graph/runtime/frame.h"
#include "graph/runtime/state.h"

namespace lacuna::detail {

/// Thrown through the scheduler when a worker learns that it cannot finish the step as it began it.
struct StepInterrupted : std::exception {};

/// The state that all rounds of one compiled step have in common.
struct CodedContext {
  bool is_coordinator() const { return world->rank() == 0; }
  int worker() const { return world->rank() - 1; }

  std::shared_ptr<WorldState> world;
  /// The World's protocol. Null in a preview.
  CodedProtocol* protocol = nullptr;
  std::shared_ptr<const CodeDesign> code;
  distributed::CodedOptions options;
  Lineage* lineage = nullptr;
  /// The lock that the running call holds.
  Store::Updater* store = nullptr;
  ReplyCoder coder{*code, !options.per_subset};
  int64_t rounds = 0;

  // The remaining fields describe the call that is running.
  RoundId round_id{};
  RecentEdits edits{};
  /// Whether this rank computes gradients. False on the coordinator, and on a worker that has all the sums already.
  bool computes = false;
  int64_t rounds_done = 0;
  double seconds_computing = 0;
  Clock::time_point computing_since{};
};

/// A round has four stages: `encode`, `exchange`, `decode` and `send_sum`. Every rank calls all four in order, and each
/// stage does the coordinator's work or a worker's, as the rank requires.
class CodedRound {
 public:
  /// Adds the next round to the step. The round sums one value of each of these types.
  CodedRound(std::shared_ptr<CodedContext> context, std::vector<Type> types);

  /// `terms` has one term for each value and each subset that this rank computes, laid out as [value, subset].
  void encode(std::span<const Slot* const> terms);
  void exchange();
  void decode(const Bindings& bindings);
  void send_sum();

  /// The sum of one value. The view is valid until the next call of the step.
  const RowsView& sum(size_t value) const { return sums_[value]; }
  const CodedContext& context() const { return *context_; }

 private:
  RoundId round_id() const;
  void read_sums(const Message& message, const Bindings& bindings);

  std::shared_ptr<CodedContext> context_;
  int64_t index_;
  std::vector<Type> types_;
  Message reply_;
  const Message* received_ = nullptr;
  Replies replies_;
  std::shared_ptr<Message> decoded_;
  std::vector<RowsView> sums_;
  std::vector<std::vector<int64_t>> summed_ids_;
};

/// The second half of the coded pass. It makes `copies` copies of every node that depends on examples, one for each
/// subset. It also replaces each wave of PendingExchange nodes with a round. Throws if a fetch has a value for each
/// example.
Program code_subsets(const PlacedProgram& placed, int copies, const std::shared_ptr<CodedContext>& context);

}  // namespace lacuna::detail

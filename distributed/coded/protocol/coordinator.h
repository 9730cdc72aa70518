// Rank 0's side of a coded run. Nothing here waits for a worker that the code can do without.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "distributed/coded/codes/design.h"
#include "distributed/coded/protocol/backlog.h"
#include "distributed/transport/transfer.h"
#include "distributed/world/job_statistics.h"

namespace lacuna::detail {

/// The replies of one round. Both vectors are indexed by worker.
struct Replies {
  std::vector<bool> present;
  std::vector<Message> messages;
};

/// Adds a snapshot to a message: every variable, or only the rows that were written since the previous step.
using WriteSnapshot = std::function<void(Message& message, bool only_edited_rows)>;

class Coordinator {
 public:
  explicit Coordinator(Link& link);

  /// Starts a step, and returns the number of this call. Drops a worker's backlog if it is larger than `backlog_bytes`.
  int64_t begin_step(int64_t backlog_bytes);
  /// Waits until enough replies have arrived to decode the round. Meanwhile, a worker whose weights differ from rank
  /// 0's is sent a snapshot, which `write_snapshot` writes. Throws StragglerError after the timeout.
  void collect(const RoundId& round_id, const CodeDesign& code, const WriteSnapshot& write_snapshot, Replies& replies);
  /// Sends `sum` to every worker. The message must have been started with a CoordinatorHeader.
  void publish(const RoundId& round_id, const CodeDesign& code, const std::shared_ptr<Message>& sum);
  /// Records which workers were late for any round of the step, and how long the other workers took. Call it after
  /// collecting the step's last round.
  void count_step();
  void broadcast(double value);
  /// Returns the message that each worker contributes to this call, by rank. Workers that stay silent are left out.
  std::map<int, Message> gather();

  /// Sends and receives as much as is possible without waiting. Returns true if anything happened.
  bool make_progress();
  /// Lets the workers catch up, and gives up on those that stay silent. Calling it again is harmless.
  void finish();

  void reset_statistics();
  JobStatistics statistics() const;

 private:
  struct WorkerRecord {
    bool has_all_messages() const { return backlog.empty() && !sending; }

    Backlog backlog;
    int64_t bytes_never_dropped = 0;
    SharedMessage outgoing;
    std::optional<Transfer> sending;
    int64_t sent = 0;
    bool was_sent_end = false;
    /// The call in which this worker was last given a snapshot.
    int64_t snapshot_call = 0;

    Message incoming;
    std::optional<Transfer> receiving;
    WorkerHeader status;
    /// The header of the latest reply. `collect` takes the message itself out of `reply`.
    WorkerHeader reply_status;
    Message reply;
    Clock::time_point reply_time;
    bool is_late = false;
    std::optional<Message> contribution;
  };

  bool receive_from(int worker);
  bool send_to(int worker);
  void send_to_all(const SharedMessage& message);
  void send_end(WorkerRecord& record);
  bool wants_snapshot(const WorkerRecord& record, const RoundId& round_id) const;
  /// How long to wait for a silent worker that nothing depends on.
  double grace_seconds() const;
  /// Calls `make_progress` until `is_over` is true. Returns false if nothing has happened for `seconds`.
  bool wait(double seconds, const std::function<bool()>& is_over);
  std::vector<bool> workers_that(const std::function<bool(const WorkerRecord&)>& test) const;

  Link& link_;
  /// Worker w is rank w + 1.
  std::deque<WorkerRecord> records_;
  int64_t calls_ = 0;

  bool has_finished_ = false;
  Clock::time_point step_began_;
  double longest_step_ = 0;

  JobStatistics statistics_;
};

}  // namespace lacuna::detail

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

/// By worker.
struct Replies {
  std::vector<bool> present;
  std::vector<Message> messages;
};

/// Adds a snapshot to a message: every variable, or only the rows that were written since the previous step.
using WriteSnapshot = std::function<void(Message& message, bool only_edited_rows)>;

class Coordinator {
 public:
  explicit Coordinator(Link& link);

  /// Returns the call's number. A worker's backlog is dropped once it is past `backlog_bytes`.
  int64_t begin_step(int64_t backlog_bytes);
  /// Waits until the round can be decoded. Meanwhile a worker whose weights differ is sent what `write_snapshot` adds
  /// to a message. Throws StragglerError after the timeout.
  void collect(const RoundId& round_id, const CodeDesign& code, const WriteSnapshot& write_snapshot, Replies& replies);
  /// Sends a message that was started with a CoordinatorHeader to every worker.
  void publish(const RoundId& round_id, const CodeDesign& code, const std::shared_ptr<Message>& sum);
  /// After a step's last round is collected: counts who was late for any, and how long the others took.
  void count_step();
  void broadcast(double value);
  /// By rank, what the workers contribute to this call. It does without those that stay silent.
  std::map<int, Message> gather();

  /// Moves what can be moved without waiting. True if anything happened.
  bool make_progress();
  /// Lets the workers catch up, and gives up on those that stay silent. It may be called again.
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
    /// The call of the last snapshot that it was given.
    int64_t snapshot_call = 0;

    Message incoming;
    std::optional<Transfer> receiving;
    WorkerHeader status;
    /// The latest reply's. Its message is taken when it is collected.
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
  /// Pumps until `is_over`. False if nothing has happened for `seconds`.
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

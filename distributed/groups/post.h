// Packets between the processes of a grouped World. Sending never waits, and little piles up for a late receiver.
// At most 16 packets are on their way to a receiver, or waiting there. Each header carries the sender's Status. A
// process counts as silent once it has owed a reply for the grace, which is at most a second.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "distributed/groups/membership.h"
#include "distributed/groups/message_pool.h"
#include "distributed/groups/packets.h"
#include "distributed/transport/link.h"
#include "distributed/transport/transfer.h"

namespace lacuna::detail::groups {

/// When the job is complete, a process that has been silent for so many graces is left behind.
inline constexpr int kGracesBeforeGivingUp = 2;

/// Use it only under the lock of the processes' link. Packets from one process are taken in the order of their sending.
class Post {
 public:
  struct Handlers {
    /// Gets every packet, after the sender's Status has been recorded. It must `release` each PIECE in the end.
    std::function<void(Packet)> take;
    /// Sends what has become due.
    std::function<void()> send_more;
  };

  Post(Link& processes, const Membership& membership, Handlers handlers);
  Post(const Post&) = delete;
  Post& operator=(const Post&) = delete;
  ~Post() { link_.background_progress.erase(in_background_); }

  const Membership& membership() const { return membership_; }
  Link& link() { return link_; }
  MessagePool& pool() { return pool_; }

  /// What this process says in its next packets.
  Status status;
  Pairwise& said_to(int process) { return contacts_[process].said; }
  /// What a process said in its latest packet.
  const Status& status_of(int process) const {
    return process == membership_.own_process() ? status : contacts_[process].status;
  }
  const Pairwise& said_by(int process) const { return contacts_[process].heard; }

  /// Whether a packet of a windowed kind may be sent now.
  bool has_room_for(int process) const;
  /// `owner` keeps the body alive.
  void send(int process, PacketKind kind, std::span<const std::byte> body = {}, std::shared_ptr<const void> owner = {},
            const PieceLabel& piece = {});
  /// Whether everything for that process has gone out.
  bool is_flushed(int process) const { return contacts_[process].outgoing.empty(); }
  /// Makes room in the sender's window.
  void release(const Packet& packet);
  /// Sends the peers this process's Status, as soon as there is room.
  void tell_peers();
  /// Leaves it to the next `progress`.
  void tell_peers_soon();

  /// Does what can be done without waiting. Returns true if anything happened.
  bool progress();
  /// Makes progress until `is_done`. Meanwhile it asks the peers and the `awaited` processes how they are. Returns
  /// false once the awaited processes have stood still for the timeout. Throws as `require_in_job` does.
  bool wait(const std::function<bool()>& is_done, const std::function<std::vector<int>()>& awaited = {});
  /// Throws if the job has failed, or has given up on this process.
  void require_in_job();
  /// The time of the latest `progress`.
  Clock::time_point now() const { return now_; }

  /// Asks a process for a reply, unless it owes one or was asked less than `interval` ago.
  void ask(int process, Clock::duration interval);
  /// Asks every process for a reply now, waits a moment, and returns those that are silent.
  std::vector<int> call_the_roll();
  /// How long a process may take to reply. Its background thread replies while it computes.
  Clock::duration grace() const { return grace_; }
  /// True if the process has owed a reply for `graces` times the grace, or if the job has given up on it.
  bool is_silent(int process, int graces = 1) const;
  /// True if the process takes no more part in collectives.
  bool has_left(int process) const;
  /// True if the process answered until this one was last frozen, and has long been silent since.
  bool has_vanished_in_freeze(int process) const;

  /// Sends the last packet to a process. Calling it again is harmless.
  void end(int process);
  /// Whether both have sent and received their last packets.
  bool has_ended(int process) const;
  /// Stops for good. The transport keeps the memory of the transfers that have not finished.
  void close();
  bool is_closed() const { return is_closed_; }

 private:
  /// A header, which a short body follows in the same message, and then a long body.
  struct UnderWay {
    Message head;
    std::optional<Transport::Request> request{};
    std::optional<Transfer> body{};
    std::shared_ptr<const void> owner{};
    Packet received{};
  };

  struct Contact {
    Status status;
    Pairwise heard;
    Pairwise said;
    std::deque<UnderWay> outgoing;
    std::deque<UnderWay> incoming;
    bool has_news = false;
    bool owes_reply = false;
    bool has_sent_last = false;
    bool has_received_last = false;

    // These count windowed packets.
    int64_t sent = 0;
    int64_t released_there = 0;
    int64_t released_here = 0;
    int64_t released_as_told = 0;

    // These count questions.
    int64_t asked = 0;
    int64_t asked_before_waking = 0;
    int64_t answered_there = 0;
    int64_t answered_here = 0;
    bool answered_before_freeze = false;
    Clock::time_point asked_at;
    Clock::time_point heard_at;
  };

  void read_the_clock();
  bool start_receiving();
  bool advance_incoming(int process);
  void read_header(int process, UnderWay& packet);
  bool advance_outgoing(int process);
  /// As `progress`, but a question and its answer do not count. Those would keep a call on the whole World from ever
  /// timing out.
  bool makes_headway();
  void send_due_status(int process);

  Link& link_;
  const Membership& membership_;
  const Handlers handlers_;
  const Tag head_tag_ = link_.new_tag();
  const Tag body_tag_ = link_.new_tag();
  const Clock::duration grace_;
  bool has_headway_ = false;
  std::list<std::function<bool()>>::iterator in_background_;
  MessagePool pool_;
  std::deque<Contact> contacts_;
  Clock::time_point now_ = Clock::now();
  Clock::time_point woke_at_;
  bool is_closed_ = false;
};

}  // namespace lacuna::detail::groups

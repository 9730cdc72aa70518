#include "distributed/groups/post.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

namespace lacuna::detail::groups {
namespace {

constexpr int64_t kWindow = 16;
/// With its header, such a body is short enough that MPI sends it with no handshake.
constexpr int64_t kLongestInlineBody = 2048;
/// The sender hears at once that a piece this long is done with, and can free the message.
constexpr int64_t kLongPiece = 1 << 20;
constexpr auto kAskInterval = std::chrono::milliseconds(20);

bool is_windowed(PacketKind kind) { return kind < PacketKind::REPLY; }

uint64_t body_digest(PacketKind kind, std::span<const std::byte> body) {
  return kind == PacketKind::PIECE || kind == PacketKind::EXTRA_PIECE || body.empty() ? 0 : digest(body);
}

bool is_possible(const PacketHeader& header) {
  const Status& status = header.status;
  const std::array counts{header.body_bytes,
                          header.released,
                          header.asked,
                          header.answered,
                          header.piece.bytes,
                          header.piece.message.collective,
                          header.piece.message.number,
                          status.collectives,
                          status.position,
                          status.steps,
                          status.wanted.since,
                          status.term};
  return header.kind >= PacketKind::PIECE && header.kind <= PacketKind::LAST && status.stage >= Stage::RUNNING &&
         status.stage <= Stage::RETIRED && std::ranges::all_of(counts, is_count);
}

Clock::duration grace_for(const LinkOptions& options) {
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::min(1.0, options.timeout_seconds / 4)));
}

}  // namespace

Post::Post(Link& processes, const Membership& membership, Handlers handlers)
    : link_(processes),
      membership_(membership),
      handlers_(std::move(handlers)),
      grace_(grace_for(processes.options())),
      in_background_(
          link_.background_progress.insert(link_.background_progress.end(), [this] { return makes_headway(); })),
      contacts_(membership.processes()) {}

bool Post::has_room_for(int process) const {
  const Contact& contact = contacts_[process];
  return contact.sent - contact.released_there < kWindow;
}

void Post::send(int process, PacketKind kind, std::span<const std::byte> body, std::shared_ptr<const void> owner,
                const PieceLabel& piece) {
  Contact& contact = contacts_[process];
  if (is_closed_ || contact.has_sent_last || link_.liveness().has_given_up_on(process)) return;
  contact.sent += is_windowed(kind) ? 1 : 0;
  contact.released_as_told = contact.released_here;
  contact.has_news = contact.owes_reply = false;
  contact.has_sent_last = kind == PacketKind::LAST;

  UnderWay& packet = contact.outgoing.emplace_back();
  const bool is_inline = std::ssize(body) <= kLongestInlineBody;
  packet.head.reserve(int64_t{sizeof(PacketHeader)} + (is_inline ? std::ssize(body) + Message::kAlignment : 0));
  packet.head.put(PacketHeader{kind, std::ssize(body), body_digest(kind, body), status, contact.said, piece,
                               contact.released_here, contact.asked, contact.answered_here});
  if (is_inline) {
    packet.head.put_all(body);
  } else {
    packet.body = Transfer::sending(body, process, body_tag_, link_.options().chunk_bytes);
    packet.owner = std::move(owner);
  }
  packet.request = link_.transport().send(process, head_tag_, packet.head.bytes());
  link_.counters().totals.bytes_sent += std::ssize(packet.head.bytes());
  advance_outgoing(process);
}

bool Post::advance_outgoing(int process) {
  bool moved = false;
  for (std::deque<UnderWay>& queue = contacts_[process].outgoing; !queue.empty(); queue.pop_front(), moved = true) {
    UnderWay& packet = queue.front();
    if (packet.body && packet.body->advance(link_.transport(), link_.counters().totals)) moved = has_headway_ = true;
    if (packet.request && link_.transport().finished(*packet.request)) packet.request.reset();
    if (packet.request || (packet.body && !packet.body->is_done())) break;
  }
  return moved;
}

void Post::release(const Packet& packet) {
  if (!is_windowed(packet.header.kind)) return;
  Contact& contact = contacts_[packet.from];
  ++contact.released_here;
  if (contact.released_here - contact.released_as_told >= kWindow / 2 || packet.header.body_bytes >= kLongPiece)
    contact.owes_reply = true;
}

void Post::tell_peers() {
  tell_peers_soon();
  for (const int peer : membership_.peers()) send_due_status(peer);
}

void Post::tell_peers_soon() {
  for (const int peer : membership_.peers()) contacts_[peer].has_news = true;
}

void Post::send_due_status(int process) {
  if (contacts_[process].owes_reply) return send(process, PacketKind::REPLY);
  if (contacts_[process].has_news && has_room_for(process)) send(process, PacketKind::NEWS);
}

bool Post::start_receiving() {
  bool moved = false;
  while (const std::optional<Transport::Arrival> arrival = link_.transport().probe(kAnyRank, head_tag_)) {
    UnderWay& packet = contacts_[arrival->from].incoming.emplace_back();
    packet.request = link_.transport().receive(arrival->from, head_tag_, packet.head.extend(arrival->bytes));
    link_.counters().totals.bytes_received += arrival->bytes;
    moved = true;
  }
  return moved;
}

void Post::read_header(int process, UnderWay& packet) {
  Reader head(packet.head.bytes(), process);
  const PacketHeader& header = (packet.received = {process, head.get<PacketHeader>(), nullptr, now_}).header;
  head.require(is_possible(header), "its header is impossible");
  if (header.body_bytes > 0) packet.received.body = pool_.take(header.body_bytes);
  if (header.body_bytes > kLongestInlineBody) {
    packet.body = Transfer::receiving(*packet.received.body, process, body_tag_, link_.options().chunk_bytes);
  } else if (header.body_bytes > 0) {
    std::ranges::copy(head.take<std::byte>(header.body_bytes), packet.received.body->extend(header.body_bytes).begin());
  }
  head.finish();

  // Questions and answers do not wait for the bodies of earlier packets, which may take longer than the grace.
  Contact& contact = contacts_[process];
  contact.heard_at = now_;
  contact.answered_there = header.answered;
  if (std::exchange(contact.answered_here, header.asked) != header.asked) contact.owes_reply = true;
}

bool Post::advance_incoming(int process) {
  Contact& contact = contacts_[process];
  bool moved = false;
  for (UnderWay& packet : contact.incoming) {
    if (!packet.request) continue;
    if (!link_.transport().finished(*packet.request)) break;
    packet.request.reset();
    read_header(process, packet);
  }
  for (; !contact.incoming.empty() && !contact.incoming.front().request; moved = true) {
    if (std::optional<Transfer>& body = contact.incoming.front().body) {
      if (body->advance(link_.transport(), link_.counters().totals)) moved = has_headway_ = true;
      if (!body->is_done()) break;
    }
    Packet packet = std::move(contact.incoming.front().received);
    contact.incoming.pop_front();
    const PacketHeader& header = packet.header;
    const std::span<const std::byte> body = packet.body ? packet.body->bytes() : std::span<std::byte>();
    Reader({}, process)
        .require(std::ssize(body) == header.body_bytes && body_digest(header.kind, body) == header.body_digest,
                 "its body was damaged on its way");
    has_headway_ |= header.kind != PacketKind::REPLY || header.status.collectives != contact.status.collectives ||
                    header.status.position != contact.status.position;
    contact.status = header.status;
    contact.heard = header.pairwise;
    contact.released_there = header.released;
    contact.has_received_last = header.kind == PacketKind::LAST;
    if (header.kind != PacketKind::PIECE) release(packet);
    handlers_.take(std::move(packet));
  }
  return moved;
}

void Post::read_the_clock() {
  const Clock::time_point now = Clock::now();
  if (now - now_ > grace_) {
    // This process was frozen. It must not blame the others for that time, and they may have given up on it.
    for (int process = 0; process < membership_.processes(); ++process) {
      contacts_[process].answered_before_freeze = !is_silent(process);
      contacts_[process].asked_before_waking = contacts_[process].asked;
    }
    woke_at_ = now;
  }
  now_ = now;
}

bool Post::progress() {
  if (is_closed_) return false;
  read_the_clock();
  bool moved = start_receiving();
  for (int process = 0; process < membership_.processes(); ++process) moved = advance_incoming(process) || moved;
  handlers_.send_more();
  for (int process = 0; process < membership_.processes(); ++process) {
    send_due_status(process);
    moved = advance_outgoing(process) || moved;
  }
  return moved;
}

bool Post::makes_headway() {
  has_headway_ = false;
  progress();
  return has_headway_;
}

void Post::require_in_job() {
  Liveness& liveness = link_.liveness();
  liveness.require_no_failure();
  if (!liveness.has_given_up_on(membership_.own_process())) return;
  liveness.drop_out();
  throw distributed::LeftBehindError(
      fmt::format("the job has finished without rank {}, which was silent", membership_.own_process()));
}

bool Post::wait(const std::function<bool()>& is_done, const std::function<std::vector<int>()>& awaited) {
  IdleTimer idle, standstill;
  int64_t advance = -1;
  for (Clock::time_point looked_at = Clock::now();;) {
    bool moved = false;
    for (const auto& traffic : link_.background_progress)
      moved = (&traffic == &*in_background_ ? progress() : traffic()) || moved;
    if (is_done()) return true;
    if (now_ - looked_at > kAskInterval) {
      looked_at = now_;
      const std::vector<int> processes = awaited ? awaited() : std::vector<int>();
      int64_t sum = 0;
      for (const int process : processes) {
        ask(process, kAskInterval);
        sum += status_of(process).collectives + 1;
      }
      for (const int peer : membership_.peers()) ask(peer, kAskInterval);
      if (std::exchange(advance, sum) != sum || processes.empty()) standstill.reset();
      if (standstill.is_past(link_.options().timeout_seconds)) return false;
    }
    if (moved) {
      idle.reset();
      continue;
    }
    require_in_job();
    link_.transport().idle(std::min<Clock::duration>(idle.elapsed(), std::chrono::milliseconds(1)));
  }
}

void Post::ask(int process, Clock::duration interval) {
  Contact& contact = contacts_[process];
  if (contact.has_sent_last || contact.answered_there != contact.asked || now_ - contact.asked_at < interval) return;
  ++contact.asked;
  contact.asked_at = now_;
  send(process, PacketKind::REPLY);
}

std::vector<int> Post::call_the_roll() {
  // The answer to an earlier question may have waited here while this process was frozen.
  std::vector<int64_t> asked_before(contacts_.size());
  std::ranges::transform(contacts_, asked_before.begin(), &Contact::asked);
  std::vector<int> processes = link_.others();
  wait([&] {
    std::erase_if(processes, [&](int process) {
      if (contacts_[process].answered_there > asked_before[process] || has_ended(process)) return true;
      ask(process, {});
      return false;
    });
    return std::ranges::all_of(processes, [this](int process) { return is_silent(process); });
  });
  std::ranges::sort(processes);
  return processes;
}

bool Post::has_vanished_in_freeze(int process) const {
  const Contact& contact = contacts_[process];
  return contact.answered_before_freeze && contact.answered_there <= contact.asked_before_waking &&
         is_silent(process, kGracesBeforeGivingUp);
}

bool Post::is_silent(int process, int graces) const {
  if (link_.liveness().has_given_up_on(process)) return true;
  const Contact& contact = contacts_[process];
  const bool owes = contact.has_sent_last ? !has_ended(process) : contact.answered_there != contact.asked;
  return owes && now_ - std::max({contact.asked_at, contact.heard_at, woke_at_}) > graces * grace_;
}

bool Post::has_left(int process) const {
  return status_of(process).stage != Stage::RUNNING || link_.liveness().has_given_up_on(process);
}

void Post::end(int process) {
  if (!contacts_[process].has_sent_last) contacts_[process].asked_at = now_;
  send(process, PacketKind::LAST);
}

bool Post::has_ended(int process) const {
  const Contact& contact = contacts_[process];
  return contact.has_sent_last && contact.has_received_last && contact.outgoing.empty();
}

void Post::close() {
  if (std::exchange(is_closed_, true)) return;
  const auto unfinished = std::make_shared<std::deque<std::deque<UnderWay>>>();
  for (Contact& contact : contacts_) {
    for (std::deque<UnderWay>* queue : {&contact.outgoing, &contact.incoming}) {
      if (!queue->empty()) unfinished->emplace_back().swap(*queue);
    }
  }
  if (!unfinished->empty()) link_.transport().abandon(unfinished);
}

}  // namespace lacuna::detail::groups

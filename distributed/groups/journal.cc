#include "distributed/groups/journal.h"

#include <algorithm>
#include <tuple>

namespace lacuna::detail::groups {
namespace {

constexpr int64_t kBatchBytes = 1 << 20;
constexpr auto kLeastTimeWithHelper = std::chrono::milliseconds(50);

int64_t cost_of(const Outcome& outcome) {
  constexpr int64_t kOverhead = 192;
  return std::ssize(outcome.message().bytes()) + kOverhead;
}

}  // namespace

Outcome::Outcome(std::shared_ptr<Message> received, int sender) : message_(std::move(received)), sender_(sender) {
  Reader reader(message_->bytes(), sender);
  const auto label = reader.get<Label>();
  reader.require(is_count(label.position) && is_count(label.collectives), "its label is impossible");
}

int64_t Journal::first_needed() const {
  int64_t position = kForever;
  for (const int peer : membership_.peers()) {
    if (!post_.has_left(peer)) position = std::min(position, post_.status_of(peer).position);
  }
  return position;
}

bool Journal::would_keep(int64_t bytes) const {
  return bytes < most_bytes_ && first_needed() <= post_.status.position && !post_.is_closed();
}

void Journal::drop_oldest() {
  kept_bytes_ -= cost_of(kept_.front());
  last_dropped_ = kept_.front().label().position;
  kept_.pop_front();
  ++first_kept_;
}

void Journal::keep(Outcome outcome) {
  while (!kept_.empty() && kept_bytes_ + cost_of(outcome) > most_bytes_) drop_oldest();
  kept_bytes_ += cost_of(outcome);
  kept_.push_back(std::move(outcome));
}

bool Journal::should_wait() {
  const Clock::time_point now = Clock::now();
  if (std::exchange(last_first_needed_, first_needed()) != first_needed()) laggard_moved_at_ = now;
  return kept_bytes_ > most_bytes_ / 2 && kept_.front().label().is_round != 0 &&
         first_needed() < post_.status.position && now - laggard_moved_at_ < post_.grace();
}

void Journal::send_due_outcomes(int peer) {
  const auto outcome_number = [&](int64_t number) -> const Outcome& { return kept_[number - first_kept_]; };
  const int64_t end = first_kept_ + std::ssize(kept_);
  int64_t& next = next_for_[peer];
  for (next = std::max(next, first_kept_); next < end;) {
    if (outcome_number(next).label().position >= post_.status_of(peer).position) break;
    ++next;
  }
  int64_t& sent_before = post_.said_to(peer).outcomes_before;
  const int64_t all = post_.status.stage == Stage::FINISHED ? kForever : post_.status.position;
  // A peer is sent no more than the journal holds, until it has used what it has.
  const int64_t position = post_.status_of(peer).position;
  const auto has_enough = [&] { return position <= last_dropped_ && position < sent_before; };
  while (post_.has_room_for(peer) && (next < end || sent_before != all) && !has_enough()) {
    const auto batch = std::make_shared<Message>();
    while (next < end && std::ssize(batch->bytes()) < kBatchBytes)
      batch->put_list<std::byte>(outcome_number(next++).message().bytes());
    sent_before = next < end ? outcome_number(next).label().position : all;
    post_.send(peer, PacketKind::OUTCOMES, batch->bytes(), batch);
  }
}

void Journal::send_more() {
  for (const int64_t needed = first_needed(); !kept_.empty() && kept_.front().label().position < needed;) drop_oldest();
  received_.erase(received_.begin(), received_.lower_bound({post_.status.position, 0}));
  for (const int peer : membership_.peers()) {
    if (post_.status_of(peer).helper == membership_.own_process() && !post_.has_left(peer)) send_due_outcomes(peer);
  }
}

void Journal::take(const Packet& packet) {
  const auto add = [&](std::shared_ptr<Message> message) {
    const Outcome outcome(std::move(message), packet.from);
    received_.try_emplace({outcome.label().position, outcome.label().key}, outcome);
  };
  if (!packet.body) return;
  if (packet.header.kind == PacketKind::WEIGHTS) {
    weights_ = Reader(packet.body->bytes(), packet.from).get<Outcome::Label>();
    sender_of_weights_ = packet.from;
    time_of_weights_ = Clock::now() - packet.begun;
    // An Outcome is let go of outside the link's lock, so it must not be the pool's message.
    return add(std::make_shared<Message>(std::move(*packet.body)));
  }
  for (Reader batch(packet.body->bytes(), packet.from); !batch.is_at_end();) {
    auto message = std::make_shared<Message>();
    message->put_all(batch.take_list<std::byte>());
    add(std::move(message));
  }
}

void Journal::follow() {
  const int helper = post_.status.helper;
  if (helper != kNobody && Clock::now() - chosen_at_ < kLeastTimeWithHelper) return;
  if (membership_.peers().empty()) return;
  chosen_at_ = Clock::now();
  post_.status.helper = std::ranges::max(membership_.peers(), {}, [&](int peer) {
    const Status& status = post_.status_of(peer);
    const bool is_ahead = status.position > post_.status.position;
    return std::tuple(!post_.is_silent(peer), is_ahead, is_ahead || status.stage != Stage::RETIRED,
                      status.is_stale == 0, status.steps > post_.status.steps + 1, peer == helper);
  });
  if (post_.status.helper != helper) post_.tell_peers();
}

void Journal::stop_following() { post_.status.helper = kNobody; }

const Outcome* Journal::find(uint64_t key) const {
  const auto found = received_.find({post_.status.position, key});
  return found != received_.end() ? &found->second : nullptr;
}

bool Journal::leads_to(uint64_t key) const {
  return weights_.key == key && weights_.position > post_.status.position &&
         post_.said_by(sender_of_weights_).outcomes_before >= weights_.position;
}

bool Journal::is_complete() const {
  return post_.status.helper != kNobody && post_.said_by(post_.status.helper).outcomes_before > post_.status.position;
}

}  // namespace lacuna::detail::groups

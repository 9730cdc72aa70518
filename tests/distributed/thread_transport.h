// A transport between threads of one process, which can damage, delay and reorder messages.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>

#include "distributed/transport/link.h"
#include "tests/support/support.h"

namespace lacuna::test {

using Bytes = std::vector<std::byte>;

struct Network {
  detail::LinkOptions link{.timeout_seconds = 60};
  /// Sees, and may change, each data message as it is sent. It is called on the sender's thread.
  std::function<void(int from, int to, Bytes& message)> on_send{};
  bool outlives_ranks = false;
  /// If set, transfers behave as MPI's may. Each takes a random while, so that they finish out of order, and some sends
  /// finish only once they have been received. A buffer is in use until then: a test fails if one that is being sent
  /// changes, and one that is being received holds garbage.
  std::optional<uint32_t> seed = 1;
  /// Called before a rank sends or looks for a message. While it blocks, the rank is frozen.
  std::function<void(int rank)> before_use{};
  /// MPI may never deliver what a process sent just before it exited.
  std::function<bool(int from, int to)> loses_notice{};
  /// While it is true, nothing arrives that way. As over TCP, the messages arrive late if the link heals.
  std::function<bool(int from, int to)> is_cut{};
};

class ThreadTransport final : public detail::Transport {
 public:
  struct Envelope {
    Bytes bytes;
    detail::Clock::time_point arrival;
    std::atomic<bool> was_received = false;
  };
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable changed;
    bool has_news = false;
    std::map<std::pair<detail::Tag, int>, std::deque<std::shared_ptr<Envelope>>> waiting;
  };

  ThreadTransport(std::deque<Mailbox>& mailboxes, int rank, const Network& network)
      : mailboxes_(mailboxes),
        own_(mailboxes[rank]),
        rank_(rank),
        network_(network),
        random_(network.seed.value_or(0) * 1000 + rank) {}

  ~ThreadTransport() override {
    EXPECT_TRUE(!abandoned_.empty() || under_way_.empty()) << "rank " << rank_ << " left transfers under way";
    // MPI might still use the memory of these.
    for (auto& [request, transfer] : under_way_) {
      if (!abandoned_.empty()) use_buffer(transfer);
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(mailboxes_.size()); }

  Request send(int to, detail::Tag tag, std::span<const std::byte> bytes) override {
    if (network_.before_use) network_.before_use(rank_);
    const Bytes copy(bytes.begin(), bytes.end());
    const auto envelope = std::make_shared<Envelope>();
    envelope->bytes = copy;
    if (network_.on_send && tag != detail::Tag::NOTICE) network_.on_send(rank_, to, envelope->bytes);
    envelope->arrival = after_a_while();
    if (tag != detail::Tag::NOTICE || !network_.loses_notice || !network_.loses_notice(rank_, to))
      notify(to, [&](Mailbox& mailbox) { mailbox.waiting[{tag, rank_}].push_back(envelope); });
    // As in Open MPI, a short message does not wait for its receiver.
    const bool waits = network_.seed && bytes.size() > 2048 && random_() % 2 == 0;
    return start({.end = after_a_while(), .envelope = waits ? envelope : nullptr, .sent = bytes, .as_sent = copy});
  }

  std::optional<Arrival> probe(int from, detail::Tag tag) override {
    if (network_.before_use) network_.before_use(rank_);
    const std::lock_guard lock(own_.mutex);
    for (auto queue = own_.waiting.lower_bound({tag, from}); queue != own_.waiting.end(); ++queue) {
      const auto [its_tag, sender] = queue->first;
      if (its_tag != tag || (from != detail::kAnyRank && sender != from)) break;
      const Envelope& first = *queue->second.front();
      if (network_.is_cut && network_.is_cut(sender, rank_)) continue;
      if (is_past(first.arrival)) return Arrival{sender, std::ssize(first.bytes)};
    }
    return std::nullopt;
  }

  Request receive(int from, detail::Tag tag, std::span<std::byte> bytes) override {
    std::unique_lock lock(own_.mutex);
    auto& queue = own_.waiting.at({tag, from});
    const std::shared_ptr<Envelope> envelope = queue.front();
    queue.pop_front();
    if (queue.empty()) own_.waiting.erase({tag, from});
    lock.unlock();
    envelope->was_received = true;
    notify(from, [](Mailbox& /*sender*/) {});
    if (!bytes.empty()) std::memset(bytes.data(), 0xEE, bytes.size());
    return start({.end = after_a_while(), .envelope = envelope, .received = bytes});
  }

  bool finished(Request& request) override {
    UnderWay& transfer = under_way_.at(request);
    if ((transfer.envelope && !transfer.envelope->was_received) || !is_past(transfer.end)) return false;
    use_buffer(transfer);
    under_way_.erase(request);
    return true;
  }

  void idle(detail::Clock::duration /*idle_time*/) override {
    std::unique_lock lock(own_.mutex);
    const auto until = std::min(std::exchange(next_event_, detail::Clock::time_point::max()),
                                detail::Clock::now() + std::chrono::milliseconds(50));
    own_.changed.wait_until(lock, until, [this] { return own_.has_news; });
    own_.has_news = false;
  }

  bool outlives_ranks() const override { return network_.outlives_ranks; }
  bool may_run_in_background() const override { return true; }
  void abandon(std::shared_ptr<void> buffers) override { abandoned_.push_back(std::move(buffers)); }

 private:
  struct UnderWay {
    detail::Clock::time_point end;
    /// Null for a send that does not wait for its receiver.
    std::shared_ptr<Envelope> envelope{};
    std::span<const std::byte> sent{};
    Bytes as_sent{};
    std::span<std::byte> received{};
  };

  detail::Clock::time_point after_a_while() {
    const bool is_delayed = network_.seed && random_() % 4 == 0;
    return detail::Clock::now() + std::chrono::microseconds(is_delayed ? random_() % 300 : 0);
  }

  /// If not, `idle` wakes by then.
  bool is_past(detail::Clock::time_point time) {
    if (time <= detail::Clock::now()) return true;
    next_event_ = std::min(next_event_, time);
    return false;
  }

  Request start(UnderWay transfer) {
    under_way_.emplace(++requests_, std::move(transfer));
    return requests_;
  }

  void use_buffer(const UnderWay& transfer) const {
    if (!transfer.received.empty())
      std::memcpy(transfer.received.data(), transfer.envelope->bytes.data(), transfer.received.size());
    EXPECT_TRUE(transfer.sent.empty() ||
                std::memcmp(transfer.sent.data(), transfer.as_sent.data(), transfer.sent.size()) == 0)
        << "rank " << rank_ << " changed a buffer that was being sent";
  }

  template <class Change>
  void notify(int rank, const Change& change) {
    Mailbox& mailbox = mailboxes_[rank];
    const std::lock_guard lock(mailbox.mutex);
    change(mailbox);
    mailbox.has_news = true;
    mailbox.changed.notify_one();
  }

  std::deque<Mailbox>& mailboxes_;
  Mailbox& own_;
  int rank_;
  const Network& network_;
  std::mt19937 random_;
  std::map<Request, UnderWay> under_way_;
  Request requests_ = 0;
  detail::Clock::time_point next_event_ = detail::Clock::time_point::max();
  std::vector<std::shared_ptr<void>> abandoned_;
};

}  // namespace lacuna::test

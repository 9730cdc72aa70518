// Ranks as threads of one process, over a transport that can damage or hold up messages.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "distributed/peers.h"
#include "tests/support/support.h"

namespace lacuna::test {

using distributed::Algorithm;
using distributed::World;
using Bytes = std::vector<std::byte>;

inline constexpr std::array kAlgorithms{Algorithm::AUTO, Algorithm::ALLGATHER, Algorithm::DOUBLING,
                                        Algorithm::PARTITION, Algorithm::DENSE};

struct Network {
  detail::LinkOptions link{.timeout_seconds = 60};
  /// Sees, and may change, each data message as it is sent. It is called on the sender's thread.
  std::function<void(int from, int to, Bytes& message)> on_send{};
  bool outlives_ranks = false;
};

class ThreadTransport final : public detail::Transport {
 public:
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable changed;
    bool has_news = false;
    std::map<std::pair<detail::Tag, int>, std::deque<Bytes>> waiting;
  };

  ThreadTransport(std::deque<Mailbox>& mailboxes, int rank, const Network& network)
      : mailboxes_(mailboxes), own_(mailboxes[rank]), rank_(rank), network_(network) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(mailboxes_.size()); }

  Request send(int to, detail::Tag tag, std::span<const std::byte> bytes) override {
    Bytes message(bytes.begin(), bytes.end());
    if (network_.on_send && tag != detail::Tag::NOTICE) network_.on_send(rank_, to, message);
    Mailbox& mailbox = mailboxes_[to];
    const std::lock_guard lock(mailbox.mutex);
    mailbox.waiting[{tag, rank_}].push_back(std::move(message));
    mailbox.has_news = true;
    mailbox.changed.notify_one();
    return 0;
  }

  std::optional<Arrival> probe(int from, detail::Tag tag) override {
    const std::lock_guard lock(own_.mutex);
    const auto found = own_.waiting.lower_bound({tag, from});
    if (found == own_.waiting.end() || found->first.first != tag) return std::nullopt;
    if (from != detail::kAnyRank && found->first.second != from) return std::nullopt;
    return Arrival{found->first.second, std::ssize(found->second.front())};
  }

  Request receive(int from, detail::Tag tag, std::span<std::byte> bytes) override {
    const std::lock_guard lock(own_.mutex);
    std::deque<Bytes>& queue = own_.waiting.at({tag, from});
    std::copy(queue.front().begin(), queue.front().end(), bytes.begin());
    queue.pop_front();
    if (queue.empty()) own_.waiting.erase({tag, from});
    return 0;
  }

  bool outlives_ranks() const override { return network_.outlives_ranks; }
  bool may_run_in_background() const override { return true; }
  bool finished(Request& /*request*/) override { return true; }

  void idle(detail::Clock::duration /*quiet*/) override {
    std::unique_lock lock(own_.mutex);
    own_.changed.wait_for(lock, std::chrono::milliseconds(50), [this] { return own_.has_news; });
    own_.has_news = false;
  }

  void abandon(std::shared_ptr<void> /*buffers*/) override {}

 private:
  std::deque<Mailbox>& mailboxes_;
  Mailbox& own_;
  int rank_;
  const Network& network_;
};

/// Runs `body` as each rank. Returns what each threw, or "".
inline std::vector<std::string> errors_on_ranks(int ranks, const std::function<void(const World&)>& body,
                                                const Network& network = {}) {
  std::deque<ThreadTransport::Mailbox> mailboxes(ranks);
  std::vector<std::string> errors(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      try {
        body(detail::WorldAccess::make(std::make_unique<ThreadTransport>(mailboxes, rank, network), network.link));
      } catch (const Error& error) {
        errors[rank] = error.what();
      }
    });
  }
  threads.clear();
  return errors;
}

inline void on_ranks(int ranks, const std::function<void(const World&)>& body, const Network& network = {}) {
  EXPECT_THAT(errors_on_ranks(ranks, body, network), testing::Each(""));
}

/// Slices of width 1.
inline SlicesTensor column_of(const Ints& rows, const Floats& values) {
  return {rows, {{std::ssize(rows), 1}, values}};
}

}  // namespace lacuna::test

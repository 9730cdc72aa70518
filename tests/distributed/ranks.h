// Ranks as threads of one process.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <thread>

#include "distributed/world/world_state.h"
#include "tests/distributed/thread_transport.h"

namespace lacuna::test {

using distributed::Algorithm;
using distributed::World;

inline constexpr std::array kAlgorithms{Algorithm::AUTO, Algorithm::ALLGATHER, Algorithm::DOUBLING,
                                        Algorithm::PARTITION, Algorithm::DENSE};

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

/// How far rank 0 has come, for workers that are to be late.
class Progress {
 public:
  void reach(int64_t point) {
    reached_ = point;
    reached_.notify_all();
  }
  void wait_until(int64_t point) const {
    for (int64_t seen = reached_; seen < point; seen = reached_) reached_.wait(seen);
  }

 private:
  std::atomic<int64_t> reached_ = 0;
};

/// Slices of width 1.
inline SlicesTensor column_of(const Ints& rows, const Floats& values) {
  return {rows, {{std::ssize(rows), 1}, values}};
}

}  // namespace lacuna::test

// Freezing, killing and cutting off ranks that are threads.
#pragma once

#include <chrono>
#include <limits>

#include "tests/distributed/ranks.h"

namespace lacuna::test {

using namespace std::chrono_literals;
using detail::Clock;

/// A frozen rank stops in its next use of the transport, so it is silent however its program goes on. A dead rank stays
/// frozen until all the living have finished. It then wakes, and must do no harm.
class Faults {
 public:
  explicit Faults(int ranks) : ranks_(ranks), cuts_(static_cast<size_t>(ranks) * ranks), living_(ranks) {
    network.outlives_ranks = true;
    network.link.timeout_seconds = 20;
    network.before_use = [this](int rank) {
      if (ranks_[rank].uses_left-- == 0) ranks_[rank].stop();
    };
    network.is_cut = [this](int from, int to) { return Clock::now() < heals_at(from, to).load(); };
  }

  /// The rank calls `stop` once it has used the transport `uses` more times.
  void stop_after(int rank, int64_t uses, std::function<void()> stop) {
    if (ranks_[rank].uses_left >= 0) return;
    const std::lock_guard lock(ranks_[rank].mutex);
    ranks_[rank].next = std::move(stop);
    ranks_[rank].uses_left = uses;
  }
  void freeze(int rank, int64_t uses, std::chrono::milliseconds time) {
    stop_after(rank, uses, [time] { std::this_thread::sleep_for(time); });
  }
  void kill(int rank, int64_t uses = 0) {
    stop_after(rank, uses, [this, rank] {
      if (ranks_[rank].is_counted.exchange(true)) return;
      ranks_[rank].has_died = true;
      --living_;
      await_all_but(0);
    });
  }
  bool has_died(int rank) const { return ranks_[rank].has_died; }
  /// Returns once all but so many ranks have left the job, or have died.
  void await_all_but(int count) const {
    while (living_ > count) std::this_thread::sleep_for(1ms);
  }

  /// A barrier that no rank leaves before all are through with its messages, so that a cut cannot fall inside it.
  void meet(const World& world) {
    world.barrier();
    for (++met_; met_ < world.size();) std::this_thread::sleep_for(1ms);
  }

  enum class Way { BOTH, OUT, IN };
  /// Cuts the links between those ranks and all the others, for that time or until `heal`.
  void cut(const std::vector<int>& side, Way way = Way::BOTH, Clock::duration time = 1h) {
    for (int other = 0; other < std::ssize(ranks_); ++other) {
      for (const int rank : std::ranges::count(side, other) == 0 ? side : std::vector<int>()) {
        if (way != Way::IN) cut_link(rank, other, time);
        if (way != Way::OUT) cut_link(other, rank, time);
      }
    }
  }
  void cut_link(int from, int to, Clock::duration time = 1h) { heals_at(from, to) = Clock::now() + time; }
  void heal() {
    for (std::atomic<Clock::time_point>& cut : cuts_) cut = Clock::time_point();
  }

  /// Runs `body` on each rank, with the World and its groups. Returns what each rank threw, or "". What a rank throws
  /// after its death does not count.
  std::vector<std::string> run(const distributed::GroupOptions& options,
                               const std::function<void(const World& world, const World& groups)>& body) {
    return run([&](const World& world) { body(world, world.grouped(options)); });
  }
  std::vector<std::string> run(const std::function<void(const World& world)>& body) {
    std::deque<ThreadTransport::Mailbox> mailboxes(ranks_.size());
    std::vector<std::string> errors(ranks_.size());
    std::vector<std::jthread> threads;
    threads.reserve(ranks_.size());
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      threads.emplace_back([&, rank] {
        try {
          detail::LinkOptions link = network.link;
          if (timeouts.contains(rank)) link.timeout_seconds = timeouts.at(rank);
          body(detail::WorldAccess::make(std::make_unique<ThreadTransport>(mailboxes, rank, network), link));
        } catch (const Error& error) {
          if (!has_died(rank)) errors[rank] = error.what();
        }
        if (!ranks_[rank].is_counted.exchange(true)) --living_;
      });
    }
    threads.clear();
    return errors;
  }

  Network network;
  /// The ranks whose timeout is not the network's.
  std::map<int, double> timeouts;

 private:
  struct Rank {
    void stop() {
      std::unique_lock lock(mutex);
      const std::function<void()> now = next;
      lock.unlock();
      now();
    }

    std::mutex mutex;
    std::function<void()> next;
    /// Negative if no fault is due.
    std::atomic<int64_t> uses_left = -1;
    std::atomic<bool> has_died = false;
    std::atomic<bool> is_counted = false;
  };

  std::atomic<Clock::time_point>& heals_at(int from, int to) { return cuts_[from * ranks_.size() + to]; }

  std::deque<Rank> ranks_;
  std::deque<std::atomic<Clock::time_point>> cuts_;
  std::atomic<int> living_;
  std::atomic<int> met_ = 0;
};

/// A model with a fixed table, a keyed table that forgets, and a dense layer. Every rank makes the same batches.
struct Recommender {
  static constexpr int64_t kRows = 100, kBatch = 24;

  explicit Recommender(const std::optional<Strategy>& strategy) : runtime(graph, {.seed = 7, .threads = 1}) {
    const Dense features = concat({lookup(items, item), lookup(users, user)}, 1);
    logits = sum(dense("hidden", dropout(features, 0.1), 6, {Activation::TANH}), 1);
    loss = logistic_loss(logits, label);
    if (strategy) runtime.use(*strategy);
    training = runtime.compile({loss, logits}, optim::Adagrad({.learning_rate = 0.1}).minimize(loss));
    evaluation = runtime.compile({logits});
  }

  std::vector<Feed> batch(int64_t number) const {
    std::mt19937 random(number);
    Ints keys = random_ids(kBatch, 30, random);
    for (int64_t& key : keys) key = (key + number) * 1'000'000'007;
    const Ints clicks = random_ids(kBatch, 2, random);
    return {{item, random_ids(kBatch, kRows, random)},
            {user, std::move(keys)},
            {label, Floats(clicks.begin(), clicks.end())}};
  }
  Result train() { return (*training)(batch(runtime.step_count())); }
  Floats evaluate() const { return (*evaluation)(batch(runtime.step_count())).tensor(logits).values; }

  Graph graph;
  Ids item = graph.ids("item");
  Ids user = graph.ids("user");
  Dense label = graph.input("label");
  Table items = graph.table("items", kRows, 40, init::normal(0.3));
  Table users = graph.keyed_table("users", 3, init::normal(0.3), {.admit_after = 2, .forget_after = 9, .max_rows = 28});
  Dense logits;
  Dense loss;
  Runtime runtime;
  std::optional<Step> training;
  std::optional<Step> evaluation;
};

/// It holds the Recommender's pieces of fewer than 20 steps, so a member that is later must skip. It holds the outcomes
/// of over 100.
inline constexpr int64_t kShortBacklog = 120'000;

inline Strategy strategy_for(const World& world, bool is_sharded) {
  return is_sharded ? distributed::sharded(world, {.min_bytes = 0}) : distributed::allreduce(world);
}

}  // namespace lacuna::test

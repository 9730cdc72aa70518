// A keyed table whose training is simple enough to follow by hand, and a plain map that follows it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "tests/io/scratch.h"

namespace lacuna::test {

/// Each row starts at 1. With momentum 0.5 and a rate of 1, a step subtracts the key's velocity from its row.
struct Counting {
  explicit Counting(const Table::KeyOptions& options = {}, const RuntimeOptions& runtime_options = {.threads = 1},
                    const std::optional<Strategy>& strategy = {})
      : table(graph.keyed_table("table", 1, init::constant(1), options)), runtime(graph, runtime_options) {
    if (strategy) runtime.use(*strategy);
    const Dense loss = sum(lookup(table, ids) * factor);
    step = runtime.compile({loss}, optim::Momentum({.learning_rate = 1, .momentum = 0.5}).minimize(loss));
    train = [this, loss](const Ints& keys) { return step({{ids, keys}, {factor, Floats{1}}}).scalar(loss); };
  }
  Counting(const Counting&) = delete;
  Counting& operator=(const Counting&) = delete;

  std::map<int64_t, float> rows() const {
    std::map<int64_t, float> all;
    const Floats values = runtime.read_rows(table).values;
    for (const int64_t key : runtime.keys(table)) all.emplace(key, values[all.size()]);
    return all;
  }
  std::string saved(const std::string& path = "bytes") const {
    io::save_checkpoint(runtime, path);
    return read_file(path);
  }

  Graph graph;
  Ids ids = graph.ids("ids");
  Dense factor = graph.shared_input("factor");
  Table table;
  Runtime runtime;
  std::function<Result(const std::vector<Feed>&)> step;
  /// Returns the sum of what the keys read.
  std::function<float(const Ints&)> train;
};

class PlainMap {
 public:
  explicit PlainMap(const Table::KeyOptions& options) : options_(options) {}

  float train(const Ints& keys) {
    ++now_;
    float read = 0;
    for (const int64_t key : std::set(keys.begin(), keys.end())) {
      if (!rows_.contains(key)) {
        waiting_[key].last_step = now_;
        if (++waiting_[key].count < options_.admit_after) continue;
        waiting_.erase(key);
      }
      Entry& row = rows_[key];
      const auto uses = static_cast<float>(std::ranges::count(keys, key));
      read += uses * row.value;
      row.velocity = row.velocity / 2 + uses;
      row.value -= row.velocity;
      row.last_step = now_;
    }
    evict(rows_, options_.max_rows.value_or(INT64_MAX));
    evict(waiting_, options_.max_waiting);
    return read;
  }

  void write(int64_t key, float value) {
    waiting_.erase(key);
    rows_[key].value = value;
    rows_[key].last_step = now_;
  }

  std::map<int64_t, float> rows() const {
    std::map<int64_t, float> all;
    for (const auto& [key, row] : rows_) all[key] = row.value;
    return all;
  }

 private:
  struct Entry {
    float value = 1;
    float velocity = 0;
    int64_t count = 0;
    int64_t last_step = 0;
  };

  void evict(std::map<int64_t, Entry>& entries, int64_t limit) const {
    std::set<std::pair<int64_t, int64_t>> by_age;
    for (const auto& [key, entry] : entries) by_age.emplace(entry.last_step, key);
    for (const auto& [last_step, key] : by_age) {
      if (std::ssize(entries) > limit || now_ - last_step >= options_.forget_after.value_or(INT64_MAX))
        entries.erase(key);
    }
  }

  Table::KeyOptions options_;
  int64_t now_ = 0;
  std::map<int64_t, Entry> rows_;
  std::map<int64_t, Entry> waiting_;
};

inline Table::KeyOptions random_key_options(int64_t batch, std::mt19937& random) {
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  return {.admit_after = 1 + below(3),
          .forget_after = below(2) == 0 ? std::optional(1 + below(8)) : std::nullopt,
          .max_rows = below(3) > 0 ? std::optional(batch + below(3 * batch)) : std::nullopt,
          .max_waiting = 1 + below(4 * batch)};
}

/// Keys from a window that moves with the step. They are spread over all of int64.
inline Ints drifting_keys(int64_t batch, int64_t step, std::mt19937& random) {
  Ints keys = random_ids(batch, 4 * batch, random);
  for (int64_t& key : keys)
    key = static_cast<int64_t>(static_cast<uint64_t>(key + step * batch / 8) * 0x9E3779B97F4A7C15);
  return keys;
}

}  // namespace lacuna::test

// SASRec as it was published with S3-Rec, on sequences with no padding.
#include <lacuna/lacuna.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>

#include "tools/bench/benchmarks.h"
#include "tools/bench/peak_memory.h"

namespace lacuna::bench {
namespace {

using History = std::vector<int64_t>;
constexpr int64_t kUsersInBatch = 256, kMostPositions = 1000;

class Sasrec {
 public:
  Sasrec(int64_t item_count, int threads) {
    const Table items = graph_.table("items", item_count, 64, init::normal(0.02));
    const Table places = graph_.table("places", kMostPositions, 64, init::normal(0.02));
    Dense x = lookup(items, seen_) + lookup(places, ragged::positions(seen_, {.from_end = true}));
    x = dropout(layer_norm("norm", x), 0.5);
    for (const char* block : {"first", "second"}) {
      const NameScope scope(graph_, block);
      const Dense attended = nn::self_attention("attention", x, {.heads = 2, .causal = true, .dropout = 0.5});
      x = layer_norm("attention_norm", x + dropout(attended, 0.5));
      x = layer_norm("norm", x + dropout(dense("narrow", nn::gelu(dense("wide", x, 256)), 64), 0.5));
    }
    const Ids other = NegativeSampler(History(item_count, 1)).sample(graph_, next_.shape());
    loss_ = mean(softplus(-dot(x, lookup(items, next_))) + softplus(dot(x, lookup(items, other))));
    const Update update = optim::Adam({.update_all_rows = true}).minimize(loss_);
    step.emplace(Runtime(graph_, {.threads = threads}).compile({loss_}, update));
  }

  /// Learns each user's last `most` items from those before them.
  float train(std::span<const History> users, int64_t most) {
    History seen, next, offsets{0};
    for (const History& items : users) {
      const int64_t length = std::min(most, std::ssize(items) - 1);
      seen.insert(seen.end(), items.end() - length - 1, items.end() - 1);
      next.insert(next.end(), items.end() - length, items.end());
      offsets.push_back(std::ssize(seen));
    }
    return (*step)({{seen_, {seen, offsets}}, {next_, next}}).scalar(loss_);
  }

  std::optional<Step> step;

 private:
  Graph graph_;
  Bags seen_ = graph_.bags("seen");
  Ids next_ = graph_.ids_along("next", seen_);
  Dense loss_;
};

std::vector<History> read_histories(const std::string& path) {
  std::vector<History> users;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream numbers(line);
    History items(std::istream_iterator<int64_t>(numbers), {});
    if (items.size() > 1) users.push_back(std::move(items));
  }
  if (users.empty()) throw Error(path + " has no line with two item numbers");
  return users;
}

std::vector<Line> time_epochs(const Settings& settings) {
  std::vector<History> users = read_histories(settings.sasrec.histories);
  int64_t items = 0;
  for (const History& user : users) items = std::max(items, std::ranges::max(user) + 1);
  Sasrec model(items, settings.threads);
  std::mt19937 random(1);
  std::vector<double> times(settings.sasrec.rounds);
  double loss = 0;
  for (double& time : times) {
    time = milliseconds([&] {
      std::ranges::shuffle(users, random);
      loss = 0;
      for (std::span left(users); !left.empty();) {
        const std::span some = left.first(std::min<size_t>(kUsersInBatch, left.size()));
        loss += model.train(some, 50) * static_cast<double>(some.size()) / static_cast<double>(users.size());
        left = left.subspan(some.size());
      }
    });
  }
  return {{{"epoch_ms", median(times)}, {"last_loss", loss}}};
}

/// A batch of short histories, the same with one long one, and the long one alone.
std::vector<Line> time_one_long_history(const Settings& settings) {
  constexpr int64_t kItems = 10'000;
  std::mt19937 random(1);
  const auto history = [&](size_t length) {
    History items(length + 1);
    for (int64_t& item : items) item = static_cast<int64_t>(random() % kItems);
    return items;
  };
  std::vector<History> users{history(kMostPositions)};
  while (std::ssize(users) <= kUsersInBatch) users.push_back(history(8));
  std::vector<Line> lines;
  const std::span<const History> all = users;
  for (const auto& [name, batch] : {std::pair{"short", all.subspan(1)}, {"long", all.first(1)}, {"both", all}}) {
    Sasrec model(kItems, settings.threads);
    model.train({}, 0);
    const PeakMemory peak;
    std::vector<double> times(size_t{20} * settings.sasrec.rounds);
    for (double& time : times) time = milliseconds([&model, some = batch] { model.train(some, kMostPositions); });
    lines.push_back({{"histories", name}, {"step_ms", median(times)}, {"peak_mib", peak.mebibytes()}});
  }
  return lines;
}

}  // namespace

std::vector<Line> sasrec_epochs(const Settings& settings) {
  return settings.sasrec.histories.empty() ? time_one_long_history(settings) : time_epochs(settings);
}

}  // namespace lacuna::bench

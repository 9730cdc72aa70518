#include <lacuna/lacuna.h>

#include <algorithm>
#include <condition_variable>
#include <fstream>
#include <future>
#include <mutex>

#include "tools/bench/benchmarks.h"
#include "tools/bench/peak_memory.h"
#include "tools/bench/temporary_file.h"
#include "tools/click_log/rows.h"

namespace lacuna::bench {
namespace {

/// Lets two threads work one at a time, so that a drift in the machine's speed slows both alike.
class Turns {
 public:
  void await(int own) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return holder_ == own || has_one_left_; });
  }
  void pass(int own, bool leaves) {
    const std::lock_guard lock(mutex_);
    holder_ = 1 - own;
    has_one_left_ |= leaves;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int holder_ = 0;
  bool has_one_left_ = false;
};

struct TimedRuns {
  using Clock = std::chrono::steady_clock;
  static double seconds_since(Clock::time_point then) {
    return std::chrono::duration<double>(Clock::now() - then).count();
  }

  /// A run's time is the sum of its turns. A save is due when a turn begins, so each turn has one.
  void add(const models::TrainOptions& options, Turns& turns, int own, double turn_seconds) {
    turns.await(own);
    Clock::time_point turn_began = Clock::now(), last;
    double& total = seconds.emplace_back(0);
    int64_t taken = 0;
    const auto time_step = [&](const models::Progress& progress) {
      // The first two steps make the weights and plan the memory, and each epoch starts with a shuffle.
      if (progress.rows_done > 0 && ++taken > 2 && last != Clock::time_point())
        steps.push_back(1e3 * seconds_since(last));
      if (seconds_since(turn_began) >= turn_seconds) {
        total += seconds_since(turn_began);
        turns.pass(own, false);
        turns.await(own);
        turn_began = Clock::now();
      }
      last = progress.rows_done > 0 ? Clock::now() : Clock::time_point();
    };
    try {
      models::train(options, {.on_progress = time_step});
    } catch (...) {
      turns.pass(own, true);
      throw;
    }
    total += seconds_since(turn_began);
    turns.pass(own, true);
  }

  std::vector<double> seconds, steps;
};

double peak_mebibytes(const models::TrainOptions& options) {
  const PeakMemory memory;
  models::train(options);
  return memory.mebibytes();
}

}  // namespace

std::vector<Line> saving(const Settings& settings) {
  constexpr int64_t kDim = 16, kRowBytes = 2 * (kDim + 1) * sizeof(float);
  const TemporaryFile data("rows.tsv"), model("model"), saved_model("saved"), cache("cache");
  std::ofstream file(data.path);
  std::string line;
  for (int64_t row = 0; row < settings.saving.rows; ++row, line.clear()) {
    click_log::append_criteo_row(line, 1, row);
    file << line;
  }
  file.close();

  models::TrainOptions plain{
      .data = {data.path},
      .schema = {.label = "1", .header = false, .hash_rows = (settings.checkpoint_mib << 20) / kRowBytes},
      .model = models::ModelType::FM,
      .dim = kDim,
      .epochs = 1,
      .threads = std::max(1, settings.threads),
      .out = model.path,
      .cache = cache.path};
  // Parsing would hide some of the cost.
  models::train(plain);
  plain.epochs = settings.saving.epochs;
  models::TrainOptions saved = plain;
  saved.checkpoint_seconds = settings.saving.seconds;
  saved.out = saved_model.path;
  const std::array options{plain, saved};
  const std::array mebibytes{peak_mebibytes(plain), peak_mebibytes(saved)};
  std::array<TimedRuns, 2> runs;
  for (int round = 0; round < settings.saving.rounds; ++round) {
    for (const models::TrainOptions& one : options) std::filesystem::remove(one.out);
    Turns turns;
    const auto run = [&](int kind) {
      runs[kind].add(options[kind], turns, (kind + round) % 2, settings.saving.seconds);
    };
    std::future<void> other = std::async(std::launch::async, run, 1);
    run(0);
    other.get();
  }
  std::filesystem::remove_all(cache.path);
  const auto line_of = [&](const char* name, int kind) {
    std::vector<double> ratios(settings.saving.rounds);
    std::ranges::transform(runs[kind].seconds, runs[0].seconds, ratios.begin(), std::divides());
    return Line{{"saves", name},
                {"seconds", median(runs[kind].seconds)},
                {"ratio", median(ratios)},
                {"worst_ratio", std::ranges::max(ratios)},
                {"usual_step_ms", median(runs[kind].steps)},
                {"longest_step_ms", std::ranges::max(runs[kind].steps)},
                {"peak_mib", mebibytes[kind]}};
  };
  return {line_of("last", 0), line_of("all the time", 1)};
}

}  // namespace lacuna::bench

#include <lacuna/lacuna.h>

#include <algorithm>
#include <fstream>

#include "tools/bench/benchmarks.h"
#include "tools/bench/peak_memory.h"
#include "tools/bench/temporary_file.h"
#include "tools/click_log/rows.h"

namespace lacuna::bench {
namespace {

struct TimedRuns {
  using Clock = std::chrono::steady_clock;

  void add(const models::TrainOptions& options) {
    std::filesystem::remove(options.out);
    const PeakMemory memory;
    Clock::time_point last;
    int64_t taken = 0;
    std::vector<double> steps;
    const auto time_step = [&](const models::Progress& progress) {
      const Clock::time_point now = Clock::now();
      // The first two steps make the weights and plan the memory, and each epoch starts with a shuffle.
      if (progress.rows_done > 0 && ++taken > 2 && last != Clock::time_point())
        steps.push_back(std::chrono::duration<double, std::milli>(now - last).count());
      last = progress.rows_done > 0 ? now : Clock::time_point();
    };
    seconds.push_back(models::train(options, {.on_progress = time_step}).seconds);
    mebibytes.push_back(memory.mebibytes());
    usual_step.push_back(median(steps));
    longest_step = std::max(longest_step, std::ranges::max(steps));
  }

  std::vector<double> seconds, mebibytes, usual_step;
  double longest_step = 0;
};

}  // namespace

std::vector<Line> saving(const Settings& settings) {
  constexpr int64_t kDim = 16, kRowBytes = 2 * (kDim + 1) * sizeof(float);
  const TemporaryFile data("rows.tsv"), model("model"), cache("cache");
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
  TimedRuns without, with;
  for (int round = 0; round < settings.saving.rounds; ++round) {
    if (round % 2 == 0) without.add(plain);
    with.add(saved);
    if (round % 2 != 0) without.add(plain);
  }
  std::filesystem::remove_all(cache.path);
  const auto line_of = [&](const char* name, const TimedRuns& runs) {
    return Line{{"saves", name},
                {"seconds", median(runs.seconds)},
                {"ratio", median(runs.seconds) / median(without.seconds)},
                {"usual_step_ms", median(runs.usual_step)},
                {"longest_step_ms", runs.longest_step},
                {"peak_mib", median(runs.mebibytes)}};
  };
  return {line_of("last", without), line_of("all the time", with)};
}

}  // namespace lacuna::bench

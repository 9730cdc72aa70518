// Keyed tables beside fixed ones and as they grow, and a delta beside a full save.
#include <lacuna/lacuna.h>

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>

#include "graph/random.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/peak_memory.h"
#include "tools/bench/temporary_file.h"
#include "tools/bench/workloads.h"

namespace lacuna::bench {
namespace {

constexpr int64_t kKeysInStep = 4096;

/// Trains the rows that are numbered [first, end), in one step. A keyed table gets keys that look random.
void train_rows(const Step& step, const Table& table, const Ids& ids, int64_t first, int64_t end, int64_t stride = 1) {
  std::vector<int64_t> rows;
  for (int64_t row = first; row < end; row += stride)
    rows.push_back(table.is_keyed() ? static_cast<int64_t>(detail::mix(row)) : row);
  step({{ids, rows}});
}

Line measure_delta(bool is_keyed, const Settings& settings) {
  constexpr int64_t kRows = 1'000'000, kDeltaWidth = 64;
  constexpr int kDeltaRounds = 3;
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = is_keyed ? graph.keyed_table("table", kDeltaWidth, init::uniform(-1, 1))
                               : graph.table("table", kRows, kDeltaWidth, init::uniform(-1, 1));
  Runtime runtime(graph, {.threads = settings.threads});
  const Step step = runtime.compile({}, optim::Adagrad().minimize(sum(square(lookup(table, ids)))));
  for (int64_t first = 0; first < kRows; first += kKeysInStep)
    train_rows(step, table, ids, first, std::min(kRows, first + kKeysInStep));
  std::vector<double> full_times, delta_times;
  double share = 0;
  for (int round = 0; round < kDeltaRounds; ++round) {
    const TemporaryFile full("full"), delta("delta");
    full_times.push_back(milliseconds([&] { io::save_checkpoint(runtime, full.path); }));
    train_rows(step, table, ids, round, kRows, 100);
    delta_times.push_back(milliseconds([&] { io::save_delta(runtime, delta.path); }));
    share = static_cast<double>(std::filesystem::file_size(delta.path)) /
            static_cast<double>(std::filesystem::file_size(full.path));
  }
  return {{"table", is_keyed ? "keyed" : "fixed"},
          {"full_ms", median(full_times)},
          {"delta_ms", median(delta_times)},
          {"time_percent", 100 * median(delta_times) / median(full_times)},
          {"bytes_percent", 100 * share}};
}

}  // namespace

std::vector<Line> keyed_steps(const Settings& settings) {
  constexpr int kKeyedTurns = 15;
  std::vector<Line> lines;
  for (const Recipe& recipe : recipes()) {
    if (std::ranges::count(settings.keyed.workloads, recipe.name) == 0) continue;
    std::deque<Problem> problems;
    std::vector<Step> steps;
    for (const bool is_keyed : {false, true}) {
      Problem& work = problems.emplace_back(StepSettings{.keyed = is_keyed}, recipe.batch_size);
      const Dense loss = recipe.loss(work);
      steps.push_back(
          Runtime(work.graph, {.threads = settings.threads}).compile({loss}, optim::Adagrad().minimize(loss)));
      for (const std::vector<Feed>& batch : work.batches) steps.back()(batch);
    }
    std::array<std::vector<double>, 3> medians;
    for (int turn = 0; turn < kKeyedTurns; ++turn) {
      for (size_t kind = 0; kind < steps.size(); ++kind) {
        std::vector<double> times;
        for (const std::vector<Feed>& batch : problems[kind].batches)
          times.push_back(milliseconds([&] { steps[kind](batch); }));
        medians[kind].push_back(median(times));
      }
      medians[2].push_back(medians[1].back() / medians[0].back());
    }
    lines.push_back({{"workload", recipe.name},
                     {"fixed_ms", median(medians[0])},
                     {"keyed_ms", median(medians[1])},
                     {"ratio", median(medians[2])}});
  }
  return lines;
}

std::vector<Line> growth(const Settings& settings) {
  const int64_t rows = settings.keyed.rows, width = settings.keyed.width;
  const bool expires = settings.keyed.expires;
  const int64_t steps = (rows + kKeysInStep - 1) / kKeysInStep;
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.keyed_table("table", width, init::normal(0.05),
                                        {.forget_after = expires ? std::optional(steps) : std::nullopt});
  Runtime runtime(graph, {.threads = settings.threads});
  const Step step = runtime.compile({}, optim::Sgd().minimize(sum(square(lookup(table, ids)))));
  std::vector<double> times(expires ? steps + steps / 4 : steps);
  const PeakMemory memory;
  double most_overhead = 0;
  for (int64_t i = 0; i < std::ssize(times); ++i) {
    times[i] = milliseconds([&] { train_rows(step, table, ids, i * kKeysInStep, (i + 1) * kKeysInStep); });
    // In a small table, the step's own memory would count for too much.
    if (i < steps / 10 || (i % 100 != 0 && i + 1 < std::ssize(times))) continue;
    const double bytes_in_row = memory.mebibytes() * (1 << 20) / static_cast<double>(runtime.row_count(table));
    most_overhead = std::max(most_overhead, bytes_in_row - static_cast<double>(width * sizeof(float)));
  }
  // The first step plans the step's memory.
  const double slowest = *std::max_element(times.begin() + (steps > 1 ? 1 : 0), times.end());
  return {{{"rows", runtime.row_count(table)},
           {"median_ms", median(times)},
           {"slowest_over_median", slowest / median(times)},
           {"peak_mib", memory.mebibytes()},
           {"most_extra_bytes_a_row", most_overhead}}};
}

std::vector<Line> delta(const Settings& settings) {
  return {measure_delta(false, settings), measure_delta(true, settings)};
}

}  // namespace lacuna::bench

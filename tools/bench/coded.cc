// Ye and Abbe's experiment: full-batch logistic regression on all pairs of columns, with injected delays.
#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <algorithm>
#include <functional>
#include <thread>

#include "graph/random.h"

#include "tools/bench/benchmarks.h"

namespace lacuna::bench {
namespace {

struct Experiment {
  int64_t features = 0;
  int64_t weights = 0;
  io::Batch train{};
  io::Batch test{};
};

/// As in the paper, the features come from all rows, and a fifth is held out.
Experiment read_experiment(const CodedSettings& settings) {
  const io::Dataset data({settings.data}, {.label = settings.label, .cross = true, .threads = 1});
  if (data.schema().has_bags()) throw Error(settings.data + ": this benchmark takes delimited text");
  Experiment experiment{data.schema().ids_per_example(), data.schema().table_rows()};
  for (const bool is_test : {false, true}) {
    io::Epoch all(data.size(), {.batch_size = data.size(), .shuffle = false, .keep = [=](int64_t row) {
                                  return (row % 5 == 4) == is_test;
                                }});
    if (!all.next()) throw Error(settings.data + ": there are too few rows");
    data.gather(all.rows(), is_test ? experiment.test : experiment.train);
  }
  return experiment;
}

struct Trial {
  /// Allreduce without it.
  std::optional<distributed::CodedOptions> code{};
  bool sparse = false;
  bool delayed = true;
};

struct Measurement {
  Trial trial;
  double seconds = 0;
  double auc = 0;
  int64_t bytes_received = 0;
};

/// A penalty on the whole table makes its gradient dense. Weight decay does much the same, and leaves it sparse.
struct Regression {
  Regression(const Experiment& experiment, bool is_sparse, int threads,
             const std::function<Strategy(const Table&)>& strategy)
      : data(experiment), runtime(graph, {.threads = threads}) {
    constexpr double kL2 = 1e-5;
    Dense loss = logistic_loss(logits, labels);
    if (!is_sparse) loss = loss + kL2 / 2 * sum(square(as_dense(weights)));
    optim::Momentum optimizer(
        {.learning_rate = 1, .momentum = 0.95, .nesterov = true, .weight_decay = is_sparse ? kL2 : 0});
    runtime.use(strategy(weights));
    step = runtime.compile({loss}, optimizer.minimize(loss));
  }

  Result train() const { return (*step)({{ids, data.train.ids}, {labels, data.train.labels}}); }
  double test_auc() {
    return metrics::auc(runtime.compile({logits})({{ids, data.test.ids}}).tensor(logits).values, data.test.labels);
  }

  const Experiment& data;
  Graph graph;
  Ids ids = graph.ids("ids", {data.features});
  Dense labels = graph.input("labels");
  Table weights = graph.table("weights", data.weights, 1, init::zeros());
  Dense logits = sum(reshape(lookup(weights, ids), ids.shape()), 1);
  Runtime runtime;
  std::optional<Step> step;
};

/// Which of so many ranks is delayed in a step.
int victim_in(int step, int ranks) {
  return static_cast<int>(detail::RandomStream(1, "delayed worker").bits(step) % ranks);
}

void delay(const Settings& settings) {
  std::this_thread::sleep_for(std::chrono::milliseconds(settings.coded.delay_ms));
}

Measurement run_trial(const distributed::World& world, const Experiment& data, const Settings& settings,
                      const Trial& trial) {
  Regression model(data, trial.sparse, settings.threads, [&](const Table& /*weights*/) {
    return trial.code ? distributed::coded(world, *trial.code) : distributed::allreduce(world);
  });
  world.barrier();
  const int64_t received = world.statistics().bytes_received;
  const double ms = milliseconds([&] {
    for (int i = 0; i < settings.coded.steps; ++i) {
      if (trial.delayed && world.rank() == 1 + victim_in(i, world.size() - 1)) delay(settings);
      model.train();
    }
  });
  if (world.rank() != 0) return {trial};
  return {trial, ms / 1000, model.test_auc(), world.statistics().bytes_received - received};
}

int reduction_of(const Measurement& measured) { return measured.trial.code ? measured.trial.code->reduction : 0; }

std::vector<Line> lines_of(const std::vector<Measurement>& all, size_t swept, int steps) {
  double best_repetition = all.front().seconds;
  for (const Measurement& measured : std::span(all).first(swept)) {
    if (reduction_of(measured) == 1) best_repetition = std::min(best_repetition, measured.seconds);
  }
  std::vector<Line> lines;
  for (const auto& [trial, seconds, auc, bytes_received] : all) {
    const distributed::CodedOptions code = trial.code.value_or(distributed::CodedOptions{});
    const int64_t load = code.stragglers + code.reduction;
    lines.push_back({{"method", !trial.code ? "allreduce"
                                : load == 1 ? "uncoded"
                                            : "coded"},
                     {"d", load},
                     {"s", int64_t{code.stragglers}},
                     {"m", int64_t{code.reduction}},
                     {"messages", trial.sparse ? "sparse" : "dense"},
                     {"delays", trial.delayed ? "injected" : "none"},
                     {"seconds", seconds},
                     {"step_ms", 1000 * seconds / steps},
                     {"kb_to_rank_0", bytes_received / steps / 1000},
                     {"saved_on_uncoded", 1 - seconds / all.front().seconds},
                     {"saved_on_best_m1", 1 - seconds / best_repetition},
                     {"test_auc", auc}});
  }
  return lines;
}

std::vector<Line> with_coordinator(const distributed::World& world, const Experiment& data, const Settings& settings) {
  const int workers = world.size() - 1;
  std::vector<Measurement> all;
  const auto measure = [&](const Trial& trial) {
    all.push_back(run_trial(world, data, settings, trial));
    if (world.rank() == 0) fmt::print(stderr, "run {}: {:.1f} s\n", all.size(), all.back().seconds);
  };
  measure({distributed::CodedOptions{}});
  for (int load = 2; load <= std::min(workers, settings.coded.most_load); ++load) {
    for (int stragglers = 1; stragglers < load; ++stragglers)
      measure({{{.stragglers = stragglers, .reduction = load - stragglers}}});
  }
  const size_t swept = all.size();
  const auto fastest = std::ranges::min_element(all, {}, &Measurement::seconds) - all.begin();
  const distributed::CodedOptions best =
      *all[static_cast<size_t>(world.broadcast(static_cast<double>(fastest)))].trial.code;
  // The fastest is run once more, since the least of many noisy times flatters it.
  for (const bool delayed : {true, false}) {
    for (const bool sparse : {false, true}) {
      if (sparse || !delayed) measure({distributed::CodedOptions{}, sparse, delayed});
      measure({best, sparse, delayed});
      measure({std::nullopt, sparse, delayed});
    }
  }
  return world.rank() == 0 ? lines_of(all, swept, settings.coded.steps) : std::vector<Line>{};
}

constexpr distributed::GroupOptions kGroups{.stragglers = 1, .reduction = 2};

struct GroupTrial {
  bool is_grouped = false;
  bool is_sharded = false;
  /// "any rank", drawn anew for each step, "rank 0" or "none".
  std::string delayed;
};

/// The time runs until the last process has finished. `on_allreduce` is that of plain allreduce, once it is known.
Line run_group_trial(const distributed::World& world, const Experiment& data, const Settings& settings,
                     const GroupTrial& trial, std::optional<double>& on_allreduce) {
  const distributed::World ranks = trial.is_grouped ? world.grouped(kGroups) : world;
  Regression model(data, trial.is_sharded, settings.threads, [&](const Table& weights) {
    return trial.is_sharded ? distributed::sharded(ranks, {.sharded = {weights}}) : distributed::allreduce(ranks);
  });
  world.barrier();
  const distributed::Statistics before = world.statistics();
  float skipped = 0;
  const double ms = milliseconds([&] {
    for (int i = 0; i < settings.coded.steps; ++i) {
      const bool was_skipped = model.train().skipped();
      skipped += was_skipped ? 1 : 0;
      // A rank that is always delayed is one that computes slowly, and a step that it skips computes nothing.
      if (trial.delayed == "rank 0" ? world.rank() == 0 && !was_skipped
                                    : trial.delayed != "none" && world.rank() == victim_in(i, world.size()))
        delay(settings);
    }
    world.barrier();
  });
  const distributed::Statistics after = world.statistics();
  const auto bytes =
      static_cast<float>(after.bytes_sent - before.bytes_sent + after.bytes_received - before.bytes_received);
  const double auc = model.test_auc();
  const auto most = [&](float own) { return static_cast<int64_t>(std::ranges::max(world.all_gather({&own, 1}))); };
  if (!on_allreduce) on_allreduce = ms;
  return {{"method", trial.is_grouped   ? "groups"
                     : trial.is_sharded ? "sharded"
                                        : "allreduce"},
          {"table", trial.is_sharded ? "sharded" : "replicated"},
          {"delays", trial.delayed},
          {"seconds", ms / 1000},
          {"step_ms", ms / settings.coded.steps},
          {"share_of_allreduce", ms / *on_allreduce},
          {"kb_of_busiest", most(bytes) / settings.coded.steps / 1000},
          {"most_skipped", most(skipped)},
          {"test_auc", auc}};
}

std::vector<Line> in_groups(const distributed::World& world, const Experiment& data, const Settings& settings) {
  std::vector<Line> lines;
  for (const char* delayed : {"any rank", "rank 0", "none"}) {
    std::optional<double> on_allreduce;
    for (const bool is_sharded : {false, true}) {
      for (const bool is_grouped : {false, true})
        lines.push_back(run_group_trial(world, data, settings, {is_grouped, is_sharded, delayed}, on_allreduce));
    }
  }
  return lines;
}

}  // namespace

std::vector<Line> coded(const Settings& settings) {
  const distributed::World world;
  if (world.size() < 3) throw Error("this benchmark needs several workers: mpirun -np 12 lacuna-bench coded FILE.csv");
  const Experiment data = read_experiment(settings.coded);
  // The groups go first, since a World keeps its coordinator for good.
  const std::vector<Line> of_groups =
      settings.coded.only != "coordinator" ? in_groups(world, data, settings) : std::vector<Line>();
  std::vector<Line> lines =
      settings.coded.only != "groups" ? with_coordinator(world, data, settings) : std::vector<Line>();
  if (world.rank() == 0) lines.insert(lines.end(), of_groups.begin(), of_groups.end());
  return lines;
}

}  // namespace lacuna::bench

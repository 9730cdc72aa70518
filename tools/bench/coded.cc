// Ye and Abbe's experiment: full-batch logistic regression on all pairs of columns, with injected delays.
#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <algorithm>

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

Measurement run_trial(const distributed::World& world, const Experiment& data, const Settings& settings,
                      const Trial& trial) {
  Graph graph;
  const Ids ids = graph.ids("ids", {data.features});
  const Dense labels = graph.input("labels");
  const Table weights = graph.table("weights", data.weights, 1, init::zeros());
  const Dense logits = sum(reshape(lookup(weights, ids), ids.shape()), 1);
  // A penalty on the whole table makes its gradient dense. Weight decay does much the same, and leaves it sparse.
  constexpr double kL2 = 1e-5;
  Dense loss = logistic_loss(logits, labels);
  if (!trial.sparse) loss = loss + kL2 / 2 * sum(square(as_dense(weights)));
  optim::Momentum optimizer(
      {.learning_rate = 1, .momentum = 0.95, .nesterov = true, .weight_decay = trial.sparse ? kL2 : 0});

  Runtime runtime(graph, {.threads = settings.threads});
  runtime.use(trial.code ? distributed::coded(world, *trial.code) : distributed::allreduce(world));
  const Step step = runtime.compile({loss}, optimizer.minimize(loss));
  const detail::RandomStream victims(1, "delayed worker");
  const int workers = world.size() - 1;
  world.barrier();
  const int64_t received = world.statistics().bytes_received;
  const double ms = milliseconds([&] {
    for (int i = 0; i < settings.coded.steps; ++i) {
      if (trial.delayed && world.rank() == 1 + static_cast<int>(victims.bits(i) % workers))
        std::this_thread::sleep_for(std::chrono::milliseconds(settings.coded.delay_ms));
      step({{ids, data.train.ids}, {labels, data.train.labels}});
    }
  });
  if (world.rank() != 0) return {trial};
  const Tensor<float> scores = runtime.compile({logits})({{ids, data.test.ids}}).tensor(logits);
  return {trial, ms / 1000, metrics::auc(scores.values, data.test.labels),
          world.statistics().bytes_received - received};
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

}  // namespace

std::vector<Line> coded(const Settings& settings) {
  const distributed::World world;
  const int workers = world.size() - 1;
  if (workers < 2) throw Error("this benchmark needs several workers: mpirun -np 11 lacuna-bench coded FILE.csv");
  const Experiment data = read_experiment(settings.coded);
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

}  // namespace lacuna::bench

// One training step of each workload.
#include <lacuna/lacuna.h>

#include <algorithm>
#include <functional>
#include <map>
#include <thread>

#include "tools/bench/peak_memory.h"
#include "tools/bench/workloads.h"

namespace lacuna::bench {
namespace {

constexpr int kCycles = 4;

struct OptimizerRecipe {
  /// The floats that it keeps for each weight, itself included.
  int copies;
  std::function<optim::Optimizer()> make;
};

const std::map<std::string, OptimizerRecipe>& optimizers() {
  static const std::map<std::string, OptimizerRecipe> all{
      {"adagrad", {2, [] { return optim::Adagrad({.learning_rate = 0.05, .initial_accumulator = 0.1}); }}},
      {"ftrl", {3, [] { return optim::Ftrl(); }}},
      {"lazy_adam", {3, [] { return optim::LazyAdam(); }}},
      {"momentum", {2, [] { return optim::Momentum(); }}},
      {"row_wise_adagrad", {1, [] { return optim::RowWiseAdagrad(); }}},
      {"sgd", {1, [] { return optim::Sgd(); }}}};
  return all;
}

double model_mebibytes(const Problem& work, int copies) {
  double floats = 0;
  for (const Value& variable : work.graph.variables()) {
    double count = variable.is<Table>() ? static_cast<double>(work.rows_of(variable.as<Table>())) : 1;
    for (const Dim& dim : variable.shape()) count *= static_cast<double>(dim.value());
    const bool is_halved = variable.is<Table>() && variable.as<Table>().precision() == Table::Precision::BFLOAT16;
    floats += count * (copies - (is_halved ? 0.5 : 0));
  }
  return floats * sizeof(float) / (1 << 20);
}

Line measure_steps(const Recipe& recipe, const Settings& settings) {
  Problem work(settings.step, recipe.batch_size);
  const Dense loss = recipe.loss(work);
  const OptimizerRecipe& optimizer = optimizers().at(settings.step.optimizer);
  const double model = model_mebibytes(work, optimizer.copies);
  // The peak is counted from here, where the batches are ready and no weight exists.
  const PeakMemory memory;

  const int threads = settings.threads > 0 ? settings.threads : static_cast<int>(std::thread::hardware_concurrency());
  Runtime runtime(work.graph,
                  {.threads = threads, .fuse = settings.step.fuse, .bfloat16_products = settings.step.bfloat16});
  const Step step = runtime.compile({loss}, optimizer.make().minimize(loss));
  if (settings.step.dump) std::fputs(to_text(step.graph()).c_str(), stderr);
  std::vector<double> times;
  float last_loss = 0;
  for (int i = 0; i < kCycles * kBatches; ++i) {
    const double time = milliseconds([&] { last_loss = step(work.batches[i % kBatches]).scalar(loss); });
    if (i >= kBatches) times.push_back(time);
  }
  const double peak = memory.mebibytes();
  if (!settings.step.trace.empty() || settings.step.profile) {
    const Profile profile(runtime, {.steps = kBatches});
    for (const std::vector<Feed>& batch : work.batches) step(batch);
    if (!settings.step.trace.empty()) io::save_trace(profile, settings.step.trace);
    if (settings.step.profile) std::fputs(profile.describe(20).c_str(), stderr);
  }
  // One interrupt can double a step's critical path, so there are many profiles. Each needs two steps.
  std::vector<double> parallelism;
  for (int i = 0; i < kBatches; i += 2) {
    const Profile profile(runtime);
    step(work.batches[i]);
    step(work.batches[i + 1]);
    parallelism.push_back(profile.parallelism().work_seconds / profile.parallelism().critical_path_seconds);
  }
  return {{"workload", recipe.name},  {"threads", int64_t{threads}},
          {"step_ms", median(times)}, {"work_over_path", median(parallelism)},
          {"loss", last_loss},        {"nodes", std::ranges::count(to_text(step.graph()), '\n')},
          {"model_mib", model},       {"peak_over_model", peak / model}};
}

}  // namespace

std::vector<std::string> step_workloads() {
  std::vector<std::string> names(recipes().size());
  std::ranges::transform(recipes(), names.begin(), &Recipe::name);
  return names;
}

std::vector<std::string> step_optimizers() {
  std::vector<std::string> names(optimizers().size());
  std::ranges::transform(optimizers(), names.begin(), [](const auto& named) { return named.first; });
  return names;
}

std::vector<Line> step(const Settings& settings) {
  std::vector<Line> lines;
  for (const Recipe& recipe : recipes()) {
    if (std::ranges::count(settings.step.workloads, recipe.name) > 0) lines.push_back(measure_steps(recipe, settings));
  }
  return lines;
}

}  // namespace lacuna::bench

// One training step of four typical models, through the public interface alone.
#include <lacuna/lacuna.h>
#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <thread>

#include "tools/bench/benchmarks.h"

namespace lacuna::bench {
namespace {

constexpr int kBatches = 64;
constexpr int kCycles = 4;

/// Declares a model's feeds and tables, and makes its batches as it goes.
class Problem {
 public:
  Problem(const StepSettings& settings, int64_t batch_size)
      : settings_(settings), batch_size_(batch_size * settings.times_batch) {}

  Table table(const std::string& name, int64_t rows, int64_t width) {
    return graph.table(name, rows * settings_.times_rows, settings_.width.value_or(width), init::normal(0.05));
  }

  /// Drawn by a Zipf law. With several `fields`, each of an example's ids has a stretch of the table to itself.
  Ids ids(const std::string& name, const Table& table, const Shape& shape = {}, int64_t fields = 1) {
    Ids feed = graph.ids(name, shape);
    const int64_t rows = table.rows() / fields;
    for (std::vector<Feed>& batch : batches) {
      std::vector<int64_t> values(batch_size_ * (shape.empty() ? 1 : shape[0].value()));
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        const auto rank = static_cast<int64_t>(std::pow(rows, std::uniform_real_distribution()(random_))) - 1;
        values[i] = rank * 2654435761 % rows + i % fields * rows;
      }
      batch.emplace_back(feed, std::move(values));
    }
    return feed;
  }

  Dense labels() { return floats(graph.input("labels"), 1, std::bernoulli_distribution(0.25)); }
  Dense numbers(int64_t count) {
    return floats(graph.input("numbers", {count}), count, std::normal_distribution<float>());
  }
  int64_t times_tables() const { return settings_.times_tables; }

  Graph graph;
  std::vector<std::vector<Feed>> batches{kBatches};

 private:
  template <class Distribution>
  Dense floats(Dense feed, int64_t count, Distribution distribution) {
    for (std::vector<Feed>& batch : batches) {
      std::vector<float> values(batch_size_ * count);
      std::ranges::generate(values, [&] { return distribution(random_); });
      batch.emplace_back(feed, std::move(values));
    }
    return feed;
  }

  StepSettings settings_;
  int64_t batch_size_;
  std::mt19937_64 random_{1};
};

Dense logit_of(Dense x) { return reshape(dense("logit", x, 1), {-1}); }

Dense linear(Problem& work) {
  const Table weights = work.table("weights", 1 << 22, 1);
  return logistic_loss(sum(sum(lookup(weights, work.ids("ids", weights, {39})), 1), 1), work.labels());
}

Dense matrix_factorization(Problem& work) {
  const Table users = work.table("users", 1'000'000, 64);
  const Table items = work.table("items", 100'000, 64);
  return squared_loss(dot(lookup(users, work.ids("user", users)), lookup(items, work.ids("item", items))),
                      work.labels());
}

Dense bags(Problem& work) {
  const Table words = work.table("words", 1'000'000, 64);
  return logistic_loss(logit_of(mean(lookup(words, work.ids("ids", words, {32})), 1)), work.labels());
}

Dense perceptron_loss(Problem& work, std::vector<Dense> features) {
  features.push_back(work.numbers(13));
  const Dense hidden = dense("first", concat(features, 1), 256, {Activation::RELU});
  return logistic_loss(logit_of(dense("second", hidden, 128, {Activation::RELU})), work.labels());
}

/// The 26 fields share one table, as they do in the peers' programs.
Dense deep(Problem& work) {
  const Table fields = work.table("fields", 2'600'000, 16);
  return perceptron_loss(work, {reshape(lookup(fields, work.ids("ids", fields, {26}, 26)), {Dim::batch(), -1})});
}

Dense deep_with_many_tables(Problem& work) {
  std::vector<Dense> features(26 * work.times_tables());
  for (size_t i = 0; i < features.size(); ++i) {
    const Table table = work.table("table_" + std::to_string(i), 100'000, 16);
    features[i] = lookup(table, work.ids("field_" + std::to_string(i), table));
  }
  return perceptron_loss(work, features);
}

struct Recipe {
  const char* name;
  int64_t batch_size;
  Dense (*loss)(Problem&);
};

constexpr std::array<Recipe, 6> kRecipes{{{"linear", 1024, linear},
                                          {"mf", 4096, matrix_factorization},
                                          {"bags", 1024, bags},
                                          {"deep", 1024, deep},
                                          {"tables", 1024, deep_with_many_tables},
                                          {"tiny", 1, matrix_factorization}}};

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

double status_mebibytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kibibytes;
  }
  return kibibytes / 1024;
}

double weight_mebibytes(const Graph& graph) {
  double weights = 0;
  for (const Value& variable : graph.variables()) {
    double count = variable.is<Table>() ? static_cast<double>(variable.as<Table>().rows()) : 1;
    for (const Dim& dim : variable.shape()) count *= static_cast<double>(dim.value());
    weights += count;
  }
  return weights * sizeof(float) / (1 << 20);
}

Line measure_steps(const Recipe& recipe, const Settings& settings) {
  Problem work(settings.step, recipe.batch_size);
  const Dense loss = recipe.loss(work);
  const OptimizerRecipe& optimizer = optimizers().at(settings.step.optimizer);
  const double model = weight_mebibytes(work.graph) * optimizer.copies;
  // The peak is counted from here, where the batches are ready and no weight exists.
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
  const double before = status_mebibytes("VmRSS:");

  const int threads = settings.threads > 0 ? settings.threads : static_cast<int>(std::thread::hardware_concurrency());
  Runtime runtime(work.graph, {.threads = threads, .fuse = settings.step.fuse});
  const Step step = runtime.compile({loss}, optimizer.make().minimize(loss));
  if (settings.step.dump) std::fputs(to_text(step.graph()).c_str(), stderr);
  std::vector<double> times;
  float last_loss = 0;
  for (int i = 0; i < kCycles * kBatches; ++i) {
    const double time = milliseconds([&] { last_loss = step(work.batches[i % kBatches]).scalar(loss); });
    if (i >= kBatches) times.push_back(time);
  }
  return {{"workload", recipe.name},
          {"threads", int64_t{threads}},
          {"step_ms", median(times)},
          {"loss", last_loss},
          {"nodes", std::ranges::count(to_text(step.graph()), '\n')},
          {"model_mib", model},
          {"peak_over_model", (status_mebibytes("VmHWM:") - before) / model}};
}

}  // namespace

std::vector<std::string> step_workloads() {
  std::vector<std::string> names(kRecipes.size());
  std::ranges::transform(kRecipes, names.begin(), &Recipe::name);
  return names;
}

std::vector<std::string> step_optimizers() {
  std::vector<std::string> names(optimizers().size());
  std::ranges::transform(optimizers(), names.begin(), [](const auto& named) { return named.first; });
  return names;
}

std::vector<Line> step(const Settings& settings) {
  std::vector<Line> lines;
  for (const Recipe& recipe : kRecipes) {
    if (std::ranges::count(settings.step.workloads, recipe.name) > 0) lines.push_back(measure_steps(recipe, settings));
  }
  return lines;
}

}  // namespace lacuna::bench

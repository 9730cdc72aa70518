// A model with every kind of variable, which is large enough to be saved by deltas.
#pragma once

#include "tests/io/keyed_model.h"

namespace lacuna::test {

/// A step's batch depends only on the step count.
struct LargeModel {
  static constexpr int64_t kBatch = 60;
  struct Options {
    Table::KeyOptions keys{.admit_after = 2, .forget_after = 5};
    Table::Precision precision = Table::Precision::FLOAT32;
    int64_t width = 8;
    int64_t rows = 15'001;
    bool moves_all_rows = false;
    int threads = 1;
  };

  explicit LargeModel(const Options& options, const std::optional<Strategy>& strategy = {})
      : fixed(graph.table("fixed", options.rows, options.width, init::normal(1), {.precision = options.precision})),
        keyed(graph.keyed_table("keyed", 2, init::normal(1), options.keys)),
        runtime(graph, {.threads = options.threads}) {
    if (strategy) runtime.use(*strategy);
    const Dense bias = graph.parameter("bias", {options.width}, init::normal(1));
    const Dense of_fixed = sum(square(lookup(fixed, rows) + bias)), of_keyed = sum(square(lookup(keyed, keys)));
    const Update update = options.moves_all_rows ? optim::Adam({.update_all_rows = true}).minimize(of_fixed)
                                                 : optim::LazyAdam().minimize(of_fixed + of_keyed);
    step = runtime.compile({of_fixed + of_keyed}, update);
  }
  LargeModel(const LargeModel&) = delete;
  LargeModel& operator=(const LargeModel&) = delete;

  /// Returns true if the last step was skipped.
  bool train(int steps) {
    bool was_skipped = false;
    for (; steps > 0; --steps) {
      std::mt19937 random(runtime.step_count());
      const Ints some_rows = random_ids(kBatch, fixed.rows(), random);
      was_skipped = step({{rows, some_rows}, {keys, drifting_keys(kBatch, runtime.step_count(), random)}}).skipped();
    }
    return was_skipped;
  }
  std::string bytes() const {
    io::save_checkpoint(runtime, "bytes");
    std::string saved = read_file("bytes");
    std::filesystem::remove("bytes");
    return saved;
  }

  Graph graph;
  Ids rows = graph.ids("rows");
  Ids keys = graph.ids("keys");
  Table fixed;
  Table keyed;
  Runtime runtime;
  std::function<Result(const std::vector<Feed>&)> step;
};

}  // namespace lacuna::test

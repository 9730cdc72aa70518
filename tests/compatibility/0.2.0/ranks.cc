// On 3 ranks: loads the sharded checkpoints and deltas in stored/ under each strategy, and trains on. `ranks save` made
// them.
#include <lacuna/lacuna.h>

#include "../0.1.0/print.h"

using namespace lacuna;
using namespace lacuna::distributed;

namespace {

struct Run {
  /// With a keyed table, the files are of version 3.
  std::string name;
  bool saves = false;
  bool feeds_shares = false;
};

void train(const World& world, const Strategy& strategy, const Run& run) {
  const bool is_keyed = run.name == "sharded_keys";
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.table("table", 7, 2, init::normal(0.5));
  const Table other = is_keyed ? graph.keyed_table("keyed", 2, init::normal(0.5), {.admit_after = 2})
                               : graph.table("narrow", 7, 2, init::normal(0.5),
                                             {.trainable = false, .precision = Table::Precision::BFLOAT16});
  const Dense loss = mean(square(dense("layer", lookup(table, ids) + lookup(other, ids), 2) - 1));
  const Update update = optim::Adagrad({.learning_rate = 0.2, .initial_accumulator = 0.1}).minimize(loss);
  Runtime runtime(graph, {.seed = run.saves ? 1U : 0U});
  runtime.use(strategy);
  const Step step = runtime.compile({loss}, update);
  const auto run_steps = [&](int64_t first) {
    for (int64_t id = first; id < first + 2; ++id) {
      const std::vector<int64_t> batch{6, first, id}, share{batch[world.rank()]};
      step({{ids, run.feeds_shares ? share : batch}});
    }
  };
  const std::string path = "stored/" + run.name;
  if (run.saves) run_steps(0);
  run.saves ? io::save_checkpoint(runtime, path + ".checkpoint") : io::load_checkpoint(runtime, path + ".checkpoint");
  if (run.saves) run_steps(2);
  run.saves ? io::save_delta(runtime, path + ".day_1") : io::load_delta(runtime, path + ".day_1");
  run_steps(3);
  for (const Table& one : {table, other}) {
    const std::vector<float> rows = runtime.read_rows(one).values;
    if (world.is_writer()) print(run.name, rows);
  }
}

}  // namespace

int main(int argc, char** /*argv*/) {
  const World world;
  for (const std::string name : {"sharded_rows", "sharded_keys"}) {
    train(world, sharded(world, {.min_bytes = 0}), {.name = name, .saves = argc > 1});
    train(world, sharded(world, {.batches = Batches::SHARES, .min_bytes = 0, .lookups = Lookups::POOL_AT_OWNER}),
          {.name = name, .feeds_shares = true});
    train(world, allreduce(world), {.name = name});
  }
  const io::Dataset data({"data/clicks.csv"}, {.label = "click", .split_among = world, .guess_by_value = true});
  const std::vector<float> ranks = world.all_gather(std::vector{static_cast<float>(launched_rank())});
  if (world.is_writer()) print("ranks", ranks);
  if (world.is_writer()) print("rows", static_cast<double>(data.size()));

  // With no stragglers, no member can be left behind or take over the printing.
  const World group = world.grouped({.stragglers = 0, .reduction = 3});
  train(group, sharded(group, {.min_bytes = 0}), {.name = "sharded_keys"});
}

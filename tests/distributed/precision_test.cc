// Tables in bfloat16 and int8 on several ranks.
#include "io/checkpoint/archive.h"
#include "tests/distributed/models.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using NarrowTablesOnRanks = InScratchFolder;

/// The gradients are whole numbers, so their sums do not depend on the ranks, and only the rounding could.
struct NarrowModel {
  static constexpr int64_t kRows = 41;

  explicit NarrowModel(const std::optional<Strategy>& strategy = {}, uint64_t seed = 5)
      : runtime(graph, {.seed = seed, .threads = 1}) {
    const VariableOptions bfloat16{.precision = Table::Precision::BFLOAT16};
    const Table pooled = graph.table("pooled", kRows, 6, init::normal(1), bfloat16);
    const Table all_moved = graph.table("all_moved", kRows, 3, init::normal(1), bfloat16);
    const Table frozen =
        graph.table("frozen", kRows, 5, init::normal(1), {.trainable = false, .precision = Table::Precision::INT8});
    const Dense loss = sum(sum(lookup(pooled, ids), 1)) + sum(lookup(all_moved, ids)) + sum(lookup(frozen, ids));
    if (strategy) runtime.use(*strategy);
    step = runtime.compile({loss}, Update{optim::Adagrad().minimize(loss, {pooled}),
                                          optim::Adam({.update_all_rows = true}).minimize(loss, {all_moved})});
  }

  void train(int steps) const {
    for (int i = 0; i < steps; ++i) {
      std::mt19937 random(runtime.step_count());
      step({{ids, random_ids(size_t{12} * 2, kRows, random)}});
    }
  }
  Floats weights() const { return all_weights(runtime, graph); }

  Graph graph;
  Ids ids = graph.ids("ids", {2});
  Runtime runtime;
  std::function<Result(const std::vector<Feed>&)> step;
};

TEST_F(NarrowTablesOnRanks, GetTheBitsOfOneProcessUnderEveryStrategy) {
  const NarrowModel alone;
  alone.train(6);
  const Floats expected = alone.weights();
  for (const int ranks : {2, 3}) {
    for (size_t strategy = 0; strategy < 3; ++strategy) {
      on_ranks(ranks, [&](const World& world) {
        // Only rank 0's seed counts, so the others are sent its weights.
        const NarrowModel model(strategy == 0   ? distributed::allreduce(world)
                                : strategy == 1 ? distributed::sharded(world, {.min_bytes = 0})
                                                : distributed::coded(world, {.stragglers = 0}),
                                5 + world.rank());
        model.train(6);
        EXPECT_EQ(model.weights(), expected) << "strategy " << strategy << " on " << ranks << " ranks";
      });
    }
  }
}

TEST_F(NarrowTablesOnRanks, AreSavedNarrowAndGoOnOnAnyNumberOfRanks) {
  const NarrowModel unbroken;
  unbroken.train(4);
  const Floats expected = unbroken.weights();
  on_ranks(3, [](const World& world) {
    const NarrowModel model(distributed::sharded(world, {.min_bytes = 0}));
    model.train(2);
    io::save_checkpoint(model.runtime, "folder");
  });
  for (const auto& file : std::filesystem::directory_iterator("folder")) {
    if (file.path().filename() == "manifest.safetensors") continue;
    const io::Archive shard(file.path(), io::Archive::Accepts::A_SHARD);
    EXPECT_EQ(describe(shard.type_of("pooled")), "BF16[14, 6]");
    EXPECT_EQ(describe(shard.type_of("frozen")), "U8[14, 9]");
    EXPECT_EQ(describe(shard.type_of("pooled/adagrad/accumulator")), "F32[14, 6]");
  }
  NarrowModel alone;
  io::load_checkpoint(alone.runtime, "folder");
  io::save_checkpoint(alone.runtime, "file");
  for (const char* const path : {"folder", "file"}) {
    for (const int ranks : {1, 2}) {
      on_ranks(ranks, [&](const World& world) {
        NarrowModel model(distributed::sharded(world, {.min_bytes = 0}), 99);
        io::load_checkpoint(model.runtime, path);
        model.train(2);
        EXPECT_EQ(model.weights(), expected) << path << " on " << ranks << " ranks";
      });
    }
  }
}

}  // namespace
}  // namespace lacuna::test

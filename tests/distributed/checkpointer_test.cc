// Saves that run beside the next steps, on several ranks.
#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/variables.h"
#include "tests/distributed/faults.h"
#include "tests/io/large_model.h"

namespace lacuna::test {
namespace {

class CheckpointingOnRanks : public InScratchFolder {
 protected:
  static Strategy sharded(const World& world) { return distributed::sharded(world, {.min_bytes = 0}); }

  /// Returns the step that the path holds.
  static int64_t expect_a_step_of_one_process(const std::string& path) {
    LargeModel loaded({}), alone({});
    io::load_checkpoint(loaded.runtime, path);
    alone.train(static_cast<int>(loaded.runtime.step_count()));
    EXPECT_EQ(loaded.runtime.keys(loaded.keyed), alone.runtime.keys(alone.keyed));
    for (const auto table : {&LargeModel::fixed, &LargeModel::keyed})
      EXPECT_THAT(loaded.runtime.read_rows(loaded.*table).values, near(alone.runtime.read_rows(alone.*table).values));
    return loaded.runtime.step_count();
  }
};

TEST_F(CheckpointingOnRanks, AShardedChainGoesOnOnAnyNumberOfRanks) {
  for (const int ranks : {3, 1, 2, 2}) {
    on_ranks(ranks, [&](const World& world) {
      LargeModel model({}, sharded(world));
      if (ranks != 3) io::load_checkpoint(model.runtime, "model");
      io::Checkpointer checkpoints(model.runtime, "model", {.every_steps = 2});
      for (int step = 0; step < 7; ++step) {
        model.train(1);
        checkpoints.after_step();
      }
      checkpoints.save();
    });
  }
  EXPECT_GT(io::delta_numbers("model").size(), 10);
  EXPECT_EQ(expect_a_step_of_one_process("model"), 28);
  for (int times = 0; times < 2; ++times) io::copy_files(io::ModelFiles("model"), "copy");
  EXPECT_EQ(expect_a_step_of_one_process("copy"), 28);

  on_ranks(2, [&](const World& world) {
    LargeModel model({}, sharded(world));
    io::load_checkpoint(model.runtime, "model");
    io::Checkpointer(model.runtime, "model").finish();
  });
  EXPECT_THAT(io::delta_numbers("model"), testing::IsEmpty());
  EXPECT_EQ(expect_a_step_of_one_process("model"), 28);
}

TEST_F(CheckpointingOnRanks, EveryRankHearsOfOneRanksFailure) {
  on_ranks(3, [&](const World& world) {
    LargeModel model({}, sharded(world));
    io::Checkpointer checkpoints(model.runtime, "model", {.every_steps = 1});
    model.train(1);
    checkpoints.save();
    model.runtime.write_rows(model.keyed, {-1}, Floats{NAN, 0});
    model.train(1);
    checkpoints.after_step();
    model.train(1);
    EXPECT_ERROR(checkpoints.after_step(), "\"keyed\" holds NaN");
  });
  EXPECT_EQ(expect_a_step_of_one_process("model"), 1);
}

TEST_F(CheckpointingOnRanks, GroupsSaveByTheClockThoughAMemberFreezesOrDies) {
  for (uint32_t seed = 0; seed < seeds_to_try(4); ++seed) {
    SCOPED_TRACE(seed);
    const bool is_sharded = seed % 2 == 0;
    const std::string path = "model-" + std::to_string(seed);
    const int victim = static_cast<int>(seed / 4 % 4), uses = static_cast<int>(seed * 37 % 200);
    Faults faults(4);
    const auto train = [&](const World& world, const World& groups) {
      LargeModel model({}, is_sharded ? sharded(groups) : distributed::allreduce(groups));
      std::optional<io::Checkpointer> checkpoints;
      if (is_sharded || groups.rank() == 0)
        checkpoints.emplace(model.runtime, path, io::CheckpointOptions{.every_steps = 25, .every_seconds = 0.001});
      for (int step = 1; step <= 110; ++step) {
        model.train(1);
        if (step == 20 && world.rank() == victim)
          seed / 2 % 2 == 0 ? faults.kill(victim, uses) : faults.freeze(victim, uses, 1200ms);
        if (checkpoints) checkpoints->after_step();
      }
      if (checkpoints) checkpoints->save();
    };
    const std::vector<std::string> errors = faults.run({.stragglers = 1}, train);
    for (int rank = 0; rank < 4; ++rank) EXPECT_TRUE(rank == victim || errors[rank].empty()) << errors[rank];
    EXPECT_EQ(expect_a_step_of_one_process(path), 110);
  }
}

}  // namespace
}  // namespace lacuna::test

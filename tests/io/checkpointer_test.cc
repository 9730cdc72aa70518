// Saves that run beside the next steps.
#include <thread>

#include "graph/runtime/state.h"
#include "io/checkpoint/chain.h"
#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/saving.h"
#include "tests/io/large_model.h"

namespace lacuna::test {
namespace {

using Checkpointing = InScratchFolder;
using detail::Snapshot;

/// Writes the Runtime's present state, and calls `meanwhile` before it reads the keys and between the pieces of rows.
void save_slowly(const Runtime& runtime, Snapshot::Rows rows, const std::string& path,
                 const std::function<void()>& meanwhile) {
  io::SafetensorsContents contents;
  std::optional<Snapshot> snapshot;
  {
    detail::Store::Updater store(detail::state_of(runtime).store);
    if (rows == Snapshot::Rows::CHANGED) io::follow(store.save_point().value(), contents.metadata);
    snapshot.emplace(store, rows).detach();
  }
  meanwhile();
  io::add_variables(*snapshot, io::FiniteCheck::WHILE_WRITING, path, contents, contents);
  io::AtomicFile file(path, io::Output::UNIQUELY_NAMED);
  io::write_unsealed(file, contents, meanwhile);
  io::seal_written(file, contents);
  file.commit();
}

TEST_F(Checkpointing, ASnapshotHoldsOneStepWhateverIsDoneWhileItIsRead) {
  for (uint32_t seed = 0; seed < seeds_to_try(16); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const LargeModel::Options options{
        .keys = random_key_options(LargeModel::kBatch, random),
        .precision = seed % 3 == 0 ? Table::Precision::BFLOAT16 : Table::Precision::FLOAT32,
        .width = seed % 2 == 0 ? 3 : 40,
        .moves_all_rows = seed % 5 == 4,
        .threads = seed % 4 == 1 ? 3 : 1};
    LargeModel model(options), loaded(options);
    model.train(9);
    io::save_checkpoint(model.runtime, "base");
    model.train(static_cast<int>(random() % 5));
    const bool is_delta = seed % 4 < 2;
    LargeModel twin(options);
    twin.train(static_cast<int>(model.runtime.step_count()));

    save_slowly(model.runtime, is_delta ? Snapshot::Rows::CHANGED : Snapshot::Rows::ALL, "slow", [&] {
      model.train(1);
      if (random() % 8 == 0) model.runtime.write_rows(model.keyed, {static_cast<int64_t>(random())}, Floats{5, 6});
      if (random() % 8 == 0) model.runtime.write_rows(model.fixed, {7}, Floats(options.width, 2));
      if (random() % 40 == 0) io::load_checkpoint(model.runtime, "base");
    });
    io::load_checkpoint(loaded.runtime, is_delta ? "base" : "slow");
    if (is_delta) io::load_delta(loaded.runtime, "slow");
    ASSERT_TRUE(loaded.bytes() == twin.bytes());
  }
}

TEST_F(Checkpointing, AStepWaitsForRoomAndTheSaveIsStillRight) {
  // Each step changes 60 MB, which is more than the copies may take.
  const LargeModel::Options options{.width = 64, .rows = 80'000, .moves_all_rows = true};
  LargeModel model(options), loaded(options), twin(options);
  io::Checkpointer checkpoints(model.runtime, "model", {.every_steps = 1});
  while (!checkpoints.saved_step()) {
    model.train(1);
    checkpoints.after_step();
  }
  io::load_checkpoint(loaded.runtime, "model");
  twin.train(static_cast<int>(loaded.runtime.step_count()));
  EXPECT_TRUE(loaded.bytes() == twin.bytes());
}

TEST_F(Checkpointing, ThePathAlwaysHoldsOneStepAndItsChainStaysShort) {
  LargeModel model({});
  const auto position = [&] { return io::UserData{{{"step", std::to_string(model.runtime.step_count())}}}; };
  io::Checkpointer checkpoints(model.runtime, "model", {.every_steps = 2, .user_data = position});
  size_t longest = 0;
  for (int step = 1; step <= 260; ++step) {
    model.train(1);
    checkpoints.after_step();
    longest = std::max(longest, io::delta_numbers("model").size());
    if (step % 50 != 0) continue;
    LargeModel loaded({}), twin({});
    io::load_checkpoint(loaded.runtime, "model");
    EXPECT_GE(loaded.runtime.step_count(), step - 2);
    twin.train(static_cast<int>(loaded.runtime.step_count()));
    ASSERT_TRUE(loaded.bytes() == twin.bytes());
  }
  checkpoints.save();
  EXPECT_EQ(checkpoints.saved_step(), 260);
  EXPECT_EQ(io::load_user_data("model"), position());
  EXPECT_THAT(longest, testing::AllOf(testing::Gt(10), testing::Le(101)));
  uintmax_t deltas = 0;
  for (const int64_t number : io::delta_numbers("model"))
    deltas += std::filesystem::file_size(io::delta_path("model", number));
  EXPECT_LT(deltas, std::filesystem::file_size("model") * 11 / 10);

  checkpoints.finish();
  io::save_checkpoint(model.runtime, "plain", position());
  EXPECT_TRUE(read_file("model") == read_file("plain"));
  EXPECT_THAT(io::delta_numbers("model"), testing::IsEmpty());
}

TEST_F(Checkpointing, ABackupLeavesTheChainAsItIs) {
  LargeModel model({}), loaded({});
  io::Checkpointer checkpoints(model.runtime, "model");
  model.train(1);
  checkpoints.save();
  model.train(1);
  io::save_checkpoint(model.runtime, "backup");
  EXPECT_ERROR(io::save_checkpoint(model.runtime, "model"), "a Checkpointer is saving");
  EXPECT_ERROR(io::save_delta(model.runtime, "other"), "a Checkpointer is saving");
  model.train(1);
  checkpoints.save();
  EXPECT_THAT(files_here(), testing::ElementsAre("backup", "model", "model.delta-1"));
  io::load_checkpoint(loaded.runtime, "model");
  EXPECT_TRUE(loaded.bytes() == model.bytes());
  EXPECT_ERROR(io::load_checkpoint(loaded.runtime, "model", {.grow_tables = true}), "it has deltas");
}

TEST_F(Checkpointing, AFailedSaveIsToldAndLeavesTheLastOne) {
  LargeModel model({}), loaded({}), twin({});
  io::Checkpointer checkpoints(model.runtime, "model", {.every_steps = 1});
  model.train(1);
  checkpoints.save();
  const auto train = [&] {
    for (int step = 0; step < 2; ++step) {
      model.train(1);
      checkpoints.after_step();
    }
  };
  {
    const FileSizeLimit full_disk(1000);
    EXPECT_ERROR(train(), "model.delta-1: cannot write");
  }
  io::load_checkpoint(loaded.runtime, "model");
  twin.train(1);
  EXPECT_TRUE(loaded.bytes() == twin.bytes());

  // The changes of the failed save are not forgotten.
  checkpoints.save();
  io::load_checkpoint(loaded.runtime, "model");
  EXPECT_TRUE(loaded.bytes() == model.bytes());
  model.runtime.write_rows(model.keyed, {-1}, Floats{NAN, 0});
  EXPECT_ERROR(train(), "\"keyed\" holds NaN");
}

TEST_F(Checkpointing, RefusesBadOptionsAndPaths) {
  const LargeModel model({});
  EXPECT_ERROR(io::Checkpointer(model.runtime, "model", {.every_steps = 0}), "must be above 0");
  EXPECT_ERROR(io::Checkpointer(model.runtime, "model", {.every_seconds = NAN}), "must be above 0");
  EXPECT_ERROR(io::Checkpointer(model.runtime, "absent/model"), "absent/model: cannot write");
}

// The files must open for ever, so they are never made again. Two ranks saved them as a Checkpointer does, after one
// step of this model and after a second. The table started at zero, and rows 4 and then 19 were looked up.
TEST_F(Checkpointing, AStoredChainOfShardsStillLoads) {
  Graph graph;
  const Table table = graph.table("table", 20, 2, init::zeros());
  Runtime runtime(graph);
  io::load_checkpoint(runtime, LACUNA_IO_FIXTURES "/chain/model");
  Floats expected(40);
  for (const size_t row : {4, 19}) expected[2 * row] = expected[2 * row + 1] = -1;
  EXPECT_EQ(runtime.read_rows(table).values, expected);
  EXPECT_EQ(runtime.step_count(), 2);
}

}  // namespace
}  // namespace lacuna::test

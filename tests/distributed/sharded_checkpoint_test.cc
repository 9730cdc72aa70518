// Checkpoints that are folders of shards.
#include "io/checkpoint/folder.h"
#include "tests/distributed/ranks.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

namespace fs = std::filesystem;

using ShardedCheckpoint = InScratchFolder;

/// A table with Adam's state, and a replicated bias.
struct Saved {
  explicit Saved(int64_t rows, const std::optional<World>& world = {}, uint64_t seed = 4)
      : table(graph.table("table", rows, 3, init::normal(1))), runtime(graph, {.seed = seed, .threads = 1}) {
    const Dense loss = sum(square(lookup(table, ids) + graph.parameter("bias", {3}, init::normal(1))));
    if (world) runtime.use(distributed::sharded(*world, {.min_bytes = 0}));
    step = runtime.compile({}, optim::LazyAdam({.learning_rate = 0.1}).minimize(loss));
  }

  void train() const { step({{ids, Ints{0, table.rows() - 1, 2, 3, 5}}}); }
  Floats weights() const { return all_weights(runtime, graph); }

  Graph graph;
  Ids ids = graph.ids("ids");
  Table table;
  Runtime runtime;
  std::function<Result(const std::vector<Feed>&)> step;
};

void train_and_save(int ranks, int64_t rows, const std::string& path, int steps = 1) {
  on_ranks(ranks, [&](const World& world) {
    const Saved model(rows, world);
    for (int i = 0; i < steps; ++i) model.train();
    io::save_checkpoint(model.runtime, path, {.metadata = {{"steps", std::to_string(steps)}}});
  });
}

/// Every variable of a checkpoint, as the bytes of a single file.
std::string as_one_file(int64_t rows, const std::string& path) {
  Saved model(rows);
  io::load_checkpoint(model.runtime, path);
  io::save_checkpoint(model.runtime, "one_file");
  return read_file("one_file");
}

std::vector<fs::path> shards_in(const std::string& folder) {
  std::vector<fs::path> shards;
  std::ranges::copy_if(fs::directory_iterator(folder), std::back_inserter(shards),
                       [](const fs::path& file) { return file.filename() != "manifest.safetensors"; });
  std::ranges::sort(shards);
  return shards;
}

TEST_F(ShardedCheckpoint, LoadsOnAnyNumberOfRanks) {
  for (const auto& [rows, savers] : {std::pair{6, 4}, {4091, 3}, {600'000, 2}}) {
    train_and_save(savers, rows, "saved");
    const std::string bytes = as_one_file(rows, "saved");
    Saved unbroken(rows);
    unbroken.train();
    unbroken.train();
    for (const int ranks : rows > 5000 ? std::vector{3} : std::vector{1, 2, 7}) {
      for (const std::string from : {"saved", "one_file"}) {
        on_ranks(ranks, [&, rows = rows](const World& world) {
          Saved model(rows, world, 77);
          // The second load is over live weights.
          for (int load = 0; load < 2; ++load) {
            io::load_checkpoint(model.runtime, from);
            io::save_checkpoint(model.runtime, "again");
            model.train();
            const Ints some{0, 1, 3, rows - 1};
            EXPECT_THAT(model.runtime.read_rows(model.table, some).values,
                        near(unbroken.runtime.read_rows(unbroken.table, some).values));
          }
        });
        EXPECT_TRUE(as_one_file(rows, "again") == bytes) << rows << " rows on " << ranks << " ranks, from " << from;
      }
    }
  }
}

TEST_F(ShardedCheckpoint, ANewSaveReplacesTheOldShardsOrFile) {
  io::save_checkpoint(Saved(9).runtime, "saved");
  train_and_save(4, 9, "saved");
  EXPECT_EQ(shards_in("saved").size(), 4);
  train_and_save(2, 9, "saved/", 2);
  EXPECT_EQ(shards_in("saved").size(), 2);
  EXPECT_EQ(io::load_user_data("saved").metadata.at("steps"), "2");
  Saved alone(9);
  io::load_checkpoint(alone.runtime, "saved");
  alone.train();
  io::save_checkpoint(alone.runtime, "saved");
  EXPECT_EQ(shards_in("saved").size(), 0);
  io::load_checkpoint(alone.runtime, "saved");
  EXPECT_EQ(alone.runtime.step_count(), 3);
  EXPECT_THAT(files_here(), ElementsAre("saved"));
}

TEST_F(ShardedCheckpoint, ASaveThatWasCutShortLeavesTheEarlierOneWhole) {
  train_and_save(3, 9, "saved");
  const std::string earlier = as_one_file(9, "saved");
  train_and_save(3, 9, "later", 2);
  // Each rank's file arrives, and the job dies before the manifest does.
  for (const fs::path& shard : shards_in("later")) {
    fs::copy(shard, "saved", fs::copy_options::overwrite_existing);
    EXPECT_TRUE(as_one_file(9, "saved") == earlier);
  }
  train_and_save(3, 9, "saved", 3);
  EXPECT_EQ(shards_in("saved").size(), 3);
}

TEST_F(ShardedCheckpoint, ARankThatLeavesBeforeItSavesCostsNothing) {
  train_and_save(2, 9, "saved");
  const std::string earlier = as_one_file(9, "saved");
  const auto save_on_rank_0 = [](const World& world) {
    const Saved model(9, world, 5);
    if (world.rank() == 0) io::save_checkpoint(model.runtime, "saved");
  };
  EXPECT_THAT(errors_on_ranks(2, save_on_rank_0)[0], HasSubstr("rank 1"));
  EXPECT_TRUE(as_one_file(9, "saved") == earlier);
}

TEST_F(ShardedCheckpoint, ANanOnOneRankIsRefusedByAll) {
  train_and_save(3, 9, "saved");
  const std::string earlier = as_one_file(9, "saved");
  on_ranks(3, [](const World& world) {
    Saved model(9, world);
    model.runtime.write_rows(model.table, {4}, Floats{0, kNan, 0});
    EXPECT_THAT(error_of<NonFiniteError>([&] { io::save_checkpoint(model.runtime, "saved"); }), HasSubstr("holds NaN"));
  });
  EXPECT_TRUE(as_one_file(9, "saved") == earlier);
}

TEST_F(ShardedCheckpoint, DamageIsRefusedByNameAndChangesNothing) {
  train_and_save(3, 9, "saved");
  const fs::path shard = shards_in("saved")[1];
  const auto expect_refused = [&](const std::string& cause) {
    const auto load = [&](Saved model, bool is_live) {
      if (is_live) model.weights();
      EXPECT_THAT(error_of([&] { io::load_checkpoint(model.runtime, "saved"); }),
                  AllOf(HasSubstr(shard.filename()), HasSubstr(cause)));
      EXPECT_EQ(model.weights(), Saved(9).weights());
    };
    for (const bool is_live : {false, true}) {
      load(Saved(9), is_live);
      on_ranks(2, [&](const World& world) { load(Saved(9, world), is_live); });
    }
  };
  EXPECT_ERROR(io::load_user_data(shard), "only one shard");
  std::string bytes = read_file(shard);
  bytes.back() ^= 1;
  write_file(shard, bytes);
  expect_refused("fails its checksum");
  write_file(shard, read_file(shards_in("saved")[0]));
  expect_refused("not the file that was saved");
  fs::remove(shard);
  expect_refused("cannot open");
  fs::remove("saved/manifest.safetensors");
  EXPECT_ERROR(io::load_user_data("saved"), "has no manifest.safetensors");
}

TEST_F(ShardedCheckpoint, LoadsIntoALargerTable) {
  train_and_save(3, 10, "saved");
  as_one_file(10, "saved");
  Saved small(10);
  small.train();
  const Saved untrained(17);
  Floats expected = untrained.runtime.read_rows(untrained.table).values;
  std::ranges::copy(small.runtime.read_rows(small.table).values, expected.begin());
  on_ranks(4, [&](const World& world) {
    for (const std::string from : {"saved", "one_file"}) {
      Saved model(17, world);
      EXPECT_ERROR(io::load_checkpoint(model.runtime, from), "grow_tables");
      io::load_checkpoint(model.runtime, from, {.grow_tables = true});
      EXPECT_THAT(model.runtime.read_rows(model.table).values, near(expected));
    }
  });
}

TEST_F(ShardedCheckpoint, RanksMustShareOneFolder) {
  fs::create_directories("a");
  fs::create_directories("b");
  write_file("letter", "kept");
  on_ranks(2, [](const World& world) {
    const Saved model(9, world);
    const std::string apart = world.rank() == 0 ? "a" : "b";
    const distributed::Team team = world;
    EXPECT_ERROR(io::check_checkpoint_path(detail::Ranks::of(team), apart + "/saved"), "rank 1 cannot see");
    EXPECT_ERROR(io::save_checkpoint(model.runtime, apart), "cannot see the file of rank 1");
    EXPECT_ERROR(io::save_checkpoint(model.runtime, "letter/"), "Not a directory");
    EXPECT_ERROR(io::save_checkpoint(model.runtime, "absent/saved"), "cannot write");
  });
  EXPECT_EQ(read_file("letter"), "kept");
  EXPECT_TRUE(fs::is_empty("a"));
}

TEST_F(ShardedCheckpoint, RanksThatCheckOneFolderDoNotDisturbEachOther) {
  on_ranks(4, [](const World& world) {
    const distributed::Team team = world;
    for (int i = 0; i < 100; ++i) io::check_checkpoint_path(detail::Ranks::of(team), "saved");
  });
  EXPECT_TRUE(fs::is_empty("."));
}

TEST_F(ShardedCheckpoint, LeavesOtherFilesInItsFolderAlone) {
  fs::create_directories("saved");
  for (const std::string name : {"notes.txt", "shard-00001.safetensors"}) write_file("saved/" + name, "kept");
  train_and_save(2, 9, "saved");
  train_and_save(3, 9, "saved", 2);
  EXPECT_EQ(shards_in("saved").size(), 3 + 2);
  EXPECT_EQ(read_file("saved/shard-00001.safetensors"), "kept");
}

TEST_F(ShardedCheckpoint, CanBeReadWhileItIsSavedAgain) {
  train_and_save(2, 9, "saved");
  const std::jthread reader([](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_NO_THROW(io::load_user_data("saved"));
  });
  on_ranks(2, [](const World& world) {
    const Saved model(9, world);
    for (int i = 0; i < 40; ++i) {
      model.train();
      io::save_checkpoint(model.runtime, "saved");
    }
  });
}

}  // namespace
}  // namespace lacuna::test

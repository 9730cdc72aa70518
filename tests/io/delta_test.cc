// Delta checkpoints in one process.
#include <numeric>
#include <thread>

#include "tests/io/keyed_model.h"

namespace lacuna::test {
namespace {

using Deltas = InScratchFolder;

TEST_F(Deltas, AChainLoadsToTheBytesOfAnUnbrokenRun) {
  for (uint32_t seed = 0; seed < seeds_to_try(12); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    // With the larger batch, so many keys go that a delta replaces the whole table.
    const int64_t batch = seed % 6 == 0 ? 600 : 20;
    const Table::KeyOptions options = random_key_options(batch, random);
    Counting model(options), follower(options);
    int64_t step = 0;
    const auto train = [&] {
      for (auto left = 1 + random() % 12; left > 0; --left) model.train(drifting_keys(batch, step++, random));
      model.runtime.write_rows(model.table, {drifting_keys(batch, step, random).front()}, Floats{2});
    };
    train();
    io::save_checkpoint(model.runtime, "full");
    io::load_checkpoint(follower.runtime, "full");
    for (int delta = 0; delta < 3; ++delta) {
      train();
      model.runtime.compile({}, {})();
      io::save_delta(model.runtime, std::to_string(delta));
      io::load_delta(follower.runtime, std::to_string(delta));
    }
    ASSERT_TRUE(follower.saved() == model.saved());
  }
}

/// A fixed table with Adam's state, and a parameter.
struct Fixed {
  explicit Fixed(const optim::AdamOptions& options = {}) {
    const Dense loss = sum(square(lookup(table, ids) + graph.parameter("bias", {16}, init::normal(1))));
    step = runtime.compile(
        {}, options.update_all_rows ? optim::Adam(options).minimize(loss) : optim::LazyAdam().minimize(loss));
  }
  void train(const Ints& rows) const { step({{ids, rows}}); }
  std::string saved() const {
    io::save_checkpoint(runtime, "bytes");
    return read_file("bytes");
  }

  Graph graph;
  Ids ids = graph.ids("ids");
  Table table = graph.table("table", 2000, 16, init::normal(1));
  Runtime runtime{graph, {.threads = 1}};
  std::function<Result(const std::vector<Feed>&)> step;
};

TEST_F(Deltas, HoldOnlyTheChangedRowsOfAFixedTable) {
  for (const bool moves_every_row : {false, true}) {
    Fixed model({.update_all_rows = moves_every_row}), follower({.update_all_rows = moves_every_row});
    model.train({1, 2, 3});
    io::save_checkpoint(model.runtime, "full");
    model.train({3, 1999});
    model.runtime.write_rows(model.table, {64}, Floats(16, 1));
    io::save_delta(model.runtime, "delta", {.metadata = {{"day", "2"}}});
    EXPECT_EQ(std::filesystem::file_size("delta") < std::filesystem::file_size("full") / 50, !moves_every_row);
    EXPECT_EQ(io::load_user_data("delta").metadata.at("day"), "2");
    io::load_checkpoint(follower.runtime, "full");
    io::load_delta(follower.runtime, "delta");
    EXPECT_TRUE(follower.saved() == model.saved());
  }
}

TEST_F(Deltas, AMissingForeignOrDamagedLinkIsRefusedByNameAndChangesNothing) {
  const auto save_chain = [](const std::string& name, int64_t first_key, int64_t second_key) {
    const Counting model;
    model.train({first_key});
    io::save_checkpoint(model.runtime, name + "0");
    for (const char number : {'1', '2'}) {
      model.train({second_key});
      io::save_delta(model.runtime, name + number);
    }
  };
  save_chain("own", 1, 2);
  save_chain("foreign", 3, 2);
  save_chain("branch", 1, 4);
  std::string damaged = read_file("own1");
  damaged.back() ^= 1;
  write_file("damaged", damaged);

  Counting model;
  EXPECT_ERROR(io::save_delta(model.runtime, "early"), "early: a delta must follow a save");
  EXPECT_ERROR(io::load_delta(model.runtime, "own1"), "own1: load the full save");
  EXPECT_ERROR(io::load_checkpoint(model.runtime, "own1"), "own1: it is a delta");
  io::load_checkpoint(model.runtime, "own0");
  EXPECT_ERROR(io::load_delta(model.runtime, "own0"), "own0: it is a full save");
  EXPECT_ERROR(io::load_delta(model.runtime, "own2"),
               "own2: it is delta 2 of its chain, but delta 1 has not been loaded");
  EXPECT_ERROR(io::load_delta(model.runtime, "foreign1"), "foreign1: this delta follows another full save");
  EXPECT_ERROR(io::load_delta(model.runtime, "damaged"), "damaged: the file is corrupted");
  EXPECT_EQ(model.runtime.keys(model.table), Ints{1});
  io::load_delta(model.runtime, "own1");
  EXPECT_ERROR(io::load_delta(model.runtime, "own1"), "those of delta 1 already");
  EXPECT_ERROR(io::load_delta(model.runtime, "branch2"), "branch2: it follows another delta 1");
  model.train({1});
  EXPECT_ERROR(io::load_delta(model.runtime, "own2"), "trained or written since");
  for (const char* const link : {"own0", "own1"})
    EXPECT_ERROR(io::save_delta(model.runtime, link), "would replace a file that it follows");
  io::load_checkpoint(model.runtime, "own0");
  model.graph.table("late", 1, 1, init::zeros());
  EXPECT_ERROR(io::load_delta(model.runtime, "own1"), "has gained variables");
}

TEST_F(Deltas, KeysThatOnlyWaitedDoNotMakeThemLarge) {
  Counting model({.admit_after = 2, .max_waiting = 10});
  Ints keys(2000);
  std::iota(keys.begin(), keys.end(), 0);
  model.runtime.write_rows(model.table, keys, Floats(keys.size()));
  io::save_checkpoint(model.runtime, "full");
  for (int step = 0; step < 3; ++step) {
    std::iota(keys.begin(), keys.end(), keys.back() + 1);
    model.train(keys);
  }
  io::save_delta(model.runtime, "delta");
  EXPECT_LT(std::filesystem::file_size("delta"), std::filesystem::file_size("full") / 10);
}

TEST_F(Deltas, AnEvaluationSeesTheWeightsWhollyBeforeOrWhollyAfter) {
  constexpr int kDeltas = 8;
  Ints keys(500);
  std::iota(keys.begin(), keys.end(), 0);
  const Counting model;
  io::save_checkpoint(model.runtime, "0");
  for (int number = 1; number <= kDeltas; ++number) {
    model.train(keys);
    io::save_delta(model.runtime, std::to_string(number));
  }
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Dense rows = lookup(graph.keyed_table("table", 1, init::zeros(), {.trainable = false}), ids);
  Runtime server(graph, {.threads = 1});
  io::load_checkpoint(server, "0", {.weights_only = true});
  const Step serve = server.compile({rows});
  {
    const std::jthread requests([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const Floats values = serve({{ids, keys}}).tensor(rows).values;
        ASSERT_EQ(std::ranges::count(values, values[0]), std::ssize(values));
      }
    });
    for (int number = 1; number <= kDeltas; ++number) io::load_delta(server, std::to_string(number));
  }
  EXPECT_EQ(serve({{ids, keys}}).tensor(rows).values, model.runtime.read_rows(model.table).values);
}

/// The files in fixtures/keyed/ are a full save after the first two of these steps, and a delta after the others.
TEST_F(Deltas, StoredFilesLoadToWhatTheirStepsGive) {
  const Table::KeyOptions options{.admit_after = 2, .max_rows = 3};
  PlainMap plain(options);
  const std::vector<Ints> steps{{1, -2, 3}, {1, -2, 4}, {3, 5}, {4, 3}};
  for (const Ints& keys : steps) plain.train(keys);
  Counting model(options);
  io::load_checkpoint(model.runtime, LACUNA_IO_FIXTURES "/keyed/full.safetensors");
  io::load_delta(model.runtime, LACUNA_IO_FIXTURES "/keyed/delta.safetensors");
  EXPECT_EQ(model.rows(), plain.rows());
  EXPECT_EQ(model.train({5, 3}), plain.train({5, 3}));
  EXPECT_EQ(model.rows(), plain.rows());
}

}  // namespace
}  // namespace lacuna::test

// Keyed tables and deltas on several ranks.
#include "tests/distributed/ranks.h"
#include "tests/io/keyed_model.h"

namespace lacuna::test {
namespace {

using KeyedOnRanks = InScratchFolder;

Strategy strategy_number(uint32_t number, const World& world) {
  using distributed::Lookups;
  if (number % 3 == 0) return distributed::allreduce(world, {.algorithm = kAlgorithms.at(number / 3 % 4)});
  return distributed::sharded(world, {.lookups = number % 3 == 1 ? Lookups::FETCH_ROWS : Lookups::POOL_AT_OWNER});
}

TEST_F(KeyedOnRanks, AgreeWithAPlainMapUnderEveryStrategy) {
  for (uint32_t seed = 0; seed < seeds_to_try(12); ++seed) {
    SCOPED_TRACE(seed);
    on_ranks(2 + static_cast<int>(seed % 4), [&](const World& world) {
      std::mt19937 random(seed);
      const int64_t batch = seed % 2 == 0 ? 3 : 150;
      const Table::KeyOptions options = random_key_options(batch, random);
      Counting model(options, {.threads = 1}, strategy_number(seed, world));
      PlainMap plain(options);
      for (int step = 0; step < 12; ++step) {
        const Ints keys = drifting_keys(batch, step, random);
        EXPECT_NEAR(model.train(keys), plain.train(keys), 1e-2);
        if (step % 5 != 0) continue;
        model.runtime.write_rows(model.table, {INT64_MAX - step}, Floats{3});
        plain.write(INT64_MAX - step, 3);
      }
      EXPECT_EQ(model.rows(), plain.rows());
      EXPECT_EQ(model.runtime.row_count(model.table), std::ssize(plain.rows()));
    });
  }
}

TEST_F(KeyedOnRanks, BagsTrainAndEvaluateAsInOneProcess) {
  const auto run = [](const std::optional<Strategy>& strategy) {
    Graph graph;
    const Table table = graph.keyed_table("t", 3, init::normal(1), {.admit_after = 2});
    const Bags bags = graph.bags("bags", {.weighted = true});
    const Dense x =
        bag_lookup(table, bags, {Combiner::MEAN, -7}) + bag_lookup(table, bags, {Combiner::SUM_OF_SQUARES, -7});
    Runtime runtime(graph, {.threads = 1});
    if (strategy) runtime.use(*strategy);
    const Step step = runtime.compile({}, optim::Adagrad({.clip_norm = 1}).minimize(mean(square(x - 1))));
    const Ints offsets{0, 3, 3, 5, 6};
    const Floats weights{1, 2, 0.5, 1, 1, 3};
    for (const Ints& keys :
         std::vector<Ints>{{1, -7, INT64_MIN, 4, 1, 9}, {INT64_MIN, 1, -7, 8, 9, 9}, {8, 4, 1, -7, 5, 9}})
      step({{bags, {keys, offsets, weights}}});
    const Ints keys{1, 5, 9, -7, INT64_MIN, 77};
    return runtime.compile({x})({{bags, {keys, offsets, weights}}}).tensor(x).values;
  };
  const Floats alone = run({});
  for (uint32_t number = 0; number < 3; ++number)
    on_ranks(3, [&](const World& world) { EXPECT_THAT(run(strategy_number(number, world)), near(alone)); });
}

TEST_F(KeyedOnRanks, AWorkerThatSkipsStepsIsSentTheKeys) {
  for (uint32_t seed = 0; seed < seeds_to_try(6); ++seed) {
    SCOPED_TRACE(seed);
    Progress progress;
    std::atomic<bool> has_skipped = false;
    on_ranks(4, [&](const World& world) {
      std::mt19937 random(seed);
      const Table::KeyOptions options = random_key_options(30, random);
      Counting model(options, {.threads = 1}, distributed::coded(world, {.stragglers = 1, .backlog_bytes = 0}));
      PlainMap plain(options);
      // Only rank 0's key counts.
      model.runtime.write_rows(model.table, {INT64_MIN + world.rank()}, Floats{3});
      plain.write(INT64_MIN, 3);
      for (int step = 0; step < 60; ++step) {
        // Rank 2 has to take the place of rank 1, once it has missed some steps.
        if (world.rank() == 2 && step == 3) progress.wait_until(30);
        if (world.rank() == 1 && step == 40) progress.wait_until(60);
        const Ints keys = drifting_keys(30, step, random);
        const Result result = model.step({{model.ids, keys}, {model.factor, Floats{1}}});
        plain.train(keys);
        if (world.rank() == 2 && result.skipped()) has_skipped = true;
        if (world.rank() == 0) progress.reach(step + 1);
      }
      if (world.rank() != 0) return;
      const std::map<int64_t, float> rows = model.rows();
      ASSERT_EQ(rows.size(), plain.rows().size());
      for (const auto& [key, value] : plain.rows()) EXPECT_NEAR(rows.at(key), value, 1e-2);
    });
    EXPECT_TRUE(has_skipped);
  }
}

TEST_F(KeyedOnRanks, ReplicasTakeTheKeysOfRankZero) {
  on_ranks(3, [](const World& world) {
    Counting model({}, {.threads = 1}, distributed::allreduce(world));
    model.runtime.write_rows(model.table, {world.rank()}, Floats{5});
    model.train({7, 0});
    EXPECT_EQ(model.rows(), (std::map<int64_t, float>{{0, 4}, {7, 0}}));
  });
}

TEST_F(KeyedOnRanks, AShardedChainLoadsOnAnyNumberOfRanksToTheBytesOfOneProcess) {
  struct WithFixedTable : Counting {
    explicit WithFixedTable(const std::optional<Strategy>& strategy)
        : Counting({.admit_after = 2, .forget_after = 4, .max_rows = 25}, {.threads = 1}, strategy) {}
    void train_and_write(int first, int end) {
      for (int step_number = first; step_number < end; ++step_number) {
        std::mt19937 random(step_number);
        train(drifting_keys(20, step_number, random));
        runtime.write_rows(fixed, {step_number % 7}, Floats{static_cast<float>(step_number)});
      }
    }
    Table fixed = graph.table("fixed", 7, 1, init::normal(1));
  };
  const auto sharded = [](const World& world) { return distributed::sharded(world, {.min_bytes = 0}); };
  on_ranks(3, [&](const World& world) {
    WithFixedTable model(sharded(world));
    for (int link = 0; link < 3; ++link) {
      model.train_and_write(4 * link, 4 * link + 4);
      link == 0 ? io::save_checkpoint(model.runtime, "0") : io::save_delta(model.runtime, std::to_string(link));
    }
  });
  WithFixedTable unbroken({});
  unbroken.train_and_write(0, 15);
  for (const int ranks : {1, 2, 3}) {
    on_ranks(ranks, [&](const World& world) {
      WithFixedTable model(sharded(world));
      io::load_checkpoint(model.runtime, "0");
      for (const char* const delta : {"1", "2"}) io::load_delta(model.runtime, delta);
      model.train_and_write(12, 15);
      io::save_checkpoint(model.runtime, "last");
    });
    WithFixedTable loaded({});
    io::load_checkpoint(loaded.runtime, "last");
    EXPECT_TRUE(loaded.saved() == unbroken.saved()) << ranks;
  }
}

TEST_F(KeyedOnRanks, ADeltaLoadsRightWhenOnlySomeShardsHaveForgottenKeys) {
  const Table::KeyOptions options{.admit_after = 2, .forget_after = 1};
  const std::vector<Ints> batches{{1}, {2}, {2, 3}, {4}, {5, 6, 7}, {6}};
  const auto name = [](size_t link) { return std::to_string(link); };
  on_ranks(2, [&](const World& world) {
    Counting model(options, {.threads = 1}, distributed::sharded(world));
    for (size_t link = 0; link < batches.size(); ++link) {
      model.train(batches[link]);
      link == 0 ? io::save_checkpoint(model.runtime, "0") : io::save_delta(model.runtime, name(link));
    }
  });
  Counting unbroken(options);
  for (size_t last = 0; last < batches.size(); ++last) {
    unbroken.train(batches[last]);
    for (const int ranks : {1, 2, 3}) {
      on_ranks(ranks, [&](const World& world) {
        Counting model(options, {.threads = 1}, distributed::sharded(world));
        io::load_checkpoint(model.runtime, "0");
        for (size_t link = 1; link <= last; ++link) io::load_delta(model.runtime, name(link));
        io::save_checkpoint(model.runtime, "last");
      });
      Counting loaded(options);
      io::load_checkpoint(loaded.runtime, "last");
      EXPECT_TRUE(loaded.saved() == unbroken.saved()) << last << " deltas on " << ranks << " ranks";
    }
  }
}

TEST_F(KeyedOnRanks, StateThatIsMadeAfterItsShardsWereLoadedIsRefused) {
  on_ranks(2, [](const World& world) {
    io::save_checkpoint(Counting({}, {.threads = 1}, distributed::sharded(world)).runtime, "folder");
    Graph graph;
    const Dense loss = sum(lookup(graph.keyed_table("table", 1, init::zeros()), graph.ids("ids")));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::sharded(world));
    io::load_checkpoint(runtime, "folder");
    EXPECT_ERROR(runtime.compile({}, optim::Momentum().minimize(loss)), "was made after the checkpoint");
  });
}

TEST_F(KeyedOnRanks, TheRowLimitIsOfAllRanksTogether) {
  const auto overfill = [](const World& world) {
    Counting({.max_rows = 5}, {.threads = 1}, distributed::sharded(world)).train({1, 2, 3, 4, 5, 6});
  };
  EXPECT_THAT(errors_on_ranks(3, overfill), testing::Each(HasSubstr("6 different keys")));
}

}  // namespace
}  // namespace lacuna::test

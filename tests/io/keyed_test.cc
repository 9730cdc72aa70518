// Keyed tables in one process.
#include <numeric>

#include "graph/store/key_index.h"
#include "tests/io/keyed_model.h"

namespace lacuna::test {
namespace {

using Keyed = InScratchFolder;
using Values = std::map<int64_t, float>;

TEST_F(Keyed, EveryInt64IsAKeyButThePadding) {
  const Counting model;
  EXPECT_EQ(model.train({0, -1, -2, INT64_MIN, INT64_MAX, -2}), 5);
  EXPECT_EQ(model.rows(), (Values{{INT64_MIN, 0}, {-2, -1}, {0, 0}, {INT64_MAX, 0}}));

  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.keyed_table("table", 1, init::zeros());
  Runtime runtime(graph);
  runtime.compile({}, optim::Sgd().minimize(sum(lookup(table, ids, {.padding_id = 0}))))({{ids, Ints{0, -1}}});
  EXPECT_EQ(runtime.keys(table), Ints{-1});
}

TEST_F(Keyed, RowsKeepTheirValuesWhileTheIndexGrows) {
  Counting model;
  Ints keys;
  Floats values;
  for (const int64_t end : {1, 1024, 5000, 30'000}) {
    const Ints old = keys;
    while (std::ssize(keys) < end) values.push_back(static_cast<float>(keys.emplace_back(std::ssize(keys))));
    model.runtime.write_rows(model.table, Ints(keys.begin() + std::ssize(old), keys.end()),
                             std::span(values).subspan(old.size()));
    EXPECT_EQ(model.runtime.row_count(model.table), end);
    EXPECT_TRUE(model.runtime.read_rows(model.table, keys).values == values);
  }
}

TEST_F(Keyed, AnEvictedKeyComesBackWithItsInitialValueAndFreshState) {
  const Counting model({.max_rows = 2});
  for (const Ints& keys : std::vector<Ints>{{7, 7}, {7}, {8}, {9}}) model.train(keys);
  EXPECT_EQ(model.rows(), (Values{{8, 0}, {9, 0}}));
  EXPECT_EQ(model.train({7}), 1);
  EXPECT_EQ(model.rows(), (Values{{7, 0}, {9, 0}}));
}

TEST_F(Keyed, EvaluationAndRefusedStepsAdmitNothing) {
  Counting model({.admit_after = 2, .max_rows = 3});
  model.train({1});
  model.train({1, 2});
  const std::string before = model.saved();
  const Dense rows = lookup(model.table, model.ids);
  model.runtime.write_rows(model.table, {1}, Floats{5});
  EXPECT_EQ(model.runtime.compile({rows})({{model.ids, Ints{2, 1, 3}}}).tensor(rows).values, (Floats{0, 5, 0}));
  model.runtime.write_rows(model.table, {1}, Floats{0});
  EXPECT_ERROR(model.step({{model.ids, Ints{2, 3}}, {model.factor, Floats{kNan}}}), "feed \"factor\" holds nan");
  EXPECT_ERROR(model.train({1, 2, 3, 4}), "4 different keys of table \"table\", whose max_rows is 3");
  EXPECT_TRUE(model.saved() == before);
}

TEST_F(Keyed, StepsThatDoNotUpdateATableDoNotAgeItsKeys) {
  Counting model({.forget_after = 2});
  model.train({1});
  const Step without_update = model.runtime.compile({sum(lookup(model.table, model.ids))}, {});
  for (int step = 0; step < 5; ++step) without_update({{model.ids, Ints{1, 3}}});
  model.saved();
  Counting resumed({.forget_after = 2});
  io::load_checkpoint(resumed.runtime, "bytes");
  resumed.train({2});
  EXPECT_EQ(resumed.runtime.keys(resumed.table), (Ints{1, 2}));
  resumed.train({2});
  EXPECT_EQ(resumed.runtime.keys(resumed.table), Ints{2});
}

TEST_F(Keyed, AgreesWithAPlainMapThroughAdmissionsEvictionsSavesAndLoads) {
  for (uint32_t seed = 0; seed < seeds_to_try(24); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int64_t batch = 1 + static_cast<int64_t>(random() % 40);
    const Table::KeyOptions options = random_key_options(batch, random);
    const RuntimeOptions running{.threads = 1, .fuse = seed % 2 == 0};
    auto model = std::make_unique<Counting>(options, running);
    PlainMap plain(options);
    for (int step = 0; step < 40; ++step) {
      const Ints keys = drifting_keys(batch, step, random);
      ASSERT_NEAR(model->train(keys), plain.train(keys), 1e-2);
      if (random() % 8 == 0) {
        const int64_t key = drifting_keys(batch, step, random).front();
        model->runtime.write_rows(model->table, {key}, Floats{3});
        plain.write(key, 3);
      }
      ASSERT_EQ(model->rows(), plain.rows());
      if (random() % 10 != 0) continue;
      model->saved();
      model = std::make_unique<Counting>(options, running);
      io::load_checkpoint(model->runtime, "bytes");
    }
  }
}

TEST(KeyIndex, GivesTheOldestKeysInOrderFromLongSegmentsAndAfterBillionsOfSteps) {
  for (const int64_t start : {int64_t{0}, (int64_t{1} << 32) - 4}) {
    detail::KeyIndex index;
    std::map<int64_t, int64_t> last_steps;
    std::mt19937 random(1);
    for (int64_t step = start + 1; step <= start + 8; ++step) {
      index.advance_to(step);
      for (const int64_t key : random_ids(8000, 50'000, random)) {
        detail::KeyIndex::Entry* const entry = index.find(key);
        entry != nullptr ? index.touch(*entry, step) : index.insert(key, 1, step);
        last_steps[key] = step;
      }
      std::vector<detail::Age> expected;
      for (const auto& [key, last_step] : last_steps) {
        if (last_step < step) expected.push_back({last_step, key});
      }
      std::ranges::sort(expected);
      expected.resize(std::min<size_t>(expected.size(), step == start + 7 ? 20'000 : 1000));
      ASSERT_TRUE(std::ranges::equal(index.oldest(std::ssize(expected), step, step), expected)) << step;
      for (const detail::Age& age : std::span(expected).first(expected.size() / 2))
        last_steps.erase(age.key), index.erase(age.key);
    }
    EXPECT_EQ(index.size(), std::ssize(last_steps));
  }
}

/// Trains a table through every kind of lookup. Id i of the fixed table is key `i * scale` of the keyed one.
Floats train_every_lookup(optim::Optimizer optimizer, bool is_keyed, bool fuses) {
  constexpr int64_t kRows = 12, kPadding = 2;
  const int64_t scale = is_keyed ? -1'000'000'007 : 1;
  Graph graph;
  const Table table =
      is_keyed ? graph.keyed_table("t", 5, init::constant(0.25)) : graph.table("t", kRows, 5, init::constant(0.25));
  const Ids ids = graph.ids("ids", {3});
  const Bags bags = graph.bags("bags", {.weighted = true});
  Dense x = sum(lookup(table, ids, {.padding_id = kPadding * scale}), 1);
  for (const Combiner combiner : {Combiner::SUM, Combiner::MEAN, Combiner::SQRT_N, Combiner::SUM_OF_SQUARES})
    x = x + bag_lookup(table, bags, {combiner, kPadding * scale});
  Runtime runtime(graph, {.threads = 1, .fuse = fuses});
  const Step step = runtime.compile({}, optimizer.minimize(mean(square(dense("out", x, 1) - 1))));
  std::mt19937 random(1);
  const auto scaled = [&](Ints some) {
    for (int64_t& id : some) id *= scale;
    return some;
  };
  for (int i = 0; i < 8; ++i) {
    const Ints members = scaled(random_ids(5, kRows, random)), offsets{0, 3, 3, 5};
    const Floats weights{1, 0.5, 2, 1, 0.25};
    step({{ids, scaled(random_ids(9, kRows, random))}, {bags, {members, offsets, weights}}});
  }
  return runtime.read_rows(table, scaled({0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 11})).values;
}

TEST_F(Keyed, TrainsAsAFixedTableDoesWithEveryLookupAndOptimizer) {
  for (const auto& optimizer : std::vector<std::function<optim::Optimizer()>>{
           [] { return optim::Sgd({.clip_norm = 0.5}); }, [] { return optim::Momentum(); },
           [] { return optim::Adagrad(); }, [] { return optim::RowWiseAdagrad(); }, [] { return optim::LazyAdam(); },
           [] { return optim::Ftrl(); }}) {
    for (const bool fuses : {false, true})
      EXPECT_THAT(train_every_lookup(optimizer(), true, fuses), near(train_every_lookup(optimizer(), false, fuses)));
  }
}

TEST_F(Keyed, TheSameSeedGivesTheSameBytesOnAnyThreadsAndInAnyOrderOfAdmission) {
  const auto bytes = [](int threads, uint64_t seed, bool reverses) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Table table =
        graph.keyed_table("t", 4, init::normal(1), {.max_rows = 15'000, .precision = Table::Precision::BFLOAT16});
    Runtime runtime(graph, {.seed = seed, .threads = threads});
    const Step step = runtime.compile({}, optim::Adagrad().minimize(sum(square(lookup(table, ids)))));
    for (int64_t first = 0; first < 21'000; first += 7000) {
      Ints keys(10'000);
      std::iota(keys.begin(), keys.end(), first);
      if (reverses) std::ranges::reverse(keys);
      step({{ids, keys}});
    }
    io::save_checkpoint(runtime, "bytes");
    return std::pair(read_file("bytes"), runtime.read_rows(table).values);
  };
  const auto first = bytes(1, 1, false);
  EXPECT_TRUE(bytes(3, 1, true) == first);
  EXPECT_FALSE(bytes(1, 2, false).second == first.second);
}

TEST_F(Keyed, WhatNeedsNumberedRowsIsRefusedByName) {
  Counting model;
  const Dense loss = sum(lookup(model.table, model.ids));
  EXPECT_ERROR(model.table.rows(), "\"table\" is keyed");
  EXPECT_ERROR(as_dense(model.table), "a keyed table is not a matrix");
  EXPECT_ERROR(optim::Adam({.update_all_rows = true}).minimize(loss), "use LazyAdam");
  EXPECT_ERROR(model.runtime.write_rows(model.table, Floats{}), "needs the keys");
  EXPECT_ERROR(model.graph.keyed_table("other", 1, init::zeros(), {.max_rows = 0}), "max_rows must be at least 1");

  model.train({0});
  model.saved("keyed");
  Graph graph;
  graph.table("table", 1, 1, init::zeros());
  Runtime fixed(graph);
  EXPECT_ERROR(io::load_checkpoint(fixed, "keyed"), "\"table\" is a keyed table");
  io::save_checkpoint(fixed, "fixed");
  EXPECT_ERROR(io::load_checkpoint(model.runtime, "fixed"), "it has no keyed table \"table\"");
}

}  // namespace
}  // namespace lacuna::test

// Tables in bfloat16 and int8: what they hold, how they are read, and how they are updated.
#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "tests/support/simd_targets.h"
#include "tests/support/stored.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

constexpr VariableOptions kInBfloat16{.precision = Table::Precision::BFLOAT16};
constexpr VariableOptions kInInt8{.trainable = false, .precision = Table::Precision::INT8};

/// What a table of one row gives back for these values.
Floats as_stored(const Floats& values, VariableOptions options) {
  Graph graph;
  const Table table = graph.table("table", 1, std::ssize(values), init::zeros(), options);
  Runtime runtime(graph, {.threads = 1});
  runtime.write_rows(table, Ints{0}, values);
  return runtime.read_rows(table).values;
}

TEST(Precision, AWrittenValueBecomesTheNearestBfloat16) {
  // Between 1 and 2, the steps are 1/128.
  constexpr float kHalfStep = 0x1p-8F;
  EXPECT_THAT(as_stored({1.003F, 1.005F, -1.005F, 1 + kHalfStep, 1 + 3 * kHalfStep,
                         std::numeric_limits<float>::lowest(), kInf, std::bit_cast<float>(0x7F800001)},
                        kInBfloat16),
              near({1, 1.0078125, -1.0078125, 1, 1.015625, -0x1.FEp127F, kInf, kNan}, 0));
}

TEST(Precision, AnInt8RowIsWithinAStepOfItsRangeAndLosesNothingASecondTime) {
  std::mt19937 random(1);
  for (uint32_t trial = 0; trial < seeds_to_try(300); ++trial) {
    Floats values = random_floats(1 + random() % 9, random);
    const float scale = std::pow(10.0F, 20 * random_floats(1, random)[0]);
    const float centre = std::array{0.0F, 3.0F, -1e6F}[trial % 3];
    for (float& value : values) value = (value + centre) * scale;
    const auto [lowest, highest] = std::ranges::minmax(values);
    const Floats stored = as_stored(values, kInInt8);
    // The offset is a bfloat16, so it may lie 1/128 below the lowest value.
    EXPECT_THAT(stored, near(values, (highest - lowest + std::abs(lowest) / 128) / 253));
    EXPECT_EQ(as_stored(stored, kInInt8), stored);
  }
  EXPECT_EQ(as_stored({-0.3F, 0, 0.7F}, kInInt8)[1], 0);
  EXPECT_EQ(as_stored({0, 0}, kInInt8), (Floats{0, 0}));
}

TEST(Precision, TheLargestValuesThatInt8TakesStayFinite) {
  constexpr float kMost = 0x1p126F;
  for (const Floats& values : {Floats{-kMost, kMost}, {kMost, kMost}, {-kMost, -kMost}, {-1, kMost}, {-kMost, 1}}) {
    const Floats stored = as_stored(values, kInInt8);
    EXPECT_THAT(stored, near(values, kMost / 64));
    EXPECT_EQ(as_stored(stored, kInInt8), stored);
  }
}

TEST(Precision, AValueThatInt8CannotHoldIsRefusedByTableAndRow) {
  for (const float bad : {-kInf, kInf, kNan, 3e38F, -3e38F}) {
    Graph graph;
    const Floats good{1, 2, 3, 4, 5, 6}, spoilt{0, 0, 0, 0, 1, bad};
    const Table table = graph.table("table", 3, 2, init::values(good), kInInt8);
    const Table started = graph.table("started", 3, 2, init::values(spoilt), kInInt8);
    const Table keyed =
        graph.keyed_table("keyed", 2, init::zeros(), {.trainable = false, .precision = Table::Precision::INT8});
    Runtime runtime(graph, {.threads = 1});
    EXPECT_ERROR(runtime.write_rows(table, spoilt), R"(row 2 of int8 table "table" cannot hold)");
    EXPECT_ERROR(runtime.write_rows(table, Ints{2, 0, 1}, spoilt), R"(row 1 of int8 table "table" cannot hold)");
    EXPECT_EQ(runtime.read_rows(table).values, good);
    EXPECT_ERROR(runtime.write_rows(keyed, Ints{7, 8, -9}, spoilt), R"(row -9 of int8 table "keyed" cannot hold)");
    EXPECT_EQ(runtime.row_count(keyed), 0);
    EXPECT_ERROR(runtime.read_rows(started), R"(row 2 of int8 table "started" cannot hold)");
  }
}

TEST(Precision, WhatCannotWorkIsRefusedByName) {
  Graph graph;
  EXPECT_ERROR(graph.parameter("p", {2}, init::zeros(), kInBfloat16), "only a table can have another precision");
  EXPECT_ERROR(graph.table("t", 2, 8, init::zeros(), {.precision = Table::Precision::INT8}),
               "an int8 table cannot be trained");
  const Table table = graph.table("t", 2, 8, init::zeros(), kInBfloat16);
  EXPECT_ERROR(check_gradients(as_dense(table), {table}, {}), "a table must be float32 to be varied");
}

/// Reads a table in every way that there is, and differentiates those ways that read it again for their gradients.
Floats all_readings(int64_t width, const Floats& values, VariableOptions options) {
  const int64_t rows = std::ssize(values) / width;
  Graph graph;
  const Table table = graph.table("table", rows, width, init::values(values), options);
  const Ids ids = graph.ids("ids", {2});
  const Bags bags = graph.bags("bags", {.weighted = true});
  const Dense queries = graph.input("queries", {width});
  const Dense squares = bag_lookup(table, bags, {Combiner::SUM_OF_SQUARES, -1});
  const Dense best = nn::top_k(queries, table, 3).values;
  const std::vector<Value> readings{lookup(table, ids, {.padding_id = -1}),
                                    sum(lookup(table, ids, {.padding_id = -1}), 1),
                                    bag_lookup(table, bags, {Combiner::MEAN, -1}),
                                    squares,
                                    as_dense(table),
                                    best,
                                    gradients(sum(best), {queries})[0],
                                    to_dense(gradients(sum(squares), {table})[0].as<IndexedSlices>(), rows)};
  const Ints fed{rows - 1, 0, -1, 7}, offsets{0, 1, 4};
  const Floats weights{2, 0.5, 1, -4};
  std::mt19937 random(2);
  Runtime runtime(graph, {.threads = 1});
  const Result result = runtime.compile(readings)(
      {{ids, fed}, {bags, {fed, offsets, weights}}, {queries, random_floats(2 * width, random)}});
  Floats all;
  for (const Value& reading : readings)
    std::ranges::copy(result.tensor(reading.as<Dense>()).values, back_inserter(all));
  return all;
}

TEST(Precision, EveryLookupReadsWhatAFloat32TableOfTheSameValuesGives) {
  constexpr int64_t kRows = 140;
  std::mt19937 random(3);
  for (const int64_t width : {1, 3, 7, 14, 16, 37, 100}) {
    // Each row has a scale of its own. Both precisions hold these values exactly.
    Floats values = random_floats(kRows * width, random);
    for (int64_t i = 0; i < kRows * width; ++i)
      values[i] = std::ldexp(std::round(120 * values[i]), -static_cast<int>(i / width % 5));
    on_each_simd_target([&] {
      const Floats expected = all_readings(width, values, {});
      EXPECT_TRUE(all_readings(width, values, kInBfloat16) == expected) << "at width " << width;
      EXPECT_TRUE(all_readings(width, values, kInInt8) == expected) << "at width " << width;
    });
  }
}

/// A table of ones, of which every weight is lowered by `rate` in each step.
Floats lowered(int64_t rows, int64_t width, double rate, int steps, const RuntimeOptions& options,
               bool is_dense = false, const std::string& name = "table") {
  Graph graph;
  const Table table = graph.table(name, rows, width, init::constant(1), kInBfloat16);
  const Ids ids = graph.shared_ids("ids", {rows});
  Ints all(rows);
  std::iota(all.rbegin(), all.rend(), 0);
  Runtime runtime(graph, options);
  const Dense loss = sum(is_dense ? as_dense(table) : lookup(table, ids));
  const Step step = runtime.compile({}, optim::Sgd({.learning_rate = rate}).minimize(loss));
  for (int i = 0; i < steps; ++i) step({{ids, all}});
  return runtime.read_rows(table).values;
}

TEST(RoundingAtRandom, AddsUpChangesThatNearestRoundingWouldLose) {
  const Floats weights = lowered(16, 64, 0.0001, 10'000, {.threads = 1});
  EXPECT_NEAR(std::reduce(weights.begin(), weights.end()) / std::ssize(weights), 0, 0.01);
}

TEST(RoundingAtRandom, DependsOnTheSeedAndTheTableButNotOnHowTheStepRuns) {
  for (const int64_t width : {1, 21}) {
    const int64_t rows = 40'000 / width;
    const auto weights = [&](const RuntimeOptions& options, bool is_dense = false, const std::string& name = "table") {
      return lowered(rows, width, 0.001, 2, options, is_dense, name);
    };
    const Floats expected = weights({.threads = 1});
    on_each_simd_target([&] { EXPECT_TRUE(weights({.threads = 3}) == expected); });
    EXPECT_TRUE(weights({.threads = 2, .fuse = false}) == expected);
    EXPECT_TRUE(weights({.threads = 2}, true) == expected);
    EXPECT_FALSE(weights({.seed = 1}) == expected);
    EXPECT_FALSE(weights({}, false, "other") == expected);
  }
}

TEST(RoundingAtRandom, IsIndependentBetweenRowsColumnsAndSteps) {
  // Below 1 the steps are 1/256, so each update moves half of the weights.
  constexpr int64_t kRows = 4000, kWidth = 40;
  const Floats once = lowered(kRows, kWidth, 0x1p-9, 1, {});
  for (const int64_t distance : {int64_t{1}, int64_t{4}, int64_t{16}, kWidth}) {
    double alike = 0;
    for (int64_t i = distance; i < kRows * kWidth; ++i) alike += once[i] == once[i - distance] ? 1 : 0;
    EXPECT_NEAR(alike / (kRows * kWidth), 0.5, 0.02) << "at a distance of " << distance;
  }
  const auto never_moved = static_cast<double>(std::ranges::count(lowered(kRows, kWidth, 0x1p-9, 2, {}), 1));
  EXPECT_NEAR(never_moved / (kRows * kWidth), 0.25, 0.02);
}

struct TrainedInPrecision {
  TrainedInPrecision(int64_t width, VariableOptions options, optim::Optimizer optimizer, bool is_dense)
      : table(graph.table("table", 70, width, init::normal(1), options)) {
    const Dense loss = sum(square((is_dense ? gather(as_dense(table), ids) : lookup(table, ids)) - 0.3));
    step = runtime.compile({}, optimizer.minimize(loss));
  }

  Graph graph;
  Ids ids = graph.ids("ids");
  Table table;
  Runtime runtime{graph, {.threads = 1}};
  std::function<Result(const std::vector<Feed>&)> step;
};

TEST(RoundingAtRandom, EveryOptimizerGivesANeighbourOfItsFloat32WeightAndTheSameState) {
  const std::vector<std::function<optim::Optimizer()>> optimizers{[] { return optim::Sgd({.weight_decay = 0.1}); },
                                                                  [] { return optim::Momentum(); },
                                                                  [] { return optim::Adagrad({.clip_norm = 1}); },
                                                                  [] { return optim::RowWiseAdagrad(); },
                                                                  [] { return optim::Adam({.update_all_rows = true}); },
                                                                  [] { return optim::LazyAdam(); },
                                                                  [] { return optim::Ftrl({.l1 = 0.1}); }};
  const auto is_neighbour = [](float rounded, float exact) {
    const auto bits = std::bit_cast<uint32_t>(exact);
    return rounded == std::bit_cast<float>(bits & 0xFFFF0000) ||
           rounded == std::bit_cast<float>((bits + 0xFFFF) & 0xFFFF0000);
  };
  std::mt19937 random(4);
  for (size_t k = 0; k < optimizers.size(); ++k) {
    for (const auto& [width, is_dense] : {std::pair{1, false}, {6, false}, {6, true}, {37, false}, {1100, false}}) {
      SCOPED_TRACE(testing::Message() << "optimizer " << k << " at width " << width);
      TrainedInPrecision narrow(width, kInBfloat16, optimizers[k](), is_dense);
      TrainedInPrecision plain(width, {}, optimizers[k](), is_dense);
      for (int step = 0; step < 2; ++step) {
        const Ints ids = random_ids(60, 70, random);
        narrow.runtime.write_rows(narrow.table, random_floats(size_t{70} * width, random));
        plain.runtime.write_rows(plain.table, narrow.runtime.read_rows(narrow.table).values);
        narrow.step({{narrow.ids, ids}});
        plain.step({{plain.ids, ids}});
        EXPECT_TRUE(std::ranges::equal(narrow.runtime.read_rows(narrow.table).values,
                                       plain.runtime.read_rows(plain.table).values, is_neighbour));
        EXPECT_TRUE(stored_bytes(narrow.runtime, "table/") == stored_bytes(plain.runtime, "table/"));
      }
    }
  }
}

TEST(Precision, ABfloat16RowTakesTwoBytesAValueAndLiesBesideItsStateIfThatIsAligned) {
  const auto bytes_between_rows = [](int64_t width) {
    const TrainedInPrecision trained(width, kInBfloat16, optim::RowWiseAdagrad(), false);
    trained.step({{trained.ids, Ints{1}}});
    const detail::RowView view =
        detail::Store::Reader(detail::state_of(trained.runtime).store).view(detail::Access::id(trained.table));
    return view.address(1) - view.address(0);
  };
  EXPECT_EQ(bytes_between_rows(64), 128);
  EXPECT_EQ(bytes_between_rows(6), 12 + 4);
  EXPECT_EQ(bytes_between_rows(7), 14);
}

TEST(Precision, ANonFiniteGradientIsTracedToABfloat16Table) {
  TrainedInPrecision trained(2, kInBfloat16, optim::Sgd(), false);
  trained.runtime.write_rows(trained.table, Ints{69}, Floats{1, kNan});
  EXPECT_THAT(error_of<NonFiniteError>([&] {
                trained.step({{trained.ids, Ints{69}}});
              }),
              HasSubstr("because \"table\" holds nan"));
}

}  // namespace
}  // namespace lacuna::test

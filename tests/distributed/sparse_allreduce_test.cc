#include <numeric>

#include "distributed/collectives/algorithms.h"
#include "distributed/world/sparse_allreduce.h"
#include "tests/distributed/ranks.h"

namespace lacuna::test {
namespace {

enum class Pattern { EMPTY, DISJOINT, IDENTICAL, SKEWED };

/// The values are small whole numbers, so every order of summing gives exactly the same.
SlicesTensor slices_of_rank(Pattern pattern, int rank, int64_t width) {
  std::mt19937 random(rank);
  Ints ids;
  if (pattern == Pattern::DISJOINT) ids = {3L * rank + 2, 3L * rank, 3L * rank};
  if (pattern == Pattern::IDENTICAL) ids = {300, 0, 7, 64};
  // A few ranks hold most of the rows, some hold none, and low ids are common.
  for (int i = 0; pattern == Pattern::SKEWED && i < 60 / (1 + rank * rank % 7 * 12); ++i) {
    ids.push_back(static_cast<int64_t>(random() % (1 + random() % 400)));
  }
  Floats values(ids.size() * width);
  for (float& value : values) value = static_cast<float>(random() % 5) - 2;
  return {ids, {{std::ssize(ids), width}, values}};
}

class OnAnyNumberOfRanks : public testing::TestWithParam<int> {};

TEST_P(OnAnyNumberOfRanks, EveryAlgorithmGivesEveryRankTheSameBytesAsAPlainSum) {
  const int ranks = GetParam();
  const int64_t width = 1 + ranks % 3 * 5;
  const std::array patterns{Pattern::SKEWED, Pattern::EMPTY, Pattern::DISJOINT, Pattern::IDENTICAL};
  std::vector<std::vector<SlicesTensor>> results(ranks);
  on_ranks(ranks, [&](const World& world) {
    for (const Pattern pattern : patterns) {
      for (const Algorithm algorithm : kAlgorithms) {
        SlicesTensor& slices = results[world.rank()].emplace_back(slices_of_rank(pattern, world.rank(), width));
        distributed::sparse_allreduce(world, slices, {algorithm});
      }
    }
  });
  for (size_t p = 0; p < patterns.size(); ++p) {
    SlicesTensor all{.values = {.shape = {0, width}}};
    for (int rank = 0; rank < ranks; ++rank) {
      const SlicesTensor own = slices_of_rank(patterns[p], rank, width);
      all.indices.insert(all.indices.end(), own.indices.begin(), own.indices.end());
      all.values.values.insert(all.values.values.end(), own.values.values.begin(), own.values.values.end());
    }
    const Rows expected = rows_of(all);
    for (size_t a = 0; a < kAlgorithms.size(); ++a) {
      const SlicesTensor& result = results[0].at(p * kAlgorithms.size() + a);
      EXPECT_EQ(rows_of(result), expected) << "pattern " << p << ", " << detail::name_of(kAlgorithms[a]);
      EXPECT_EQ(result.values.shape, (Ints{std::ssize(expected), width}));
    }
  }
  EXPECT_THAT(results, testing::Each(results[0]));
}

INSTANTIATE_TEST_SUITE_P(Few, OnAnyNumberOfRanks, testing::Range(1, 18));
INSTANTIATE_TEST_SUITE_P(Many, OnAnyNumberOfRanks, testing::Values(64));

/// Expects every algorithm to turn the ranks' `inputs` into `expected`.
void expect_sum(const std::vector<SlicesTensor>& inputs, const Rows& expected,
                distributed::SparseAllreduceOptions options = {}, const Network& network = {}) {
  const auto body = [&](const World& world) {
    for (const Algorithm algorithm : kAlgorithms) {
      SlicesTensor slices = inputs[world.rank()];
      distributed::sparse_allreduce(world, slices, {algorithm, options.wire_format, options.average});
      ASSERT_EQ(slices.indices.size(), expected.size());
      for (const auto& [row, values] : rows_of(slices))
        EXPECT_THAT(values, near(expected.at(row), 1e-6F)) << detail::name_of(algorithm);
    }
  };
  on_ranks(static_cast<int>(inputs.size()), body, network);
}

TEST(SparseAllreduce, SumsAndAverages) {
  const std::vector inputs{column_of({0, 3, 5}, {0.5, 1.2F, 0.8F}), column_of({1, 3, 4}, {0.6F, 0.7F, 1.4F})};
  expect_sum(inputs, {{0, {0.5}}, {1, {0.6F}}, {3, {1.9F}}, {4, {1.4F}}, {5, {0.8F}}});
  expect_sum(inputs, {{0, {0.25}}, {1, {0.3F}}, {3, {0.95F}}, {4, {0.7F}}, {5, {0.4F}}}, {.average = true});
  expect_sum({column_of({}, {}), column_of({1}, {2})}, {{1, {2}}});
  expect_sum({column_of({9}, {2}), column_of({9}, {-2})}, {{9, {0}}});
}

TEST(SparseAllreduce, ChunkedMessagesGiveTheSameResult) {
  // These sizes put the end of a message before, on and after the end of a chunk.
  for (int64_t count = 20; count < 36; count += 3) {
    Ints ids(count);
    std::iota(ids.begin(), ids.end(), 0);
    Rows expected;
    for (const int64_t id : ids) expected[id] = {3};
    const auto check_size = [](int, int, Bytes& message) { EXPECT_LE(message.size(), 64); };
    expect_sum(std::vector(3, column_of(ids, Floats(count, 1))), expected, {}, {{60, 64}, check_size});
  }
}

TEST(SparseAllreduce, TakesIdsOfEveryLength) {
  on_ranks(3, [](const World& world) {
    for (int bits = 7; bits < 63; bits += 8) {
      SlicesTensor slices = column_of({int64_t{2} << (bits - 1), (int64_t{1} << bits) + 255}, {1, 2});
      distributed::sparse_allreduce(world, slices);
      EXPECT_EQ(rows_of(slices), (Rows{{int64_t{1} << bits, {3}}, {(int64_t{1} << bits) + 255, {6}}}));
    }
  });
}

TEST(SparseAllreduce, Bfloat16RoundsToNearestAndKeepsRanksIdentical) {
  constexpr auto kHalves = distributed::WireFormat::BFLOAT16;
  // Between 1 and 2, bfloat16 has steps of 1/128.
  const Floats values{1 + 0.6F / 128, 1 + 0.4F / 128, 1 + 0.5F / 128, 1 + 1.5F / 128, kInf, kNan};
  expect_sum({column_of({0, 1, 2, 3, 4, 5}, values), column_of({}, {})},
             {{0, {1 + 1.0F / 128}}, {1, {1}}, {2, {1}}, {3, {1 + 2.0F / 128}}, {4, {kInf}}, {5, {kNan}}},
             {.wire_format = kHalves});
  for (const Algorithm algorithm : kAlgorithms) {
    std::vector<SlicesTensor> results(5);
    on_ranks(5, [&](const World& world) {
      results[world.rank()] = {{4}, {{1, 19}, Floats(19, 0.1F * static_cast<float>(world.rank()))}};
      distributed::sparse_allreduce(world, results[world.rank()], {algorithm, kHalves});
    });
    EXPECT_THAT(results, testing::Each(results[0]));
    EXPECT_THAT(results[0].values.values, near(Floats(19, 1), 0.02F));
  }
}

/// The mean, over the ranks, of the bytes received in one call.
double bytes_received(int ranks, const std::function<SlicesTensor(int)>& input,
                      const distributed::SparseAllreduceOptions& options, Algorithm* ran = nullptr) {
  std::vector<int64_t> received(ranks);
  on_ranks(ranks, [&](const World& world) {
    SlicesTensor slices = input(world.rank());
    const int64_t before = world.statistics().bytes_received;
    const Algorithm algorithm = detail::run_sparse_allreduce(world, slices, options);
    received[world.rank()] = world.statistics().bytes_received - before;
    if (ran != nullptr && world.rank() == 0) *ran = algorithm;
  });
  return std::accumulate(received.begin(), received.end(), 0.0) / ranks;
}

/// Each rank has `common` rows that all have, and `own` that no other has, `stride` apart.
std::function<SlicesTensor(int)> overlapping(int64_t common, int64_t own, int64_t stride, int64_t width) {
  return [=](int rank) {
    Ints ids(common + own);
    for (int64_t i = 0; i < common + own; ++i) ids[i] = stride * (i < common ? i : i + rank * own);
    return SlicesTensor{ids, {{common + own, width}, Floats((common + own) * width, 1)}};
  };
}

TEST(SparseAllreduce, MovesTheBytesOfTheCostTable) {
  // On 8 ranks: k = 1,000 and U = 4,500 of 9,000 rows, with 2 bytes for an id.
  const auto input = overlapping(500, 500, 2, 32);
  constexpr double kRow = 2 + 32 * 4;
  const auto expect_bytes = [&](const distributed::SparseAllreduceOptions& options, double expected) {
    EXPECT_NEAR(bytes_received(8, input, options), expected, 0.005 * expected) << detail::name_of(options.algorithm);
  };
  expect_bytes({Algorithm::ALLGATHER}, 7 * 1000 * kRow);
  expect_bytes({Algorithm::DOUBLING}, (1000 + 1500 + 2500) * kRow);
  expect_bytes({Algorithm::PARTITION}, 7.0 / 8 * (1000 + 4500) * kRow);
  expect_bytes({Algorithm::DENSE}, 2 * 7.0 / 8 * 9000 * (32 * 4 + 0.125));
  expect_bytes({Algorithm::PARTITION, distributed::WireFormat::BFLOAT16}, 7.0 / 8 * (1000 + 4500) * (2 + 32 * 2));
}

TEST(SparseAllreduce, SendsARepeatedRowOnce) {
  const auto repeated = [](size_t times) {
    return [times](int) { return column_of(Ints(times, 5), Floats(times, 1)); };
  };
  for (const Algorithm algorithm : kAlgorithms) {
    EXPECT_EQ(bytes_received(2, repeated(1000), {algorithm}), bytes_received(2, repeated(1), {algorithm}));
  }
}

TEST(SparseAllreduce, AutoFollowsTheOverlapAndTheDensity) {
  const auto choice = [](int ranks, const std::function<SlicesTensor(int)>& input) {
    Algorithm ran = Algorithm::AUTO;
    bytes_received(ranks, input, {}, &ran);
    return detail::name_of(ran);
  };
  EXPECT_EQ(choice(2, overlapping(0, 2000, 100, 16)), "allgather");
  EXPECT_EQ(choice(64, overlapping(2, 1, 100, 4)), "doubling");
  EXPECT_EQ(choice(8, overlapping(2000, 200, 100, 32)), "partition");
  EXPECT_EQ(choice(8, overlapping(20'000, 0, 1, 1)), "dense");
}

}  // namespace
}  // namespace lacuna::test

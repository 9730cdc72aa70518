// What ranks send each other after the program has written weights between two steps.
#include <cstring>
#include <numeric>

#include "distributed/coded/snapshot.h"
#include "tests/distributed/models.h"

namespace lacuna::test {
namespace {

/// A table far larger than anything that a step sends, with two training steps.
struct LargeTable {
  static constexpr int64_t kRows = 20'000;
  static constexpr int64_t kWidth = 4;
  static constexpr int64_t kBytes = kRows * kWidth * sizeof(float);

  explicit LargeTable(const std::optional<Strategy>& strategy) {
    if (strategy) runtime.use(*strategy);
    for (const double rate : {0.1, 0.05})
      steps.push_back(runtime.compile({}, optim::Sgd({.learning_rate = rate}).minimize(loss)));
  }

  Result train(int step = 0) const { return steps[step]({{ids, Ints{1, 2, 3, 7, 7, 9}}}); }
  void fill(const Ints& rows, float value) { runtime.write_rows(table, rows, Floats(rows.size() * kWidth, value)); }
  Floats weights() const { return runtime.read_rows(table).values; }

  Graph graph;
  Ids ids = graph.ids("ids");
  Table table = graph.table("table", kRows, kWidth, init::normal(0.3));
  Dense loss = mean(square(lookup(table, ids)));
  Runtime runtime{graph, {.seed = 1, .threads = 1}};
  std::vector<Step> steps;
};

using StrategyFor = std::function<Strategy(const World&)>;
/// Writes, and may train, as that rank.
using Writes = std::function<void(LargeTable&, int rank)>;

Strategy by_allreduce(const World& world) { return distributed::allreduce(world); }
Strategy by_code(const World& world) { return distributed::coded(world); }

constexpr int64_t kAFewRowsBytes = 1000;

/// On 3 ranks, trains, calls `writes` and trains again. Every rank must end as one process that wrote what rank 0
/// wrote. Returns how many more bytes than in an ordinary step went to rank 1 or rank 2, whichever got more. Rank 0 is
/// left out, because the number of status messages that a coordinator gets depends on timing.
int64_t extra_bytes_after(const StrategyFor& strategy, const Writes& writes) {
  LargeTable alone(std::nullopt);
  for (const int step : {0, 1, 0}) alone.train(step);
  writes(alone, 0);
  alone.train();
  std::vector<int64_t> extra(3);
  on_ranks(3, [&](const World& world) {
    LargeTable model(strategy(world));
    const auto received = [&] { return world.statistics().bytes_received; };
    model.train(0);
    model.train(1);
    const int64_t start = received();
    model.train();
    const int64_t middle = received();
    writes(model, world.rank());
    EXPECT_FALSE(model.train().skipped());
    extra[world.rank()] = (received() - middle) - (middle - start);
    expect_identical_on_all_ranks(world, model.weights());
    expect_close(model.weights(), alone.weights());
  });
  return std::max(extra[1], extra[2]);
}

void write_same_values(LargeTable& model, int /*rank*/) { model.fill({7}, 5); }
void write_different_values(LargeTable& model, int rank) { model.fill({7}, 5.0F + rank); }
/// The batch reads the rows of ranks 0 and 1, and not that of rank 2.
void write_different_rows(LargeTable& model, int rank) { model.fill({Ints{7, 9, 12'345}[rank]}, 5); }

void write_on_rank_0(LargeTable& model, int rank) {
  if (rank == 0) model.fill({7, 12'345}, 5);
}

/// The ranks differ in row 7. Rank 1 then writes so many other rows that its log forgets row 7.
void overflow_the_log(LargeTable& model, int rank) {
  write_different_values(model, rank);
  if (rank != 1) return;
  Ints rows(1000);
  for (int64_t first = 1000; first < LargeTable::kRows; first += 1000) {
    std::iota(rows.begin(), rows.end(), first);
    model.fill(rows, 6);
  }
}

void write_whole_table(LargeTable& model, int rank) {
  model.runtime.write_rows(model.table, Floats(LargeTable::kRows * LargeTable::kWidth, 5.0F + rank));
}

/// The second step is called in between, so each step finds a write that the other has dealt with.
void write_around_another_step(LargeTable& model, int rank) {
  model.fill({7}, 5.0F + rank);
  model.train(1);
  model.fill({9}, 8.0F + rank);
}

TEST(WrittenRows, AllreduceSendsLittleAndKeepsRank0sValues) {
  const int64_t compared = extra_bytes_after(by_allreduce, write_same_values);
  EXPECT_LT(compared, kAFewRowsBytes);
  const int64_t sent = extra_bytes_after(by_allreduce, write_different_values);
  EXPECT_GT(sent, compared);
  EXPECT_LT(sent, kAFewRowsBytes);
  EXPECT_LT(extra_bytes_after(by_allreduce, write_different_rows), kAFewRowsBytes);
}

TEST(WrittenRows, AllreduceSendsTheTableOnceIfAnyRowMayDiffer) {
  for (const auto writes : {overflow_the_log, write_whole_table}) {
    const int64_t extra = extra_bytes_after(by_allreduce, writes);
    EXPECT_GE(extra, LargeTable::kBytes);
    EXPECT_LT(extra, LargeTable::kBytes + kAFewRowsBytes);
  }
}

TEST(WrittenRows, AWholeTableThatIsEqualEverywhereIsNotSent) {
  const auto writes = [](LargeTable& model, int /*rank*/) { write_whole_table(model, 0); };
  EXPECT_LT(extra_bytes_after(by_allreduce, writes), kAFewRowsBytes);
  EXPECT_EQ(extra_bytes_after(by_code, writes), 0);
}

TEST(WrittenRows, TwoTrainingStepsOnOneRuntimeSendOnlyTheRows) {
  // The count includes the call of the second step.
  EXPECT_LT(extra_bytes_after(by_allreduce, write_around_another_step), 2 * kAFewRowsBytes);
  EXPECT_LT(extra_bytes_after(by_code, write_around_another_step), 2 * kAFewRowsBytes);
}

TEST(WrittenRows, AllreduceFailsIfOnlyOneRankWrites) {
  const auto body = [](const World& world) {
    LargeTable model(by_allreduce(world));
    model.train();
    write_on_rank_0(model, world.rank());
    model.train();
  };
  EXPECT_THAT(errors_on_ranks(3, body), testing::Each(HasSubstr("write weights at the same points")));
}

TEST(WrittenRows, ACodedRunSendsNoSnapshotAfterEqualWrites) {
  EXPECT_EQ(extra_bytes_after(by_code, write_same_values), 0);
}

TEST(WrittenRows, ACodedRunSendsOnlyTheRowsToAWorkerThatWroteTheSameRowsOrNone) {
  EXPECT_LT(extra_bytes_after(by_code, write_different_values), kAFewRowsBytes);
  EXPECT_LT(extra_bytes_after(by_code, write_on_rank_0), kAFewRowsBytes);
}

TEST(WrittenRows, ACodedRunSendsTheWholeModelToAWorkerThatWroteOtherRows) {
  for (const auto writes : {write_different_rows, overflow_the_log, write_whole_table})
    EXPECT_GE(extra_bytes_after(by_code, writes), LargeTable::kBytes);
}

TEST(WrittenRows, AWorkerThatWasLateForAnEarlierWriteGetsThatOneToo) {
  // Each step follows a write of another row, so the rows of any one step would not repair a worker that missed one.
  const auto write_and_train = [](LargeTable& model, int rank, int64_t step) {
    model.fill({100 + step}, 5.0F + rank);
    model.train();
  };
  constexpr int64_t kSteps = 7;
  LargeTable alone(std::nullopt);
  for (int64_t step = 0; step < kSteps; ++step) write_and_train(alone, 0, step);
  Progress progress;
  on_ranks(3, [&](const World& world) {
    LargeTable model(distributed::coded(world, {.stragglers = 1}));
    for (int64_t step = 0; step < kSteps; ++step) {
      if (world.rank() == 0) progress.reach(step);
      if (world.rank() == 2 && step == 2) progress.wait_until(4);
      // From here on, rank 0 can decode only from the worker that was late.
      if (world.rank() == 1 && step == 4) progress.wait_until(kSteps);
      write_and_train(model, world.rank(), step);
    }
    if (world.rank() == 0) progress.reach(kSteps);
    if (world.rank() != 1) expect_close(model.weights(), alone.weights());
  });
}

TEST(WrittenRows, ASnapshotOfRowsIsRefusedByAReplicaThatNeedsMore) {
  LargeTable model(std::nullopt);
  detail::State& state = detail::state_of(model.runtime);
  detail::Store::Updater store(state.store);
  const detail::RecentEdits edits{{.before = 1, .rows = 3}, {{store.place_all().front(), Ints{7}}}};
  detail::Message snapshot;
  detail::write_snapshot(store, state.lineage, snapshot, &edits);
  const auto load_as = [&](const detail::EditDigests& own) {
    detail::load_snapshot(detail::Reader(snapshot.bytes(), 0), store, state.lineage, own);
  };
  load_as(edits.digests);
  EXPECT_ERROR(load_as({.before = 5, .rows = 3}), "this rank needs all");
  EXPECT_ERROR(load_as({.before = 1, .rows = 5}), "this rank needs all");
  // The message ends with the row's number and its values.
  const auto row = snapshot.bytes().last(sizeof(int64_t) + LargeTable::kWidth * sizeof(float));
  std::memcpy(row.data(), &LargeTable::kRows, sizeof(int64_t));
  EXPECT_ERROR(load_as(edits.digests), "a row that cannot have been written");
}

}  // namespace
}  // namespace lacuna::test

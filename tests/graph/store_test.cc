// The store of variables, and evaluation from several threads at once.
#include <atomic>
#include <numeric>
#include <thread>

#include "graph/runtime/state.h"
#include "graph/store/edit_log.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

TEST(EditLog, ListsEachRowWrittenSinceAnEditOnce) {
  detail::EditLog log(1 << 20);
  log.add_whole(1);
  log.add_rows(2, Ints{9, 4});
  log.add_rows(4, Ints{4, 1, 1});
  EXPECT_EQ(log.rows_since(0), std::nullopt);
  EXPECT_EQ(log.rows_since(1), (Ints{1, 4, 9}));
  EXPECT_EQ(log.rows_since(2), (Ints{1, 4}));
  EXPECT_EQ(log.rows_since(4), Ints{});
}

TEST(EditLog, NeverLeavesOutARowThatItHasForgotten) {
  constexpr int64_t kEdits = 20'000;
  detail::EditLog log(1 << 16);
  for (int64_t edit = 1; edit <= kEdits; ++edit) log.add_rows(edit, Ints{edit});
  EXPECT_EQ(log.rows_since(0), std::nullopt);
  EXPECT_EQ(log.rows_since(kEdits - 1), Ints{kEdits});
  for (int64_t edit = 0; edit < kEdits; edit += 97) {
    Ints all(kEdits - edit);
    std::iota(all.begin(), all.end(), edit + 1);
    EXPECT_EQ(log.rows_since(edit).value_or(all), all);
  }
}

/// After one step on row 1 of a table that holds 0, 1, 2 and so on.
struct TrainedTable {
  TrainedTable(int64_t width, optim::Optimizer optimizer, bool is_read_whole = false)
      : table(graph.table("table", 3, width, init::values(counting(3 * width)))) {
    if (is_read_whole) as_dense(table);
    runtime.compile({}, optimizer.minimize(sum(lookup(table, ids))))({{ids, Ints{1}}});
  }
  static Floats counting(int64_t count) {
    Floats values(count);
    std::iota(values.begin(), values.end(), 0);
    return values;
  }
  int64_t stride() const {
    return detail::Store::Reader(detail::state_of(runtime).store).view(detail::Access::id(table)).stride;
  }

  Graph graph;
  Ids ids = graph.ids("ids");
  Table table;
  Runtime runtime{graph};
};

TEST(Layout, OnlyNarrowRowsThatAreUpdatedByIdLieBesideTheirState) {
  EXPECT_EQ(TrainedTable(1, optim::Ftrl()).stride(), 3);
  EXPECT_EQ(TrainedTable(16, optim::Adagrad()).stride(), 32);
  EXPECT_EQ(TrainedTable(10, optim::RowWiseAdagrad()).stride(), 11);
  EXPECT_EQ(TrainedTable(16, optim::RowWiseAdagrad()).stride(), 16);
  EXPECT_EQ(TrainedTable(17, optim::Adagrad()).stride(), 17);
  EXPECT_EQ(TrainedTable(4, optim::Adam({.update_all_rows = true})).stride(), 4);
  EXPECT_EQ(TrainedTable(4, optim::Adagrad(), true).stride(), 4);
}

TEST(Layout, RowsBesideTheirStateAreReadAndWrittenAsAnyOthers) {
  TrainedTable trained(2, optim::Adagrad({.learning_rate = 0.5, .initial_accumulator = 0}));
  ASSERT_EQ(trained.stride(), 4);
  trained.runtime.write_rows(trained.table, Ints{2}, Floats{7, 8});
  const Floats expected{0, 1, 1.5, 2.5, 7, 8};
  EXPECT_THAT(trained.runtime.read_rows(trained.table).values, near(expected));
  const Dense whole = as_dense(trained.table);
  EXPECT_THAT(trained.runtime.compile({whole})({}).tensor(whole).values, near(expected));
}

TEST(Layout, AnyBytesOfThePlainFormCanBeBorrowed) {
  Floats stored{1, 2, 3, -1, 4, 5, 6, -1, 7, 8, 9, -1};
  const detail::RowMemory memory{{std::shared_ptr<int>(), reinterpret_cast<std::byte*>(stored.data())}, 12, 16};
  std::vector<std::byte> spare;
  const std::span<std::byte> bytes = memory.borrow(8, 20, spare);
  const std::span floats(reinterpret_cast<float*>(bytes.data()), 5);
  EXPECT_THAT(Floats(floats.begin(), floats.end()), testing::ElementsAre(3, 4, 5, 6, 7));
  std::ranges::fill(floats, 0);
  memory.give_back(8, bytes);
  EXPECT_EQ(stored, (Floats{1, 2, 0, -1, 0, 0, 0, -1, 0, 8, 9, -1}));
}

TEST(Evaluation, NeverSeesHalfOfAnUpdateOrOfAWrite) {
  // Every step and every write keeps all the elements of both tables equal.
  constexpr int64_t kRows = 64;
  constexpr int64_t kWidth = 256;
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table first = graph.table("first", kRows, kWidth, init::zeros());
  const Table second = graph.table("second", kRows, kWidth, init::zeros());
  const Table written = graph.table("written", kRows, kWidth, init::zeros());
  const Dense trained = concat({lookup(first, ids), lookup(second, ids)}, 1);
  const Dense edited = lookup(written, ids);
  Runtime runtime(graph, {.threads = 2});
  const Step train = runtime.compile({}, optim::Sgd({.learning_rate = 1}).minimize(sum(trained)));
  const Step look = runtime.compile({trained, edited});
  Ints all(kRows);
  std::iota(all.begin(), all.end(), 0);

  std::atomic<bool> is_training = true;
  std::atomic<int64_t> looks = 0;
  const auto watch = [&] {
    while (is_training) {
      const Result result = look({{ids, all}});
      for (const Dense& value : {trained, edited}) {
        const auto [least, most] = std::ranges::minmax(result.tensor(value).values);
        EXPECT_EQ(least, most);
      }
      ++looks;
    }
  };
  const std::jthread one(watch);
  const std::jthread other(watch);
  int64_t steps = 0;
  for (; steps < 50 || looks < 50; ++steps) {
    train({{ids, all}});
    runtime.write_rows(written, all, Floats(kRows * kWidth, static_cast<float>(steps)));
  }
  is_training = false;
  EXPECT_THAT(runtime.read_rows(second).values, testing::Each(-static_cast<float>(steps)));
}

}  // namespace
}  // namespace lacuna::test

// The store of variables, and evaluation from several threads at once.
#include <atomic>
#include <numeric>
#include <thread>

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

// The memory of keyed tables, which moves as it grows.
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <numeric>
#include <thread>

#include "graph/runtime/state.h"
#include "graph/system/buffer.h"
#include "tests/io/scratch.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

int64_t address_space_in_use() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * sysconf(_SC_PAGE_SIZE);
}

/// Like `ulimit -v`, while it exists.
class AddressLimit {
 public:
  explicit AddressLimit(int64_t bytes_left) {
    getrlimit(RLIMIT_AS, &before_);
    const rlimit lower{static_cast<rlim_t>(address_space_in_use() + bytes_left), before_.rlim_max};
    setrlimit(RLIMIT_AS, &lower);
  }
  ~AddressLimit() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_{};
};

Ints keys_from(int64_t first, int64_t count) {
  Ints keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

TEST(GrowingBuffer, KeepsItsBytesAndAddsZeros) {
  detail::GrowingBuffer buffer(1, "a test");
  std::vector<int64_t> marked;
  for (int64_t bytes = 10; bytes < 40 * kMebibyte; bytes *= 3) {
    buffer.grow_to(bytes);
    ASSERT_GE(buffer.size(), bytes);
    EXPECT_EQ(buffer.data()[bytes - 1], std::byte{0});
    buffer.data()[marked.emplace_back(bytes - 1)] = std::byte{7};
    for (const int64_t place : marked) EXPECT_EQ(buffer.data()[place], std::byte{7});
  }
}

TEST(Growth, HundredsOfKeyedTablesTakeLittleAddressSpace) {
  constexpr int kTables = LACUNA_IS_SANITIZED ? 100 : 500;
  Graph graph;
  const Ids ids = graph.ids("ids");
  std::vector<Table> tables;
  std::vector<Dense> rows;
  for (int i = 0; i < kTables; ++i)
    rows.push_back(lookup(tables.emplace_back(graph.keyed_table("t" + std::to_string(i), 16, init::zeros())), ids));
  Runtime runtime(graph, {.threads = 1});
  const Step train = runtime.compile({}, optim::LazyAdam({.learning_rate = 0.5}).minimize(sum(add_n(rows))));
  const int64_t before = address_space_in_use();
  train({{ids, keys_from(0, 10)}});
  EXPECT_LT(address_space_in_use() - before, 500 * kMebibyte);
  // Adam's first step is as long as its rate.
  for (const Table& table : tables) EXPECT_THAT(runtime.read_rows(table).values, near(Floats(160, -0.5F)));
}

TEST(Growth, OneTableAmongManyCanFillALimitOnAddressSpace) {
  if (LACUNA_IS_SANITIZED) GTEST_SKIP() << "a sanitizer cannot run under such a limit";
  constexpr int64_t kWidth = 16384, kRowsInMebibyte = 16;
  Graph graph;
  const Table table = graph.keyed_table("large", kWidth, init::zeros());
  for (int i = 0; i < 20; ++i) graph.keyed_table("t" + std::to_string(i), kWidth, init::zeros());
  Runtime runtime(graph, {.threads = 1});
  const Floats ones(kRowsInMebibyte * kWidth, 1);
  int64_t rows = 0;
  {
    const AddressLimit limit(256 * kMebibyte);
    const auto fill = [&] {
      for (; rows < 300 * kRowsInMebibyte; rows += kRowsInMebibyte)
        runtime.write_rows(table, keys_from(rows, kRowsInMebibyte), ones);
    };
    EXPECT_THAT(error_of(fill), testing::AllOf(HasSubstr("\"large\""), HasSubstr("ulimit -v")));
  }
  EXPECT_GT(rows, 160 * kRowsInMebibyte);
  EXPECT_EQ(runtime.row_count(table), rows);
  EXPECT_TRUE(runtime.read_rows(table, keys_from(0, kRowsInMebibyte)).values == ones);
}

TEST(Growth, OtherThreadsEvaluateWhileATableMoves) {
  // A narrow row lies beside its state, and a wide one does not.
  for (const int64_t width : {4, 64}) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Table table = graph.keyed_table("table", width, init::constant(3));
    const Dense rows = lookup(table, ids);
    Runtime runtime(graph, {.threads = 2});
    const Step train =
        runtime.compile({rows}, optim::Adagrad({.learning_rate = 1, .initial_accumulator = 0}).minimize(sum(rows)));
    const Step look = runtime.compile({rows});
    std::atomic<int64_t> trained = 0, looks = 0;
    const auto watch = [&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++looks) {
        const int64_t count = trained;
        if (count > 0) {
          EXPECT_THAT(look({{ids, Ints{0, count / 2, count - 1}}}).tensor(rows).values, near(Floats(3 * width, 2)));
        }
        std::this_thread::yield();
      }
    };
    const std::jthread one(watch);
    const std::jthread other(watch);
    for (int64_t count = 1; count <= 8192; count *= 2) {
      const Floats first = train({{ids, keys_from(trained, count)}}).tensor(rows).values;
      EXPECT_EQ(std::ranges::count(first, 3), count * width);
      trained += count;
      for (const int64_t wanted = looks + 4; looks < wanted;) std::this_thread::yield();
    }
    EXPECT_GE(detail::Store::Reader(detail::state_of(runtime).store).moves(), 3);
    EXPECT_EQ(std::ranges::count_if(runtime.read_rows(table).values, [](float x) { return std::abs(x - 2) < 1e-5; }),
              trained * width);
  }
}

TEST(Growth, AnUpdateMayBringKeysThatNoLookupRead) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Dense values = graph.input("values", {8});
  const Table table = graph.keyed_table("table", 8, init::zeros());
  Runtime runtime(graph, {.threads = 1});
  const Update update = optim::Sgd({.learning_rate = 1}).apply_gradients({{table, indexed_slices(ids, values)}});
  runtime.compile({}, update)({{ids, keys_from(0, 5000)}, {values, Floats(40'000, 1)}});
  EXPECT_EQ(runtime.read_rows(table).values, Floats(40'000, -1));
}

using GrowthAfterASave = InScratchFolder;

TEST_F(GrowthAfterASave, GoesIntoTheDeltaAndGrowsTheTableThatLoadsIt) {
  // A page of bits records the changes of 32,768 rows.
  constexpr int64_t kKeys = 40'000;
  Graph graph;
  const Table table = graph.keyed_table("table", 1, init::zeros());
  Runtime saver(graph, {.threads = 1}), loader(graph, {.threads = 1});
  saver.write_rows(table, Ints{0}, Floats{5});
  io::save_checkpoint(saver, "full");
  saver.write_rows(table, keys_from(1, kKeys), Floats(kKeys, 5));
  io::save_delta(saver, "delta");
  io::load_checkpoint(loader, "full");
  io::load_delta(loader, "delta");
  EXPECT_EQ(loader.read_rows(table).values, Floats(1 + kKeys, 5));
}

TEST(Growth, AFailedStepOfNewKeysHasRoomToBeExplained) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.keyed_table("table", 64, init::zeros());
  Runtime runtime(graph, {.threads = 1});
  const Step train = runtime.compile({}, optim::Sgd().minimize(sum(sqrt(lookup(table, ids)))));
  EXPECT_ERROR(train({{ids, keys_from(0, 20'000)}}), "sqrt");
  EXPECT_EQ(runtime.row_count(table), 0);
}

}  // namespace
}  // namespace lacuna::test

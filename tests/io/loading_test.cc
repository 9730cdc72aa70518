// What loading and saving cost the rest of a program, growing tables, and a user's own data.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <future>
#include <utility>

#include "graph/sources.h"
#include "tests/io/scratch.h"
#include "tests/support/stored.h"

namespace lacuna::test {
namespace {

/// Is called in place of the wait for the disk, once.
std::function<void()> during_next_fsync;

}  // namespace
}  // namespace lacuna::test

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's name is reserved.
extern "C" int fsync(int descriptor) {
  if (const auto action = std::exchange(lacuna::test::during_next_fsync, nullptr)) action();
  return static_cast<int>(::syscall(SYS_fsync, descriptor));
}

namespace lacuna::test {
namespace {

using Loading = InScratchFolder;

/// A table of width 2, whose initializer gives 7 and counts the elements that it fills.
struct CountedTable {
  explicit CountedTable(int64_t rows)
      : table(graph.table("table", rows, 2, Initializer(std::make_shared<detail::InitialValues>(counting())))) {}

  detail::InitialValues counting() {
    return {.description = "counted", .fill = [this](auto&, auto, auto, std::span<float> values) {
              initialised += std::ssize(values);
              std::ranges::fill(values, 7);
            }};
  }
  Floats weights() const { return runtime.read_rows(table).values; }

  std::atomic<int64_t> initialised = 0;
  Graph graph;
  Ids ids = graph.ids("ids");
  Table table;
  Dense loss = sum(lookup(table, ids));
  Runtime runtime{graph};
  Step train = runtime.compile({}, optim::Momentum({.learning_rate = 1, .momentum = 0.5}).minimize(loss));
};

/// Saves the rows [7, 7] and [6, 6]. The second has a velocity of 1.
void save_after_one_step(const std::string& path) {
  const CountedTable model(2);
  model.train({{model.ids, Ints{1}}});
  io::save_checkpoint(model.runtime, path);
}

TEST_F(Loading, RunsNoInitializerEvenAfterCompiling) {
  save_after_one_step("model");
  CountedTable model(2);
  io::load_checkpoint(model.runtime, "model");
  EXPECT_EQ(model.weights(), (Floats{7, 7, 6, 6}));
  EXPECT_EQ(model.initialised, 0);
}

TEST_F(Loading, ADamagedFileLeavesUntouchedVariablesUntouched) {
  save_after_one_step("model");
  std::string bytes = read_file("model");
  bytes.back() ^= 1;
  write_file("model", bytes);
  CountedTable model(2);
  EXPECT_ERROR(io::load_checkpoint(model.runtime, "model"), "fails its checksum");
  EXPECT_EQ(model.initialised, 0);
  EXPECT_EQ(model.weights(), Floats(4, 7));
  EXPECT_EQ(model.runtime.step_count(), 0);
}

TEST_F(Loading, ATableGrowsWithItsOptimizerStateOnlyWhenAsked) {
  save_after_one_step("model");
  CountedTable model(3);
  EXPECT_ERROR(io::load_checkpoint(model.runtime, "model"), "{.grow_tables = true}");
  io::load_checkpoint(model.runtime, "model", {.grow_tables = true});
  EXPECT_EQ(model.initialised, 2);
  model.train({{model.ids, Ints{1, 2}}});
  EXPECT_EQ(model.weights(), (Floats{7, 7, 4.5, 4.5, 6, 6}));

  // Over live weights, the new row keeps what it has.
  model.runtime.write_rows(model.table, Ints{2}, Floats{1, 2});
  io::load_checkpoint(model.runtime, "model", {.grow_tables = true});
  EXPECT_EQ(model.weights(), (Floats{7, 7, 6, 6, 1, 2}));

  CountedTable smaller(1);
  EXPECT_ERROR(io::load_checkpoint(smaller.runtime, "model", {.grow_tables = true}), "[2, 2]");
}

TEST_F(Loading, OtherThreadsTrainWhileASaveWaitsForTheDisk) {
  CountedTable model(2);
  std::future<void> training;
  auto status = std::future_status::deferred;
  during_next_fsync = [&] {
    training = std::async(std::launch::async, [&] { model.train({{model.ids, Ints{0}}}); });
    status = training.wait_for(std::chrono::seconds(10));
  };
  io::save_checkpoint(model.runtime, "model");
  EXPECT_EQ(status, std::future_status::ready);
  io::load_checkpoint(model.runtime, "model");
  EXPECT_EQ(model.weights(), Floats(4, 7));
}

TEST_F(Loading, AUsersMetadataAndVocabulariesComeBackAsTheyWere) {
  CountedTable model(2);
  const io::UserData data{
      .metadata = {{"note", "a \"quoted\"\nline, é"}, {"", ""}},
      .vocabularies = {{"words", {"", "a", std::string("\0\xff", 2), "a"}}, {"none", {}}, {"a/b", {"c"}}}};
  io::save_checkpoint(model.runtime, "model", data);
  EXPECT_EQ(io::load_user_data("model"), data);
  io::load_checkpoint(model.runtime, "model");

  const std::string saved = read_file("model");
  EXPECT_ERROR(io::save_checkpoint(model.runtime, "model", {.metadata = {{"lacuna.step", "5"}}}), "reserved");
  EXPECT_ERROR(io::save_checkpoint(model.runtime, "model", {.metadata = {{"note", "\xff"}}}), "UTF-8");
  EXPECT_EQ(read_file("model"), saved);

  io::save_checkpoint(model.runtime, "plain");
  EXPECT_EQ(io::load_user_data("plain"), io::UserData{});
}

TEST_F(Loading, ADamagedVocabularyOfAUserIsRefusedByName) {
  const CountedTable model(2);
  io::save_checkpoint(model.runtime, "model", {.vocabularies = {{"words", {"aardvark"}}}});
  std::string bytes = read_file("model");
  bytes[bytes.find("aardvark")] = 'b';
  write_file("model", bytes);
  EXPECT_ERROR(io::load_user_data("model"), "words\" fails its checksum");
}

}  // namespace
}  // namespace lacuna::test

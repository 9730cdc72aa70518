// A process forks while its other threads are inside the library.
#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

#include "graph/system/crew.h"
#include "graph/system/threads.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

/// A child that hangs is ended by its alarm.
bool holds_in_a_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit([&]() noexcept { return claim(); }() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

std::jthread keep_doing(const std::function<void()>& work) {
  return std::jthread([work](const std::stop_token& stop) {
    while (!stop.stop_requested()) work();
  });
}

class Fork : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    if (LACUNA_IS_SANITIZED) GTEST_SKIP() << "a fork may leave the sanitizer's own locks held";
    for (const int day : {0, 1}) {
      std::ofstream log("day" + std::to_string(day));
      log << "user,age,clicked\n";
      for (int i = 0; i < 300; ++i) log << 'u' << (i + day) % 7 << ',' << i % 41 << ',' << i % 7 % 2 << '\n';
    }
  }

  static std::vector<double> predictions_of(const models::Predictor& predictor) {
    std::vector<double> all;
    const auto keep = [&](std::span<const double> more) { all.insert(all.end(), more.begin(), more.end()); };
    predictor.predict_files({"day1"}, keep, {.threads = 4});
    return all;
  }
};

TEST_F(Fork, AChildPredictsLoadsAndTrainsAndTheParentGoesOn) {
  const auto train = [](const std::string& out) {
    models::train({.data = {"day0"},
                   .schema = {.label = "clicked", .cross = true},
                   .model = models::ModelType::FM,
                   .epochs = 1,
                   .batch_size = 150,
                   .threads = 4,
                   .out = out});
    return models::Predictor::load(out);
  };
  const models::Predictor predictor = train("model");
  const std::vector<double> expected = predictions_of(predictor);
  const std::jthread predicting = keep_doing([&] { EXPECT_EQ(predictions_of(predictor), expected); });
  const std::jthread training = keep_doing([&] { train("again"); });
  for (int i = 0; i < 20; ++i) {
    ASSERT_TRUE(holds_in_a_child([&] {
      return predictions_of(predictor) == expected && predictions_of(train("child")) == expected &&
             holds_in_a_child([&] { return predictions_of(predictor) == expected; });
    }));
  }
}

TEST_F(Fork, AChildTakesADeltaThoughRequestsWereRunning) {
  models::train({.data = {"day0"}, .schema = {.label = "clicked"}, .out = "model", .stream = true});
  const models::Predictor predictor = models::Predictor::load("model");
  models::train({.data = {"day1"}, .out = "model", .resume = "model", .deltas = true});
  const std::vector<double> expected = predictions_of(models::Predictor::load("model"));
  const std::vector<models::Row> rows(1000, {{"user", "u1"}, {"age", 7}});
  const std::jthread serving = keep_doing([&] { predictor.predict_batch(rows); });
  for (int i = 0; i < 20; ++i) {
    ASSERT_TRUE(holds_in_a_child([&] {
      predictor.apply_delta(predictor.next_delta());
      return predictions_of(predictor) == expected;
    }));
  }
}

TEST_F(Fork, AChildStillHasSeveralThreads) {
  const detail::Threads threads(3);
  const auto all_meet = [&] {
    std::latch arrived(3);
    threads.for_each(3, [&](int64_t) { arrived.arrive_and_wait(); });
    return true;
  };
  threads.for_each(100, [](int64_t) {});
  EXPECT_TRUE(holds_in_a_child([&] { return all_meet() && holds_in_a_child(all_meet); }));
}

TEST(Crew, RunsEachPieceOfNestedLoopsOnceAndPassesOnAFailure) {
  static auto* const crew = new detail::Crew;
  const auto fail = [](int64_t piece) {
    if (piece == 7) throw Error("piece 7");
  };
  EXPECT_THROW(crew->for_each(100, fail, 4), Error);
  std::vector<std::atomic<int>> calls(2500);
  const auto count_row = [&](int64_t row) {
    crew->for_each(
        50, [&](int64_t i) { ++calls[row * 50 + i]; }, 4);
  };
  crew->for_each(50, count_row, 4);
  EXPECT_TRUE(std::ranges::all_of(calls, [](int count) { return count == 1; }));
}

}  // namespace
}  // namespace lacuna::test

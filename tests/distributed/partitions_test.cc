// Jobs whose network is cut, one way or both, while every rank still reaches the files.
#include <fmt/format.h>

#include "distributed/groups/groups.h"
#include "io/write_once.h"
#include "tests/distributed/group_program.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using Way = Faults::Way;

class Partitions : public InScratchFolder {
 protected:
  static constexpr int kSteps = 12, kCut = 4;

  /// Saves after every `interval` steps. Like `lacuna train`, it also saves what it has if too many ranks are lost.
  static void train(const World& groups, const std::string& path, const std::function<void(int)>& before_step = {},
                    int interval = kSteps, const std::function<void()>& after_losses = {}) {
    Recommender model(strategy_for(groups, false));
    try {
      for (int step = 0; step < kSteps; ++step) {
        if (before_step) before_step(step);
        model.train();
        if (groups.rank() == 0 && (step + 1) % interval == 0) io::save_checkpoint(model.runtime, path);
      }
    } catch (const distributed::StragglerError& error) {
      if (after_losses) after_losses();
      if (groups.rank() == 0) io::save_checkpoint(model.runtime, path);
      throw Error(fmt::format("too many: {}", error.what()));
    }
  }

  /// The file of a job of so many plain ranks.
  static std::string right_model(int ranks) {
    on_ranks(ranks, [](const World& world) { train(world, "plain"); });
    const std::string bytes = read_file("plain");
    std::filesystem::remove("plain");
    return bytes;
  }

  static void expect_only_the_right_model(int groups) {
    EXPECT_TRUE(read_file("model") == right_model(groups));
    EXPECT_THAT(files_here(), ElementsAre("model"));
    std::filesystem::remove("model");
  }
};

TEST_F(Partitions, AMemberThatIsCutOffDoesNotSaveOverTheFinishedModel) {
  for (const Way way : {Way::BOTH, Way::IN}) {
    Faults faults(4);
    faults.timeouts[0] = 1;
    // The notice of the job's end is lost, and only the files tell of it.
    faults.network.loses_notice = [](int /*from*/, int to) { return to == 0; };
    const std::vector<std::string> errors = faults.run({.stragglers = 1}, [&](const World& world, const World& groups) {
      const auto cut = [&](int step) { return world.rank() == 0 && step == kCut ? faults.cut({0}, way) : void(); };
      train(groups, "model", cut, kSteps, [&] { faults.await_all_but(1); });
    });
    EXPECT_THAT(errors, ElementsAre(HasSubstr("ranks 1, 2, 3 stayed silent"), "", "", ""));
    expect_only_the_right_model(2);
  }
}

TEST_F(Partitions, AMinoritysFailureDoesNotEndTheJobWhenTheLinkReturns) {
  for (const bool has_error_of_its_own : {false, true}) {
    Faults faults(4);
    faults.timeouts[0] = 1;
    const std::vector<std::string> errors = faults.run({.stragglers = 1}, [&](const World& world, const World& groups) {
      train(groups, "model", [&](int step) {
        if (step == kCut) faults.meet(world);
        if (step == kCut + 1 && world.rank() == 0) {
          faults.cut({0});
          if (!has_error_of_its_own) return;
          while (!detail::WorldAccess::state(world)->link().locked(
              [](detail::Link& link) { return link.liveness().keeps_verdicts(); }))
            std::this_thread::sleep_for(10ms);
          groups.fail("the disk is out of reach");
        }
        if (step != kSteps - 2) return;
        faults.await_all_but(3);
        faults.heal();
      });
    });
    EXPECT_THAT(errors, ElementsAre(HasSubstr(has_error_of_its_own ? "out of reach" : "too many"), "", "", ""));
    expect_only_the_right_model(2);
  }
}

TEST_F(Partitions, AMemberThatIsCutOffLearnsFromTheFilesThatTheJobGoesOnAndEnds) {
  Faults faults(4);
  faults.timeouts[0] = 3;
  const std::vector<std::string> errors = faults.run({.stragglers = 1}, [&](const World& world, const World& groups) {
    io::expect_write(detail::groups::member_of(groups), "model");
    train(groups, "model", [&](int step) {
      if (step == kCut) faults.meet(world);
      if (step == kCut + 1 && world.rank() == 0) faults.cut({0});
      // Rank 2 is all that is left of its group, so the job waits for it.
      if (step != kSteps - 2 || world.rank() != 2) return;
      std::this_thread::sleep_for(4s);
      EXPECT_FALSE(std::filesystem::exists("model"));
    });
  });
  EXPECT_THAT(errors, ElementsAre(HasSubstr("has finished without rank 0"), "", "", ""));
  expect_only_the_right_model(2);
}

TEST_F(Partitions, OfTwoSidesThatBothGoOnTheSlowerLeavesTheFinishedModelAlone) {
  Faults faults(4);
  // Rank 1 writes nothing, so no file tells it of the end.
  faults.timeouts[1] = 4;
  const std::vector<std::string> errors = faults.run({.stragglers = 1}, [&](const World& world, const World& groups) {
    const auto before_step = [&](int step) {
      if (step == kCut) faults.meet(world);
      if (step == kCut + 1) faults.cut({0, 1});
      if (step == kCut + 2 && world.rank() < 2) faults.await_all_but(2);
      // By now, rank 0 has come to a save of old weights.
      if (step == kSteps - 1 && world.rank() == 0) ADD_FAILURE() << "it went on";
    };
    train(groups, "model", before_step, 3);
  });
  EXPECT_THAT(errors, ElementsAre(HasSubstr("finished without rank 0"), testing::_, "", ""));
  expect_only_the_right_model(2);
}

TEST_F(Partitions, ACallOnTheWholeWorldTimesOutThoughAnotherProcessKeepsAsking) {
  Faults faults(4);
  faults.timeouts = {{0, 4}, {1, 1}};
  const std::vector<std::string> errors = faults.run({.stragglers = 1}, [&](const World& world, const World& groups) {
    train(groups, "model", [&](int step) {
      if (step != kCut) return;
      faults.meet(world);
      faults.cut({0, 1});
      if (world.rank() == 0) world.barrier();
    });
  });
  EXPECT_THAT(errors, ElementsAre(HasSubstr("silent"), testing::Ne(""), "", ""));
}

TEST_F(Partitions, TheLastMemberOfAGroupStillFinishesAndSaves) {
  Faults faults(3);
  const auto run = [&](const World& world, const World& groups) {
    train(
        groups, "model",
        [&](int step) { return step == kCut && world.rank() < 2 ? faults.kill(world.rank()) : void(); }, 3);
  };
  EXPECT_THAT(faults.run({.stragglers = 2}, run), Each(""));
  expect_only_the_right_model(1);
}

TEST_F(Partitions, IfNoSideHasEveryGroupAllFailByNameAndTheWeightsAreSaved) {
  Faults faults(4);
  faults.network.link.timeout_seconds = 1;
  const std::vector<std::string> errors = faults.run({.stragglers = 1}, [&](const World& world, const World& groups) {
    train(groups, "model", [&](int step) {
      if (step == kCut) faults.meet(world);
      if (step == kCut + 1) faults.cut({0, 2});
    });
  });
  // A member that comes to save after its peer has saved and left gets the job's failure again, from the save.
  EXPECT_THAT(errors, Each(HasSubstr("stayed silent past the timeout")));
  EXPECT_THAT(errors[1], testing::AllOf(HasSubstr("too many"), HasSubstr("ranks 0, 2 stayed silent")));
  Recommender saved(std::nullopt);
  io::load_checkpoint(saved.runtime, "model");
  EXPECT_THAT(saved.runtime.step_count(), testing::AnyOf(kCut, kCut + 1));
  EXPECT_THAT(files_here(), ElementsAre("model"));
}

TEST_F(Partitions, AMemberThatWakesAfterTheEndLeavesWithoutWaitingForTheTimeout) {
  for (const bool has_files : {false, true}) {
    Faults faults(4);
    faults.network.link.timeout_seconds = 1e6;
    std::atomic<bool> is_frozen = false;
    faults.network.is_cut = [&](int /*from*/, int to) { return to == 0 && is_frozen; };
    const auto run = [&](const World& world, const World& groups) {
      if (has_files) io::expect_write(detail::groups::member_of(groups), "model");
      train(groups, "model", [&](int step) {
        if (step == kCut) faults.meet(world);
        if (step != kCut + 1 || world.rank() != 0) return;
        faults.stop_after(0, 0, [&] {
          is_frozen = true;
          faults.await_all_but(1);
        });
      });
    };
    EXPECT_THAT(faults.run({.stragglers = 1}, run), ElementsAre(HasSubstr("finished without rank 0"), "", "", ""));
    expect_only_the_right_model(2);
  }
}

TEST_F(Partitions, AWorkerThatIsCutOffDoesNotEndACodedRunWhenTheLinkReturns) {
  Faults faults(3);
  faults.timeouts[2] = 1;
  const std::vector<std::string> errors = faults.run([&](const World& world) {
    const auto before_step = [&](int64_t step) {
      if (step == 1 && world.rank() == 2) faults.cut({2});
      if (step != 3 || world.rank() != 0) return;
      faults.await_all_but(2);
      faults.heal();
    };
    const Floats weights = train_click_model(Loss::MEAN, distributed::coded(world, {.stragglers = 1}), 1, before_step);
    expect_close(weights, train_click_model(Loss::MEAN, std::nullopt, 1, [](int64_t) {}), 1e-4);
  });
  EXPECT_THAT(errors, ElementsAre("", "", HasSubstr("stayed silent")));
}

struct Cut {
  int step;
  int from;
  int to;
  std::chrono::milliseconds time;
};

/// Some links of up to `stragglers` members of each group are cut, for a moment, for longer than it takes to count as
/// silent, or for good.
std::vector<Cut> draw_cuts(int ranks, const std::vector<int>& side, std::mt19937& random) {
  std::vector<Cut> cuts;
  for (auto count = 1 + random() % 2; count > 0; --count) {
    const auto step = static_cast<int>(random() % kProgramSteps);
    const auto time = std::array<std::chrono::milliseconds, 3>{100ms, 1500ms, 1h}.at(random() % 3);
    const auto way = static_cast<Way>(random() % 3);
    const bool is_partial = random() % 3 == 0;
    for (const int rank : side) {
      for (int other = 0; other < ranks; ++other) {
        if (std::ranges::count(side, other) > 0 || (is_partial && random() % 2 == 0)) continue;
        if (way != Way::IN) cuts.push_back({step, rank, other, time});
        if (way != Way::OUT) cuts.push_back({step, other, rank, time});
      }
    }
  }
  return cuts;
}

TEST(Groups, GiveTheBytesOfAJobWhoseNetworkIsWhole) {
  for (uint32_t seed = 0; seed < group_seeds(4); ++seed) {
    std::mt19937 random(seed);
    const distributed::GroupOptions options{1 + static_cast<int>(random() % 2), 1 + static_cast<int>(random() % 2)};
    const int groups = 1 + static_cast<int>(random() % 3), members = options.stragglers + options.reduction;
    const int ranks = groups * members;
    const bool is_sharded = random() % 2 == 0;
    SCOPED_TRACE(
        fmt::format("seed {}: {} groups, s = {}, m = {}", seed, groups, options.stragglers, options.reduction));
    std::vector<int> side;
    for (int group = 0; group < groups; ++group) {
      const auto first = random() % members;
      for (auto count = group == 0 ? options.stragglers : random() % (options.stragglers + 1); count > 0; --count)
        side.push_back(group + groups * static_cast<int>((first + count) % members));
    }
    const std::vector<Cut> cuts = draw_cuts(ranks, side, random);
    const Floats expected = on_plain_ranks(groups, is_sharded);

    Faults faults(ranks);
    faults.network.seed = random();
    for (const int rank : side) faults.timeouts[rank] = 3;
    std::vector<Floats> seen(ranks);
    std::atomic<int> furthest = -1;
    const std::vector<std::string> errors = faults.run(options, [&](const World& world, const World& grouped) {
      world.barrier();
      seen[world.rank()] = run_group_program(&grouped, is_sharded, [&](int step, bool /*was_skipped*/) {
        if (int before = step - 1; !furthest.compare_exchange_strong(before, step)) return;
        for (const Cut& cut : cuts) {
          if (cut.step + 1 == step) faults.cut_link(cut.from, cut.to, cut.time);
        }
      });
    });
    for (int rank = 0; rank < ranks; ++rank) {
      const bool may_be_lost = std::ranges::count(side, rank) > 0 && !errors[rank].empty();
      EXPECT_TRUE(seen[rank] == expected || may_be_lost) << "rank " << rank << ": " << errors[rank];
    }
  }
}

}  // namespace
}  // namespace lacuna::test

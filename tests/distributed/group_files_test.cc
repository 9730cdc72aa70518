// The files that groups write, whichever member writes them.
#include "distributed/groups/groups.h"
#include "io/file.h"
#include "io/write_once.h"
#include "tests/distributed/faults.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using GroupFiles = InScratchFolder;
using testing::Each;
using testing::ElementsAre;

/// Every file and folder under `folder`, by relative path.
std::map<std::string, std::string> contents_of(const std::string& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
    files[entry.path().lexically_relative(folder)] = entry.is_regular_file() ? read_file(entry.path()) : "";
  return files;
}

void train_and_save(const World& world, bool is_sharded, const std::string& folder,
                    const std::function<void(int step, bool was_skipped)>& after_step) {
  Recommender model(strategy_for(world, is_sharded));
  for (int step = 1; step <= 90; ++step) {
    after_step(step, model.train().skipped());
    if (step % 15 != 0 || (!is_sharded && world.rank() != 0)) continue;
    if (step == 15 || step == 30) io::save_checkpoint(model.runtime, folder + "/model");
    if (step > 30) io::save_delta(model.runtime, folder + "/delta-" + std::to_string(step));
  }
}

TEST_F(GroupFiles, AreThoseOfPlainRanksWhenAMemberSkipsSavesAndThenTakesOver) {
  for (const bool is_sharded : {false, true}) {
    for (const char* folder : {"plain", "groups"}) {
      std::filesystem::remove_all(folder);
      std::filesystem::create_directory(folder);
    }
    on_ranks(2, [&](const World& world) { train_and_save(world, is_sharded, "plain", [](int, bool) {}); });

    Faults faults(4);
    Progress progress;
    std::atomic<bool> has_skipped = false, has_rejoined = false;
    const auto train = [&](const World& world, const World& groups) {
      train_and_save(groups, is_sharded, "groups", [&](int step, bool was_skipped) {
        // Rank 0 must not be late too when rank 2 freezes.
        if (step <= 20) world.barrier();
        if (world.rank() == 2) {
          if (step == 20) faults.stop_after(2, 3, [&] { progress.wait_until(1); });
          has_rejoined = has_rejoined || (has_skipped && !was_skipped);
          has_skipped = has_skipped || was_skipped;
        }
        if (world.rank() != 0) return;
        if (step == 50) progress.reach(1);
        if (step >= 50 && !has_rejoined) std::this_thread::sleep_for(100ms);
        if (has_rejoined) faults.kill(0);
      });
    };
    EXPECT_THAT(faults.run({.stragglers = 1, .backlog_bytes = kShortBacklog}, train), Each(""));
    EXPECT_TRUE(faults.has_died(0));
    EXPECT_EQ(contents_of("groups"), contents_of("plain"));
  }
}

void write_text(const World& groups, const std::string& text, const std::function<void()>& before_commit = {}) {
  io::write_once(detail::groups::member_of(groups), "file", [&] {
    io::AtomicFile file("file", io::Output::UNIQUELY_NAMED);
    file.write(text);
    if (before_commit) before_commit();
    file.commit();
  });
}

TEST_F(GroupFiles, AWriterThatWakesInTheMiddleOfASaveReplacesNothing) {
  Faults faults(2);
  faults.network.link.timeout_seconds = 2;
  Progress begun, done;
  const auto write = [&](const World& world, const World& groups) {
    if (world.rank() == 1) begun.wait_until(1);
    write_text(groups, "older", [&] {
      if (world.rank() == 1) return;
      faults.stop_after(0, 0, [&] { done.wait_until(1); });
      begun.reach(1);
      done.wait_until(1);
    });
    if (world.rank() == 0) {
      EXPECT_EQ(read_file("file"), "newer");
    }
    groups.barrier();
    write_text(groups, "newer");
    done.reach(1);
  };
  EXPECT_THAT(faults.run({.stragglers = 1}, write), Each(""));
  EXPECT_EQ(read_file("file"), "newer");
  EXPECT_THAT(files_here(), ElementsAre("file"));
}

TEST_F(GroupFiles, AWriterThatAnswersButHangsOnItsDiskIsReplaced) {
  Progress begun, done;
  const auto write = [&](const World& world) {
    const World groups = world.grouped({.stragglers = 1});
    if (world.rank() == 1) begun.wait_until(1);
    write_text(groups, "rank " + std::to_string(world.rank()), [&] {
      begun.reach(1);
      if (world.rank() == 0) done.wait_until(1);
    });
    done.reach(1);
  };
  on_ranks(2, write, {.link = {.timeout_seconds = 1}});
  EXPECT_EQ(read_file("file"), "rank 1");
}

TEST_F(GroupFiles, WritersThatWakeAfterTheJobsEndReplaceNothing) {
  Faults faults(3);
  faults.network.link.timeout_seconds = 1;
  // The two that wake hear only from each other.
  faults.network.loses_notice = [&](int from, int to) { return from == 2 && faults.has_died(to); };
  const auto write = [&](const World& world, const World& groups) {
    if (world.rank() != 2) faults.kill(world.rank());
    while (!faults.has_died(0) || !faults.has_died(1)) std::this_thread::sleep_for(1ms);
    write_text(groups, "older");
    EXPECT_EQ(world.rank(), 2);
    groups.barrier();
    write_text(groups, "newer");
  };
  EXPECT_THAT(faults.run({.stragglers = 2}, write), Each(""));
  EXPECT_EQ(read_file("file"), "newer");
  EXPECT_THAT(files_here(), ElementsAre("file"));
}

TEST_F(GroupFiles, ASaveThatFailsThrowsOnEveryMemberAndTheJobGoesOn) {
  for (const bool is_sharded : {false, true}) {
    on_ranks(4, [&](const World& world) {
      const World groups = world.grouped({.stragglers = 1});
      Recommender model(strategy_for(groups, is_sharded));
      model.train();
      EXPECT_ERROR(io::save_checkpoint(model.runtime, "missing/model"), "missing/model: cannot write");
      model.train();
    });
  }
}

}  // namespace
}  // namespace lacuna::test

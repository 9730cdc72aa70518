// Groups of ranks that act as one, while members are slow, frozen or dead.
#include <fmt/format.h>

#include <barrier>

#include "graph/profile/timeline.h"
#include "tests/distributed/group_program.h"

namespace lacuna::test {
namespace {

using distributed::GroupOptions;
using testing::Each;
using testing::HasSubstr;

struct Fault {
  enum Kind { SLOW, FREEZE, DEATH } kind;
  int step;
  int64_t uses;
  std::chrono::milliseconds time;
};

/// In a group with a death, only `stragglers` members have faults. In another, any member may be late.
std::vector<std::vector<Fault>> draw_faults(int ranks, const GroupOptions& options, std::mt19937& random) {
  const int groups = ranks / (options.stragglers + options.reduction);
  std::vector<std::vector<Fault>> faults(ranks);
  for (int group = 0; group < groups; ++group) {
    std::vector<int> members;
    for (int rank = group; rank < ranks; rank += groups) members.push_back(rank);
    if (group != 0 || random() % 2 == 0) std::ranges::shuffle(members, random);
    const bool has_deaths = random() % 2 == 0;
    members.resize(has_deaths ? options.stragglers : random() % (members.size() + 1) / (1 + groups / 8));
    for (const int rank : members) {
      for (auto count = 1 + random() % 2; count > 0; --count) {
        faults[rank].push_back({static_cast<Fault::Kind>(random() % (has_deaths ? 3 : 2)),
                                static_cast<int>(random() % kProgramSteps), static_cast<int64_t>(random() % 200),
                                std::chrono::milliseconds(random() % 300)});
      }
    }
  }
  return faults;
}

void expect_the_same_bytes_with_faults(int ranks, GroupOptions options, bool is_sharded, std::mt19937& random) {
  // With a short backlog, pieces are dropped for a late member, and it must skip. With m = 1, a member that the
  // machine makes so late would be one fault too many.
  if (random() % 2 == 0 && options.reduction > 1) options.backlog_bytes = 2 * kShortBacklog;
  SCOPED_TRACE(fmt::format("{} ranks, s = {}, m = {}, sharded = {}, backlog = {}", ranks, options.stragglers,
                           options.reduction, is_sharded, options.backlog_bytes));
  const int groups = ranks / (options.stragglers + options.reduction);
  const Floats expected = on_plain_ranks(groups, is_sharded);
  expect_close(expected, run_group_program(nullptr, false), 1e-4);

  const std::vector<std::vector<Fault>> plan = draw_faults(ranks, options, random);
  Faults faults(ranks);
  faults.network.seed = random();
  std::vector<Floats> seen(ranks);
  const std::vector<std::string> errors = faults.run(options, [&](const World& world, const World& grouped) {
    const int rank = world.rank();
    seen[rank] = run_group_program(&grouped, is_sharded, [&](int step, bool was_skipped) {
      for (const Fault& fault : plan[rank]) {
        if (fault.kind == Fault::SLOW && step >= fault.step && step < fault.step + 4 && !was_skipped)
          std::this_thread::sleep_for(fault.time / 4);
        if (fault.kind == Fault::FREEZE && step == fault.step) faults.freeze(rank, fault.uses, fault.time);
        if (fault.kind == Fault::DEATH && step == fault.step) faults.kill(rank, fault.uses);
      }
    });
  });
  EXPECT_THAT(errors, Each(""));
  for (int rank = 0; rank < ranks; ++rank) {
    if (!faults.has_died(rank)) {
      EXPECT_TRUE(seen[rank] == expected) << "rank " << rank;
    }
  }
}

TEST(Groups, GiveTheBytesOfAJobWithoutFaults) {
  for (uint32_t seed = 0; seed < group_seeds(8); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const GroupOptions options{static_cast<int>(random() % 4), 1 + static_cast<int>(random() % 3)};
    const int least = std::max(2, options.stragglers + options.reduction);
    const int most = seed % 8 == 7 ? 64 : 4 * least;
    expect_the_same_bytes_with_faults(least + static_cast<int>(random() % (most - least + 1)), options, seed % 2 == 1,
                                      random);
  }
}

TEST(Groups, TrainAClickModelAsSoManyRanksDo) {
  for (const bool is_sharded : {false, true}) {
    Floats expected;
    on_ranks(2, [&](const World& world) {
      Floats own = train_click_model(Loss::WEIGHTED, strategy_for(world, is_sharded), 1);
      if (world.rank() == 0) expected = std::move(own);
    });
    Network chunked;
    chunked.link.chunk_bytes = 5000;
    on_ranks(
        7,
        [&](const World& world) {
          const World groups = world.grouped({.stragglers = 1, .reduction = 2});
          EXPECT_EQ(groups.size(), 2);
          EXPECT_EQ(groups.rank(), world.rank() % 2);
          // The members need not have the same number of threads.
          EXPECT_EQ(train_click_model(Loss::WEIGHTED, strategy_for(groups, is_sharded), 1 + world.rank() % 3),
                    expected);
          world.barrier();
        },
        chunked);
  }
}

TEST(Groups, AMemberThatWakesRestoresTheTolerance) {
  for (const int ranks : {6, 9}) {
    constexpr int kWakes = 60, kLongRun = 2000;
    const int sleeper = 0, dies = ranks / 3;
    Faults faults(ranks);
    Progress progress;
    std::mutex mutex;
    int furthest = 0, end = kLongRun;
    const auto goes_on = [&](int step) {
      const std::lock_guard lock(mutex);
      furthest = std::max(furthest, step);
      return step < end;
    };
    std::vector<Floats> weights(ranks);
    const auto train = [&](const World& world, const World& groups) {
      Recommender model(strategy_for(groups, true));
      int skipped = 0;
      for (int step = 0; goes_on(step); ++step) {
        if (step == 5 && world.rank() == sleeper) faults.stop_after(sleeper, 3, [&] { progress.wait_until(kWakes); });
        if (step >= kWakes && world.rank() == dies) {
          progress.reach(kWakes);
          std::this_thread::sleep_for(20ms);
        }
        const bool was_skipped = model.train().skipped();
        skipped += was_skipped ? 1 : 0;
        const std::lock_guard lock(mutex);
        if (world.rank() != sleeper || skipped == 0 || was_skipped || end != kLongRun) continue;
        faults.kill(dies);
        end = furthest + 10;
      }
      weights[world.rank()] = all_weights(model.runtime, model.graph);
    };
    EXPECT_THAT(faults.run({.stragglers = 1, .reduction = 2, .backlog_bytes = kShortBacklog}, train), Each(""));
    EXPECT_TRUE(faults.has_died(dies));
    EXPECT_EQ(weights[sleeper], weights[ranks - 1]);
  }
}

TEST(Groups, AMemberThatIsAlwaysSlowSkipsStepsAndRejoins) {
  for (const int ranks : {2, 4}) {
    std::atomic<int> rejoinings = 0;
    std::vector<Floats> weights(ranks);
    on_ranks(ranks, [&](const World& world) {
      const World groups = world.grouped({.stragglers = 1});
      Recommender model(strategy_for(groups, true));
      bool has_skipped = false;
      for (int step = 0; step < 100; ++step) {
        const bool skips = model.train().skipped();
        rejoinings += std::exchange(has_skipped, skips) && !skips ? 1 : 0;
        if (!skips) std::this_thread::sleep_for(world.rank() == 0 ? 100ms : rejoinings == 0 ? 20ms : 0ms);
      }
      weights[world.rank()] = all_weights(model.runtime, model.graph);
    });
    EXPECT_GT(rejoinings, 0);
    EXPECT_THAT(weights, Each(weights.back()));
  }
}

TEST(Groups, AMemberThatMissesMoreThanTheBacklogIsLeftBehind) {
  Faults faults(4);
  Progress progress;
  std::barrier the_others(3);
  const std::vector<std::string> errors =
      faults.run({.stragglers = 1, .backlog_bytes = 20'000}, [&](const World& world, const World& groups) {
        Recommender model(strategy_for(groups, false));
        for (int step = 0; step < 100; ++step) {
          if (step == 2 && world.rank() == 1) progress.wait_until(1);
          if (world.rank() != 1) the_others.arrive_and_wait();
          if (step == 90) progress.reach(1);
          model.train();
        }
      });
  EXPECT_THAT(errors, testing::ElementsAre("", HasSubstr("backlog_bytes"), "", ""));
}

TEST(Groups, AMemberThatEndsEarlyDoesNotGiveUpOnThoseThatGoOn) {
  Faults faults(2);
  faults.network.link.timeout_seconds = 0.4;
  const auto run = [](const World& world, const World& groups) {
    if (world.rank() == 1) return;
    groups.barrier();
    std::this_thread::sleep_for(700ms);
    groups.barrier();
  };
  EXPECT_THAT(faults.run({.stragglers = 1}, run), Each(""));
}

TEST(Groups, FailByNameWhenTooManyAreLost) {
  for (const int ranks : {3, 6}) {
    Faults faults(ranks);
    faults.network.link.timeout_seconds = 0.5;
    const int other = ranks / 3;
    const auto train = [&](const World& world, const World& groups) {
      Recommender model(strategy_for(groups, true));
      model.train();
      if (world.rank() == 0 || world.rank() == other) faults.kill(world.rank());
      try {
        while (!faults.has_died(world.rank())) model.train();
      } catch (const distributed::StragglerError& error) {
        throw Error(fmt::format("too many: {}{}", error.what(), groups.is_writer() ? "; writes" : ""));
      }
    };
    std::vector<std::string> errors = faults.run({.stragglers = 1, .reduction = 2}, train);
    std::erase(errors, "");
    ASSERT_EQ(errors.size(), ranks - 2);
    EXPECT_THAT(errors, Each(testing::AllOf(testing::StartsWith("too many"),
                                            HasSubstr(fmt::format("ranks 0, {} stayed silent", other)))));
    EXPECT_THAT(errors, testing::Contains(testing::EndsWith("writes")).Times(1));
  }
}

/// It adds a number that is the op's own secret.
struct Offset final : Op {
  explicit Offset(float own) : amount(own) {}
  std::string_view name() const override { return "offset"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    kernel.map([this](float x) { return x + amount; });
  }
  bool separates_examples(Inference& /*in*/) const override { return true; }
  float amount;
};

TEST(Groups, MembersThatComputeDifferentBytesEndTheJobByName) {
  for (const auto& [ranks, reduction] : {std::pair{2, 1}, {3, 2}, {4, 1}, {6, 2}}) {
    const int odd = ranks - 1;
    const auto train = [&, reduction = reduction](const World& world) {
      const World groups = world.grouped({.stragglers = 1, .reduction = reduction});
      Graph graph;
      const Ids ids = graph.ids("ids");
      const Dense x = graph.input("x");
      const Dense scale = make_node(Offset(world.rank() == odd ? 1e-3F : 0), {x});
      const Dense loss = mean(sum(lookup(graph.table("t", 9, 2, init::normal(1)), ids), 1) * scale);
      Runtime runtime(graph, {.threads = 1});
      runtime.use(distributed::allreduce(groups));
      const Step step = runtime.compile({}, optim::Sgd({.learning_rate = 0.1}).minimize(loss));
      for (;;) step({{ids, Ints{1, 2, 3, 4}}, {x, Floats{1, 2, 3, 4}}});
    };
    EXPECT_THAT(errors_on_ranks(ranks, train),
                Each(HasSubstr(fmt::format("and {} are members of one group, but computed different bytes", odd))));
  }
}

TEST(Groups, ADamagedPieceEndsTheJob) {
  Network network;
  network.on_send = [](int from, int /*to*/, Bytes& message) {
    if (from % 2 == 1 && message.size() > 4000) message[1000] ^= std::byte{1};
  };
  const auto gather = [](const World& world) {
    const World groups = world.grouped({.stragglers = 1, .reduction = 2});
    for (;;) groups.all_gather(Floats(5000));
  };
  EXPECT_THAT(errors_on_ranks(6, gather, network), Each(HasSubstr("was damaged on its way")));
}

TEST(Groups, AllRefuseAStepThatIsNotFiniteAndGoOn) {
  Faults faults(4);
  Progress progress;
  std::vector<Floats> weights(4);
  const auto train = [&](const World& world, const World& groups) {
    Recommender model(strategy_for(groups, true));
    for (int step = 0; step < 30; ++step) {
      if (step == 2 && world.rank() == 0) faults.stop_after(0, 2, [&] { progress.wait_until(1); });
      if (step == 25 && world.rank() == 2) progress.reach(1);
      model.train();
      if (step != 10) continue;
      std::vector<Feed> feeds = model.batch(0);
      feeds.front() = {model.item, Ints(Recommender::kBatch, 3)};
      model.runtime.write_rows(model.items, {3}, Floats(40, kNan));
      EXPECT_THROW((*model.training)(feeds), NonFiniteError);
      model.runtime.write_rows(model.items, {3}, Floats(40, 1));
    }
    EXPECT_EQ(model.runtime.step_count(), 30);
    weights[world.rank()] = all_weights(model.runtime, model.graph);
  };
  EXPECT_THAT(faults.run({.stragglers = 1, .backlog_bytes = kShortBacklog}, train), Each(""));
  EXPECT_THAT(weights, Each(weights[2]));
}

TEST(Groups, AnotherMemberBecomesTheWriterAndShowsWhoWasLate) {
  constexpr int kDies = 4, kAll = 12;
  Faults faults(6);
  std::array<std::atomic<int>, kAll> writers{};
  std::string trace;
  const auto train = [&](const World& world, const World& groups) {
    Recommender model(strategy_for(groups, false));
    EXPECT_THAT(to_text(model.training->graph()), HasSubstr("coded 2 of 3"));
    Profile profile(model.runtime, {.steps = kAll});
    for (int step = 0; step < kAll; ++step) {
      if (step == kDies && world.rank() == 0) faults.kill(0);
      model.train();
      if (groups.is_writer() && !faults.has_died(world.rank())) writers.at(step) |= 1 << world.rank();
    }
    const std::vector<int> missing = distributed::gather_profile(groups, profile);
    if (world.rank() != 2) return;
    EXPECT_THAT(missing, testing::ElementsAre(0));
    EXPECT_GE(groups.late_steps().at(0), kAll - kDies - 1);
    for (const detail::Track& track : detail::Timeline::of(profile).tracks()) {
      for (const detail::Activity& activity : track.activities)
        trace += fmt::format("{}: {}\n", track.rank, activity.title);
    }
  };
  EXPECT_THAT(faults.run({.stragglers = 1, .reduction = 2}, train), Each(""));
  constexpr int kGroup0 = 0b10101;
  for (const std::atomic<int>& ranks : writers) EXPECT_TRUE(ranks != 0 && (ranks & ~kGroup0) == 0) << ranks;
  EXPECT_THAT(trace,
              testing::AllOf(HasSubstr("2: rank 0 is late"), HasSubstr("4: rank 0 is late"), HasSubstr("5: step")));
}

/// The most bytes that any rank sends and receives in one step with a dense gradient.
int64_t busiest_rank(int ranks, int64_t floats, bool has_coordinator) {
  std::vector<int64_t> moved(ranks);
  const auto train = [&](const World& world) {
    Graph graph;
    const Dense x = graph.input("x");
    const Dense loss = mean(x) * sum(square(graph.parameter("w", {floats}, init::constant(1))));
    Runtime runtime(graph, {.threads = 1});
    const World groups = has_coordinator ? world : world.grouped({.stragglers = 1, .reduction = 2});
    runtime.use(has_coordinator ? distributed::coded(world, {.stragglers = 1, .reduction = 2, .per_subset = true})
                                : distributed::allreduce(groups, {.batches = distributed::Batches::PER_RANK}));
    const Step step = runtime.compile({}, optim::Sgd({.learning_rate = 1e-3}).minimize(loss));
    const auto total_after_a_step = [&] {
      step({{x, Floats(64, 1)}});
      world.barrier();
      const distributed::Statistics totals = world.statistics();
      // No rank may begin its next step before all have counted.
      world.barrier();
      return totals.bytes_sent + totals.bytes_received;
    };
    const int64_t before = total_after_a_step();
    moved[world.rank()] = total_after_a_step() - before;
  };
  on_ranks(ranks, train, {.seed = std::nullopt});
  return std::ranges::max(moved);
}

TEST(GroupTraffic, DoesNotGrowWithTheRanksAsTheCoordinatorsDoes) {
  constexpr int64_t kFloats = 1'000'000;
  const int64_t star = busiest_rank(33, kFloats, true);
  const int64_t of_33 = busiest_rank(33, kFloats, false), of_63 = busiest_rank(63, kFloats, false);
  fmt::print("bytes in a step: coordinator of 33 ranks {}, busiest of 33 {}, busiest of 63 {}\n", star, of_33, of_63);
  EXPECT_LE(6 * of_33, star);
  EXPECT_LE(static_cast<double>(of_63), 1.15 * static_cast<double>(of_33));
}

TEST(Groups, RefuseWhatCannotWork) {
  const auto refusal = [](int ranks, const std::function<void(const World&)>& body) {
    return errors_on_ranks(ranks, body).back();
  };
  EXPECT_THAT(refusal(2,
                      [](const World& world) {
                        world.grouped({1, 2});
                      }),
              HasSubstr("needs 3 ranks, but the job has 2"));
  EXPECT_THAT(refusal(1,
                      [](const World& world) {
                        world.grouped({-1, 2});
                      }),
              HasSubstr("stragglers must be at least 0"));
  EXPECT_THAT(refusal(1, [](const World& world) { world.grouped({1, 0}); }), HasSubstr("reduction must be at least 1"));
  EXPECT_THAT(refusal(1, [](const World& world) { world.grouped({30, 3}); }), HasSubstr("at most 32"));
  EXPECT_THAT(refusal(2,
                      [](const World& world) {
                        world.grouped({world.rank(), 1});
                      }),
              HasSubstr("other GroupOptions"));
  on_ranks(2, [](const World& world) {
    const World groups = world.grouped({});
    EXPECT_ERROR(groups.grouped({}), "groups already");
    EXPECT_ERROR(distributed::coded(groups, {}), "coded already");
  });
  const auto one_step_more = [](const World& world) {
    const World groups = world.grouped({.stragglers = 1});
    if (groups.rank() == 1) groups.barrier();
  };
  EXPECT_THAT(refusal(4, one_step_more), HasSubstr("ranks 0, 2 finished while this one goes on"));
  on_ranks(1, [](const World& world) { EXPECT_TRUE(world.grouped({3, 3}).is_writer()); });
}

}  // namespace
}  // namespace lacuna::test

#include <gtest/gtest-spi.h>

#include <atomic>
#include <cstring>

#include "distributed/collectives/collectives.h"
#include "tests/distributed/ranks.h"

namespace lacuna::test {
namespace {

using testing::AllOf;
using testing::Each;

struct Trainer {
  explicit Trainer(const World& world, double rate = 1, const distributed::AllreduceOptions& options = {})
      : step((runtime.use(distributed::allreduce(world, options)),
              runtime.compile({loss}, optim::Sgd({.learning_rate = rate}).minimize(loss)))) {}

  void train(const Ints& batch, float scale = 1) const { step({{ids, batch}, {factor, Floats{scale}}}); }

  Graph graph;
  Ids ids = graph.ids("ids");
  Dense factor = graph.shared_input("factor");
  Table table = graph.table("table", 3, 1, init::zeros());
  Dense loss = sum(lookup(table, ids) * factor);
  Runtime runtime{graph, {.threads = 1}};
  Step step;
};

TEST(Failures, RanksWithAnotherGraphOrOptionsAreNamed) {
  const auto named = Each(HasSubstr("rank 2 has another graph, or other options"));
  EXPECT_THAT(errors_on_ranks(4, [](const World& world) { Trainer(world, world.rank() == 2 ? 0.5 : 1).train({0}); }),
              named);
  EXPECT_THAT(
      errors_on_ranks(
          4, [](const World& world) { Trainer(world, 1, {kAlgorithms[world.rank() == 2 ? 1 : 0]}).train({0}); }),
      named);
  const auto with_other_products = [](const World& world) {
    Graph graph;
    const Dense loss = graph.parameter("weight", {}, init::zeros());
    Runtime runtime(graph, {.threads = 1, .bfloat16_products = world.rank() == 2});
    runtime.use(distributed::allreduce(world));
    runtime.compile({}, optim::Sgd().minimize(loss))({});
  };
  EXPECT_THAT(errors_on_ranks(4, with_other_products), named);
}

TEST(Failures, RanksFedAnotherBatchAreNotSilentlyMixed) {
  EXPECT_THAT(errors_on_ranks(3,
                              [](const World& world) {
                                Trainer(world).train({0, world.rank() == 1 ? 2 : 1});
                              }),
              Each(AllOf(HasSubstr("rank 1"), HasSubstr("was fed another batch"))));
}

TEST(Failures, WhatWouldMakeReplicasDriftIsRefusedEvenInAStepThatSumsNothing) {
  const auto rank_1_has = [](float element, double rate) {
    return errors_on_ranks(2, [=](const World& world) {
      Graph graph;
      const Dense mask = graph.shared_input("mask", {400});
      const Dense loss = sum(graph.parameter("w", {400}, init::zeros()) * mask);
      const optim::Schedule schedule("mine", [&](int64_t) { return world.rank() == 1 ? rate : 1; });
      Floats values(400, 1);
      if (world.rank() == 1) values[201] = element;
      Runtime runtime(graph, {.threads = 1});
      runtime.use(distributed::allreduce(world));
      runtime.compile({}, optim::Sgd({schedule}).minimize(loss))({{mask, values}});
    });
  };
  EXPECT_THAT(rank_1_has(1, 1), Each(""));
  EXPECT_THAT(rank_1_has(0, 1), Each(HasSubstr("was fed another batch")));
  EXPECT_THAT(rank_1_has(1, 0.5), Each(HasSubstr("has another learning rate")));
}

TEST(Failures, ANonFiniteGradientDoesNotStopTheExchangesThatFollowIt) {
  on_ranks(2, [](const World& world) {
    Graph graph;
    const Dense x = graph.input("x", {2});
    const Ids negatives = graph.shared_ids("negatives", {1});
    const Dense rows = lookup(graph.table("table", 3, 2, init::constant(1)), negatives);
    const Dense loss = sum(matmul(dense("layer", x, 2), rows, {.transpose_b = true})) * sum(x);
    for (const bool serial : {false, true}) {
      Runtime runtime(graph, {.threads = 1, .serial = serial});
      runtime.use(distributed::allreduce(world));
      const Dense gradient_norm = optim::global_norm(optim::Sgd().compute_gradients(loss));
      const Step step = runtime.compile({square(gradient_norm) * sum(x * gradient_norm)}, optim::Sgd().minimize(loss));
      EXPECT_THROW(step({{x, Floats{1, kNan, 1, 1}}, {negatives, Ints{0}}}), NonFiniteError);
      step({{x, Floats{1, 1, 1, 1}}, {negatives, Ints{0}}});
      EXPECT_EQ(runtime.step_count(), 1);
    }
  });
}

TEST(Failures, ABadIdOnOneRankReachesAllAndChangesNothing) {
  on_ranks(3, [](const World& world) {
    const Trainer trainer(world);
    const auto cause =
        AllOf(testing::StartsWith("rank 2: "), HasSubstr("id 9 at ids[4]"), HasSubstr("table \"table\""));
    EXPECT_THAT(error_of([&] { trainer.train({0, 1, 2, 0, 9}); }), cause);
    EXPECT_ERROR(trainer.train({0}), "since an earlier one ended the job: rank 2: ");
    EXPECT_THAT(trainer.runtime.read_rows(trainer.table).values, Each(0));
  });
}

TEST(Failures, ANonFiniteGradientIsRefusedByAllRanksWhichMayThenGoOn) {
  on_ranks(3, [](const World& world) {
    const Trainer trainer(world);
    EXPECT_THROW(trainer.train({1}, kInf), NonFiniteError);
    trainer.train({1, 1});
    EXPECT_EQ(trainer.runtime.read_rows(trainer.table).values, (Floats{0, -2, 0}));
  });
}

TEST(Failures, EveryRankNamesTheOpOfANonFiniteGradientThoughOneComputedIt) {
  const auto refusal = [](const Strategy& strategy) {
    Graph graph;
    const Dense x = graph.input("x");
    const Dense loss = mean(sqrt(x * graph.parameter("w", {}, init::constant(1))));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(strategy);
    const Step step = runtime.compile({}, optim::Sgd().minimize(loss));
    EXPECT_THAT(error_of<NonFiniteError>([&] {
                  step({{x, Floats{1, 2, 0}}});
                }),
                HasSubstr("sqrt: its gradient is inf"));
    step({{x, Floats{1, 2, 3}}});
  };
  on_ranks(3, [&](const World& world) { refusal(distributed::allreduce(world)); });
  on_ranks(3, [&](const World& world) { refusal(distributed::coded(world, {.stragglers = 1})); });
}

TEST(Failures, RanksThatComputeWithDifferentVectorWidthsAreRefused) {
  const auto body = [](const World& world) {
    detail::WorldAccess::state(world)->link().run({.instructions = static_cast<uint32_t>(world.rank())},
                                                  detail::barrier);
  };
  EXPECT_THAT(errors_on_ranks(2, body), Each(HasSubstr("computes with another vector width")));
}

TEST(Failures, AnExceptionThatUnwindsTheCoordinatorIsNamedWhileItsThreadIsAnswering) {
  const auto body = [](const World& world) {
    distributed::coded(world, {.stragglers = 1});
    if (world.rank() != 0) world.broadcast(0);
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    throw Error("mine");
  };
  EXPECT_THAT(errors_on_ranks(3, body, {.link = {.timeout_seconds = 0.4}})[1],
              HasSubstr("rank 0: it is leaving because of an exception"));
}

TEST(Failures, WorkersLeaveAfterTheTimeoutIfRank0HasDiedEvenInTheMiddleOfANotice) {
  using detail::Liveness;
  /// Every transfer from rank 0 begins, and none finishes.
  struct CutOff final : detail::Transport {
    int rank() const override { return 1; }
    int size() const override { return 2; }
    bool outlives_ranks() const override { return true; }
    bool may_run_in_background() const override { return true; }
    Request send(int, detail::Tag, std::span<const std::byte>) override { return 0; }
    std::optional<Arrival> probe(int, detail::Tag) override {
      return std::exchange(has_begun, true) ? std::nullopt : std::optional(Arrival{0, 9});
    }
    Request receive(int, detail::Tag, std::span<std::byte>) override { return 1; }
    bool finished(Request& request) override { return request == 0; }
    void idle(detail::Clock::duration) override { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }
    void abandon(std::shared_ptr<void>) override {}
    bool has_begun = false;
  } transport;
  Liveness worker(&transport, 0.1);
  worker.let_rank_0_coordinate();
  worker.leave(0);
  EXPECT_THAT(worker.failure().value_or(""), HasSubstr("rank 0 did not finish within the timeout"));
}

TEST(SeededTransport, CatchesABufferThatIsReusedTooEarly) {
  const auto reuse_at_once = [] {
    const Network network;
    std::deque<ThreadTransport::Mailbox> mailboxes(2);
    ThreadTransport transport(mailboxes, 0, network);
    Bytes buffer(8);
    auto request = transport.send(1, detail::Tag::DATA, buffer);
    buffer[0] = std::byte{1};
    while (!transport.finished(request)) transport.idle({});
  };
  EXPECT_NONFATAL_FAILURE(reuse_at_once(), "changed a buffer that was being sent");
}

TEST(Failures, ARankThatFailsThrowsOrLeavesEarlyIsNamed) {
  const auto rank_1_does = [](const std::function<void(const World&)>& action) {
    return errors_on_ranks(
        3, [&](const World& world) { world.rank() == 1 ? action(world) : Trainer(world).train({0}); })[2];
  };
  EXPECT_EQ(rank_1_does([](const World& world) { world.fail("no such file"); }), "rank 1: no such file");
  EXPECT_THAT(rank_1_does([](const World&) { throw Error("mine"); }),
              HasSubstr("rank 1: it is leaving because of an exception"));
  EXPECT_THAT(rank_1_does([](const World&) {}), HasSubstr("rank 1 has finished while this one goes on"));
  const auto other_call = [](const World& world) {
    SlicesTensor slices = column_of({}, {});
    distributed::sparse_allreduce(world, slices);
  };
  EXPECT_THAT(rank_1_does(other_call), HasSubstr("is in another collective call"));
}

TEST(Failures, ASilentRankIsNamedEvenByThoseThatWereWaitingForAnother) {
  std::atomic<int> gave_up = 0;
  const auto body = [&](const World& world) {
    while (world.rank() == 5 && gave_up < 7) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    SlicesTensor slices = column_of({1}, {1});
    EXPECT_ERROR(distributed::sparse_allreduce(world, slices), "rank 5 stayed silent past the timeout of 1 seconds");
    ++gave_up;
  };
  on_ranks(8, body, {.link = {.timeout_seconds = 1}});
}

TEST(Failures, BadSlicesOnOneRankFailAll) {
  const auto rank_1_has = [](const SlicesTensor& bad, Algorithm algorithm = Algorithm::AUTO) {
    return errors_on_ranks(2, [&](const World& world) {
      SlicesTensor slices = world.rank() == 1 ? bad : column_of({0}, {1});
      distributed::sparse_allreduce(world, slices, {algorithm});
    });
  };
  EXPECT_THAT(rank_1_has(column_of({-4}, {1})), Each("rank 1: -4 cannot be the id of a row"));
  EXPECT_THAT(rank_1_has(column_of({1, 2}, {1})), Each(HasSubstr("rank 1: sparse_allreduce: the shape must be")));
  EXPECT_THAT(rank_1_has({{1}, {{1, 2}, {1, 1}}}), Each(HasSubstr("another width")));
  EXPECT_THAT(rank_1_has(column_of({1LL << 50}, {1}), Algorithm::DENSE), Each(HasSubstr("at most 2^32 values")));
}

TEST(Failures, ADamagedMessageIsRefusedAndNeverReadPastItsEnd) {
  const std::vector<std::function<void(Bytes&)>> damages{
      [](Bytes& message) { message.resize(3); }, [](Bytes& message) { message.resize(message.size() - 8); },
      [](Bytes& message) { message.resize(message.size() + 8); },
      // Past the purpose come a width, a count or a bitmap.
      [](Bytes& message) {
        std::memset(&message[sizeof(detail::CallSignature)], 0xFF, message.size() - sizeof(detail::CallSignature));
      }};
  for (const Algorithm algorithm : kAlgorithms) {
    for (const auto& damage : damages) {
      // Rank 0's second message to rank 1 is its census, and its third holds rows.
      for (const int victim : {2, 3}) {
        int sent = 0;
        const auto tamper = [&](int from, int, Bytes& message) {
          if (from == 0 && ++sent == victim) damage(message);
        };
        const auto body = [&](const World& world) {
          SlicesTensor slices = column_of({1, 5, 9}, {1, 2, 3});
          distributed::sparse_allreduce(world, slices, {algorithm});
        };
        EXPECT_THAT(errors_on_ranks(2, body, {.on_send = tamper})[1], HasSubstr("a message from rank 0 is malformed"));
      }
    }
  }
}

}  // namespace
}  // namespace lacuna::test

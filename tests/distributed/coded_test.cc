#include "distributed/coded/protocol/messages.h"
#include "distributed/coded/snapshot.h"
#include "distributed/world/job.h"
#include "tests/distributed/models.h"
#include "tests/io/scratch.h"
#include "tests/support/random_model.h"
#include "tests/support/stored.h"

namespace lacuna::test {
namespace {

using distributed::CodedOptions;

/// In each step another worker does not start until rank 0 has finished that step.
void straggle_in_turn(const World& world, int64_t step, Progress& progress) {
  if (world.rank() == 0) progress.reach(step);
  if (world.rank() == 1 + step % (world.size() - 1)) progress.wait_until(step + 1);
}

constexpr int64_t kTheEnd = 1 << 30;

TEST(Coded, EqualsOneProcessWithAnotherStragglerInEachStep) {
  const std::array<std::tuple<int, CodedOptions, Loss>, 5> runs{
      {{5, {1, 1}, Loss::MEAN},
       {6, {1, 2}, Loss::WEIGHTED},
       {5, {2, 2}, Loss::ROOT_OF_MEAN},
       {4, {1, 2, distributed::Scheme::POLYNOMIAL}, Loss::SUM},
       {2, {1, 1}, Loss::MEAN}}};
  for (const auto& run : runs) {
    const Floats alone = train_click_model(std::get<Loss>(run), std::nullopt, 1, [](int64_t) {});
    Progress progress;
    on_ranks(std::get<int>(run) + 1, [&](const World& world) {
      const Floats together =
          train_click_model(std::get<Loss>(run), distributed::coded(world, std::get<CodedOptions>(run)),
                            1 + world.rank() % 2, [&](int64_t step) { straggle_in_turn(world, step, progress); });
      if (world.rank() == 0) progress.reach(kTheEnd);
      expect_identical_on_all_ranks(world, together);
      expect_close(together, alone, 1e-4);
      for (int64_t step = 0; world.rank() == 0 && step < 5; ++step)
        EXPECT_GE(world.late_steps()[1 + step % (world.size() - 1)], 1);
    });
  }
}

TEST(UnderMpirun, CodedTrainingEqualsOneProcessWithAnotherStragglerInEachStep) {
  const World world;
  const int workers = world.size() - 1;
  // As in `straggle_in_turn`, with the length of a file for how far rank 0 has come.
  const std::string progress = testing::TempDir() + "lacuna-progress-" + std::to_string(::getppid());
  if (world.rank() == 0) write_file(progress, "");
  world.barrier();
  const auto straggle = [&](int64_t step) {
    if (world.rank() == 0) std::filesystem::resize_file(progress, step);
    while (workers > 1 && world.rank() == 1 + step % workers &&
           std::cmp_less_equal(std::filesystem::file_size(progress), step))
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  const Strategy strategy =
      distributed::coded(world, {.stragglers = workers > 1 ? 1 : 0, .reduction = workers > 2 ? 2 : 1});
  const Floats together = train_click_model(Loss::WEIGHTED, strategy, 1, straggle);
  if (world.rank() == 0) std::filesystem::resize_file(progress, 100);
  expect_identical_on_all_ranks(world, together);
  if (world.rank() == 0) std::filesystem::remove(progress);
  for (int worker = 0; workers > 1 && world.rank() == 0 && worker < workers; ++worker)
    EXPECT_GE(world.late_steps()[1 + worker], (5 - worker + workers - 1) / workers) << "worker " << worker;
  expect_close(together, train_click_model(Loss::WEIGHTED, std::nullopt, 1, [](int64_t) {}), 1e-4);
}

TEST(Coded, EqualsOneProcessOnRandomGraphsAndInSmallChunks) {
  const auto train = [](uint32_t seed, const std::optional<Strategy>& strategy) {
    const RandomModel model(seed);
    Runtime runtime(model.graph, {.seed = seed, .threads = 1, .serial = seed % 5 == 0});
    if (strategy) runtime.use(*strategy);
    runtime.compile({}, optim::Sgd({.learning_rate = 0.1, .clip_norm = 1, .aggregation_method = kMethods[seed % 4]})
                            .minimize(model.loss))(model.feeds);
    return all_weights(runtime, model.graph);
  };
  const auto body = [&](const World& world) {
    for (uint32_t seed = 300; seed < 300 + seeds_to_try(12); ++seed) {
      const Floats together =
          train(seed, distributed::coded(world, {.stragglers = 1, .reduction = 1 + static_cast<int>(seed % 2)}));
      if (world.rank() == 0) expect_close(together, train(seed, std::nullopt), 1e-4);
    }
  };
  on_ranks(5, body, {.link = {.timeout_seconds = 60, .chunk_bytes = 64}});
}

TEST(Coded, TheDecodedGradientHasTheTrueRowsAndIsWithinTheBound) {
  constexpr int kWorkers = 7;
  std::mt19937 random(3);
  const Ints ids = random_ids(int64_t{kWorkers} * 4, 60, random);
  for (const int64_t width : {1, 2, 7}) {
    // The gradient of row ids[i] is values[i], whose first column, where there are several, is zero.
    Floats values = random_floats(ids.size() * width, random);
    for (size_t i = 0; width > 1 && i < ids.size(); ++i) values[i * width] = 0;
    const Rows expected = rows_of({ids, {{std::ssize(ids), width}, values}});
    const double bound = distributed::Code(kWorkers, {1, 2}).error_bound() * kWorkers * 4;
    Progress progress;
    on_ranks(kWorkers + 1, [&](const World& world) {
      Graph graph;
      const Ids fed = graph.ids("ids");
      const Dense slopes = graph.input("slopes", {width});
      const Table table = graph.table("table", 60, width, init::zeros());
      const auto gradient =
          optim::Sgd().compute_gradients(sum(lookup(table, fed) * slopes))[0].value.as<IndexedSlices>();
      Runtime runtime(graph, {.threads = 1});
      runtime.use(distributed::coded(world, {.stragglers = 1, .reduction = 2}));
      const Step step = runtime.compile({gradient}, {});
      for (int64_t i = 0; i < kWorkers; ++i) {
        straggle_in_turn(world, i, progress);
        const Rows decoded = rows_of(step({{fed, ids}, {slopes, values}}).tensor(gradient));
        EXPECT_EQ(decoded.size(), expected.size());
        for (const auto& [row, sum] : decoded) {
          EXPECT_THAT(sum, near(expected.at(row), static_cast<float>(bound)));
          EXPECT_TRUE(width == 1 || sum[0] == 0);
        }
      }
      if (world.rank() == 0) progress.reach(kTheEnd);
    });
  }
}

/// A factorization whose batches are a function of the step, and leave the upper half of each table untouched.
struct Factorization {
  Factorization(optim::Optimizer optimizer, const std::optional<Strategy>& strategy, uint64_t seed = 1)
      : runtime(graph, {.seed = seed, .threads = 1}) {
    if (strategy) runtime.use(*strategy);
    step = runtime.compile({loss}, optimizer.minimize(loss));
  }

  Result train(int64_t number) const {
    std::mt19937 random(number);
    const Ints clicks = random_ids(40, 2, random);
    return (*step)({{user, random_ids(40, 25, random)},
                    {item, random_ids(40, 25, random)},
                    {label, Floats(clicks.begin(), clicks.end())}});
  }
  Floats weights() const { return all_weights(runtime, graph); }
  Floats predictions() {
    std::mt19937 random(0);
    return runtime.compile({logits})({{user, random_ids(300, 50, random)}, {item, random_ids(300, 50, random)}})
        .tensor(logits)
        .values;
  }

  Graph graph;
  Ids user = graph.ids("user");
  Ids item = graph.ids("item");
  Dense label = graph.input("label");
  Table users = graph.table("users", 50, 5, init::normal(0.3));
  Table items = graph.table("items", 50, 5, init::normal(0.3));
  Dense logits =
      dot(lookup(users, user), lookup(items, item)) + sum(lookup(graph.table("bias", 50, 1, init::zeros()), item), 1);
  Dense loss = logistic_loss(logits, label);
  Runtime runtime;
  std::optional<Step> step;
};

TEST(Coded, PredictsAsOneProcessWithEachOptimizerAtItsDefaults) {
  const std::array<std::function<optim::Optimizer()>, 3> optimizers{
      [] { return optim::Sgd(); }, [] { return optim::Adagrad(); }, [] { return optim::LazyAdam(); }};
  const Ints untouched{25, 26, 37, 49};
  for (const auto& optimizer : optimizers) {
    Factorization alone(optimizer(), std::nullopt);
    const Tensor<float> initial = alone.runtime.read_rows(alone.users, untouched);
    for (int64_t i = 0; i < 40; ++i) alone.train(i);
    Progress progress;
    on_ranks(6, [&](const World& world) {
      Factorization model(optimizer(), distributed::coded(world, {.stragglers = 1, .reduction = 2}));
      for (int64_t i = 0; i < 40; ++i) {
        straggle_in_turn(world, i, progress);
        model.train(i);
      }
      if (world.rank() != 0) return;
      progress.reach(kTheEnd);
      EXPECT_THAT(model.predictions(), near(alone.predictions(), 1e-3F));
      EXPECT_TRUE(model.runtime.read_rows(model.users, untouched) == initial);
    });
  }
}

TEST(Coded, AFrozenWorkerReplaysTheSumsOrIsSentTheWeightsAndIsThenReliedOn) {
  constexpr int64_t kWakes = 40;
  constexpr int64_t kSteps = 50;
  Factorization alone(optim::Adagrad(), std::nullopt);
  Floats losses(kSteps);
  for (int64_t i = 0; i < kSteps; ++i) losses[i] = alone.train(i).scalar(alone.loss);
  for (const std::optional<int64_t> backlog : {std::optional<int64_t>(), std::optional<int64_t>(5000)}) {
    Progress progress;
    on_ranks(3, [&](const World& world) {
      Factorization model(optim::Adagrad(), distributed::coded(world, {.stragglers = 1, .backlog_bytes = backlog}));
      int skipped = 0;
      for (int64_t i = 0; i < kSteps; ++i) {
        if (world.rank() == 0) progress.reach(i);
        if (world.rank() == 2 && i == 2) progress.wait_until(kWakes);
        // The two change places, so the job ends only if the first has caught up.
        if (world.rank() == 1 && i == kWakes) progress.wait_until(kWakes + 3);
        const Result result = model.train(i);
        EXPECT_EQ(model.runtime.step_count(), i + 1);
        EXPECT_EQ(world.broadcast(world.rank() == 0 && i >= 20 ? 7 : 0), i >= 20 ? 7 : 0);
        EXPECT_THAT(result.scalar(model.loss),
                    testing::NanSensitiveFloatNear(result.skipped() ? kNan : losses[i], 1e-5F));
        if (result.skipped() && ++skipped == 1) {
          EXPECT_ERROR(model.weights(), "out of date");
          EXPECT_ERROR(model.predictions(), "out of date");
        }
      }
      EXPECT_EQ(skipped > 20, world.rank() == 2 && backlog.has_value());
      // It did not compute the steps whose sums it found waiting.
      EXPECT_TRUE(world.rank() != 2 || world.statistics().examples < 40 * (kSteps - 5));
      if (world.rank() != 1 || !backlog) expect_close(model.weights(), alone.weights());
    });
  }
}

TEST(Coded, StartsFromRank0sWeightsAndTakesUpWhatItAloneWrites) {
  const auto train = [](Factorization& model, bool writes) {
    for (int64_t i = 0; i < 6; ++i) {
      if (writes && i == 3) model.runtime.write_rows(model.users, {1}, Floats{1, 2, 3, 4, 5});

      EXPECT_FALSE(model.train(i).skipped());
    }
  };
  Factorization alone(optim::Momentum(), std::nullopt);
  train(alone, true);
  on_ranks(4, [&](const World& world) {
    Factorization model(optim::Momentum(), distributed::coded(world, {.reduction = 2}), 1 + world.rank());
    train(model, world.rank() == 0);
    expect_identical_on_all_ranks(world, model.weights());
    expect_close(model.weights(), alone.weights());
  });
}

using CodedCheckpoints = InScratchFolder;

TEST_F(CodedCheckpoints, Rank0AloneRollsBackAgainAndAgain) {
  const auto train = [](Factorization& model, bool decides) {
    for (int64_t i = 0; i < 9; ++i) {
      if (decides && i == 0) io::save_checkpoint(model.runtime, "start");
      if (decides && i % 3 == 2) io::load_checkpoint(model.runtime, "start");
      model.train(i);
    }
  };
  Factorization alone(optim::Adagrad(), std::nullopt);
  train(alone, true);
  on_ranks(3, [&](const World& world) {
    Factorization model(optim::Adagrad(), distributed::coded(world, {}));
    train(model, world.rank() == 0);
    expect_close(model.weights(), alone.weights());
  });
}

TEST(Coded, Rank0MayWorkAloneForLongerThanTheTimeout) {
  const auto body = [](const World& world) {
    distributed::coded(world, {});
    if (world.rank() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2500));
    EXPECT_EQ(world.broadcast(world.rank() + 5), 5);
  };
  on_ranks(3, body, {.link = {.timeout_seconds = 1}});
}

TEST(Coded, AWorkerThatWakesAfterTheEndIsToldSo) {
  Progress progress;
  const auto body = [&](const World& world) {
    Factorization model(optim::Sgd(), distributed::coded(world, {.stragglers = 1}));
    if (world.rank() == 2) progress.wait_until(kTheEnd);
    EXPECT_EQ(model.train(0).skipped(), world.rank() == 2);
    if (world.rank() == 2) {
      EXPECT_THROW(world.broadcast(0), distributed::LeftBehindError);
      return;
    }
    world.broadcast(0);
    EXPECT_FALSE(detail::leave_job(world).failure);
    if (world.rank() == 0) progress.reach(kTheEnd);
  };
  // With delays, the worker might find the step's sum before it finds the goodbye.
  on_ranks(3, body, {.outlives_ranks = true, .seed = std::nullopt});
}

TEST(Coded, TooManyMissingWorkersFailByNameAndLeaveTheLastGoodWeights) {
  Factorization alone(optim::Sgd(), std::nullopt);
  alone.train(0);
  Progress progress;
  const auto body = [&](const World& world) {
    Factorization model(optim::Sgd(), distributed::coded(world, {.stragglers = 1}));
    // A slow start must not pass for the silence under test.
    world.barrier();
    model.train(0);
    if (world.rank() >= 3) progress.wait_until(kTheEnd);
    if (world.rank() != 0) model.train(1);
    EXPECT_THAT(error_of<distributed::StragglerError>([&] { model.train(1); }),
                HasSubstr("ranks 3, 4 stayed silent past the timeout"));
    progress.reach(kTheEnd);
    EXPECT_EQ(model.runtime.step_count(), 1);
    expect_close(model.weights(), alone.weights());
  };
  const std::vector<std::string> errors = errors_on_ranks(5, body, {.link = {.timeout_seconds = 1.5}});
  EXPECT_THAT(std::span(errors).subspan(1), testing::Each(HasSubstr("rank 0: ranks 3, 4 stayed silent")));
}

TEST(Coded, AWorkerThatLeavesIsOneMoreStragglerUntilTooManyHave) {
  const std::vector<std::string> errors = errors_on_ranks(3, [](const World& world) {
    Factorization model(optim::Sgd(), distributed::coded(world, {.stragglers = 1}));
    for (int64_t i = 0; i < (world.rank() == 0 ? 30 : world.rank() == 1 ? 2 : 20); ++i) model.train(i);
  });
  EXPECT_THAT(errors[0], HasSubstr("too many workers have finished while this rank goes on: ranks 1, 2"));
}

TEST(Coded, RanksThatDisagreeAndBadIdsFailTheJob) {
  const auto error_when = [](const std::function<void(const World&, Factorization&)>& call) {
    return errors_on_ranks(3, [&](const World& world) {
      Factorization model(optim::Sgd(), distributed::coded(world, {}));
      call(world, model);
      world.barrier();
    })[0];
  };
  EXPECT_THAT(error_when([](const World& world, Factorization& model) { model.train(world.rank() / 2); }),
              HasSubstr("was fed another batch"));
  EXPECT_THAT(error_when([](const World& world, Factorization& model) {
                world.rank() == 1 ? void(world.broadcast(0)) : void(model.train(0));
              }),
              HasSubstr("or is in another call"));
  EXPECT_THAT(error_when([](const World&, Factorization& model) {
                (*model.step)({{model.user, Ints{1, 2, 3, 50}}, {model.item, Ints(4)}, {model.label, Floats(4)}});
              }),
              HasSubstr("id 50 at user[3]"));
}

TEST(Coded, ANonFiniteGradientIsRefusedByAllAndTrainingGoesOn) {
  on_ranks(4, [](const World& world) {
    Graph graph;
    const Dense x = graph.input("x");
    const Parameter w = graph.parameter("w", {}, init::constant(1));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::coded(world, {.stragglers = 1, .reduction = 2}));
    const Step step = runtime.compile({}, optim::Sgd({.learning_rate = 1}).minimize(mean(w * x)));
    EXPECT_THROW(step({{x, Floats{1, kInf}}}), NonFiniteError);
    step({{x, Floats{1, 2, 3, 4, 5}}});
    EXPECT_NEAR(runtime.read(w).values[0], 1 - 3, 1e-5);
    // A step that has nothing to sum.
    runtime.compile({}, optim::Sgd({.learning_rate = 0.25}).minimize(square(w)))();
    EXPECT_NEAR(runtime.read(w).values[0], -1, 1e-5);

    EXPECT_ERROR(runtime.compile({w * x}, {}), "a coded step can fetch only sums over the batch");
    EXPECT_ERROR(runtime.compile({sum(make_node(Opaque(), {x}))}, {}), "{.per_subset = true}");
    EXPECT_ERROR(distributed::coded(world, {.stragglers = 3}), "of the 4 ranks, one coordinates");
    for (const char* op : {"= encode(", "= exchange_replies(", "= decode(", "= send_sum("})
      EXPECT_EQ(occurrences(to_text(step.graph()), op), 1);
  });
}

TEST(Coded, PerSubsetAveragesALossInWhichExamplesMeet) {
  on_ranks(4, [](const World& world) {
    Graph graph;
    const Dense x = graph.input("x");
    const Table w = graph.table("w", 3, 1, init::constant(1));
    const Ids row = graph.ids("row");
    const Dense loss = reduce_max(sum(lookup(w, row), 1) * x);
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::coded(world, {.stragglers = 1, .reduction = 2, .per_subset = true}));
    const Result result = runtime.compile({loss}, optim::Sgd({.learning_rate = 3}).minimize(loss))(
        {{x, Floats{1, 2, 4, 3, 5, 9}}, {row, Ints{0, 1, 1, 0, 0, 2}}});
    EXPECT_NEAR(result.scalar(loss), (2 + 4 + 9) / 3.0, 1e-5);
    EXPECT_THAT(runtime.read_rows(w).values, near({1, 1 - 2 - 4, 1 - 9}, 1e-4F));
  });
}

TEST(Coded, AWorkerThatCountsMessagesNeverSentIsRefused) {
  for (const int64_t received : {std::numeric_limits<int64_t>::min(), int64_t{1000}}) {
    const auto miscount = [&](int from, int, Bytes& message) {
      if (from == 3 && message.size() > 400)
        std::memcpy(&message[offsetof(detail::WorkerHeader, received)], &received, sizeof(received));
    };
    const auto body = [](const World& world) {
      Factorization(optim::Sgd(), distributed::coded(world, {.reduction = 2})).train(0);
      world.barrier();
    };
    EXPECT_THAT(errors_on_ranks(4, body, {.on_send = miscount}),
                testing::Each(HasSubstr("rank 3 is malformed: it counts messages that were never sent")));
  }
}

TEST(Coded, ASnapshotWithACountThatWouldOverflowIsRefused) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  Graph graph;
  Runtime runtime(graph);
  runtime.compile({}, optim::Adam().minimize(sum(graph.parameter("w", {2}, init::zeros()))));
  detail::State& state = detail::state_of(runtime);
  const auto send_to_itself = [&] {
    detail::Message snapshot;
    detail::Store::Updater store(state.store);
    detail::write_snapshot(store, state.lineage, snapshot);
    detail::load_snapshot(detail::Reader(snapshot.bytes(), 0), store, state.lineage);
  };
  set_counts(runtime, kMost, 0);
  EXPECT_ERROR(send_to_itself(), "impossible step count");
  set_counts(runtime, 0, kMost);
  EXPECT_ERROR(send_to_itself(), "impossible count of updates");
}

TEST(Coded, AMessageThatIsCutShortIsRefusedNamingItsSender) {
  for (const int sender : {0, 3}) {
    const auto cut = [&](int from, int, Bytes& message) {
      if (from == sender && message.size() > 400) message.resize(message.size() - 8);
    };
    const auto body = [](const World& world) {
      Factorization(optim::Sgd(), distributed::coded(world, {.reduction = 2})).train(0);
      world.barrier();
    };
    EXPECT_THAT(errors_on_ranks(4, body, {.on_send = cut}),
                testing::Each(HasSubstr("a message from rank " + std::to_string(sender) + " is malformed")));
  }
}

}  // namespace
}  // namespace lacuna::test

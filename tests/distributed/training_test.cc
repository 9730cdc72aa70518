#include <mpi.h>

#include <atomic>

#include "tests/distributed/models.h"
#include "tests/io/scratch.h"
#include "tests/support/random_model.h"

namespace lacuna::test {
namespace {

void expect_training_equals_one_process(const World& world) {
  size_t turn = 0;
  for (const Loss kind : {Loss::MEAN, Loss::SUM, Loss::WEIGHTED, Loss::ROOT_OF_MEAN, Loss::MEAN}) {
    // Ranks may differ in their threads.
    const Floats together =
        train_click_model(kind, distributed::allreduce(world, {kAlgorithms[turn++]}), 1 + world.rank() % 2);
    expect_identical_on_all_ranks(world, together);
    expect_close(together, train_click_model(kind, std::nullopt, 1));
  }
}

TEST(DataParallel, EqualsOneProcessAndKeepsReplicasIdentical) { on_ranks(5, expect_training_equals_one_process); }

TEST(UnderMpirun, TrainingEqualsOneProcessAndKeepsReplicasIdentical) {
  const World world;
  ASSERT_GT(world.size(), 1);
  expect_training_equals_one_process(world);
}

TEST(UnderMpirunWithExit, ARankThatCallsExitStillSaysGoodbye) {
  const World world({.timeout_seconds = 20});
  world.barrier();
  if (world.rank() == 0) std::exit(0);
}

TEST(DataParallel, ABarrierWaitsForEveryRank) {
  std::atomic<int> arrived = 0;
  on_ranks(6, [&](const World& world) {
    if (world.rank() == 5) std::this_thread::sleep_for(std::chrono::milliseconds(50));
    ++arrived;
    world.barrier();
    EXPECT_EQ(arrived, 6);
  });
}

TEST(UnderMpirunWithItsOwnMpi, EachHalfOfTheJobSumsOverItsOwnCommunicator) {
  int level = 0;
  int rank = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  EXPECT_ERROR(World::from_communicator(MPI_Comm_c2f(MPI_COMM_NULL)), "not a communicator");
  {
    const World world = World::from_communicator(MPI_Comm_c2f(half));
    SlicesTensor slices = column_of({7}, {static_cast<float>(rank)});
    distributed::sparse_allreduce(world, slices);
    EXPECT_EQ(rows_of(slices), (Rows{{7, {rank % 2 == 0 ? 2.0F : 4.0F}}}));
  }
  MPI_Comm_free(&half);
  MPI_Finalize();
}

TEST(DataParallel, AttentionOverHistoriesOfAnyLengthEqualsOneProcessCodedOrNot) {
  const auto train = [](const std::optional<Strategy>& strategy) {
    Graph graph;
    const Ids item = graph.ids("item");
    const Bags history = graph.bags("history");
    const Table items = graph.table("items", 10, 4, init::normal(1));
    const Ids recent = last_ids(history, 3);
    const Dense seen = lookup(items, recent, {.padding_id = -1});
    const Dense query = broadcast_to(expand_dims(lookup(items, item), 1), seen.shape());
    const Dense scores = squeeze(dense("score", tanh(concat({seen, query, seen * query}, -1)), 1), -1);
    const Dense interest = sum(expand_dims(softmax(scores, {.mask = not_equal(recent, -1)}), -1) * seen, 1);
    Runtime runtime(graph, {.threads = 1});
    if (strategy) runtime.use(*strategy);
    const Step step = runtime.compile({}, optim::Sgd({.learning_rate = 0.5}).minimize(mean(square(interest - 1))));
    const Ints ids{1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1}, offsets{0, 4, 4, 5, 8, 11};
    for (int i = 0; i < 3; ++i) step({{item, Ints{9, 8, 7, 6, 5}}, {history, {ids, offsets}}});
    return all_weights(runtime, graph);
  };
  const Floats alone = train(std::nullopt);
  on_ranks(3, [&](const World& world) { expect_close(train(distributed::allreduce(world)), alone); });
  on_ranks(4, [&](const World& world) { expect_close(train(distributed::coded(world, {.stragglers = 1})), alone); });
}

TEST(DataParallel, EqualsOneProcessOnRandomGraphs) {
  const auto train = [](uint32_t seed, const std::optional<Strategy>& strategy) {
    const RandomModel model(seed);
    Runtime runtime(model.graph, {.seed = seed, .threads = 1, .serial = seed % 5 == 0});
    if (strategy) runtime.use(*strategy);
    const Step step =
        runtime.compile({}, optim::Sgd({.learning_rate = 0.1, .clip_norm = 1, .aggregation_method = kMethods[seed % 4]})
                                .minimize(model.loss));
    step(model.feeds);
    return all_weights(runtime, model.graph);
  };
  on_ranks(3, [&](const World& world) {
    for (uint32_t seed = 200; seed < 200 + seeds_to_try(24); ++seed) {
      const Floats together = train(seed, distributed::allreduce(world));
      expect_identical_on_all_ranks(world, together);
      if (seed % 3 == static_cast<uint32_t>(world.rank())) expect_close(together, train(seed, std::nullopt));
    }
  });
}

/// One weight whose gradient, for each example, is that example's x.
struct Slope {
  explicit Slope(const World& world, distributed::Batches batches = distributed::Batches::GLOBAL) {
    runtime.use(distributed::allreduce(world, {.batches = batches}));
  }

  /// The gradient that one step applies.
  float gradient_of(const Dense& loss, const Floats& xs, const Floats& weights = {}) {
    runtime.write(w, Floats{1});
    optim::Sgd optimizer({.learning_rate = 1});
    runtime.compile({}, optimizer.apply_gradients(optimizer.compute_gradients(loss)))(
        {{x, xs}, {weight, weights.empty() ? xs : weights}});
    return 1 - runtime.read(w).values[0];
  }

  Graph graph;
  Dense x = graph.input("x");
  Dense weight = graph.input("weight");
  Parameter w = graph.parameter("w", {}, init::zeros());
  Runtime runtime{graph, {.threads = 1}};
};

TEST(DataParallel, ReductionsOverExamplesAreGlobalAndParameterTermsCountOnce) {
  for (const int ranks : {2, 3, 7}) {
    on_ranks(ranks, [](const World& world) {
      Slope slope(world);
      const Dense terms = slope.w * slope.x;
      const Floats xs{1, 2, 3, 4, 5};
      EXPECT_FLOAT_EQ(slope.gradient_of(mean(terms), xs), 3);
      EXPECT_FLOAT_EQ(slope.gradient_of(sum(terms), xs), 15);
      EXPECT_FLOAT_EQ(slope.gradient_of(sum(terms * slope.weight) / sum(slope.weight), xs, {1, 1, 1, 0, 7}), 4.1F);
      EXPECT_FLOAT_EQ(slope.gradient_of(mean(terms) + square(slope.w), xs), 3 + 2);
      EXPECT_FLOAT_EQ(slope.gradient_of(sqrt(mean(terms)), xs), std::sqrt(3.0F) / 2);
      // Each example has a digit of its own, so the sum shows that each was used once.
      EXPECT_EQ(slope.gradient_of(sum(terms), {1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144}), 349525);
    });
  }
}

TEST(DataParallel, PairsExamplesOverTheWholeBatchOrOverEachRanksOwn) {
  on_ranks(2, [](const World& world) {
    const auto in_batch = [](const Slope& slope) {
      return mean(slope.w * reshape(slope.x, {-1, 1}) * reshape(slope.x, {1, -1}));
    };
    Slope global(world);
    EXPECT_THAT(
        error_of([&] { global.gradient_of(sum(square(make_node(Opaque(), {global.w * global.x}))), {1}); }),
        AllOf(HasSubstr("training_test.cc:"), HasSubstr("opaque is f32[batch]"), HasSubstr("Batches::PER_RANK")));
    EXPECT_FLOAT_EQ(global.gradient_of(in_batch(global), {1, 2, 3, 4}), 2.5F * 2.5F);

    Slope shares(world, distributed::Batches::SHARES);
    EXPECT_FLOAT_EQ(shares.gradient_of(in_batch(shares), world.rank() == 0 ? Floats{1, 2, 3} : Floats{4}), 2.5F * 2.5F);

    Slope own(world, distributed::Batches::PER_RANK);
    const Floats xs = world.rank() == 0 ? Floats{1, 2, 3} : Floats{4};
    EXPECT_FLOAT_EQ(own.gradient_of(in_batch(own), xs), (4 + 16) / 2.0F);
    const Dense loss = mean(own.x);
    const Result result = own.runtime.compile({loss, own.x}, {})({{own.x, xs}});
    EXPECT_EQ(result.scalar(loss), 3);
    EXPECT_EQ(result.tensor(own.x).values, xs);
    EXPECT_ERROR(own.runtime.compile({}, optim::Sgd().apply_gradients({{own.w, loss}})),
                 "must come from compute_gradients");
  });
}

TEST(DataParallel, ATableThatFewOrNoRanksTouchStaysEqual) {
  on_ranks(3, [](const World& world) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Table table = graph.table("table", 4, 1, init::zeros());
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::allreduce(world, {.batches = distributed::Batches::PER_RANK}));
    const Step step =
        runtime.compile({}, optim::Sgd({.learning_rate = 3, .clip_norm = 100}).minimize(sum(lookup(table, ids))));
    step({{ids, Ints{}}});
    step({{ids, world.rank() == 1 ? Ints{2, 0, 2} : Ints{}}});
    EXPECT_THAT(runtime.read_rows(table).values, near({-1, 0, -2, 0}));
  });
}

TEST(DataParallel, StartsFromRank0sWeightsAndLeavesEvaluationLocal) {
  on_ranks(6, [](const World& world) {
    Slope slope(world);
    if (world.rank() % 2 == 0) slope.runtime.write(slope.w, Floats{10.0F + static_cast<float>(world.rank())});
    const Dense loss = sum(slope.w * slope.x);
    slope.runtime.compile({}, optim::Sgd({.learning_rate = 1}).minimize(loss))({{slope.x, Floats{1, 2}}});
    EXPECT_EQ(slope.runtime.read(slope.w).values, Floats{7});
    EXPECT_EQ(world.statistics().examples, world.rank() % 3 == 2 ? 1 : 0);
    EXPECT_ERROR(slope.runtime.use(distributed::allreduce(world)), "has a strategy already");
    if (world.rank() != 4) return;
    EXPECT_EQ(slope.runtime.compile({loss})({{slope.x, Floats{1, 2}}}).scalar(loss), 21);
  });
}

using SavedTogether = InScratchFolder;

TEST_F(SavedTogether, OnTwoRanksLoadsOnOneAndOnThree) {
  const auto run = [](int ranks, const std::string& from, const std::string& to) {
    on_ranks(ranks, [&](const World& world) {
      Slope slope(world);
      const Step step = slope.runtime.compile({}, optim::Adam().minimize(mean(square(slope.w - slope.x))));
      if (from.empty()) {
        step({{slope.x, Floats{1, 2, 3}}});
      } else {
        io::load_checkpoint(slope.runtime, from);
      }
      EXPECT_NE(slope.runtime.read(slope.w).values[0], 0);
      if (world.rank() == ranks - 1) io::save_checkpoint(slope.runtime, to);
    });
  };
  run(2, "", "two");
  run(1, "two", "one");
  run(3, "two", "three");
  EXPECT_EQ(read_file("one"), read_file("two"));
  EXPECT_EQ(read_file("three"), read_file("two"));
}

/// The messages and the bytes that rank 0 sends in a second step, and the graph.
struct Traffic {
  int messages = 0;
  size_t bytes = 0;
  std::string graph;
};

Traffic traffic_of(const std::function<Dense(Graph&, Ids)>& model, const Ints& batch) {
  Traffic traffic;
  const auto count = [&](int from, int, Bytes& message) {
    if (from == 0) traffic = {traffic.messages + 1, traffic.bytes + message.size(), traffic.graph};
  };
  const auto body = [&](const World& world) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Dense loss = model(graph, ids);
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::allreduce(world, {Algorithm::ALLGATHER}));
    const Step step = runtime.compile({loss}, optim::Sgd().minimize(loss));
    step({{ids, batch}});
    if (world.rank() == 0) traffic = {.graph = to_text(step.graph())};
    step({{ids, batch}});
  };
  on_ranks(2, body, {.on_send = count});
  return traffic;
}

TEST(DataParallel, TwentySixTablesTakeNoMoreRoundsThanOne) {
  const auto tables = [](int count) {
    return [count](Graph& graph, Ids ids) {
      std::vector<Dense> rows(count);
      for (int i = 0; i < count; ++i)
        rows[i] = lookup(graph.table("t" + std::to_string(i), 9, 1 + i, init::zeros()), ids);
      return mean(dense("out", concat(rows, 1), 1));
    };
  };
  const Traffic many = traffic_of(tables(26), {1, 2, 3});
  EXPECT_EQ(many.messages, traffic_of(tables(1), {1, 2, 3}).messages);
  EXPECT_EQ(occurrences(many.graph, "= sparse_allreduce("), 1);
  EXPECT_EQ(occurrences(many.graph, "= dense_allreduce("), 1);
}

TEST(DataParallel, ATiedTableIsSentOnce) {
  const auto tied = [](Graph& graph, Ids ids) {
    const Table table = graph.table("table", 100, 10, init::zeros());
    return mean(matmul(lookup(table, ids), as_dense(table), {.transpose_b = true}));
  };
  std::mt19937 random(1);
  EXPECT_LT(traffic_of(tied, random_ids(5000, 100, random)).bytes, 100 * 10 * 4 + 64);
}

/// The identity, whose gradient sets a flag when it is computed.
struct Tripwire final : Op {
  Tripwire(std::atomic<bool>* flag, bool is_gradient) : tripped(flag), trips(is_gradient) {}
  std::string_view name() const override { return "tripwire"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  bool separates_examples(Inference& /*in*/) const override { return true; }
  void run(Kernel& kernel) const override {
    kernel.map([](float x) { return x; });
    if (trips) *tripped = true;
  }
  void gradient(Backward& back) const override {
    back.add(0, make_node(Tripwire(tripped, true), {back.output_gradient()}));
  }
  std::atomic<bool>* tripped;
  bool trips;
};

TEST(DataParallel, TheBackwardPassGoesOnWhileABucketIsUnderWayEvenOnOneThread) {
  // The last layer's bucket is held up in the network until the backward pass has reached the first layer.
  std::array<std::atomic<bool>, 2> reached{};
  std::atomic<int> overlapped = 0;
  const auto hold = [&](int from, int, Bytes& message) {
    if (message.size() < 1 << 20) return;
    for (int tries = 0; !reached[from] && tries < 20'000; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    overlapped += reached[from] ? 1 : 0;
  };
  const auto body = [&](const World& world) {
    Graph graph;
    const Dense x = graph.input("x", {2});
    const Dense first = make_node(Tripwire(&reached[world.rank()], false), {dense("first", x, 512)});
    const Dense loss = mean(dense("last", tanh(tanh(first)), 512));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::allreduce(world));
    const Step step = runtime.compile({}, optim::Sgd().minimize(loss));
    EXPECT_EQ(occurrences(to_text(step.graph()), "= dense_allreduce("), 2);
    step({{x, Floats(8, 1)}});
  };
  on_ranks(2, body, {.on_send = hold});
  EXPECT_EQ(overlapped, 2);
}

}  // namespace
}  // namespace lacuna::test

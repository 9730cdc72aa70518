// Steps with sharded tables. Each must give what one process gives, or a value worked out by hand.
#include <numeric>

#include "graph/runtime/state.h"
#include "tests/distributed/models.h"

namespace lacuna::test {
namespace {

using distributed::Batches;
using distributed::Lookups;

constexpr std::array kBothWays{Lookups::FETCH_ROWS, Lookups::POOL_AT_OWNER};

Strategy all_sharded(const World& world, Lookups lookups = Lookups::AUTO, Batches batches = Batches::GLOBAL) {
  return distributed::sharded(world, {.batches = batches, .min_bytes = 0, .lookups = lookups});
}

/// The rows below `rows` that one rank owns.
Ints rows_owned_by(int owner, int ranks, int64_t rows) {
  Ints owned;
  for (int64_t row = 0; row < rows; ++row) {
    if (detail::Shard{0, ranks}.place_of(row).owner == owner) owned.push_back(row);
  }
  return owned;
}

void expect_sharded_click_model(const World& world) {
  for (const Loss loss : {Loss::MEAN, Loss::WEIGHTED, Loss::ROOT_OF_MEAN}) {
    const Floats alone = train_click_model(loss, std::nullopt, 1);
    for (const Lookups lookups : kBothWays) {
      const Floats together = train_click_model(loss, all_sharded(world, lookups), 2);
      expect_close(together, alone);
      expect_identical_on_all_ranks(world, together);
    }
  }
}

TEST(Sharded, AClickModelEqualsOneProcess) { on_ranks(3, expect_sharded_click_model); }
TEST(UnderMpirun, AShardedClickModelEqualsOneProcess) { expect_sharded_click_model(World()); }

TEST(Sharded, EachRowHasOnePlaceAndPatternsAreSpread) {
  for (const int ranks : {2, 3, 8, 64}) {
    Ints multiples(ranks);
    for (int64_t row = 0; row < int64_t{1000} * ranks; ++row) {
      const detail::Shard::Place place = detail::Shard{0, ranks}.place_of(row);
      ASSERT_EQ((detail::Shard{place.owner, ranks}.row_at(place.slot)), row);
      ASSERT_LT(place.slot, 1000);
      ++multiples.at(detail::Shard{0, ranks}.place_of(row * ranks).owner);
    }
    EXPECT_THAT(multiples, testing::Each(testing::AllOf(testing::Gt(850), testing::Lt(1150))));
  }
}

TEST(Sharded, AMeanDividesByTheWholeBag) {
  for (const Lookups lookups : kBothWays) {
    on_ranks(2, [&](const World& world) {
      Graph graph;
      const Bags bags = graph.bags("bags");
      const Dense averaged = bag_lookup(graph.table("a", 4, 1, init::values({1, 2, 3, 4})), bags, {Combiner::MEAN});
      const Dense summed = bag_lookup(graph.table("b", 4, 1, init::values({1, 2, 3, 4})), bags);
      Runtime runtime(graph, {.threads = 1});
      runtime.use(all_sharded(world, lookups));
      const Step step = runtime.compile({averaged, summed});
      EXPECT_THAT(to_text(step.graph()), HasSubstr(lookups == Lookups::FETCH_ROWS ? "route_ids" : "route_bags"));
      const Ints ids{0, 1, 2};
      const Ints offsets{0, 3};
      const Result result = step({{bags, {ids, offsets}}});
      EXPECT_THAT(result.tensor(averaged).values, near({2}));
      EXPECT_THAT(result.tensor(summed).values, near({6}));
    });
  }
}

TEST(Sharded, ASummedLossIsNotAveragedOverTheRanks) {
  on_ranks(2, [](const World& world) {
    for (const bool is_sharded : {false, true}) {
      Graph graph;
      const Table w = graph.table("w", 8, 1, init::zeros());
      const Ids ids = graph.ids("ids");
      const Dense loss = sum(0.5 * lookup(w, ids));
      Runtime runtime(graph, {.threads = 1});
      runtime.use(is_sharded ? all_sharded(world, Lookups::AUTO, Batches::SHARES)
                             : distributed::allreduce(world, {.batches = Batches::SHARES}));
      runtime.compile({},
                      optim::Sgd({.learning_rate = 1}).minimize(loss))({{ids, world.rank() == 1 ? Ints{5} : Ints{}}});
      EXPECT_THAT(runtime.read_rows(w).values, near({0, 0, 0, 0, 0, -0.5, 0, 0}));
    }
  });
}

TEST(Sharded, RowsAndGradientsMayTravelAsBfloat16) {
  for (const Lookups lookups : kBothWays) {
    on_ranks(2, [&](const World& world) {
      // The nearest bfloat16 to 1 + 1/512 is 1, and that to 257 is 256.
      constexpr int64_t kWidth = 500;
      Graph graph;
      const Table table = graph.table("table", 8, kWidth, init::constant(1 + 1.0 / 512));
      const Ids ids = graph.ids("ids", {1});
      const Dense rows = sum(lookup(table, ids), 1);
      Runtime runtime(graph, {.threads = 1});
      runtime.use(distributed::sharded(world, {.batches = Batches::SHARES,
                                               .min_bytes = 0,
                                               .lookups = lookups,
                                               .wire_format = distributed::WireFormat::BFLOAT16}));
      const Ints own = rows_owned_by(world.rank(), 2, 8), other = rows_owned_by(1 - world.rank(), 2, 8);
      EXPECT_EQ(runtime.compile({rows})({{ids, Ints{other[0]}}}).tensor(rows).values, Floats(kWidth, 1 + 1.0 / 512));
      const Dense total = sum(rows);
      const Step step = runtime.compile({total}, optim::Sgd({.learning_rate = 1}).minimize(257 * total));
      step({{ids, Ints{other[1]}}});
      const int64_t before = world.statistics().bytes_sent;
      EXPECT_EQ(step({{ids, Ints{other[0]}}}).scalar(total), 2 * kWidth);
      // A row and a gradient, at two bytes a value.
      EXPECT_LT(world.statistics().bytes_sent - before, 5 * kWidth);
      EXPECT_EQ(runtime.read_rows(table, Ints{own[0]}).values, Floats(kWidth, 1 + 1.0 / 512 - 256));
    });
  }
}

TEST(Sharded, IdsAreGroupedOnceForAllTheirTablesAndBothDirections) {
  on_ranks(2, [](const World& world) {
    Graph graph;
    const Ids ids = graph.ids("ids", {39});
    const Dense loss = sum(square(lookup(graph.table("factors", 100, 8, init::normal(1)), ids))) +
                       sum(square(sum(lookup(graph.table("weights", 100, 1, init::normal(1)), ids), 1)));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(all_sharded(world));
    const std::string text = to_text(runtime.compile({loss}, optim::Adagrad().minimize(loss)).graph());
    EXPECT_EQ(occurrences(text, "= group_ids("), 1);
    EXPECT_EQ(occurrences(text, "= route_"), 1);
  });
}

/// Two tables, looked up in several ways, with sampled negatives and dropout.
struct TwoTables {
  static constexpr int64_t kRows = 41;

  /// The ids of each example: one for `user`, then those of its bag.
  using Examples = std::vector<Ints>;

  TwoTables(optim::Optimizer optimizer, const std::optional<Strategy>& strategy, bool couples_ranks = true) {
    const Dense seen = lookup(users, user) + bag_lookup(items, history, {Combiner::SQRT_N, 7});
    loss = mean(square(tanh(seen) - 0.3)) + 0.1 * mean(bag_lookup(items, history, {Combiner::SUM_OF_SQUARES}));
    if (couples_ranks) {
      const Ids negatives = NegativeSampler(Ints(kRows, 1)).sample(graph, {Dim::batch(), 2});
      loss = loss + mean(softplus(dot(nn::dropout(seen, 0.25), sum(lookup(items, negatives), 1))));
    }
    if (strategy) runtime.use(*strategy);
    step = runtime.compile({loss}, optimizer.minimize(loss));
  }

  float train(std::span<const Ints> examples) const {
    Ints user_ids;
    Ints item_ids;
    Ints offsets{0};
    for (const Ints& example : examples) {
      user_ids.push_back(example[0]);
      item_ids.insert(item_ids.end(), example.begin() + 1, example.end());
      offsets.push_back(std::ssize(item_ids));
    }
    return step({{user, user_ids}, {history, {item_ids, offsets}}}).scalar(loss);
  }

  static Examples draw(int count, const Ints& rows, uint32_t seed) {
    std::mt19937 random(seed);
    Examples examples(count);
    for (Ints& example : examples) {
      example = random_ids(1 + random() % 5, std::ssize(rows), random);
      for (int64_t& id : example) id = rows[id];
    }
    return examples;
  }

  static Ints all_rows() { return rows_owned_by(0, 1, kRows); }

  Graph graph;
  Table users = graph.table("users", kRows, 3, init::normal(0.5));
  Table items = graph.table("items", kRows, 3, init::uniform(-1, 1));
  Ids user = graph.ids("user");
  Bags history = graph.bags("history");
  Dense loss;
  Runtime runtime{graph, {.seed = 9, .threads = 1}};
  std::function<Result(const std::vector<Feed>&)> step;
};

TEST(Sharded, EveryOptimizerEqualsOneProcess) {
  const std::vector<std::function<optim::Optimizer()>> optimizers{
      [] { return optim::Sgd({.learning_rate = 0.5, .weight_decay = 0.1}); },
      [] { return optim::Momentum({.learning_rate = 0.5, .nesterov = true, .clip_norm = 0.05}); },
      [] { return optim::Adagrad({.initial_accumulator = 0.01}); },
      [] {
        return optim::RowWiseAdagrad({.initial_accumulator = 0.01, .aggregation_method = AggregationMethod::TREE});
      },
      [] { return optim::Adam({.learning_rate = 0.01, .epsilon = 1e-3, .update_all_rows = true, .clip_norm = 0.05}); },
      [] { return optim::LazyAdam({.learning_rate = 0.01, .epsilon = 1e-3}); },
      [] {
        return optim::Ftrl(
            {.initial_accumulator = 0.01, .l1 = 0.001, .aggregation_method = AggregationMethod::EXPERIMENTAL_TREE});
      }};
  for (const auto& optimizer : optimizers) {
    const auto train = [&](const std::optional<Strategy>& strategy) {
      const TwoTables model(optimizer(), strategy);
      for (uint32_t step = 0; step < 3; ++step) model.train(TwoTables::draw(11, TwoTables::all_rows(), step));
      return all_weights(model.runtime, model.graph);
    };
    const Floats alone = train(std::nullopt);
    for (const Lookups lookups : kBothWays)
      on_ranks(3, [&](const World& world) { expect_close(train(all_sharded(world, lookups)), alone); });
  }
}

TEST(Shares, OfAnySizeGiveOneProcessesResult) {
  // Where each rank's share starts. The second batch has ids of one owner only.
  const std::vector<Ints> cuts{{0, 1, 1, 12}, {0, 0, 7, 12}, {0, 12, 12, 12}, {0, 4, 8, 12}};
  const auto train = [&](const std::optional<Strategy>& strategy, int rank) {
    const TwoTables model(optim::Momentum({.learning_rate = 0.5, .clip_norm = 0.1}), strategy);
    Floats seen;
    for (uint32_t i = 0; i < cuts.size(); ++i) {
      const auto examples =
          TwoTables::draw(12, i == 1 ? rows_owned_by(2, 3, TwoTables::kRows) : TwoTables::all_rows(), i);
      seen.push_back(model.train(
          strategy ? std::span(examples).subspan(cuts[i][rank], cuts[i][rank + 1] - cuts[i][rank]) : examples));
    }
    std::ranges::copy(all_weights(model.runtime, model.graph), std::back_inserter(seen));
    return seen;
  };
  const Floats alone = train(std::nullopt, 0);
  on_ranks(3, [&](const World& world) {
    expect_close(train(distributed::allreduce(world, {.batches = Batches::SHARES}), world.rank()), alone);
    for (const Lookups lookups : kBothWays)
      expect_close(train(all_sharded(world, lookups, Batches::SHARES), world.rank()), alone);
  });
}

TEST(Shares, OfAnEvaluationCanBeJoined) {
  on_ranks(3, [](const World& world) {
    EXPECT_EQ(world.all_gather(Floats(world.rank(), static_cast<float>(world.rank()))), (Floats{1, 2, 2}));
  });
  EXPECT_EQ(World().all_gather(Floats{4}), Floats{4});
}

TEST(Sharded, BatchesOfEachRanksOwnAreAveraged) {
  const auto examples = TwoTables::draw(12, TwoTables::all_rows(), 1);
  const TwoTables alone(optim::Sgd({.learning_rate = 1}), std::nullopt, false);
  alone.train(examples);
  for (const Lookups lookups : kBothWays) {
    on_ranks(3, [&](const World& world) {
      const TwoTables model(optim::Sgd({.learning_rate = 1}), all_sharded(world, lookups, Batches::PER_RANK), false);
      model.train(std::span(examples).subspan(4 * static_cast<size_t>(world.rank()), 4));
      expect_close(all_weights(model.runtime, model.graph), all_weights(alone.runtime, alone.graph));
    });
  }
}

/// A table of zeros but for its last row, and a step whose gradient is x for each id.
struct Scaled {
  explicit Scaled(const Strategy& strategy) {
    runtime.use(strategy);
    step = runtime.compile({}, optim::Sgd({.learning_rate = 1}).minimize(sum(squeeze(lookup(w, ids), 1) * x) + bias));
  }

  Graph graph;
  Table w = graph.table("w", 6, 1, init::values({0, 0, 0, 0, 0, 5}));
  Parameter bias = graph.parameter("bias", {}, init::zeros());
  Ids ids = graph.ids("ids");
  Dense x = graph.input("x");
  Runtime runtime{graph, {.threads = 1}};
  std::function<Result(const std::vector<Feed>&)> step;
};

TEST(Sharded, AGradientThatOneOwnerRefusesChangesNothingAnywhere) {
  on_ranks(3, [](const World& world) {
    Scaled model(all_sharded(world));
    // Each rank's term is finite. Only the owner of row 1 sees their sum.
    EXPECT_THAT(error_of<NonFiniteError>([&] {
                  model.step({{model.ids, Ints{1, 0, 1, 2, 3, 4}}, {model.x, Floats{3e38, 1, 3e38, 1, 1, 1}}});
                }),
                HasSubstr("\"w\""));
    EXPECT_THAT(all_weights(model.runtime, model.graph), near({0, 0, 0, 0, 0, 5, 0}));
    EXPECT_EQ(model.runtime.step_count(), 0);
    model.step({{model.ids, Ints{1, 4}}, {model.x, Floats{2, 3}}});
    EXPECT_THAT(all_weights(model.runtime, model.graph), near({0, -2, 0, 0, -3, 5, -1}));
  });
}

TEST(Sharded, ANonFiniteGradientNamesItsOp) {
  on_ranks(2, [](const World& world) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const Dense loss = sum(sqrt(lookup(graph.table("w", 4, 1, init::values({1, 1, 1, 0})), ids)));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(all_sharded(world));
    EXPECT_THAT(error_of<NonFiniteError>([&] {
                  runtime.compile({}, optim::Sgd().minimize(loss))({{ids, Ints{0, 3}}});
                }),
                HasSubstr("sqrt"));
  });
}

TEST(Sharded, ABadIdOnOneRankStopsAllBeforeAnyWrites) {
  on_ranks(3, [](const World& world) {
    Scaled model(all_sharded(world, Lookups::AUTO, Batches::SHARES));
    const std::string error = error_of([&] {
      model.step({{model.ids, Ints{world.rank() == 2 ? 6 : 0}}, {model.x, Floats{1}}});
    });
    EXPECT_THAT(error, testing::AllOf(HasSubstr("rank 2"), HasSubstr("table \"w\""), HasSubstr("6 rows")));
    EXPECT_EQ(model.runtime.step_count(), 0);
    EXPECT_THAT(model.runtime.read(model.bias).values, near({0}));
  });
}

TEST(Sharded, RanksReadTheirOwnRowsAndWriteTheSameOnes) {
  on_ranks(4, [](const World& world) {
    Scaled model(all_sharded(world));
    model.runtime.write_rows(model.w, {3, 0}, Floats{30, 7});
    EXPECT_THAT(model.runtime.read_rows(model.w, world.rank() == 0 ? Ints{5, 3, 3} : Ints{}).values,
                near(world.rank() == 0 ? Floats{5, 30, 30} : Floats{}));
    EXPECT_ERROR(model.runtime.write_rows(model.w, {world.rank()}, Floats{1}), "rank 1 writes other rows or values");
    EXPECT_ERROR(model.runtime.read_rows(model.w, {world.rank() == 3 ? 6 : 0}),
                 "row 6 is outside table \"w\" (6 rows) (on rank 3)");
    EXPECT_THAT(model.runtime.read_rows(model.w).values, near({7, 0, 0, 30, 0, 5}));
    model.runtime.write_rows(model.w, Floats{1, 2, 3, 4, 5, 6});
    model.step({{model.ids, Ints{2}}, {model.x, Floats{1}}});
    EXPECT_THAT(model.runtime.read_rows(model.w).values, near({1, 2, 2, 4, 5, 6}));
  });
}

TEST(Sharded, ARankThatReadsAloneGetsAnError) {
  const auto read_on_rank_0 = [](const World& world) {
    Scaled model(all_sharded(world));
    if (world.rank() == 0) model.runtime.read_rows(model.w);
  };
  EXPECT_THAT(errors_on_ranks(2, read_on_rank_0)[0], HasSubstr("rank 1"));
}

TEST(Sharded, PlacementFollowsSizeAndOptionsAndIsFixedAtFirstUse) {
  on_ranks(2, [](const World& world) {
    Graph graph;
    const Ids ids = graph.ids("ids");
    const auto table = [&](const std::string& name, int64_t rows) {
      return graph.table(name, rows, 1, init::constant(1));
    };
    const Table large = table("large", 1 << 18);
    const Table small = table("small", (1 << 18) - 1);
    const Table asked = table("asked", 2);
    const Table kept = table("kept", 1 << 18);
    const Table tied = table("tied", 1 << 18);
    const Dense whole = sum(as_dense(tied));
    const Ids best = nn::top_k(graph.constant({1, 1}, Floats{1}), large, 2).indices;
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::sharded(world, {.sharded = {asked}, .replicated = {kept}}));
    const Step first = runtime.compile({whole});
    for (const auto& [one, is_sharded] :
         {std::pair{large, true}, {small, false}, {asked, true}, {kept, false}, {tied, false}})
      EXPECT_EQ(occurrences(to_text(runtime.compile({lookup(one, ids)}).graph()), "route_ids"), is_sharded ? 1 : 0)
          << one.name();
    EXPECT_EQ(first().scalar(whole), 1 << 18);
    runtime.write_rows(large, {77, 200'000}, Floats{2, 3});
    const Result found = runtime.compile({best})();
    EXPECT_EQ(found.tensor(best).values, (Ints{200000, 77}));
    // A later step that needs all of a sharded table fetches it, but cannot give it a dense gradient.
    const Dense total = sum(as_dense(large));
    EXPECT_EQ(runtime.compile({total})().scalar(total), (1 << 18) + 3);
    EXPECT_ERROR(runtime.compile({}, optim::Sgd().minimize(sum(square(as_dense(large))))),
                 "ShardedOptions::replicated");

    Runtime too_late(graph, {.threads = 1});
    too_late.read_rows(kept, {0});
    EXPECT_ERROR(too_late.use(distributed::sharded(world)), "holds all of table \"kept\" already");
    too_late.use(distributed::sharded(world, {.replicated = {kept}}));
  });
}

/// The parameter is the number of ranks.
class ShardedTraffic : public testing::TestWithParam<int> {};

TEST_P(ShardedTraffic, OfBagsStaysSmallOnManyRanks) {
  constexpr int64_t kRows = 1'000'000;
  const auto train = [](const World& world) {
    Graph graph;
    const Table table = graph.table("table", kRows, 64, init::zeros());
    const Ids ids = graph.ids("ids", {32});
    const Dense loss = sum(mean(lookup(table, ids), 1));
    Runtime runtime(graph, {.threads = 1});
    runtime.use(distributed::sharded(world, {.batches = Batches::SHARES}));
    const Step step = runtime.compile({loss}, optim::Sgd().minimize(loss));
    std::mt19937_64 random(world.rank());
    Ints fed(size_t{1024} * 32);
    for (int64_t& id : fed)
      id = (static_cast<int64_t>(std::pow(kRows, std::uniform_real_distribution()(random))) - 1) * 2654435761 % kRows;
    step({{ids, fed}});
    EXPECT_LE(world.statistics().bytes_sent, world.size() == 8 ? 4'200'000 : 9'000'000);

    const detail::RowView own = detail::Store::Reader(detail::state_of(runtime).store).view(detail::Access::id(table));
    EXPECT_EQ(own.rows, kRows / world.size());
    int64_t updated = 0;
    for (int64_t slot = 0; slot < own.rows; ++slot) updated += *own.row(slot) != 0 ? 1 : 0;
    EXPECT_THAT(updated, testing::AllOf(testing::Gt(5000), testing::Le(world.size() == 8 ? 11'500 : 6300)));
  };
  on_ranks(GetParam(), train, {.seed = std::nullopt});
}

INSTANTIATE_TEST_SUITE_P(Many, ShardedTraffic, testing::Values(8, 64));

}  // namespace
}  // namespace lacuna::test

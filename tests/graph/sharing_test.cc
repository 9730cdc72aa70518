#include "tests/support/support.h"

namespace lacuna::test {
namespace {

std::vector<std::string> variable_names(const std::vector<Value>& variables) {
  std::vector<std::string> names(variables.size());
  std::ranges::transform(variables, names.begin(), &Value::name);
  return names;
}

TEST(SharedScope, GivesTwoTowersOneSetOfWeightsAndSumsTheirGradients) {
  Graph graph;
  const Dense a = graph.input("a", {2}), b = graph.input("b", {2});
  const auto tower = [&](const Dense& x) {
    const NameScope scope(graph, "tower", {.shared = true});
    return dense("layer", x, 1);
  };
  const Dense left = tower(a), right = tower(b);
  ASSERT_THAT(variable_names(graph.variables()), testing::ElementsAre("tower/layer/weights", "tower/layer/bias"));
  Runtime runtime(graph);
  runtime.write(graph.variables()[0].as<Parameter>(), Floats{1, 10});
  const Step step = runtime.compile({left, right}, optim::Sgd({.learning_rate = 1}).minimize(sum(left + right)));
  const Result result = step({{a, Floats{1, 2}}, {b, Floats{3, 4}}});
  EXPECT_EQ(result.scalar(left), 21);
  EXPECT_EQ(result.scalar(right), 43);
  EXPECT_EQ(all_weights(runtime, graph), (Floats{1 - 4, 10 - 6, -2}));
}

TEST(SharedScope, SharesTablesAndNormsButNotDropoutMasks) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const auto tower = [&] {
    const NameScope scope(graph, "tower", {.shared = true});
    const Dense fixed = lookup(graph.table("fixed", 3, 64, init::normal(1)), ids);
    return dropout(layer_norm("norm", fixed + lookup(graph.keyed_table("keyed", 64, init::zeros()), ids)), 0.5);
  };
  const Dense left = tower(), right = tower();
  EXPECT_EQ(graph.variables().size(), 4);
  EXPECT_EQ(evaluate(left, {{ids, Ints{1}}}), evaluate(right, {{ids, Ints{1}}}));
  const Result trained = Runtime(graph).compile({left, right}, {})({{ids, Ints{1}}});
  EXPECT_NE(trained.tensor(left), trained.tensor(right));
}

TEST(SharedScope, StillRefusesARepeatedNameAndAnotherVariable) {
  Graph graph;
  const Dense x = graph.input("x", {2});
  const auto in_scope = [&](const auto& build) {
    const NameScope scope(graph, "tower", {.shared = true});
    return build();
  };
  const auto twice = [&] { return dense("layer", dense("layer", x, 2), 2); };
  EXPECT_ERROR(in_scope(twice), "the name \"tower/layer/weights\" is taken");
  EXPECT_ERROR(in_scope(twice), "the name \"tower/layer/weights\" is taken");
  EXPECT_ERROR(dense("tower/layer", x, 2), "is taken");
  EXPECT_ERROR(in_scope([&] { return dense("layer", x, 3); }), "cannot be shared: this asks for {2 x 3,");

  in_scope([&] { return graph.parameter("w", {1, 1}, init::values({1})) + graph.input("feed"); });
  EXPECT_ERROR(in_scope([&] { return graph.parameter("w", {1, 1}, init::values({2})); }), "cannot be shared");
  EXPECT_ERROR(in_scope([&] { return graph.parameter("w", {1, 1}, init::values({1}), {false}); }), "cannot be shared");
  EXPECT_ERROR(in_scope([&] { return graph.table("w", 1, 1, init::values({1})); }), "cannot be shared");
  EXPECT_ERROR(in_scope([&] { return graph.parameter("feed", {}, init::zeros()); }), "cannot be shared");
  EXPECT_ERROR(in_scope([&] { return graph.input("feed"); }), "is taken");
}

TEST(SharedScope, MovesABatchNormsAveragesOnceForTheUsesThatAStepRuns) {
  Graph graph;
  const Dense a = graph.input("a", {1}), b = graph.input("b", {1});
  const auto tower = [&](const Dense& x) {
    const NameScope scope(graph, "tower", {.shared = true});
    return nn::batch_norm("norm", x, {.decay = 0.5, .epsilon = 0});
  };
  const Dense left = tower(a), right = tower(b);
  Runtime runtime(graph);
  const Step both = runtime.compile({left, right}, {});
  EXPECT_THROW(both({{a, Floats{1, 3}}, {b, Floats{7, kNan}}}), NonFiniteError);
  const Result result = both({{a, Floats{1, 3}}, {b, Floats{7, 13}}});
  EXPECT_THAT(result.tensor(right).values, near({-1, 1}));
  // The means are 2 and 10, and the unbiased variances 2 and 18.
  EXPECT_THAT(all_weights(runtime, graph), near({1, 0, (0 + 6) / 2.0F, (1 + 10) / 2.0F}));
  runtime.compile({right}, {})({{b, Floats{7, 13}}});
  EXPECT_THAT(all_weights(runtime, graph), near({1, 0, (3 + 10) / 2.0F, (5.5F + 18) / 2}));
}

TEST(TrainableVariables, LeaveOutFrozenOnesAndOptimizerState) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table frozen = graph.table("frozen", 3, 2, init::zeros(), {.trainable = false});
  const Table keyed = graph.keyed_table("keyed", 2, init::zeros());
  static_cast<void>(optim::Adagrad().minimize(sum(nn::batch_norm("norm", lookup(frozen, ids) + lookup(keyed, ids)))));
  EXPECT_THAT(variable_names(graph.trainable_variables()), testing::ElementsAre("keyed", "norm/gain", "norm/bias"));
}

}  // namespace
}  // namespace lacuna::test

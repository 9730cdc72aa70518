#include "tests/support/batch_norm_model.h"

namespace lacuna::test {
namespace {

TEST(BatchNorm, TrainsAndEvaluatesAsPyTorchDoes) {
  for (const bool fuse : {false, true}) {
    const BatchNormModel model;
    Runtime runtime(model.graph, {.simplify = fuse, .fuse = fuse});
    EXPECT_THAT(model.train(runtime, model.two_batches), near(model.after_two_batches));
    const Step look = runtime.compile({model.y});
    for (int call = 0; call < 2; ++call)
      EXPECT_THAT(look({{model.x, model.two_batches[1]}}).tensor(model.y).values, near(model.evaluated));
  }
}

TEST(BatchNorm, HasConstantStatisticsInTheGradientOfAnEvaluation) {
  Graph graph;
  const Dense x = graph.input("x", {1});
  const Dense y = nn::batch_norm("norm", x, {.epsilon = 3});
  EXPECT_THAT(evaluate(gradients(sum(y), {x})[0].as<Dense>(), {{x, Floats{1, 5}}}), near({0.5, 0.5}));
}

TEST(BatchNorm, CoversEveryAxisButTheLastAndSurvivesALargeMean) {
  Graph graph;
  const Dense x = graph.input("x", {Dim::symbol("length"), 1});
  const Dense y = nn::batch_norm("norm", x, {.decay = 0.5});
  Runtime runtime(graph);
  const Step step = runtime.compile({}, optim::Sgd({.learning_rate = 0.01}).minimize(sum(y)));
  step({{x, Floats{1001, 1002, 1003, 1004, 1005, 1006}, {2, 3, 1}}});
  EXPECT_THAT(all_weights(runtime, graph), near({1, -0.06, 501.75, 2.25}, 1e-4F));
}

TEST(BatchNorm, AnEmptyBatchMovesNoStatisticAndOneExampleOnlyTheMean) {
  const BatchNormModel model;
  Runtime runtime(model.graph);
  const Floats empty = model.train(runtime, {{}});
  EXPECT_EQ(Floats(empty.end() - 4, empty.end()), (Floats{0, 0, 1, 1}));
  const Floats one = model.train(runtime, {{100, -100}});
  EXPECT_THAT(Floats(one.end() - 4, one.end()), near({0.25, -0.25, 1, 1}));
}

TEST(BatchNorm, ARefusedStepChangesNoStatistic) {
  Graph graph;
  const Dense x = graph.input("x", {1});
  const Dense y = nn::batch_norm("norm", x);
  Runtime runtime(graph);
  const Step step = runtime.compile({}, optim::Sgd().minimize(sum(y)));
  EXPECT_THAT(error_of<NonFiniteError>([&] { step({{x, Floats{1, kNan}}}); }), HasSubstr("\"x\""));
  // The variance overflows, although every gradient is finite.
  EXPECT_THAT(error_of<NonFiniteError>([&] {
                step({{x, Floats{1e20F, -1e20F}}});
              }),
              HasSubstr("the running average \"norm/variance\" would be non-finite"));
  EXPECT_EQ(all_weights(runtime, graph), (Floats{1, 0, 0, 1}));
}

TEST(BatchNorm, IsUpdatedOnlyByTheStepsThatUseIt) {
  const BatchNormModel model;
  Runtime runtime(model.graph);
  runtime.compile({}, optim::Sgd().minimize(sum(model.x * model.scale)))({{model.x, Floats{1, 2, 3, 4}}});
  const Floats weights = all_weights(runtime, model.graph);
  EXPECT_EQ(Floats(weights.end() - 4, weights.end()), (Floats{0, 0, 1, 1}));
}

TEST(BatchNorm, RefusesBadArguments) {
  Graph graph;
  const Dense x = graph.input("x", {2});
  EXPECT_ERROR(nn::batch_norm("norm", graph.input("column")), "reshape [batch] to [batch, 1]");
  EXPECT_ERROR(nn::batch_norm("norm", transpose(x)), "the last axis must have a constant length");
  EXPECT_ERROR(nn::batch_norm("norm", x, {.decay = 1}), "decay must be at least 0 and less than 1");
  EXPECT_ERROR(nn::batch_norm("norm", x, {.epsilon = -1}), "epsilon must not be negative");
}

}  // namespace
}  // namespace lacuna::test

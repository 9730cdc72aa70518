// Gradients at singular points, and what a step says when one is not finite.
#include <atomic>

#include "tests/support/support.h"

namespace lacuna::test {
namespace {

using testing::AllOf;

std::string at_line(int line) { return "non_finite_test.cc:" + std::to_string(line) + ": "; }

struct Singular {
  explicit Singular(const Floats& weights) : w(graph.parameter("w", {std::ssize(weights)}, init::values(weights))) {}

  std::string refusal(const Dense& loss, const std::vector<Feed>& feeds = {}) const {
    const Step step = Runtime(graph).compile({}, optim::Sgd({.clip_norm = 1}).minimize(loss));
    return error_of<NonFiniteError>([&] { step(feeds); });
  }
  Floats gradient(const Dense& loss) const { return evaluate(gradients(loss, {w})[0].as<Dense>()); }

  Graph graph;
  Parameter w;
};

TEST(SingularPoints, TheLengthOfAZeroRowHasAZeroGradient) {
  const Singular model({0, 0, 3, -4, 3e30F, 4e30F, 3e-30F, 4e-30F});
  const Dense lengths = nn::norm(reshape(model.w, {4, 2}));
  EXPECT_THAT(evaluate(lengths), testing::Pointwise(testing::FloatEq(), Floats{0, 5, 5e30F, 5e-30F}));
  EXPECT_THAT(model.gradient(sum(lengths)), near({0, 0, 0.6F, -0.8F, 0.6F, 0.8F, 0.6F, 0.8F}));
}

TEST(SingularPoints, LogSigmoidIsFiniteFarOut) {
  const Singular model({-200, 0, 200});
  const Dense losses = -nn::log_sigmoid(model.w);
  EXPECT_THAT(evaluate(losses), near({200, std::log(2.0F), 0}));
  EXPECT_THAT(model.gradient(sum(losses)), near({-1, -0.5, 0}));
}

TEST(NonFinite, NamesTheFirstOpWhoseGradientIsNotFiniteWithItsLineAndARemedy) {
  const Singular model({0, 2});
  const Dense scaled = model.w * 3;
  const int line = __LINE__ + 1;
  const Dense masked = where(greater(scaled, 0), log(scaled), 0);
  const Dense root = sqrt(sum(square(slice(scaled, 0, 0, 1))));
  const Dense likelihood = log(sigmoid(scaled - 200));
  const Dense ratio = where(scaled, 1 / scaled, 0);
  const Dense direction = l2_normalize(slice(scaled, 0, 0, 1), {.epsilon = 0});
  EXPECT_THAT(model.refusal(mean(tanh(masked))),
              AllOf(HasSubstr("step 1: the gradient of \"w\" is non-finite"), Not(HasSubstr("learning rate")),
                    HasSubstr(at_line(line) + "log: its gradient is nan"), HasSubstr("log(where(")));
  EXPECT_THAT(model.refusal(root + sum(scaled)),
              AllOf(HasSubstr(at_line(line + 1) + "sqrt: its gradient is inf"), HasSubstr("nn::norm")));
  EXPECT_THAT(model.refusal(-sum(likelihood)),
              AllOf(HasSubstr(at_line(line + 2) + "log: its gradient is -inf"), HasSubstr("nn::log_sigmoid")));
  EXPECT_THAT(model.refusal(sum(ratio)), AllOf(HasSubstr(at_line(line + 3) + "divide: "), HasSubstr("divisor")));
  EXPECT_THAT(model.refusal(sum(direction)), HasSubstr(at_line(line + 4) + "l2_normalize: "));
}

TEST(NonFinite, FollowsItBackToTheForwardPassOrTheDataPastAHarmlessMask) {
  Singular model({1, 2});
  const Dense x = model.graph.input("x", {2});
  const int line = __LINE__ + 1;
  const Dense grown = exp(x * model.w);
  const Dense loss = sum(square(softmax(grown + model.graph.constant({2}, {-kInf, 0}))));
  EXPECT_THAT(model.refusal(loss, {{x, Floats{1, kNan}}}), HasSubstr("because feed \"x\" holds nan"));
  EXPECT_THAT(model.refusal(sum(square(grown)), {{x, Floats{1, 50}}}),
              HasSubstr("because " + at_line(line) + "exp: its value is inf"));
}

TEST(NonFinite, FollowsTheSpoiltElementAndNotOneThatWasDropped) {
  Singular model({1});
  const Dense x = model.graph.input("x", {3, 2});
  const int line = __LINE__ + 1;
  const Dense dropped = log(x - 1);
  const Dense ratio = model.w / x;
  const Dense root = sqrt(x) * model.w;
  const auto refusal = [&](const Dense& kept, float last) {
    return model.refusal(sum(square(where(greater(x, 1), dropped, kept))), {{x, Floats{2, 0.5, 2, 2, 2, last}}});
  };
  EXPECT_THAT(refusal(ratio, 0),
              AllOf(HasSubstr(at_line(line + 1) + "divide: its value is inf"), Not(HasSubstr("log"))));
  EXPECT_THAT(refusal(root, -1), AllOf(HasSubstr(at_line(line + 2) + "sqrt: its value is nan"), Not(HasSubstr("log"))));
  EXPECT_THAT(model.refusal(reduce_max(x * model.w), {{x, Floats{1, 2, kNan, 4, 5, 6}}}),
              HasSubstr("because feed \"x\" holds nan"));
}

struct Absolute final : Op {
  std::string_view name() const override { return "absolute"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    kernel.map([](float x) { return std::abs(x); });
  }
  void gradient(Backward& back) const override { back.add(0, back.output_gradient() * back.input(0) / back.output()); }
};

TEST(NonFinite, NamesAnOpOfTheUsersOwn) {
  const Singular model({1, 0});
  const int line = __LINE__ + 1;
  const Dense loss = sum(make_node(Absolute(), {model.w}));
  EXPECT_THAT(model.refusal(loss),
              AllOf(HasSubstr(at_line(line) + "absolute: its gradient is nan"), Not(HasSubstr("learning rate"))));
}

TEST(NonFinite, SeesThroughAFusedUpdateAndDrawsTheSameDropout) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.table("table", 3, 4, init::constant(1));
  const int line = __LINE__ + 1;
  const Dense loss = sum(sqrt(dropout(lookup(table, ids), 0.05) + lookup(table, ids) * 0));
  Runtime runtime(graph);
  const Step step = runtime.compile({}, optim::Sgd({.learning_rate = 1e-6}).minimize(loss));
  std::string error = "(nothing was thrown)";
  while (error.starts_with("(nothing") && runtime.step_count() < 1000)
    error = error_of<NonFiniteError>([&] { step({{ids, Ints{1}}}); });
  EXPECT_GT(runtime.step_count(), 0);
  EXPECT_THAT(error, HasSubstr(at_line(line) + "sqrt: its gradient is inf"));
}

/// The identity, which counts its runs.
struct Counted final : Op {
  explicit Counted(std::atomic<int>* count) : runs(count) {}
  std::string_view name() const override { return "counted"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    ++*runs;
    kernel.map([](float x) { return x; });
  }
  std::atomic<int>* runs;
};

TEST(NonFinite, OnlyAFailedStepRunsAgain) {
  Singular model({1});
  std::atomic<int> runs = 0;
  const Dense x = model.graph.input("x");
  Runtime runtime(model.graph);
  const Step step = runtime.compile({}, optim::Sgd().minimize(sum(make_node(Counted(&runs), {x}) * model.w)));
  step({{x, Floats{1}}});
  EXPECT_EQ(runs, 1);
  EXPECT_THROW(step({{x, Floats{kInf}}}), NonFiniteError);
  EXPECT_EQ(runs, 3);
  EXPECT_EQ(runtime.step_count(), 1);
}

}  // namespace
}  // namespace lacuna::test

#include "graph/passes/program.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

std::string compiled_text(const Dense& fetch, RuntimeOptions options = {}) {
  options.fuse = false;
  return to_text(Runtime(fetch.graph(), options).compile({fetch}).graph());
}

/// Declares nothing about itself.
struct Twice : Op {
  std::string_view name() const override { return "twice"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    kernel.map([](float x) { return 2 * x; });
  }
};

struct PureTwice final : Twice {
  bool is_random() const override { return false; }
  bool equals(const Op& other) const override { return dynamic_cast<const PureTwice*>(&other) != nullptr; }
};

TEST(Passes, RemoveWhatTheFetchesDoNotNeed) {
  Graph graph;
  const Dense x = graph.input("x");
  exp(graph.input("unused") + x);
  EXPECT_EQ(compiled_text(relu(dropout(stop_gradient(x), 0.5))),
            "%x: f32[batch] = feed()\n%relu: f32[batch] = relu(%x)\n");
}

TEST(Passes, MergeEqualNodesButNotThoseWithOtherSettings) {
  Graph graph;
  const Dense x = graph.input("x", {2, 2});
  const Dense y = sum(exp(x * 2), 1) + sum(exp(x * 2), 1) + sum(exp(x * 2), 2) + sum(exp(x * 3), 1);
  EXPECT_EQ(occurrences(compiled_text(y), "= exp("), 2);
  EXPECT_EQ(occurrences(compiled_text(y), "= sum("), 3);
  EXPECT_EQ(occurrences(compiled_text(y, {.simplify = false}), "= exp("), 4);
}

TEST(Passes, KeepVariablesAndSignedZerosApart) {
  Graph graph;
  const Dense a = graph.parameter("a", {1}, init::normal(1));
  EXPECT_NE(evaluate(a - graph.parameter("b", {1}, init::normal(1))), Floats{0});
  const Dense one = graph.parameter("one", {1}, init::constant(1));
  EXPECT_EQ(evaluate(concat({one / 0.0, one / -0.0}, 0)), (Floats{kInf, -kInf}));
}

TEST(Passes, FoldConstants) {
  Graph graph;
  const Dense folded = sum(square(reshape(graph.constant({2}, {3, 4}), {2, 1}))) + 1;
  EXPECT_EQ(compiled_text(folded), "%add: f32[] = constant() {26}\n");
  const Dense large = graph.constant({100, 1}, Floats(100, 1)) * graph.constant({100}, Floats(100, 2));
  EXPECT_THAT(compiled_text(large), HasSubstr("= multiply("));
}

TEST(Passes, DoNotFoldWhatReadsASymbol) {
  Graph graph;
  const Dense x = graph.input("x");
  EXPECT_EQ(evaluate(slice(graph.constant({3}, {5, 6, 7}), 0, Dim::batch(), 1), {{x, Floats{0, 0}}}), Floats{7});
}

TEST(Passes, LetTwoOptimizersShareOneBackwardPassThroughDropout) {
  Graph graph;
  const Parameter a = graph.parameter("a", {4}, init::zeros());
  const Parameter b = graph.parameter("b", {4}, init::zeros());
  const Dense loss = sum(dropout(a + b, 0.5));
  const Step step =
      Runtime(graph).compile({loss}, {optim::Sgd().minimize(loss, {a}), optim::Adam().minimize(loss, {b})});
  EXPECT_EQ(occurrences(to_text(step.graph()), "= dropout("), 2);
}

TEST(Passes, TouchAnOpOfTheUsersOnlyAsFarAsItAllows) {
  Graph graph;
  const Dense x = graph.input("x");
  const Dense c = graph.constant(1);
  const auto three_uses = [&](auto op) {
    return compiled_text(make_node(op, {x}) + make_node(op, {x}) + make_node(op, {c}));
  };
  EXPECT_EQ(occurrences(three_uses(Twice()), "= twice("), 3);
  EXPECT_EQ(occurrences(three_uses(PureTwice()), "= twice("), 1);
}

TEST(Verifier, NamesThePassThatBrokeTheGraph) {
  Graph graph;
  const Dense y = relu(graph.input("x"));
  const detail::Program program{.graph = graph, .fetches = {detail::Access::id(y)}};
  const auto wrong_type = [](const Graph& into, detail::Node node) {
    if (!node.inputs.empty()) node.type.shape = {7};
    return detail::Access::nodes(into).append(node);
  };
  EXPECT_ERROR(detail::rewrite(program, "careless", wrong_type),
               "after the pass \"careless\": relu does not have the type that its op infers");
  const auto lost = [](const Graph&, const detail::Node&) { return detail::kNoNode; };
  EXPECT_ERROR(detail::rewrite(program, "forgetful", lost), "a fetch is no value");
}

TEST(Passes, ShowEachStageToTheObserverInOrder) {
  Graph graph;
  const Dense x = graph.input("x");
  const Dense y = stop_gradient(exp(x)) + exp(x);
  log(x);
  std::vector<std::pair<std::string, size_t>> stages;
  const auto note = [&](std::string_view pass, const Graph& stage) { stages.emplace_back(pass, stage.size()); };
  Runtime(graph, {.fuse = false, .after_pass = note}).compile({y});
  EXPECT_EQ(stages, (decltype(stages){{"written", 5},
                                      {"remove_identities", 4},
                                      {"fold_constants", 4},
                                      {"merge_common_subexpressions", 3},
                                      {"isolate_updates", 3}}));
}

}  // namespace
}  // namespace lacuna::test

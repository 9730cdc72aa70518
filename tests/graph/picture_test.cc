#include <thread>

#include "graph/picture/diagram.h"
#include "graph/profile/timeline.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using detail::Box;
using detail::Diagram;
using detail::Look;

/// One lookup for each field, and a layer on them all.
Graph with_fields(int fields, bool one_table, AggregationMethod method = AggregationMethod::DEFAULT) {
  Graph graph;
  const Table shared = one_table ? graph.table("shared", 9, 4, init::zeros()) : Table();
  std::vector<Dense> rows;
  for (int i = 0; i < fields; ++i) {
    const NameScope scope(graph, "field_" + std::to_string(i));
    rows.push_back(lookup(one_table ? shared : graph.table("table", 9 + i, 4, init::zeros()), graph.ids("ids")));
  }
  const Dense loss = sum(dense("top", concat(rows, 1), 1));
  static_cast<void>(optim::Adagrad({.aggregation_method = method}).minimize(loss));
  return graph;
}

std::vector<std::string> details_of(const Diagram& diagram, Look look) {
  std::vector<std::string> details;
  for (const Box& box : diagram.boxes) {
    if (box.look == look) details.push_back(box.detail);
  }
  return details;
}

TEST(Picture, NamesStayTextAndSparseEdgesAreDashed) {
  Graph graph;
  const Dense x = graph.input("a\"];\n\\N &lt; <b>\xff é", {2});
  coalesce(indexed_slices(graph.ids("rows"), x));
  const std::string dot_text = to_dot(graph);
  EXPECT_THAT(dot_text, HasSubstr(R"(label="a\"];\\n\\N &amp;lt; <b>\\xff é")"));
  EXPECT_EQ(occurrences(dot_text, "->"), 3);
  EXPECT_THAT(dot_text, HasSubstr(R"("indexed_slices" -> "coalesce" [label=" slices[batch, 2]", style=dashed)"));
  EXPECT_EQ(occurrences(dot_text, "dashed"), 1);
  EXPECT_EQ(occurrences(to_text(graph), "\n"), graph.size());
}

TEST(Picture, ShowsOneSumForAddNAndPairsForTree) {
  const auto sums = [](AggregationMethod method) {
    return details_of(detail::picture_of(with_fields(4, true, method), {}), Look::AGGREGATION);
  };
  EXPECT_THAT(sums(AggregationMethod::ADD_N), ElementsAre("4 terms"));
  EXPECT_THAT(sums(AggregationMethod::TREE), ElementsAre("2 terms", "2 terms", "2 terms"));
}

TEST(Picture, OfTwentySixTablesHasNoMoreBoxesThanOfTwo) {
  const Graph graph = with_fields(26, false);
  EXPECT_LT(detail::picture_of(graph, {}).boxes.size(), detail::picture_of(with_fields(2, false), {}).boxes.size());
  EXPECT_THAT(to_dot(graph), AllOf(HasSubstr("lookup ×26"), HasSubstr(R"(label="field_*")")));
  EXPECT_EQ(occurrences(to_dot(graph, {.abridge = false}), R"(label="lookup")"), 26);
}

TEST(Picture, OfAStackKeepsItsSizesAndLeavesAFrozenTableOut) {
  Graph graph;
  std::vector<Dense> rows;
  for (int i = 0; i < 11; ++i) {
    const Table table = graph.table("t" + std::to_string(i), 5 + i, 4, init::zeros(), {.trainable = i > 0});
    rows.push_back(lookup(table, graph.ids("ids" + std::to_string(i))));
  }
  concat(rows, 1);
  EXPECT_THAT(details_of(detail::picture_of(graph, {}), Look::VARIABLE),
              ElementsAre("5 × 4 frozen", "6 × 4, 7 × 4, 8 × 4, …"));
  EXPECT_EQ(to_dot(graph, {.collapse = {"*"}}), to_dot(graph));
}

TEST(Picture, NeverStacksLayersThatFollowOneAnother) {
  Graph graph;
  Dense x = graph.input("x", {2});
  for (char name = 'a'; name < 'm'; ++name) x = dense(std::string(1, name), x, 2);
  EXPECT_EQ(detail::picture_of(graph, {}).boxes.size(), graph.size());
}

/// For example "top/dense 2" for a box that stands for two.
std::vector<std::string> boxes_in(const Diagram& diagram, Look look) {
  std::vector<std::string> texts;
  for (const Box& box : diagram.boxes) {
    if (box.look != look) continue;
    std::string path;
    for (const std::string& scope : box.scope) path += scope + "/";
    texts.push_back(path + box.title + " " + std::to_string(box.repeats));
  }
  return texts;
}

TEST(Picture, DrawsRepeatedScopesOnceInSeriesAndInParallel) {
  Graph graph;
  Dense x = graph.input("x", {2});
  for (int i = 1; i <= 6; ++i) {
    const NameScope scope(graph, "block_" + std::to_string(i));
    x = x + dense("layer", x, 2);
  }
  std::vector<Dense> experts;
  for (int i = 8; i < 13; ++i) experts.push_back(dense("expert_" + std::to_string(i), x, 3));
  static_cast<void>(optim::Adam().minimize(sum(concat(experts, 1))));
  const Diagram diagram = detail::picture_of(graph, {});
  EXPECT_THAT(boxes_in(diagram, Look::FORWARD), testing::IsSupersetOf({"block_* in series/layer/dense 6",
                                                                       "block_* in series/add 6", "expert_*/dense 5"}));
  EXPECT_THAT(boxes_in(diagram, Look::BACKWARD), testing::Contains("slice 5"));
  EXPECT_THAT(boxes_in(diagram, Look::AGGREGATION), testing::Contains("block_* in series/running_sum 4"));
  const std::vector<int64_t> rows = detail::rows_of_boxes(diagram);
  for (const detail::Arrow& arrow : diagram.arrows) EXPECT_LT(rows[arrow.from], rows[arrow.to]);
  EXPECT_THAT(boxes_in(detail::picture_of(graph, {.collapse = {"*"}}), Look::UPDATE),
              ElementsAre("block_* in series 6", "expert_* 5"));
  EXPECT_EQ(occurrences(to_dot(graph, {.abridge = false}), R"(label="dense")"), 11);
}

TEST(Picture, KeepsScopesApartThatDifferOrHaveNodesBetweenThem) {
  Graph graph;
  const Dense x = graph.input("x", {2});
  for (int i = 0; i < 4; ++i) dense("head_" + std::to_string(i), x, 2);
  dense("head_4", x, 3);
  dense("head_5", x, 2, {.activation = Activation::RELU});
  EXPECT_THAT(boxes_in(detail::picture_of(graph, {}), Look::FORWARD),
              ElementsAre("head_0, head_1, head_2, …/dense 4", "head_4/dense 1", "head_5/dense 1"));

  Graph chain;
  Dense y = chain.input("y", {2});
  for (int i = 0; i < 5; ++i) y = tanh(dense("layer_" + std::to_string(i), y, 2));
  EXPECT_EQ(detail::picture_of(chain, {}).boxes.size(), chain.size());
}

TEST(Picture, PutsClippingInTheScopesOfTheVariables) {
  Graph graph;
  Dense x;
  {
    const NameScope scope(graph, "embed");
    x = lookup(graph.table("table", 9, 4, init::zeros()), graph.ids("ids"));
  }
  static_cast<void>(optim::Adagrad({.clip_norm = 1.0}).minimize(sum(dense("top", x, 1))));
  // The table's rows are merged before the norm, and scaled after it.
  EXPECT_THAT(boxes_in(detail::picture_of(graph, {.collapse = {"*"}}), Look::UPDATE),
              ElementsAre("embed 1", "clip_factor 1", "embed 1", "top 1"));
}

TEST(Picture, OfALargeGraphCollapsesTheForwardPassLast) {
  const auto picture_of_layers = [](int count, const PictureOptions& options = {}) {
    Graph graph;
    Dense x = graph.input("x", {2});
    for (int i = 0; i < count; ++i) x = dense("layer_" + std::to_string(i), x, 3 + i);
    static_cast<void>(optim::Adam().minimize(sum(x)));
    return detail::picture_of(graph, options);
  };
  EXPECT_THAT(boxes_in(picture_of_layers(4), Look::UPDATE), testing::Contains("layer_0/check_finite 1"));
  EXPECT_THAT(boxes_in(picture_of_layers(20), Look::BACKWARD), testing::Contains("layer_0 1"));
  EXPECT_THAT(boxes_in(picture_of_layers(20), Look::FORWARD), testing::Contains("layer_0/dense 1"));
  EXPECT_THAT(boxes_in(picture_of_layers(30), Look::FORWARD), testing::Contains("layer_0 1"));
  EXPECT_THAT(boxes_in(picture_of_layers(30, {.collapse = {"layer_1"}}), Look::FORWARD),
              testing::Contains("layer_0/dense 1"));
}

TEST(Picture, CollapsesAScopeToABoxInEachPass) {
  const Graph graph = with_fields(2, false);
  std::vector<std::pair<Look, int64_t>> tops;
  for (const Box& box : detail::picture_of(graph, {.collapse = {"top"}}).boxes) {
    if (box.title == "top") tops.emplace_back(box.look, box.collapsed);
    EXPECT_THAT(box.scope, Not(testing::Contains("top")));
  }
  // Two parameters and the layer; three gradients and two markers; a check and an update for each parameter.
  EXPECT_EQ(tops, (decltype(tops){{Look::FORWARD, 3}, {Look::BACKWARD, 5}, {Look::UPDATE, 4}}));
  EXPECT_EQ(occurrences(to_dot(graph, {.collapse = {"field_*"}}), "shape=folder"), 6);
  EXPECT_ERROR(to_dot(graph, {.collapse = {"tpo"}}),
               R"(no scope "tpo" to collapse; the graph has "field_0", "field_1", "top")");
}

TEST(Picture, KeepsItsOtherLinesWhenANodeIsAdded) {
  Graph before, after;
  exp(before.input("x"));
  after.input("new");
  exp(after.input("x"));
  std::istringstream lines(to_dot(before));
  for (std::string line; std::getline(lines, line);) EXPECT_THAT(to_dot(after), HasSubstr(line));
}

struct Nap final : Op {
  std::string_view name() const override { return "nap"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    kernel.map([](float x) { return x; });
  }
};

TEST(Picture, OfAProfiledStepHasTheTimeOfEachNodeThatRan) {
  Graph graph;
  const Dense x = graph.input("x");
  const Dense y = make_node(Nap(), {x});
  Runtime runtime(graph);
  const Step step = runtime.compile({y});
  const Profile profile(runtime);
  EXPECT_ERROR(to_dot(step.graph(), {.profile = profile}), "the profile has no step with this graph");
  step({{x, Floats{1}}});
  const Diagram diagram = detail::picture_of(step.graph(), {.profile = profile});
  EXPECT_EQ(diagram.boxes[0].seconds, std::nullopt);
  EXPECT_GE(diagram.boxes[1].seconds, 0.003);
  EXPECT_THAT(to_dot(step.graph(), {.profile = profile}), HasSubstr("s, 100%"));
  EXPECT_ERROR(Profile(runtime, {.steps = 0}), "at least 1");
}

TEST(Picture, OfAProfiledStepHasATimeForEachNodeOfARegion) {
  Graph graph;
  const Dense x = graph.input("x", {8});
  const Dense y = sum(tanh(exp(x)));
  Runtime runtime(graph, {.threads = 2});
  const Step step = runtime.compile({y});
  ASSERT_EQ(occurrences(to_text(step.graph()), " in region 1, tiles of "), 3);
  const Profile profile(runtime);
  step({{x, Floats(8000)}});
  const Diagram diagram = detail::picture_of(step.graph(), {.profile = profile});
  ASSERT_EQ(diagram.boxes.size(), 4);
  for (size_t box = 1; box < 4; ++box) EXPECT_GT(diagram.boxes[box].seconds, 0);
}

TEST(Profile, AddsUpEachNodesOwnTimeOverTheThreads) {
  // The second thread helps with `a`. The first runs `b` while it waits for that help.
  const detail::Track track{.lanes = {"thread 1", "thread 2"},
                            .activities = {{"step", "step"},
                                           {"matmul", "forward", "a", "m.cc:1"},
                                           {"exp", "forward", "b", "m.cc:2"},
                                           {"matmul", "backward", "c", "m.cc:2"},
                                           {"sum", "forward", "d", "m.cc:3"}},
                            .intervals = {{.begin = 1000, .end = 3000, .activity = 2},
                                          {.begin = 0, .end = 3000, .activity = 1, .lane = 1, .is_help = 1},
                                          {.begin = 0, .end = 4000, .activity = 1},
                                          {.begin = 4000, .end = 6000, .activity = 3},
                                          {.begin = 6000, .end = 7000, .activity = 4},
                                          {.begin = 0, .end = 8000, .activity = 0}}};
  EXPECT_EQ(detail::describe_costs({track}, 2), R"(1 step took 8.0 µs; the nodes took 10.0 µs, added up over the threads

      time   share     calls  op      costliest node
    7.0 µs   70.0%         2  matmul  a
    2.0 µs   20.0%         1  exp     b

      time   share     calls  source line  costliest node
    5.0 µs   50.0%         1  m.cc:1       a
    4.0 µs   40.0%         2  m.cc:2       b
)");
}

TEST(Profile, CountsTheNodesOfARegionAndTheirGradientsTowardsTheirLines) {
  Graph graph;
  const Dense x = graph.input("x", {8});
  const auto [y, line] = std::pair(exp(x), __LINE__);
  const auto gradient = gradients(sum(y * x), {x})[0].as<Dense>();
  Runtime runtime(graph, {.threads = 2});
  const Step step = runtime.compile({gradient});
  ASSERT_THAT(to_text(step.graph()), HasSubstr("exp(%x) in region 1"));
  const Profile profile(runtime);
  EXPECT_EQ(profile.describe(), "the profile has recorded no step\n");
  for (int i = 0; i < 3; ++i) step({{x, Floats(8000)}});
  // The line has `exp`, and the product that is its gradient.
  EXPECT_THAT(profile.describe(), AllOf(HasSubstr("3 steps took"), HasSubstr(" 3  exp "),
                                        HasSubstr(" 6  picture_test.cc:" + std::to_string(line))));
  EXPECT_ERROR(profile.describe(0), "at least 1 row");
}

constexpr double kPieceSeconds = 0.002;

/// Copies its input, in pieces that each sleep.
struct Slow final : Op {
  explicit Slow(int64_t count) : pieces(count) {}
  std::string_view name() const override { return "slow"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run(Kernel& kernel) const override {
    kernel.parallel_for(
        pieces, 1, [](int64_t, int64_t) { std::this_thread::sleep_for(std::chrono::duration<double>(kPieceSeconds)); });
    std::ranges::copy(kernel.input(0).values, kernel.output().values.begin());
  }
  int64_t pieces;
};

TEST(Profile, FindsTheCriticalPathThroughNodesAndPiecesOnAnyThreads) {
  Graph graph;
  const Dense x = graph.input("x", {20'000});
  const Dense chain = make_node(Slow(1), {make_node(Slow(6), {make_node(Slow(2), {x})})});
  const Dense beside = make_node(Slow(3), {x});
  for (const int threads : {1, 2}) {
    Runtime runtime(graph, {.threads = threads});
    const Step step = runtime.compile({chain, beside});
    const Profile profile(runtime);
    step({{x, Floats(20'000)}});
    // A sleep may last longer than was asked, but never less long. A path has at most 3 of the 12 pieces.
    const Parallelism found = profile.parallelism();
    EXPECT_GE(found.critical_path_seconds, 3 * kPieceSeconds);
    EXPECT_GE(found.work_seconds - found.critical_path_seconds, 9 * kPieceSeconds);
    EXPECT_THAT(profile.describe(), AllOf(HasSubstr("critical path"), HasSubstr("(slow)")));
  }
  const Parallelism known{.work_seconds = 12, .critical_path_seconds = 3};
  EXPECT_EQ(Parallelism().expected_speedup(2), 1);
  EXPECT_EQ(known.most_speedup(2), 2);
  EXPECT_EQ(known.most_speedup(64), 4);
  EXPECT_EQ(known.expected_speedup(3), 2);
}

TEST(Profile, CountsTheTimeBetweenStepsButNotBeforeAStepsFirstCall) {
  Graph graph;
  const Dense x = graph.input("x", {1});
  Runtime runtime(graph, {.threads = 1});
  const Step first = runtime.compile({x + x}), second = runtime.compile({x * x});
  const Profile profile(runtime);
  const auto rows_are_equal = [&] {
    const std::string text = profile.describe();
    const auto figures = [&](std::string_view row) { return text.substr(text.find(row) + 26, 25); };
    return figures("the steps  ") == figures("and the time between them");
  };
  first({{x, Floats(1)}});
  std::this_thread::sleep_for(std::chrono::duration<double>(kPieceSeconds));
  second({{x, Floats(1)}});
  EXPECT_TRUE(rows_are_equal());
  std::this_thread::sleep_for(std::chrono::duration<double>(kPieceSeconds));
  second({{x, Floats(1)}});
  EXPECT_FALSE(rows_are_equal());
}

using SavedPicture = InScratchFolder;

TEST_F(SavedPicture, HasAnyNameAsText) {
  Graph graph;
  const std::string name = "<script>&amp;\"\\G</text>";
  const NameScope scope(graph, name);
  graph.input(name);
  graph.input(std::string(40'000, 'x') + "1");
  graph.input(std::string(40'000, 'x') + "2\x01\xff");
  io::save_picture(graph, "a.SVG");
  const std::string svg = read_file("a.SVG");
  EXPECT_EQ(occurrences(svg, R"(>&lt;script&gt;&amp;amp;&quot;\G&lt;/text&gt;</text>)"), 2);
  EXPECT_THAT(svg, Not(HasSubstr("<script")));
  EXPECT_EQ(occurrences(svg, "<ellipse"), 3);
}

// Frames side by side, and frames in a graph that is laid out in haste, have both crashed Graphviz.
TEST_F(SavedPicture, OfTowersHasEveryFrame) {
  for (const auto& [towers, depth] : {std::pair(2, 3), {4, 4}}) {
    Graph graph;
    // Collapsing one scope leaves the others open, and letters keep the towers from being drawn as one.
    const Dense x = dense("input", graph.input("x", {4}), 4);
    std::vector<Dense> tops;
    for (int tower = 0; tower < towers; ++tower) {
      const NameScope scope(graph, std::string("tower_") + "abcd"[tower]);
      Dense y = x;
      for (int i = 0; i < depth; ++i)
        y = y + layer_norm("norm_" + std::to_string(i), dense("layer_" + std::to_string(i), y, 4));
      tops.push_back(y);
    }
    const Dense loss = mean(concat(tops, 1));
    io::save_picture(Runtime(graph).compile({loss}, optim::Adam().minimize(loss)).graph(), "a.svg",
                     {.collapse = {"input"}});
    EXPECT_EQ(occurrences(read_file("a.svg"), ">tower_b</text>"), 3);
  }
}

TEST_F(SavedPicture, ThatIsRefusedLeavesTheOldFile) {
  Graph graph;
  Dense x = graph.input("x");
  const Parameter w = graph.parameter("w", {}, init::zeros());
  for (int i = 0; i < 200; ++i) x = x * w;
  io::save_picture(Graph(), "a.svg");
  const std::string old = read_file("a.svg");
  EXPECT_ERROR(io::save_picture(graph, "a.svg"), "a.svg: too large to draw");
  EXPECT_ERROR(io::save_picture(graph, "a.pdf"), "must end in .svg, .png, .dot or .txt");
  EXPECT_EQ(read_file("a.svg"), old);
  io::save_picture(graph, "a.dot");
  EXPECT_EQ(occurrences(read_file("a.dot"), "->"), 400);
}

}  // namespace
}  // namespace lacuna::test

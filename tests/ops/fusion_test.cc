#include <xmmintrin.h>

#include "tests/support/random_model.h"
#include "tests/support/simd_targets.h"

namespace lacuna::test {
namespace {

constexpr int64_t kTableRows = 700;
constexpr int64_t kFields = 5;

/// Feeds of every kind, in which one id is very common and another is the padding.
struct Lookups {
  Lookups(int64_t row_width, int64_t batch) : width(row_width) {
    std::mt19937 random(width);
    for (const int64_t count : {batch, batch * kFields}) {
      Ints& drawn = id_values.emplace_back(random_ids(count, kTableRows, random));
      for (int64_t& id : drawn) id = id % 3 == 0 ? 9 : id;
    }
    while (std::ssize(offsets) <= batch)
      offsets.push_back(std::min(batch * kFields, offsets.back() + static_cast<int64_t>(random() % 12)));
    offsets.back() = batch * kFields;
    weights = random_floats(batch * kFields, random);
    for (float& weight : weights) weight += 2;
    feeds = {{one, id_values[0]},
             {several, id_values[1]},
             {bags, {id_values[1], offsets, weights}},
             {attention, weights},
             {target, random_floats(batch * width, random)}};
  }

  /// The loss and the weights after two steps.
  Floats train(const Dense& loss, const Update& update, const RuntimeOptions& options,
               std::string* text = nullptr) const {
    Runtime runtime(graph, options);
    const Step step = runtime.compile({loss}, update);
    if (text != nullptr) *text = to_text(step.graph());
    step(feeds);
    Floats seen{step(feeds).scalar(loss)};
    for (const Table& table : {a, b}) {
      const Floats rows = runtime.read_rows(table).values;
      seen.insert(seen.end(), rows.begin(), rows.end());
    }
    return seen;
  }

  int64_t width;
  Graph graph;
  Ids one = graph.ids("one");
  Ids several = graph.ids("several", {kFields});
  Bags bags = graph.bags("bags", {.weighted = true});
  Dense attention = graph.input("attention", {kFields, 1});
  Dense target = graph.input("target", {width});
  Table a = graph.table("a", kTableRows, width, init::normal(0.3));
  Table b = graph.table("b", kTableRows, width, init::normal(0.3));
  std::vector<Ints> id_values;
  Ints offsets{0};
  Floats weights;
  std::vector<Feed> feeds;
};

struct Pattern {
  /// What the compiled graph shows.
  std::vector<std::string> shown;
  std::function<Dense(const Lookups&)> rows;
};

std::vector<Pattern> patterns() {
  constexpr LookupOptions kPadded{.padding_id = 4};
  return {{{"= lookup_and_sum(", "with sum_by_id of 5 every"},
           [](const Lookups& in) { return mean(lookup(in.a, in.several), 1); }},
          {{"= lookup_and_sum(", "{padding_id=4}"},
           [=](const Lookups& in) { return sum(lookup(in.a, in.several, kPadded), 1); }},
          {{"with sum_by_id of a row a bag", "= bag_scale("},
           [](const Lookups& in) {
             return bag_lookup(in.a, in.bags, {Combiner::SQRT_N, 4});
           }},
          {{"with sum_by_id of 5 every"},
           [](const Lookups& in) { return sum(in.attention * lookup(in.a, in.several), 1); }},
          {{"with sum_by_id"},
           [](const Lookups& in) {
             return reshape(dot(lookup(in.a, in.one), lookup(in.b, in.one)), {-1, 1});
           }},
          {{"from 0 by"},
           [=](const Lookups& in) {
             const Dense joined = concat(
                 {reshape(lookup(in.a, in.several, kPadded), {Dim::batch(), -1}), in.target, lookup(in.b, in.one)}, 1);
             return sum(reshape(tanh(joined), {Dim::batch(), kFields + 2, in.width}), 1);
           }},
          {{"with sum_by_id of a row a bag and 1 every"},
           [](const Lookups& in) {
             const Dense row = lookup(in.a, in.one);
             return bag_lookup(in.a, in.bags) * row;
           }},
          {{"{padding_id=4 9 none", "a row a bag and 1 every"},
           [=](const Lookups& in) {
             const Dense word = expand_dims(lookup(in.b, in.one), 1);
             const Dense score = sum(dot(word, lookup(in.a, in.several)), 1, {.keep_axis = true});
             const Dense scaled = lookup(in.a, in.one, {.padding_id = 9}) * score;
             return bag_lookup(in.a, in.bags, {Combiner::MEAN, 4}) + scaled;
           }},
          {{"= sum_by_id(", "= merge("},
           [](const Lookups& in) {
             return bag_lookup(in.a, in.bags) + bag_lookup(in.a, in.bags, {Combiner::SUM_OF_SQUARES}) * 0.1;
           }},
          {{"= scatter_rows("},
           [](const Lookups& in) { return sum(lookup(in.a, in.several), 1) + mean(square(as_dense(in.a))); }},
          {{"= sum_by_id(", "= add_n("},
           [](const Lookups& in) { return bag_lookup(in.a, in.bags) + mean(square(as_dense(in.a))); }},
          {{"= scatter_rows("},
           [](const Lookups& in) { return sum(in.attention * gather(tanh(as_dense(in.a)), in.several), 1); }}};
}

void expect_equal_to_rounding(const Floats& fused, const Floats& plain) {
  ASSERT_EQ(fused.size(), plain.size());
  const auto close = [](float x, float y) { return std::abs(x - y) <= 1e-4F * std::max(1.0F, std::abs(y)); };
  const auto [x, y] = std::mismatch(fused.begin(), fused.end(), plain.begin(), close);
  EXPECT_TRUE(x == fused.end()) << *x << " against " << *y << " at " << x - fused.begin();
}

TEST(Fusion, EachPatternShowsInTheGraphAndChangesOnlyRounding) {
  for (const int64_t width : {1, 3, 10, 17, 100}) {
    for (const Pattern& pattern : patterns()) {
      SCOPED_TRACE(pattern.shown[0] + " at width " + std::to_string(width));
      const Lookups in(width, 40);
      const Dense loss = mean(square(pattern.rows(in) - in.target));
      const Update update = optim::Sgd({.learning_rate = 0.5}).minimize(loss);
      std::string fused;
      std::string plain;
      const Floats expected = in.train(loss, update, {.threads = 1, .fuse = false}, &plain);
      on_each_simd_target([&] { expect_equal_to_rounding(in.train(loss, update, {.threads = 1}, &fused), expected); });
      for (const std::string& shown : pattern.shown) EXPECT_THAT(fused, HasSubstr(shown));
      EXPECT_THAT(plain, Not(HasSubstr(pattern.shown[0])));
    }
  }
}

struct ProductPattern {
  std::string shown;
  std::string gone;
  /// Takes rows [batch, 5, width], and one more row [batch, 1, width].
  std::function<Dense(Dense, Dense)> loss;
};

std::vector<ProductPattern> product_patterns() {
  return {
      {"times 0.25", "= divide(%matmul",
       [](Dense rows, Dense /*one*/) {
         return sum(softmax(matmul(rows, rows, {.transpose_b = true}) / 4) * slice(rows, 2, 0, kFields));
       }},
      {"/matmul/matmul", "/lookup/add_n: f32[batch, 5, 20] = add_n",
       [](Dense rows, Dense /*one*/) {
         return sum(dense("a", rows, 7) * tanh(dense("b", rows, 7) * dense("c", rows, 7)));
       }},
      {"= broadcast(%layer/dense/dense", "f32[batch, 5, 80] = concat",
       [](Dense rows, Dense one) {
         const Dense each = broadcast_to(one, rows.shape());
         return sum(square(dense("layer", concat({each, rows, rows * each, rows - each}, 2), 36, {Activation::TANH})));
       }},
      {"f32[batch, 40] = matmul(%gradients/layer", "f32[5*batch, 80] = matmul",
       [](Dense rows, Dense one) {
         const Dense wide = concat({one, square(one)}, 2);
         const Dense each = broadcast_to(wide, {Dim::batch(), kFields, 40});
         return sum(square(dense("layer", concat({each, concat({rows, tanh(rows)}, 2) * each}, 2), 9)));
       }},
      {"= pack(%wide/weights", "= transpose(",
       [](Dense rows, Dense /*one*/) {
         return sum(tanh(dense("wide", reshape(rows, {Dim::batch(), -1}), 70)));
       }},
      {"from the softmax", "= multiply(%matmul", [](Dense /*rows*/, Dense one) {
         const Dense row = squeeze(one, 1);
         return softmax_cross_entropy(matmul(row, tanh(row), {.transpose_b = true}) * 60, positions(row, 0));
       }}};
}

TEST(Fusion, EachPatternOfProductsShowsInTheGraphAndChangesOnlyRounding) {
  for (const ProductPattern& pattern : product_patterns()) {
    for (const int64_t batch : {0, 3, 200}) {
      SCOPED_TRACE(pattern.shown + " for " + std::to_string(batch));
      const Lookups in(20, batch);
      const Dense loss = pattern.loss(lookup(in.a, in.several), expand_dims(lookup(in.b, in.one), 1));
      const Update update = optim::Sgd({.learning_rate = 1e-3}).minimize(loss);
      std::string fused;
      const Floats expected = in.train(loss, update, {.threads = 1, .fuse = false});
      on_each_simd_target([&] { expect_equal_to_rounding(in.train(loss, update, {.threads = 2}, &fused), expected); });
      EXPECT_THAT(fused, AllOf(HasSubstr(pattern.shown), Not(HasSubstr(pattern.gone))));
    }
  }
}

TEST(Fusion, AFactorOnAnOperandStillKeepsItsProductInRange) {
  Graph graph;
  const Dense x = graph.input("x", {4});
  const Dense product = matmul(x * 1e-5, graph.parameter("w", {4, 1}, init::constant(100)));
  Runtime runtime(graph);
  EXPECT_FLOAT_EQ(runtime.compile({product})({{x, Floats(4, 1e37F)}}).tensor(product).values[0], 4e34F);
}

TEST(Fusion, ThePiecesOfManyThreadsGiveTheSameBytes) {
  // One id is so common that its terms are summed in chunks.
  const Lookups in(20, 1500);
  const Dense rows = lookup(in.a, in.several), one = expand_dims(bag_lookup(in.b, in.bags) + lookup(in.b, in.one), 1);
  const Dense loss = product_patterns()[2].loss(rows, one) + product_patterns()[4].loss(rows, one);
  const Update update = optim::Adagrad().minimize(loss);
  EXPECT_TRUE(in.train(loss, update, {.threads = 32}) == in.train(loss, update, {.threads = 1}));
}

TEST(Fusion, LargeAndEmptyBatchesGiveTheSameBytesOnAnyNumberOfThreads) {
  for (const auto& [width, batch] : {std::pair{1, 4000}, {17, 2000}, {6, 0}}) {
    for (const Pattern& pattern : patterns()) {
      SCOPED_TRACE(pattern.shown[0] + " at width " + std::to_string(width));
      const Lookups in(width, batch);
      const Dense loss = mean(square(pattern.rows(in) - in.target));
      const Update update =
          optim::Sgd({.learning_rate = 0.1, .clip_norm = width == 1 ? std::optional(0.5) : std::nullopt})
              .minimize(loss);
      const Floats alone = in.train(loss, update, {.threads = 1});
      EXPECT_TRUE(in.train(loss, update, {.threads = 3}) == alone);
      expect_equal_to_rounding(alone, in.train(loss, update, {.threads = 1, .fuse = false}));
    }
  }
}

TEST(Fusion, AStepOnBagsEqualsAPlainLoopAtAnyWidth) {
  for (const int64_t width : {1, 2, 4, 6, 8, 10, 17, 33, 64, 100, 300, 2100}) {
    const Lookups in(width, 12);
    const Dense pooled = bag_lookup(in.a, in.bags);
    const Update update =
        optim::Adagrad({.learning_rate = 0.5, .initial_accumulator = 1}).minimize(0.5 * sum(square(pooled)));
    const Ints rows = in.id_values[1];
    const Floats before = Runtime(in.graph).read_rows(in.a, rows).values;
    Floats sums(12 * width);
    std::map<int64_t, Floats> gradient;
    for (const bool is_backward : {false, true}) {
      for (int64_t bag = 0; bag < 12; ++bag) {
        for (int64_t i = in.offsets[bag]; i < in.offsets[bag + 1]; ++i) {
          Floats& row = gradient.try_emplace(rows[i], width).first->second;
          for (int64_t k = 0; k < width; ++k) {
            (is_backward ? row[k] : sums[bag * width + k]) +=
                in.weights[i] * (is_backward ? sums[bag * width + k] : before[i * width + k]);
          }
        }
      }
    }
    Floats after = before;
    for (int64_t i = 0; i < std::ssize(after); ++i) {
      const float g = gradient[rows[i / width]][i % width];
      after[i] -= 0.5F * g / std::sqrt(1 + g * g);
    }
    on_each_simd_target([&] {
      Runtime runtime(in.graph, {.threads = 1});
      expect_equal_to_rounding(runtime.compile({pooled}, update)(in.feeds).tensor(pooled).values, sums);
      expect_equal_to_rounding(runtime.read_rows(in.a, rows).values, after);
    });
  }
}

TEST(Fusion, AVeryLongBagKeepsItsAccuracy) {
  Graph graph;
  const Bags bags = graph.bags("bags");
  const Dense means = bag_lookup(graph.table("table", 1, 2, init::constant(0.1)), bags, {Combiner::MEAN});
  const Ints ids(1'000'005);
  const Ints offsets{0, 2, 1'000'002, 1'000'005};
  EXPECT_THAT(evaluate(means, {{bags, {ids, offsets}}}), near(Floats(6, 0.1F), 2e-6F));
}

TEST(Fusion, ServesEveryOptimizer) {
  std::vector<optim::Optimizer> optimizers{optim::Momentum(), optim::Adagrad(), optim::RowWiseAdagrad(),
                                           optim::LazyAdam(), optim::Ftrl(),    optim::Adam({.update_all_rows = true})};
  for (optim::Optimizer& optimizer : optimizers) {
    const Lookups in(10, 50);
    const Dense loss = mean(square(bag_lookup(in.a, in.bags) - in.target));
    const Update update = optimizer.minimize(loss);
    std::string text;
    expect_equal_to_rounding(in.train(loss, update, {}, &text), in.train(loss, update, {.fuse = false}));
    EXPECT_THAT(text, Not(HasSubstr("= bag_lookup_gradient(")));
  }
}

TEST(Fusion, ChangesOnlyRoundingOnRandomGraphs) {
  int with_tiles = 0;
  int with_sums = 0;
  for (uint32_t seed = 400; seed < 440; ++seed) {
    SCOPED_TRACE(seed);
    const RandomModel model(seed);
    const Update update =
        optim::Sgd({.learning_rate = 0.01, .aggregation_method = kMethods[seed % 4]}).minimize(model.loss);
    const auto train = [&](bool fuse) {
      Runtime runtime(model.graph, {.seed = seed, .fuse = fuse});
      const Step step = runtime.compile({model.probe}, update);
      with_tiles += occurrences(to_text(step.graph()), " in region ") > 0 ? 1 : 0;
      with_sums += occurrences(to_text(step.graph()), "sum_by_id") > 0 ? 1 : 0;
      Floats seen = step(model.feeds).tensor(model.probe).values;
      const Floats weights = all_weights(runtime, model.graph);
      seen.insert(seen.end(), weights.begin(), weights.end());
      return seen;
    };
    expect_equal_to_rounding(train(true), train(false));
  }
  EXPECT_GE(std::min(with_tiles, with_sums), 20);
}

TEST(Fusion, TablesFedTheSameIdsShareTheirGroupsAndNoGradientIsExpanded) {
  const Lookups in(300, 200);
  const Update update =
      optim::Adagrad().minimize(sum(sum(lookup(in.a, in.several), 1) * sum(lookup(in.b, in.several), 1)));
  const Step step = Runtime(in.graph).compile({}, update);
  step(in.feeds);
  EXPECT_EQ(occurrences(to_text(step.graph()), "= group_ids("), 1);
  // The rows of one table, and their gradient, would take twice this.
  EXPECT_LT(step.planned_bytes(), 200 * kFields * 300 * 4 + 500'000);
}

TEST(Fusion, BadIdsAreReportedAsTheyAreWithoutIt) {
  for (const Pattern& pattern : patterns()) {
    Lookups in(3, 6);
    in.id_values[0][5] = -1;
    in.id_values[1][7] = kTableRows;
    const Dense rows = pattern.rows(in);
    const auto error = [&](bool fuse) {
      return error_of([&] { Runtime(in.graph, {.fuse = fuse, .serial = !fuse}).compile({rows})(in.feeds); });
    };
    EXPECT_THAT(error(true), testing::AllOf(HasSubstr("fusion_test.cc"), HasSubstr("is outside")));
    EXPECT_EQ(error(true), error(false));
  }
}

TEST(Fusion, AFoldedLookupStillSuggestsAPaddingId) {
  Graph graph;
  const Ids ids = graph.ids("ids", {2});
  const Dense rows = sum(lookup(graph.table("table", 3, 4, init::zeros()), ids), 1);
  const Step step = Runtime(graph).compile({rows});
  ASSERT_THAT(to_text(step.graph()), HasSubstr("lookup_and_sum"));
  EXPECT_ERROR(step({{ids, Ints{0, -1}}}), "(3 rows); if it is padding, set padding_id");
}

TEST(Fusion, AnUpdateThatSumsItsGradientStillChecksItFirst) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Dense x = graph.input("x", {1});
  const Table table = graph.table("table", 3, 1, init::zeros());
  Runtime runtime(graph);
  const Step step =
      runtime.compile({}, optim::Sgd({.learning_rate = 1}).minimize(sum(lookup(table, ids, {.padding_id = -1}) * x)));
  const auto run = [&](const Ints& rows, const Floats& values) { step({{ids, rows}, {x, values}}); };
  ASSERT_THAT(to_text(step.graph()), HasSubstr("with sum_by_id"));
  EXPECT_THAT(error_of<NonFiniteError>([&] { run({0, 1}, {1, kNan}); }), HasSubstr("\"table\" is non-finite"));
  EXPECT_THAT(error_of<NonFiniteError>([&] { run({1, 1}, {6e17F, 6e17F}); }), HasSubstr("too large"));
  EXPECT_ERROR(run({0, 3}, {1, 1}), "is outside table \"table\" (3 rows)");
  EXPECT_EQ(runtime.read_rows(table).values, Floats(3));
  // Values that cancel, and one that belongs to the padding, are no reason to refuse.
  run({1, 1, -1, 2}, {1e20F, -1e20F, kInf, 2});
  EXPECT_EQ(runtime.read_rows(table).values, (Floats{0, 0, -2}));
}

TEST(Fusion, AGradientThatIsAnotherVariableIsReadBeforeThatIsUpdated) {
  Graph graph;
  const Ids ids = graph.shared_ids("ids", {2});
  const Table table = graph.table("table", 2, 1, init::constant(1));
  const Parameter other = graph.parameter("other", {2, 1}, init::constant(3));
  Runtime runtime(graph, {.threads = 1});
  const Update update =
      optim::Sgd({.learning_rate = 1}).apply_gradients({{other, other * 1}, {table, indexed_slices(ids, other)}});
  runtime.compile({}, update)({{ids, Ints{0, 1}}});
  EXPECT_EQ(runtime.read_rows(table).values, (Floats{-2, -2}));
}

TEST(Fusion, LeavesTheCallersDenormalsAlone) {
  const Lookups in(3, 4);
  const Dense loss = sum(dense("layer", lookup(in.a, in.one), 2));
  in.train(loss, optim::Adagrad().minimize(loss), {.threads = 1});
  EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), _MM_FLUSH_ZERO_OFF);
}

}  // namespace
}  // namespace lacuna::test

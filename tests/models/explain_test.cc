// The expected values come from a model's ordinary predictions, on rows whose texts the test has changed.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/lacuna.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

class Explain : public InScratchFolder {
 protected:
  using Cells = std::vector<std::string>;

  /// "a", "b" and "price" decide the label. The other columns are noise, and "same" is constant.
  void SetUp() override {
    InScratchFolder::SetUp();
    std::mt19937 random(5);
    for (int row = 0; row < 800; ++row) {
      const auto pick = [&](int count) { return static_cast<int>(random() % count); };
      const int a = pick(3), b = pick(2), price = pick(8), amount = 4 * a + 3 * b * (a + 1) + price + pick(3);
      rows_.push_back({fmt::format("a{}", a), fmt::format("b{}", b), fmt::format("{}.5", price),
                       fmt::format("t{}|t{}", pick(3), pick(3)), fmt::format("{}|{}", pick(9), pick(9)),
                       fmt::format("{}|1", pick(2)), "s"});
      while (rows_.back().size() < names_.size()) rows_.back().push_back(fmt::format("n{}", pick(2)));
      labels_.push_back(fmt::format("{:d},{},c{}", amount > 11, 100 * amount, amount / 9));
    }
    write_rows("log.csv", rows_);
  }

  void write_rows(const std::string& path, const std::vector<Cells>& rows) const {
    std::string text = fmt::format("y,amount,class,{}\n", fmt::join(names_, ","));
    for (size_t i = 0; i < rows.size(); ++i) text += fmt::format("{},{}\n", labels_[i], fmt::join(rows[i], ","));
    write_file(path, text);
  }

  static models::Predictor trained(models::TrainOptions options) {
    if (options.data.empty()) options.data = {"log.csv"};
    options.epochs = options.epochs.value_or(3);
    options.threads = 1;
    options.out = "model";
    std::filesystem::remove("model");
    models::train(options);
    return models::Predictor::load("model");
  }

  /// A cell of each column that `shown` lacks is one that no model knows.
  models::Row row_of(const Cells& cells, const Cells& columns, size_t shown = -1) const {
    models::Row row;
    for (size_t i = 0; i < columns.size(); ++i) {
      const auto place = std::ranges::find(names_, columns[i]) - names_.begin();
      row.emplace_back(columns[i], (shown >> i & 1) != 0 ? cells[place] : place >= 2 && place <= 5 ? "" : "stranger");
    }
    return row;
  }

  /// Compares the first rows' parts with Shapley's formula.
  void expect_shapley_values(const models::Predictor& model, double tolerance) const {
    const Cells columns = model.explained_columns();
    const size_t count = columns.size(), width = model.outputs()[0].width;
    for (const Cells& cells : std::span(rows_).first(2)) {
      std::vector<models::Row> subsets(size_t{1} << count);
      for (size_t shown = 0; shown < subsets.size(); ++shown) subsets[shown] = row_of(cells, columns, shown);
      const std::vector<double> predictions = model.predict_batch(subsets);
      const std::span whole = std::span(predictions).last(width);
      const size_t best = std::ranges::max_element(whole) - whole.begin();
      const auto output = [&](size_t shown) {
        const double p = predictions[shown * width + best];
        return model.schema().task() == io::Task::REGRESSION ? p : std::log(p / (1 - p));
      };
      const models::Explanation found = model.explain(std::span(subsets).last(1));
      const double rounding = 1e-4 * std::max(1.0, std::abs(output(0)));
      EXPECT_NEAR(found.predictions.at(0), whole[best], rounding);
      EXPECT_EQ(found.classes, std::vector<int64_t>(width > 1 ? 1 : 0, best));
      EXPECT_NEAR(found.bases.at(0), output(0), rounding);
      EXPECT_NEAR(std::accumulate(found.parts.begin(), found.parts.end(), found.bases[0]), output(subsets.size() - 1),
                  rounding);
      for (size_t i = 0; i < count; ++i) {
        double part = 0;
        for (size_t shown = 0; shown < subsets.size(); ++shown) {
          const double size = std::popcount(shown), all = count;
          if ((shown >> i & 1) != 0) continue;
          part += std::tgamma(size + 1) * std::tgamma(all - size) / std::tgamma(all + 1) *
                  (output(shown | 1 << i) - output(shown));
        }
        EXPECT_NEAR(found.parts.at(i), part, rounding + tolerance) << columns[i];
      }
    }
  }

  /// Of so few rows, each takes its cell from every other in turn.
  void expect_shuffled_losses(const models::Predictor& model) const {
    constexpr size_t kRows = 5;
    const std::vector<Cells> few(rows_.begin(), rows_.begin() + kRows);
    write_rows("few.csv", few);
    const int power = model.schema().task() == io::Task::REGRESSION ? 2 : 1;
    const double whole = model.evaluate({"few.csv"}).loss;
    for (const auto& [column, increase] : model.importance({"few.csv"})) {
      const auto place = std::ranges::find(names_, column) - names_.begin();
      double total = 0;
      for (size_t shift = 1; shift < kRows; ++shift) {
        std::vector<Cells> shuffled = few;
        for (size_t i = 0; i < kRows; ++i) shuffled[i][place] = few[(i + shift) % kRows][place];
        write_rows("shuffled.csv", shuffled);
        total += std::pow(model.evaluate({"shuffled.csv"}).loss, power) / (kRows - 1);
      }
      EXPECT_NEAR(increase, std::pow(total, 1.0 / power) - whole, 1e-4 * std::max(1.0, whole)) << column;
    }
  }

  static void every_kind(models::Network& net) {
    const Bags tags = net.sequence("tags");
    const Dense rated = ragged::sum(net.embed("tags", tags, 2) * net.numbers("stars", tags));
    const Dense x = concat({net.embed("a", 3), net.embed("b", 3), net.number("price"), rated, net.vector("place", 2),
                            net.embed("same", 2), net.embed("n1", 2)},
                           1);
    net.predict(dense("out", dense("hidden", x, 16, {Activation::RELU}), net.width()));
  }

  const Cells names_{"a", "b", "price", "tags", "stars", "place", "same", "n1", "n2", "n3", "n4", "n5"};
  const Cells few_{"a", "b", "price", "tags", "same", "n1"};
  std::vector<Cells> rows_;
  Cells labels_;
};

TEST_F(Explain, ReadyMadeModelsOfEveryEncodingAndTask) {
  using enum models::ModelType;
  const io::SchemaOptions crossed{.label = "y", .columns = few_, .multi = {"tags"}, .cross = true};
  io::SchemaOptions hashed = crossed, amounts = crossed, classes = crossed;
  hashed.hash_rows = 100'000;
  std::tie(amounts.label, amounts.task) = std::pair("amount", io::Task::REGRESSION);
  std::tie(classes.label, classes.task) = std::pair("class", io::Task::MULTICLASS);
  const std::vector<models::TrainOptions> all{{.schema = crossed, .model = LINEAR},
                                              {.schema = hashed},
                                              {.schema = crossed, .model = FM, .keyed = true},
                                              {.schema = amounts, .model = DEEPFM},
                                              {.schema = classes, .model = LINEAR}};
  for (const models::TrainOptions& options : all) {
    SCOPED_TRACE(&options - all.data());
    const models::Predictor model = trained(options);
    EXPECT_THAT(model.explained_columns(), testing::UnorderedElementsAreArray(few_));
    expect_shapley_values(model, 0);
    expect_shuffled_losses(model);
  }
}

TEST_F(Explain, ANetworkOfEveryKindOfColumn) {
  const models::Predictor model = trained({.schema = {.label = "y"}, .epochs = 12, .network = every_kind});
  ASSERT_EQ(model.explained_columns().size(), 8);
  expect_shuffled_losses(model);
  const std::vector<models::Importance> columns = model.importance({"log.csv"});
  EXPECT_THAT((Cells{columns[0].column, columns[1].column, columns[2].column}),
              testing::UnorderedElementsAre("a", "b", "price"));
  for (const models::Importance& noise : std::span(columns).subspan(3))
    EXPECT_LT(std::abs(noise.loss_increase), columns[2].loss_increase / 10) << noise.column;

  // No text hides a sequence and leaves its parallel list, which the model reads only along it.
  const auto without_stars = [](models::Network& net) {
    const Bags tags = net.sequence("tags");
    const Dense x = concat(
        {net.embed("a", 3), net.number("price"), ragged::sum(net.embed("tags", tags, 2)), net.vector("place", 2)}, 1);
    net.predict(dense("out", dense("hidden", x, 8, {Activation::RELU}), 1));
  };
  expect_shapley_values(trained({.schema = {.label = "y"}, .network = without_stars}), 0);
  const std::vector<models::Row> row{row_of(rows_[0], names_)};
  const models::Explanation found = model.explain(row);
  EXPECT_NEAR(1 / (1 + std::exp(-std::accumulate(found.parts.begin(), found.parts.end(), found.bases[0]))),
              model.predict(row[0]), 1e-5);
}

TEST_F(Explain, ManyColumnsAreExactForPairsAndCloseOtherwise) {
  const io::SchemaOptions schema{.label = "y", .ignore = {"amount", "class", "tags", "stars", "place"}};
  expect_shapley_values(trained({.schema = schema, .model = models::ModelType::FM}), 0);
  expect_shapley_values(trained({.schema = schema, .model = models::ModelType::DEEPFM}), 0.05);
}

TEST_F(Explain, ARowsPartsDependOnNoOtherRowAndNoThread) {
  const models::Predictor model = trained(
      {.schema = {.label = "y", .ignore = {"amount", "class"}}, .model = models::ModelType::DEEPFM, .epochs = 1});
  write_rows("some.csv", {rows_.begin(), rows_.begin() + 20});
  std::vector<double> alone;
  for (const Cells& cells : std::span(rows_).first(20))
    std::ranges::copy(model.explain(std::vector<models::Row>{row_of(cells, names_)}).parts, std::back_inserter(alone));
  for (const int threads : {1, 3}) {
    std::vector<double> together;
    model.explain({"some.csv"},
                  [&](const models::Explanation& rows) { std::ranges::copy(rows.parts, std::back_inserter(together)); },
                  {.threads = threads});
    EXPECT_EQ(together, alone);
  }
}

TEST_F(Explain, WeightsCountInImportance) {
  write_file("log.csv", "y,x,w\n0,p,1\n10,q,1\n");
  const models::Predictor model = trained({.schema = {.label = "y", .task = io::Task::REGRESSION, .weight = "w"}});
  const double p = model.predict({{"x", "p"}}), q = model.predict({{"x", "q"}});
  // The two rows that have a weight swap their cells.
  write_file("new.csv", "y,x,w\n0,p,2\n99,q,0\n10,q,3\n");
  const auto rmse = [](double first, double second) {
    return std::sqrt((2 * first * first + 3 * second * second) / 5);
  };
  EXPECT_NEAR(model.importance({"new.csv"}).at(0).loss_increase, rmse(q, p - 10) - rmse(p, q - 10), 1e-4);
  write_file("new.csv", "y,x,w\n0,p,0\n");
  EXPECT_THAT([&] { model.importance({"new.csv"}); }, testing::ThrowsMessage<Error>(HasSubstr("no row with a weight")));
}

TEST_F(Explain, OneMistypedLabelLeavesImportanceNearlyAsItIs) {
  std::string rows = "y,strong,weak\n";
  for (int row = 0; row < 600; ++row)
    rows += fmt::format("{},s{},w{}\n", row % 2 * 10 + row % 3 + row % 7 * 0.1, row % 2, row % 3);
  write_file("log.csv", rows);
  const models::Predictor model = trained({.schema = {.label = "y", .task = io::Task::REGRESSION}});
  write_file("new.csv", rows + "99999,s0,w0\n");
  const std::vector<models::Importance> clean = model.importance({"log.csv"}), found = model.importance({"new.csv"});
  for (size_t i = 0; i < 2; ++i) EXPECT_NEAR(found.at(i).loss_increase / clean.at(i).loss_increase, 1, 0.1);
}

TEST_F(Explain, EachIndexOfLibsvmIsAColumn) {
  write_file("log.svm", "1 10:1 2:0.5\n0 7:1 2:0.5\n1 10:1 2:0.5\n0 7:1 2:0.5\n");
  const models::Predictor model = trained({.data = {"log.svm"}, .schema = {.task = io::Task::REGRESSION}});
  EXPECT_THAT(model.explained_columns(), ElementsAre("2", "7", "10"));
  const double base = model.predict(models::Row());
  const models::Explanation found = model.explain(std::vector<models::Row>{{{"10", 3}, {"99", 1}}, {}});
  EXPECT_THAT(found.parts, ElementsAre(0, 0, testing::DoubleNear(model.predict({{"10", 3}}) - base, 1e-6), 0, 0, 0));
  EXPECT_EQ(model.importance({"log.svm"}).back().column, "2");

  const models::Predictor hashed = trained({.data = {"log.svm"}, .schema = {.hash_rows = 8}});
  EXPECT_THAT([&] { hashed.explained_columns(); }, testing::ThrowsMessage<Error>(HasSubstr("keeps no indices")));
}

}  // namespace
}  // namespace lacuna::test

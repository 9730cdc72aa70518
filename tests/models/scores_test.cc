#include <lacuna/models/scores.h>

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "models/run/run_record.h"
#include "models/serve/scoring.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

using Evaluating = InScratchFolder;

struct Judged {
  double prediction;
  int label;
  double weight;
};

std::optional<double> auc_by_pairs(const std::vector<Judged>& rows) {
  double right = 0;
  double pairs = 0;
  for (const Judged& a : rows) {
    for (const Judged& b : rows) {
      if (a.label <= b.label) continue;
      pairs += a.weight * b.weight;
      right += a.weight * b.weight * (a.prediction > b.prediction ? 1 : a.prediction == b.prediction ? 0.5 : 0);
    }
  }
  return pairs > 0 ? std::optional(right / pairs) : std::nullopt;
}

/// Rows of the group "" belong to none.
void expect_scores(const models::Scores& scores, const std::map<std::string, std::vector<Judged>>& groups) {
  std::vector<Judged> all;
  double loss = 0;
  double total_weight = 0;
  double group_auc = 0;
  double counted_weight = 0;
  int with_both_classes = 0;
  for (const auto& [name, rows] : groups) {
    double weight = 0;
    for (const Judged& row : rows) {
      all.push_back(row);
      weight += row.weight;
      loss -= row.weight * std::log(row.label == 1 ? row.prediction : 1 - row.prediction);
    }
    total_weight += weight;
    if (name.empty() || !auc_by_pairs(rows)) continue;
    ++with_both_classes;
    group_auc += weight * *auc_by_pairs(rows);
    counted_weight += weight;
  }
  EXPECT_EQ(scores.examples, all.size());
  EXPECT_NEAR(scores.loss, loss / total_weight, 1e-5);
  EXPECT_NEAR(scores.auc.value_or(-1), *auc_by_pairs(all), 1e-9);
  EXPECT_NEAR(scores.group_auc.value_or(-1), group_auc / counted_weight, 1e-9);
  EXPECT_EQ(scores.groups, groups.size() - groups.count(""));
  EXPECT_EQ(scores.groups_with_both_classes, with_both_classes);
}

TEST_F(Evaluating, GivesTheAucOfACountOfPairsOverallAndWithinGroups) {
  std::vector<Visit> visits = shop_visits(150, 4);
  visits.push_back({"only bought", "red", "1.5", "", 1});
  visits.push_back({"", "red", "1.5", "", 1});
  visits.push_back({"", "green", "2.5", "", 0});
  write_file("a.csv", kShopHeader + lines_of({visits.begin(), visits.begin() + 60}));
  write_file("b.csv", kShopHeader + lines_of({visits.begin() + 60, visits.end()}));
  for (const bool is_weighted : {false, true}) {
    // This model has few distinct predictions, so there are ties; and the group is not one of its columns.
    models::TrainOptions options = shop_training();
    options.schema = {.label = "bought", .weight = is_weighted ? "weight" : "", .columns = {"color", "price"}};
    const models::Predictor predictor = trained(options);
    std::map<std::string, std::vector<Judged>> groups;
    for (const Visit& visit : visits)
      groups[visit.user].push_back({predictor.predict(visit.row()), visit.bought, is_weighted ? visit.weight : 1.0});
    expect_scores(predictor.evaluate({"a.csv", "b.csv"}, "user"), groups);
    EXPECT_EQ(predictor.evaluate({"a.csv"}).group_auc, std::nullopt);
  }
}

TEST_F(Evaluating, GroupsLibsvmRowsByQid) {
  write_file("t.svm", "1 1:1\n-1 1:-1\n");
  const models::Predictor predictor = trained({.data = {"t.svm"}, .out = "model"});
  // The prediction rises with the feature. Query 1 has 1 of 2 pairs right, query 2 its only pair, and query 3 has none.
  write_file("q.svm", "1 qid:1 1:2\n1 qid:2 1:5\n-1 qid:1 1:1\n-1 qid:1 1:3\n-1 qid:2 1:4\n1 qid:3 1:1\n");
  const models::Scores scores = predictor.evaluate({"q.svm"}, "qid");
  EXPECT_NEAR(scores.group_auc.value_or(-1), (3 * 0.5 + 2 * 1) / 5, 1e-12);
  EXPECT_THAT(scores.describe(), HasSubstr("AUC within groups 0.7000 (2 of 3 groups have both classes)"));
  EXPECT_ERROR(predictor.evaluate({"q.svm"}, "user"), "can be grouped only by qid");
}

TEST_F(Evaluating, ARegressionHasAWeightedRmseAndNoGroups) {
  write_file("t.csv", "y,w,x\n100,1,a\n300,3,a\n900,2,b\n");
  const models::Predictor predictor = trained(
      {.data = {"t.csv"}, .schema = {.label = "y", .task = io::Task::REGRESSION, .weight = "w"}, .out = "model"});
  const double a = predictor.predict({{"x", "a"}});
  const double b = predictor.predict({{"x", "b"}});
  const models::Scores scores = predictor.evaluate({"t.csv"});
  EXPECT_NEAR(scores.loss, std::sqrt((std::pow(a - 100, 2) + 3 * std::pow(a - 300, 2) + 2 * std::pow(b - 900, 2)) / 6),
              1e-3);
  EXPECT_EQ(scores.auc, std::nullopt);
  EXPECT_THAT(error_of<models::OptionError>([&] { predictor.evaluate({"t.csv"}, "x"); }), HasSubstr("{.group}"));
}

TEST_F(Evaluating, SaysWhatCannotBeMeasured) {
  write_file("t.csv", "y,w,x\nyes,1,a\nno,1,b\n");
  const models::Predictor predictor =
      trained({.data = {"t.csv"}, .schema = {.label = "y", .weight = "w"}, .out = "model"});
  std::string notes;
  const auto evaluate_text = [&](const std::string& text, const std::string& group = "") {
    write_file("new.csv", text);
    return predictor.evaluate({"new.csv"}, group, {.on_note = [&](const std::string& note) { notes += note; }});
  };
  EXPECT_EQ(evaluate_text("y,w,x\nno,1,a\nno,1,b\n", "x").auc, std::nullopt);
  EXPECT_THAT(notes, HasSubstr("no value of \"x\" has rows of both classes"));
  EXPECT_ERROR(evaluate_text("y,w,x\n"), "new.csv: there are no rows");
  EXPECT_ERROR(evaluate_text("y,w,x\nyes,0,a\n"), "new.csv: every row's weight is 0");
  EXPECT_ERROR(evaluate_text("y,w,x\nyes,1,a\nmaybe,1,b\n"), R"(new.csv:3: column "y": "maybe")");
  EXPECT_ERROR(evaluate_text("w,x\n1,a\n"), "there is no column \"y\"");
  EXPECT_ERROR(evaluate_text("y,w,x\nyes,1,a\n", "user"), "there is no column \"user\"");
}

models::Scores kept_scores(io::Task task, const std::vector<float>& outputs, const std::vector<float>& labels,
                           const std::vector<float>& weights = {}) {
  models::ScoreKeeper keeper(task, 2);
  keeper.add(outputs, labels, weights);
  return keeper.finish();
}

auto is_measure(const std::string& name, double value) { return testing::Pair(name, testing::DoubleNear(value, 1e-6)); }

TEST(Scores, MatchScikitLearnWithTiesAndWeights) {
  const std::vector<float> outputs{2, 0.5, 0.5, 0.5, -1, -1, 0, 3, -2, 1};
  const std::vector<float> classes{1, 0, 1, 1, 0, 1, 0, 0, 0, 1};
  const std::vector<float> amounts{3, 0, 2, 1.5, 0, 4, 1, 5, 0.5, 9};
  const std::vector<float> weights{1, 2, 0.5, 3, 1, 2, 4, 0.25, 1, 0};
  EXPECT_THAT(kept_scores(io::Task::BINARY, outputs, classes).measures(),
              testing::ElementsAre(is_measure("log_loss", 0.7857607), is_measure("auc", 0.66),
                                   is_measure("average_precision", 0.6111111), is_measure("calibration", 1.1177787)));
  EXPECT_THAT(kept_scores(io::Task::BINARY, outputs, classes, weights).measures(),
              testing::ElementsAre(is_measure("log_loss", 0.7007322), is_measure("auc", 0.6620047),
                                   is_measure("average_precision", 0.6275058), is_measure("calibration", 1.1489991)));
  EXPECT_THAT(kept_scores(io::Task::REGRESSION, outputs, amounts, weights).measures(),
              testing::ElementsAre(is_measure("rmse", 2.6649005), is_measure("mean_absolute_error", 1.8813559),
                                   is_measure("calibration", 0.0449438)));
}

TEST(Scores, HaveNoCalibrationIfLabelsAreNegativeOrAllZero) {
  EXPECT_EQ(kept_scores(io::Task::REGRESSION, {1, 2}, {-1, 5}).calibration, std::nullopt);
  EXPECT_EQ(kept_scores(io::Task::BINARY, {1, 2}, {0, 0}).calibration, std::nullopt);
}

TEST(Scores, SkipRowsWithoutALabel) {
  const float missing = std::nanf("");
  const models::Scores classes = kept_scores(io::Task::MULTICLASS, {9, 0, 0, 1, 1, 0}, {missing, 1, 1}, {5, 3, 1});
  EXPECT_EQ(classes.examples, 2);
  EXPECT_EQ(classes.accuracy, 0.75);

  models::ScoreKeeper keeper(io::Task::BINARY, 1);
  keeper.add(std::vector<float>{5, 1, 2}, std::vector<float>{missing, 0, 1}, {},
             std::vector<std::string_view>{"a", "b", "b"});
  EXPECT_EQ(keeper.finish().group_auc, 1);

  for (const io::Task task : {io::Task::BINARY, io::Task::REGRESSION, io::Task::MULTICLASS}) {
    const models::Scores none = kept_scores(task, {1}, {missing});
    EXPECT_EQ(none.examples, 0);
    EXPECT_THAT(none.measures(), testing::IsEmpty());
    EXPECT_EQ(none.describe(), "nothing to score");
  }
}

TEST_F(Evaluating, FurtherLabelsAreDescribedMeasuredAndReported) {
  models::Scores scores{.examples = 5, .loss = 0.5, .auc = 0.75};
  EXPECT_EQ(scores.total_loss(), 0.5);
  scores.label = "clicked";
  scores.more_labels = {
      {.task = io::Task::REGRESSION, .examples = 5, .loss = 8, .mean_absolute_error = 6, .label = "seconds"},
      kept_scores(io::Task::BINARY, {}, {})};
  scores.more_labels[1].label = "bought";
  EXPECT_DOUBLE_EQ(scores.total_loss(), 2);
  EXPECT_EQ(scores.describe(), R"(AUC 0.7500, log loss 0.5000 for "clicked"; RMSE 8, MAE 6 for "seconds"; )"
                               R"(nothing to score for "bought" (0 rows))");
  EXPECT_THAT(scores.measures(),
              testing::ElementsAre(is_measure("log_loss", 0.5), is_measure("auc", 0.75), is_measure("seconds/rmse", 8),
                                   is_measure("seconds/mean_absolute_error", 6)));
  // A late member of a group reports scores that another member sent.
  detail::Message message;
  detail::Kept<models::Scores>::put(scores, message);
  detail::Reader reader(message.bytes(), 0);
  models::RunRecord record;
  record.report.test = detail::Kept<models::Scores>::take(reader);
  models::write_report("report.json", record);
  EXPECT_EQ(nlohmann::json::parse(read_file("report.json"))["test"], nlohmann::json::parse(R"({
    "examples": 5, "label": "clicked", "log_loss": 0.5, "auc": 0.75, "more_labels": {
      "seconds": {"examples": 5, "label": "seconds", "rmse": 8, "mean_absolute_error": 6},
      "bought": {"examples": 0, "label": "bought"}}})"));
}

}  // namespace
}  // namespace lacuna::test

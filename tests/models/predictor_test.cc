#include <lacuna/models/predictor.h>

#include <cmath>
#include <future>
#include <string>
#include <vector>

#include "tests/models/formula.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

using Predicting = InScratchFolder;
using models::Predictor;

void expect_formula(const Predictor& predictor, const std::vector<Visit>& visits, double tolerance = 1e-5) {
  Formula formula("model");
  for (const Visit& visit : visits) {
    EXPECT_NEAR(
        predictor.predict(visit.row()),
        formula.predict({{"user", visit.user}, {"color", visit.color}, {"price", visit.price}, {"tags", visit.tags}}),
        tolerance)
        << lines_of({visit}) << predictor.describe();
  }
}

TEST_F(Predicting, FollowsTheFormulaWithCrossesListsHashingAndMissingOrUnknownValues) {
  for (const models::TrainOptions& options : shop_trainings()) expect_formula(trained(options), new_visits());
}

TEST_F(Predicting, ARegressionAnswersInTheLabelsUnit) {
  models::TrainOptions options = shop_training();
  write_file("shop.csv", "spent,user,color,price,tags\n900,1,red,1.5,new\n100,2,green,2.5,sale|new\n500,3,red,3.5,\n");
  options.schema.label = "spent";
  options.schema.task = io::Task::REGRESSION;
  options.epochs = 50;
  const Predictor predictor = trained(options);
  expect_formula(predictor, new_visits(), 0.01);
  EXPECT_NEAR(predictor.predict(Visit{"1", "red", "1.5", "new"}.row()), 900, 50);
}

TEST_F(Predicting, OneRowABatchLinesAndFilesGiveTheSameBytes) {
  const std::vector<Visit> visits = new_visits();
  write_file("new.csv", kShopHeader + lines_of(visits));
  for (const models::TrainOptions& options : shop_trainings()) {
    const Predictor predictor = trained(options);
    std::vector<double> singly;
    for (const Visit& visit : visits) singly.push_back(predictor.predict(visit.row()));
    EXPECT_EQ(predictor.predict_batch(rows_of(visits)), singly) << predictor.describe();
    EXPECT_EQ(predictor.predict_lines(predictor.layout(kShopHeader), lines_of(visits)), singly);
    EXPECT_EQ(predictions_for_files(predictor, {"new.csv"}), singly);
  }
}

TEST_F(Predicting, ARequestMayHaveNoRowsOrVeryMany) {
  const Predictor predictor = trained(shop_training());
  EXPECT_THAT(predictor.predict_batch({}), ElementsAre());
  EXPECT_THAT(predictor.predict_lines(predictor.layout(kShopHeader), "\n"), ElementsAre());
  const std::vector<Visit> visits = shop_visits(12'000, 3);
  std::vector<double> singly;
  for (const Visit& visit : visits) singly.push_back(predictor.predict(visit.row()));
  EXPECT_EQ(predictor.predict_batch(rows_of(visits)), singly);
  write_file("many.csv", kShopHeader + lines_of(visits));
  EXPECT_EQ(predictions_for_files(predictor, {"many.csv"}, 3), singly);
}

TEST_F(Predicting, FindsFieldsByNameInAnyOrderOrLetterCase) {
  const Predictor predictor = trained(shop_training());
  const double expected = predictor.predict({{"user", "7"}, {"color", "red"}, {"price", "2.5"}, {"tags", "new"}});
  EXPECT_EQ(predictor.predict({{"tags", "new"}, {"other", 1}, {"price", "2.5"}, {"COLOR", " red "}, {"user", "7"}}),
            expected);
  EXPECT_THAT(predictor.predict_lines(predictor.layout("Tags;price;color;user\r\n"), "new;2,5;\"red\";7\r\n\r\n"),
              ElementsAre(expected));
}

TEST_F(Predicting, ANumberStandsForItsTextAndNanForAMissingValue) {
  const Predictor predictor = trained(shop_training());
  const auto predict = [&](auto user, auto color, auto price) {
    return predictor.predict({{"user", user}, {"color", color}, {"price", price}, {"tags", ""}});
  };
  const double expected = predict("7", "red", "2.5");
  EXPECT_NE(predict("8", "red", "2.5"), expected);
  EXPECT_EQ(predict(7, "red", 2.5), expected);
  EXPECT_EQ(predict(7.0, "red", 2.5F), expected);
  EXPECT_EQ(predict(uint64_t{7}, "red", 9), predict("7", "red", "9"));
  EXPECT_EQ(predict(-0.0, "red", 1e300), predict("0", "red", "1e300"));
  EXPECT_EQ(predict(7, kNan, kNan), predict("7", "", ""));
}

TEST_F(Predicting, ALargeIdKeepsAllItsDigits) {
  write_file("ids.csv", "y,id\n1,18446744073709551615\n0,18446744073709551614\n1,10000000000000000\n0,0.1\n");
  const Predictor predictor =
      trained({.data = {"ids.csv"}, .schema = {.label = "y", .categorical = {"id"}}, .out = "model"});
  EXPECT_GT(predictor.predict({{"id", ~uint64_t{0}}}), 0.6);
  EXPECT_LT(predictor.predict({{"id", ~uint64_t{1}}}), 0.4);
  EXPECT_GT(predictor.predict({{"id", 10'000'000'000'000'000}}), 0.6);
  EXPECT_ERROR(predictor.predict({{"id", 1e16}}), "request:1: column \"id\": 1e+16 is an id that a float has rounded");
  EXPECT_LT(predictor.predict({{"id", 0.1F}}), 0.4);
}

TEST_F(Predicting, AFileWithNoHeaderNamesItsColumnsByNumber) {
  write_file("plain.tsv", "a\t1\tp\nb\t0\tq\n");
  const Predictor predictor =
      trained({.data = {"plain.tsv"}, .schema = {.label = "2", .header = false}, .out = "model"});
  const double expected = Formula("model").predict({{"1", "b"}, {"3", "q"}});
  EXPECT_NEAR(predictor.predict({{"3", "q"}, {"1", "b"}}), expected, 1e-6);
  for (const char* line : {"b\t0\tq", "b\tq", "\uFEFFb\tq"})
    EXPECT_THAT(predictor.predict_lines(predictor.layout(line), line),
                ElementsAre(testing::DoubleNear(expected, 1e-6)));
}

TEST_F(Predicting, EachRowOfABatchKeepsItsTextsAndIsReadByItself) {
  const Predictor predictor = trained(shop_training());
  const std::vector<Visit> visits{{"1", "red", "3.5", ""}, {"2", "a rather long name", "2,5", ""}};
  std::vector<models::Row> rows{Visit(visits[0]).row(), Visit(visits[1]).row()};
  EXPECT_THAT(predictor.predict_batch(rows),
              ElementsAre(predictor.predict(visits[0].row()), predictor.predict(visits[1].row())));
  rows[0] = Visit{"1", "red", "1,234", ""}.row();
  EXPECT_ERROR(predictor.predict_batch(rows), R"(request:1: column "price": "1,234" may have)");
}

TEST_F(Predicting, ALibsvmModelTakesIndicesAsNames) {
  write_file("t.svm", "1 1:1 2:0.5\n0 2:2 7:1\n1 1:-1\n");
  const Predictor predictor = trained({.data = {"t.svm"}, .model = models::ModelType::FM, .dim = 1, .out = "model"});
  io::Archive file("model");
  const Floats w = file.read_all<float>("weights", "F32");
  const Floats v = file.read_all<float>("factors", "F32");
  const double bias = file.read_all<float>("bias", "F32")[0];
  const double p = predictor.predict({{"1", 2}, {"02", "3"}, {"7", 0.0}, {"9", 1}});
  EXPECT_NEAR(std::log(p / (1 - p)), bias + 2 * w[0] + 3 * w[1] + 2 * v[0] * 3 * v[1], 1e-5);
  EXPECT_NEAR(predictor.predict({}), 1 / (1 + std::exp(-bias)), 1e-6);
  EXPECT_THAT(predictor.predict_lines(predictor.layout("1:2"), "1:2 2:3 9:1\n0 1:2 2:3\n"), ElementsAre(p, p));
  EXPECT_ERROR(predictor.predict({{"price", 1}}), "request:1: \"price\" is not an index");
  EXPECT_EQ(predictor.predict({{"1", NAN}, {"2", ""}}), predictor.predict({}));
  for (const char* text : {"x", "1,5", "inf"})
    EXPECT_ERROR(predictor.predict({{"2", text}}), "request:1: the value of index 2 is not a finite number");
}

TEST_F(Predicting, AnErrorNamesTheRowTheColumnAndTheTextAndSpoilsNoLaterRequest) {
  const Predictor predictor = trained(shop_training());
  std::vector<Visit> visits = shop_visits(3, 2);
  const double before = predictor.predict(visits[0].row());
  const models::LineLayout layout = predictor.layout(kShopHeader);
  visits[2].price = "cheap";
  write_file("new.csv", kShopHeader + lines_of(visits));
  EXPECT_ERROR(predictor.predict_batch(rows_of(visits)), R"(request:3: column "price": "cheap" is not a plain number)");
  EXPECT_ERROR(predictor.predict_lines(layout, lines_of(visits)), R"(request:3: column "price": "cheap")");
  EXPECT_ERROR(predictions_for_files(predictor, {"new.csv"}), R"(new.csv:4: column "price": "cheap")");
  EXPECT_ERROR(predictor.predict(Visit{"1", "red", "1,234", ""}.row()),
               R"(request:1: column "price": "1,234" may have)");
  EXPECT_ERROR(predictor.predict({{"user", 1}, {"colour", "red"}, {"price", 1}, {"tags", ""}}),
               R"(request:1: there is no column "color"; the row has "user", "colour")");
  EXPECT_ERROR(predictor.predict({{"user", 1}, {"user", 2}}), R"(request:1: column "user" is given twice)");
  EXPECT_ERROR(predictor.predict_lines(layout, "1,red\n"), "request:1: the row has 2 cells");
  EXPECT_ERROR(predictor.predict_lines(layout, ",,,,,\n" + lines_of({visits[0]})), "request:1: an empty row");
  EXPECT_ERROR(predictor.layout("user,price,tags"), R"(there is no column "color")");
  EXPECT_ERROR(Predictor::load("model").predict_lines(layout, ""), "made by another Predictor");
  EXPECT_EQ(predictor.predict(visits[0].row()), before);
  EXPECT_THAT(predictor.predict_lines(layout, lines_of({visits[0]})), ElementsAre(before));
}

TEST_F(Predicting, ManyThreadsGetTheBytesThatOneGets) {
  models::TrainOptions options = shop_training(models::ModelType::DEEPFM);
  options.schema.cross = true;
  const std::vector<Visit> visits = new_visits();
  const std::vector<models::Row> rows = rows_of(visits);
  const std::vector<double> expected = trained(options).predict_batch(rows);
  write_file("new.csv", kShopHeader + lines_of(visits));
  // A new one, so that the threads also make its first requests.
  const Predictor predictor = Predictor::load("model");
  const models::LineLayout layout = predictor.layout(kShopHeader);
  std::vector<std::future<void>> threads(6);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&, predictor] {
      for (size_t i = 0; i < 10 * rows.size(); ++i) {
        ASSERT_EQ(predictor.predict(rows[i % rows.size()]), expected[i % rows.size()]);
        if (i % rows.size() != 0) continue;
        ASSERT_EQ(predictor.predict_batch(rows), expected);
        ASSERT_EQ(predictor.predict_lines(layout, lines_of(visits)), expected);
        ASSERT_EQ(predictions_for_files(predictor, {"new.csv"}, 2), expected);
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST_F(Predicting, SaysWhatTheModelIs) {
  write_file("t.csv", "y,x\nyes,a\nno,b\nno,c\n");
  const Predictor predictor =
      trained({.data = {"t.csv"}, .schema = {.label = "y"}, .model = models::ModelType::FM, .dim = 2, .out = "model"});
  EXPECT_THAT(predictor.describe(), testing::StartsWith("fm model of 10 weights, with factors of width 2\n"));
  EXPECT_EQ(predictor.schema().positive_label(), "yes");
  EXPECT_THAT(predictor.schema().columns(), ElementsAre(testing::FieldsAre("x", io::ColumnKind::CATEGORICAL, 0, 3)));
}

}  // namespace
}  // namespace lacuna::test

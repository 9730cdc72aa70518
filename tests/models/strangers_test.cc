// What a model makes of values, and of rows, that are new to it.
#include "tests/models/made_up.h"

namespace lacuna::test {
namespace {

using models::ModelType;
using models::Predictor;
using models::TrainOptions;

class Strangers : public MadeUp {
 protected:
  /// One set of options for each way in which a model finds its rows, and combines them.
  static std::map<std::string, TrainOptions> kinds(const std::string& path, io::Task task) {
    std::map<std::string, TrainOptions> all;
    for (const char* const name : {"linear", "fm", "deepfm", "crossed", "hashed", "stream", "fm stream"})
      all[name] = {.data = {path}, .schema = {.task = task}, .epochs = 6};
    all["fm"].model = all["fm stream"].model = ModelType::FM;
    all["deepfm"].model = ModelType::DEEPFM;
    all["crossed"].schema.cross = true;
    all["hashed"].schema.hash_rows = 1 << 20;
    for (const char* const name : {"stream", "fm stream"}) {
      all[name].stream = true;
      all[name].epochs.reset();
    }
    return all;
  }

  /// The mean prediction for a few strangers at each site.
  static std::vector<double> for_strangers() {
    const Predictor predictor = Predictor::load("model");
    std::vector<double> means;
    for (int i = 0; i < 6; ++i) {
      const std::vector<double> one =
          predictor.predict_batch(std::array{models::Row{{"user", fmt::format("new{}", i)}, {"site", i % 3}}});
      means.resize(one.size());
      for (size_t j = 0; j < one.size(); ++j) means[j] += one[j] / 6;
    }
    return means;
  }
};

TEST_F(Strangers, BuyTheMeanAmountThoughAFewCustomersBuyFarMore) {
  constexpr int kRows = 20'000;
  std::vector<double> amounts(400);
  for (double& amount : amounts) amount = std::exp(1.5 * normal());
  double mean = 0;
  file("log", "user,site,y", kRows, [&](int) {
    const int user = below(400);
    mean += amounts[user] / kRows;
    return fmt::format("u{},{},{}", user, below(3), amounts[user]);
  });
  for (const auto& [name, options] : kinds("log", io::Task::REGRESSION)) {
    train(options);
    EXPECT_NEAR(for_strangers()[0], mean, 0.25 * mean) << name;
  }
  train(
      {.data = {"log"}, .schema = {.task = io::Task::REGRESSION}, .model = ModelType::FM, .epochs = 6, .out = "whole"});
  models::ModelFile("whole").pack("model", {.precision = Table::Precision::INT8});
  EXPECT_NEAR(for_strangers()[0], mean, 0.25 * mean);
}

TEST_F(Strangers, AreLikeOtherNewcomersAndNotLikeTheRegulars) {
  for (const io::Task task : {io::Task::BINARY, io::Task::MULTICLASS}) {
    file("log", "user,site,y", 12'000, [&](int row) {
      const bool is_new = below(10) == 0;
      const int label = uniform() < (is_new ? 0.6 : 0.05) ? 1 : task == io::Task::BINARY ? 0 : 2 * below(2);
      return fmt::format("u{},{},{}", is_new ? 100 + row : below(30), below(3), label);
    });
    for (const auto& [name, options] : kinds("log", task)) {
      train(options);
      EXPECT_NEAR(for_strangers()[task == io::Task::BINARY ? 0 : 1], 0.6, 0.12)
          << name << ' ' << static_cast<int>(task);
    }
  }
}

TEST_F(Strangers, CountByAllTheRowsOfTheirFirstOrder) {
  constexpr int kRows = 12'000;
  // Each order is a new user's. Half have one row of 100, and half have 19 rows of 5, so the mean row has 9.75.
  for (const bool has_dates : {false, true}) {
    file("log", "user,time,y", kRows, [&](int line) {
      const int row = has_dates ? line * 7'001 % kRows : line, order = row / 20 * 2 + (row % 20 == 0 ? 0 : 1);
      return fmt::format("u{},{}{:02}:{:02}:00,{}", order, has_dates ? "2025-01-31 " : "at", order / 60, order % 60,
                         order % 2 == 0 ? 100 : 5);
    });
    train({.data = {"log"}, .schema = {.task = io::Task::REGRESSION}});
    EXPECT_NEAR(Predictor::load("model").predict({{"user", "new"}, {"time", "2025-02-01"}}), 9.75, 2) << has_dates;
  }
}

TEST_F(Strangers, InAListAreNotLikeAnEmptyList) {
  file("log", "tags,y", 6'000,
       [&](int row) { return row % 3 == 0 ? ",100" : fmt::format("t{}|t{},10", below(200), below(200)); });
  train({.data = {"log"}, .schema = {.task = io::Task::REGRESSION}, .epochs = 40});
  EXPECT_NEAR(Predictor::load("model").predict({{"tags", "new|other"}}), 10, 5);
  EXPECT_NEAR(Predictor::load("model").predict({{"tags", ""}}), 100, 10);
}

TEST_F(Strangers, AreWhereTheNewValuesOfAResumedModelStart) {
  file("log", "user,site,y", 4'000,
       [&](int row) { return fmt::format("u{},{},{}", row % 100, below(3), row % 100 < 3 ? 500 : 2); });
  train({.data = {"log"}, .schema = {.task = io::Task::REGRESSION}, .epochs = 20});
  const double stranger = Predictor::load("model").predict({{"user", "new"}, {"site", 0}});
  EXPECT_NEAR(stranger, 0.03 * 500 + 0.97 * 2, 6);
  write_file("day", "user,site,y\nnew,0,2\n");
  train({.data = {"day"}, .learning_rate = 1e-9, .resume = "model"});
  EXPECT_NEAR(Predictor::load("model").predict({{"user", "new"}, {"site", 0}}), stranger, 1e-3);
}

TEST_F(Strangers, InATrialAreNoCopiesOfItsTrainingRows) {
  // Nothing can be learnt, so any skill on the held-out rows is a leak.
  std::vector<std::string> rows;
  for (int i = 0; i < 1'500; ++i)
    rows.push_back(fmt::format("u{},z{},{}", below(1'000), below(1'000), i % 10 == 0 ? 1 : 0));
  for (const auto& [of_positives, of_negatives] : {std::pair{8, 1}, {100, 1}, {20, 20}, {21, 20}}) {
    std::string text = "user,zip,y\n";
    for (int copy = 0; copy < of_positives; ++copy) {
      for (size_t i = 0; i < rows.size(); ++i) text += i % 10 == 0 || copy < of_negatives ? rows[i] + '\n' : "";
    }
    write_file("log", text);
    EXPECT_LT(train({.data = {"log"}}).held_out.value().auc, 0.7) << of_positives;
  }
}

TEST_F(Strangers, InATrialAreNoCopiesOfAFewRowsDrawnOverAndOver) {
  std::vector<std::string> rows(150);
  for (std::string& row : rows)
    row = fmt::format("a{},b{},c{},d{},{}", below(40), below(40), below(40), below(40), below(2));
  file("log", "a,b,c,d,y", 6'000, [&](int) { return rows[below(150)]; });
  EXPECT_LT(train({.data = {"log"}}).held_out.value().auc, 0.85);
}

TEST_F(Strangers, InATrialMayRepeatRowsThatTheColumnsFewValuesMakeEqual) {
  for (const int users : {2, 1'000}) {
    file("log", "user,y", 8'000, [&](int) {
      const int user = below(users);
      return fmt::format("u{},{}", user, coin(user % 2 == 0 ? 1.5 : -1.5));
    });
    EXPECT_GT(train({.data = {"log"}}).held_out.value().auc, 0.75) << users;
  }
}

TEST_F(Strangers, AmongPairsDoNotSpoilACrossedModel) {
  // One amount with many values says much, and the other columns say nothing.
  const auto row = [&](int) {
    const int seconds = below(800);
    std::string text = fmt::format("{},{}", coin((seconds - 500) / 80.0), seconds);
    for (int column = 0; column < 14; ++column) text += fmt::format(",v{}", below(2 + column * column));
    return text;
  };
  const std::string header = "y,seconds,a,b,c,d,e,f,g,h,i,j,k,l,m,n";
  TrainOptions options{.data = {file("log", header, 3'200, row)},
                       .test = {file("test", header, 2'000, row)},
                       .model = models::ModelType::LINEAR};
  const double plain = train(options).test.value().auc.value();
  options.schema.cross = true;
  EXPECT_GT(train(options).test.value().auc, plain - 0.01);
}

}  // namespace
}  // namespace lacuna::test

// What `train` chooses by itself: the model, the loss, and how it reads numbers, times and sentences.
#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "tests/models/made_up.h"

namespace lacuna::test {
namespace {

using models::Loss;
using models::ModelType;
using models::Predictor;
using models::TrainOptions;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Defaults : public MadeUp {
 protected:
  static TrainOptions regression(const std::string& path) {
    return {.data = {path}, .schema = {.task = io::Task::REGRESSION}};
  }

  static std::vector<double> predicted(const std::string& path) {
    std::vector<double> all;
    Predictor::load("model").predict_files(
        {path}, [&](std::span<const double> some) { all.insert(all.end(), some.begin(), some.end()); });
    return all;
  }

  /// No sum of one weight for each column can tell the label.
  std::string parities(const std::string& path, int rows = 600) {
    return file(path, "y,a,b,noise", rows, [&](int /*row*/) {
      const int a = below(4), b = below(4);
      return fmt::format("{},a{},b{},n{}", coin((a + b) % 2 == 0 ? 3 : -3), a, b, below(30));
    });
  }

  /// The label is 2 for "few", 20 for "many" and 200 for "most", on average.
  std::string counts(const std::string& path) {
    return file(path, "y,kind,noise", 1'500, [&](int row) {
      const int size = row % 50 == 0 ? 2 : row % 2;
      return fmt::format("{},{},n{}", row == 7 ? 1e7 : std::pow(10, size) * (1 + 2 * uniform()),
                         std::array{"few", "many", "most"}[size], row % 5);
    });
  }

  void stop_at(int steps, const TrainOptions& options) {
    const auto stop = [&]() -> std::optional<std::string> {
      return --steps < 0 ? std::optional("test") : std::nullopt;
    };
    EXPECT_THROW(models::train(options, {.stop_reason = stop}), models::StoppedError);
  }
};

TEST_F(Defaults, TheTrialChoosesTheDeepModelWhereColumnsInteract) {
  TrainOptions options{.data = {parities("log")}, .test = {parities("test")}};
  const models::Report report = train(options);
  EXPECT_EQ(report.model, "deep");
  EXPECT_THAT(said, HasSubstr("the trial chose the deep model"));
  EXPECT_GT(report.test.value().auc, 0.9);
  const std::string chosen = read_file("model");
  options.model = ModelType::DEEP;
  train(options);
  EXPECT_TRUE(read_file("model") == chosen);
}

TEST_F(Defaults, TastesAreLearntForPairsThatTrainingNeverSaw) {
  constexpr int kUsers = 300, kItems = 200;
  std::vector<std::array<double, 3>> tastes(kUsers + kItems);
  for (auto& taste : tastes) std::ranges::generate(taste, [&] { return normal(); });
  for (const std::string second_tag : {"", "|all"}) {
    const auto rows = [&](const std::string& path, int count, bool is_for_test) {
      return file(path, "y,user,item", count, [&](int /*row*/) {
        const int user = below(kUsers), item = below(kItems / 5) * 5 + (user + (is_for_test ? 0 : 1 + below(4))) % 5;
        const double liking =
            std::inner_product(tastes[user].begin(), tastes[user].end(), tastes[kUsers + item].begin(), 0.0);
        return fmt::format("{:d},u{}{},i{}", liking > 0, user, second_tag, item);
      });
    };
    const models::Report first = train({.data = {rows("log", 10'000, false)}, .test = {rows("test", 1'000, true)}});
    EXPECT_GT(first.test.value().auc, 0.9);
    EXPECT_GT(first.epochs, 2);
    EXPECT_EQ(train({.data = {rows("later", 2'000, false)}, .resume = "model"}).epochs, 2);
  }
}

TEST_F(Defaults, NumberedItemsKeepTheirTastesBesideATrendAndLaterRowsGetTwoEpochs) {
  std::vector<double> tastes(500);
  std::ranges::generate(tastes, [&] { return below(2) * 2 - 1; });
  const auto row = [&](int /*row*/) {
    const int user = below(250), item = 250 + below(250);
    return fmt::format("{},{},{}", tastes[user] * tastes[item] + (user + item) / 125.0, user, item);
  };
  TrainOptions options = regression(file("log", "y,user,item", 10'000, row));
  options.test = {file("test", "y,user,item", 500, row)};
  for (const ModelType model : {ModelType::AUTO, ModelType::FM}) {
    options.model = model;
    const models::Report first = train(options);
    // The trends alone leave an error of 1.
    EXPECT_LT(first.test.value().loss, 0.5);
    EXPECT_GT(first.epochs, 2);
    EXPECT_EQ(train({.data = options.test, .resume = "model"}).epochs, 2);
  }
}

TEST_F(Defaults, ManyColumnsOfIdsDoNotThrowARegressionPastItsLabels) {
  const auto row = [&](int /*row*/) {
    std::string cells = std::to_string(normal());
    for (int column = 0; column < 10; ++column) cells += fmt::format(",v{}", below(200));
    return cells;
  };
  TrainOptions options = regression(file("log", "y,a,b,c,d,e,f,g,h,i,j", 2'000, row));
  options.model = ModelType::DEEP;
  options.epochs = 1;
  EXPECT_LT(train(options).train.value().loss, 1);
}

TEST_F(Defaults, ManyColumnsOfIdsDoNotMakeClicksNoisy) {
  const auto row = [&](int /*row*/) {
    std::string cells = std::to_string(coin(0));
    for (int column = 0; column < 10; ++column) cells += fmt::format(",v{}", below(3) == 0 ? below(200) : below(3));
    return cells;
  };
  const std::string header = "y,a,b,c,d,e,f,g,h,i,j";
  const TrainOptions options{
      .data = {file("log", header, 2'000, row)}, .test = {file("test", header, 2'000, row)}, .model = ModelType::DEEP};
  EXPECT_LT(train(options).test.value().loss, std::log(2) + 0.02);
}

TEST_F(Defaults, AFewLaterRowsDoNotUndoTheDeepModelButTeachItNewValues) {
  const auto row = [&](int /*row*/) {
    const int kind = below(3);
    const double x = uniform();
    return fmt::format("{},k{},{},{}", 10 * x * kind + 0.2 * normal(), kind, x, uniform());
  };
  TrainOptions options = regression(file("log", "y,kind,x,noise", 3'000, row));
  options.test = {file("test", "y,kind,x,noise", 500, row)};
  const double before = train(options).test.value().loss;
  std::filesystem::copy("model", "first");
  for (const int rows : {10, 30, 90}) {
    const TrainOptions later{
        .data = {file("few", "y,kind,x,noise", rows, row)}, .test = options.test, .resume = "first"};
    EXPECT_LT(train(later).test.value().loss, 1.25 * before) << rows;
  }
  file("new", "y,kind,x,noise", 30, [&](int /*row*/) { return fmt::format("20,new,{},{}", uniform(), uniform()); });
  const auto at_new = [](const char* path) {
    return Predictor::load(path).predict({{"kind", "new"}, {"x", 0.5}, {"noise", 0.5}});
  };
  train({.data = {"new"}, .resume = "first"});
  EXPECT_GT(at_new("model"), at_new("first") + 2);
}

TEST_F(Defaults, TheTrialKeepsTheLinearModelWhereManyRareValuesAddUp) {
  const auto row = [&](int /*row*/) {
    std::string cells;
    double logit = 0;
    for (int column = 0; column < 12; ++column) {
      const int value = below(30);
      logit += value % 2 - 0.5;
      cells += fmt::format(",v{}", value);
    }
    return std::to_string(coin(logit)) + cells;
  };
  const models::Report report = train({.data = {file("log", "y,a,b,c,d,e,f,g,h,i,j,k,l", 1'000, row)}});
  EXPECT_EQ(report.model, "linear");
  EXPECT_THAT(said,
              HasSubstr(fmt::format("chose the linear model: its loss is {:.4g},", report.held_out.value().loss)));
}

TEST_F(Defaults, ANearTieGoesToTheLinearModel) {
  const std::string path =
      file("log", "y,a", 4'000, [&](int row) { return fmt::format("{},a{}", coin(row % 3), row % 3); });
  int ties = 0;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    said.clear();
    EXPECT_EQ(train({.data = {path}, .seed = seed}).model, "linear");
    ties += said.find("too near") != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(ties, 0);
}

TEST_F(Defaults, WithoutATrialOrWithAnOptimizerTheModelIsLinear) {
  const std::vector<std::string> data{parities("log")};
  for (const TrainOptions& options : std::vector<TrainOptions>{{.data = data, .epochs = 1},
                                                               {.data = data, .stream = true},
                                                               {.data = data, .learning_rate = 0.1},
                                                               {.data = {parities("few", 50)}}})
    EXPECT_EQ(train(options).model, "linear");
  EXPECT_THAT(said, Not(HasSubstr("chose")));
}

TEST_F(Defaults, AStreamSaysWhichColumnsItCannotJudge) {
  train({.data = {file("log", "y,late,n", 200, [](int row) { return fmt::format("{},,{}", row % 2, row % 9); })},
         .stream = true});
  EXPECT_THAT(said, HasSubstr("the first rows have nothing in \"late\", and"));
}

TEST_F(Defaults, ValidationRowsChooseTheModelToo) {
  const models::Report report = train({.data = {parities("log")}, .validation = {parities("later", 200)}});
  EXPECT_EQ(report.model, "deep");
  EXPECT_GT(report.validation.value().auc, 0.9);
  EXPECT_FALSE(report.held_out);
}

TEST_F(Defaults, ARunThatStopsInEitherTrialOrAfterBothEndsWithTheSameBytes) {
  TrainOptions options{
      .data = {parities("log", 200)}, .schema = {.label = "y"}, .threads = 1, .out = "whole", .patience = 1};
  int steps = 0;
  models::train(options, {.on_progress = [&](const models::Progress& now) { steps += now.rows_done > 0 ? 1 : 0; }});
  std::set<std::string> stages;
  for (const int step : {5, steps / 2, steps - 3}) {
    options.out = fmt::format("resumed {}", step);
    options.continue_ = false;
    stop_at(step, options);
    stages.emplace(models::ModelFile(options.out).spec().name());
    train({.data = options.data, .out = options.out, .resume = options.out});
    EXPECT_TRUE(read_file(options.out) == read_file("whole")) << step;

    options.out = fmt::format("continued {}", step);
    options.continue_ = true;
    stop_at(step, options);
    for (int again = 0; again < 2; ++again) train(options);
    EXPECT_EQ(Predictor::load(options.out).evaluate(options.data).loss,
              Predictor::load("whole").evaluate(options.data).loss);
  }
  EXPECT_THAT(stages, ElementsAre("deep", "linear"));
}

TEST_F(Defaults, TheDeepModelTakesNewClassesAndValues) {
  const auto rows = [&](const std::string& path, int classes, int users) {
    return file(path, "y,shape,user,item", 600,
                [&](int row) { return fmt::format("c{0},s{0},u{1},i{2}", row % classes, below(users), below(40)); });
  };
  train({.data = {rows("first", 3, 20)},
         .schema = {.task = io::Task::MULTICLASS},
         .model = ModelType::DEEP,
         .stream = true});
  train({.data = {rows("second", 4, 20)}, .resume = "model", .stream = true});
  EXPECT_EQ(models::ModelFile("model").schema().classes().size(), 4);
  // A model that starts with few users keeps its layout when they have become many.
  for (const int first_users : {20, 40}) {
    train({.data = {rows("monday", 3, first_users)},
           .schema = {.task = io::Task::MULTICLASS},
           .model = ModelType::DEEP,
           .epochs = 3});
    for (const int classes : {4, 5}) {
      const std::string later = rows("later", classes, 60);
      EXPECT_EQ(train({.data = {later}, .test = {later}, .epochs = 10, .resume = "model"}).test.value().accuracy, 1);
    }
  }
}

TEST_F(Defaults, ANumberKeepsItsOrderAndSizeInAModelOfOnesOwn) {
  const auto row = [&](int /*row*/) {
    const double x = 100 * uniform();
    return fmt::format("{},{}", 3 * x - 50, x);
  };
  TrainOptions options = regression(file("log", "y,x", 1'000, row));
  options.network = [](models::Network& net) { net.predict(dense("out", net.embed("x", 8), 1)); };
  train(options);
  // Ten buckets would give ten steps, and be up to 15 off.
  const std::vector<double> line = predicted(file("grid", "x", 46, [](int i) { return std::to_string(5.5 + 2 * i); }));
  for (size_t i = 0; i < line.size(); ++i) EXPECT_NEAR(line[i], 3 * (5.5 + 2.0 * static_cast<double>(i)) - 50, 7) << i;
}

TEST_F(Defaults, WholeNumbersThatMatterOnlyTogetherAreLearnt) {
  const auto row = [&](int /*row*/) {
    const int a = below(100'000), b = below(100'000);
    return fmt::format("{},{},{}", (a < 50'000) == (b < 50'000) ? 1 : 0, a, b);
  };
  EXPECT_GT(
      train({.data = {file("log", "y,a,b", 600, row)}, .test = {file("test", "y,a,b", 200, row)}}).test.value().auc,
      0.95);
}

TEST_F(Defaults, ATimeGivesItsDayWeekdayAndHourToTheSecond) {
  write_file(
      "log",
      "y,at\n0,2025-03-02 23:59:59\n1,2025-03-03T00:00:00\n0,2025-03-03 14:00:00+02:00\n1,1969-12-31 23:30\n0,\n");
  const io::Dataset data({"log"}, {.label = "y"});
  std::vector<std::string> keys;
  io::Batch batch;
  data.gather(std::vector<int64_t>{0, 1, 2, 3, 4}, batch);
  for (const int64_t id : batch.ids) {
    if (const auto [feature, value] = data.schema().key(id); feature != "at:bucket")
      keys.push_back(fmt::format("{}={}", feature, value));
  }
  // The first is a Sunday, and the fourth a Wednesday.
  EXPECT_THAT(keys, ElementsAre("at=2025-03-02", "at:weekday=[6,inf)", "at:hour=[23,inf)", "at=2025-03-03",
                                "at:weekday=[-inf,1)", "at:hour=[-inf,1)", "at=2025-03-03", "at:weekday=[-inf,1)",
                                "at:hour=[12,13)", "at=1969-12-31", "at:weekday=[2,3)", "at:hour=[23,inf)",
                                "at=", "at:weekday=missing", "at:hour=missing"));
}

TEST_F(Defaults, LaterTimesArePredictedByTheirHourWeekdayAndTrend) {
  const auto rows = [&](const std::string& path, int first_day, int days) {
    return file(path, "y,at", 50 * days, [&](int /*row*/) {
      // Day 0 is Monday, 6 January 2025.
      const int day = first_day + below(days), hour = below(24);
      const std::chrono::year_month_day date(std::chrono::sys_days(std::chrono::year(2025) / 1 / 6) +
                                             std::chrono::days(day));
      return fmt::format("{},2025-{:02}-{:02} {:02}:{:02}:00",
                         0.5 * day + (day % 7 >= 5 ? 10 : 0) + (hour >= 17 ? 10 : 0), unsigned{date.month()},
                         unsigned{date.day()}, hour, below(60));
    });
  };
  TrainOptions options = regression(rows("log", 0, 42));
  options.test = {rows("later", 42, 7)};
  // Without the hour or the weekday, the error would be over 4.5. Without the trend, it would be 12.
  EXPECT_LT(train(options).test.value().loss, 3);
}

TEST_F(Defaults, TheRowsOfATimeAreThoseOfItsTrend) {
  TrainOptions options = regression(
      file("log", "y,day", 600, [&](int row) { return fmt::format("{},2025-01-{}", row % 20, 10 + row % 20); }));
  for (const ModelType model : {ModelType::LINEAR, ModelType::DEEP}) {
    options.model = model;
    train(options);
    const models::Embeddings rows("model", {.table = model == ModelType::LINEAR ? "weights" : "", .column = "day"});
    ASSERT_GT(rows.size(), 3);
    EXPECT_EQ(rows.key(0).feature, "day:bucket");
  }
}

TEST_F(Defaults, ASentenceIsItsWordsAndTheirPairsInAnyScript) {
  const auto items_of = [](const std::string& sentence) {
    write_file("log", "y,text\n1,\"" + sentence + "\"\n0,\n");
    const io::Dataset data({"log"}, {.label = "y", .text = {"text"}});
    io::Batch batch;
    data.gather(std::vector<int64_t>{0, 1}, batch);
    EXPECT_NEAR(std::inner_product(batch.bag_weights.begin(), batch.bag_weights.end(), batch.bag_weights.begin(), 0.0),
                1, 1e-6);
    std::vector<std::string> items(batch.bag_ids.size());
    std::ranges::transform(batch.bag_ids, items.begin(), [&](int64_t id) { return data.schema().key(id).value; });
    return items;
  };
  EXPECT_THAT(items_of("Can’t PAY, 3.50!"), ElementsAre("can't", "pay", "can't pay", "3.50", "pay 3.50"));
  EXPECT_THAT(items_of("Straße — ПРИВЕТ"), ElementsAre("strasse", "привет", "strasse привет"));
  EXPECT_THAT(items_of("Cafe\u0301 😀"), ElementsAre("caf\u00e9", "😀", "caf\u00e9 😀"));
  EXPECT_THAT(items_of("我喜欢"), ElementsAre("我", "喜欢", "我 喜欢"));
  EXPECT_THAT(items_of("caf\xE9 noir"), testing::IsSupersetOf({"caf", "noir"}));
}

TEST_F(Defaults, SentencesAreGuessedAndWordOrderCounts) {
  const auto row = [&](int /*row*/) {
    const int y = below(2);
    return fmt::format("{},Well w{} the {} w{}.,New York City {},ab-{}-cd", y, below(40),
                       y != 0 ? "dog bit man" : "man bit dog", below(40), below(3), below(1000));
  };
  const std::string header = "y,story,place,code";
  EXPECT_EQ(train({.data = {file("log", header, 300, row)}, .test = {file("test", header, 100, row)}}).test.value().auc,
            1);
  std::map<std::string, io::ColumnKind> kinds;
  const Predictor model = Predictor::load("model");
  for (const io::Schema::Column& column : model.schema().columns()) kinds[column.name] = column.kind;
  using enum io::ColumnKind;
  EXPECT_EQ(kinds, (decltype(kinds){{"story", TEXT}, {"place", CATEGORICAL}, {"code", CATEGORICAL}}));
  EXPECT_GT(model.predict({{"story", "A DOG bit man!"}, {"place", ""}, {"code", ""}}), 0.8);
}

TEST_F(Defaults, ALongTailDoesNotRuinTheRestInAnyModel) {
  const models::Definition own = [](models::Network& net) { net.predict(dense("out", net.embed("kind", 4), 1)); };
  for (const int kind : {0, 1, 2}) {
    TrainOptions options = regression(counts("log"));
    if (kind == 1) options.model = ModelType::LINEAR;
    if (kind == 2) options.network = own;
    EXPECT_EQ(train(options).train.value().loss_type, Loss::TWEEDIE);
    write_file("kinds", "kind,noise\nfew,n0\nmany,n0\nmost,n0\n");
    EXPECT_THAT(predicted("kinds"),
                ElementsAre(testing::DoubleNear(2, 0.5), testing::DoubleNear(20, 5), testing::DoubleNear(200, 50)))
        << kind;
  }
  EXPECT_THAT(said, HasSubstr("draws in 1 far label"));
  write_file("refund", "y,kind,noise\n-3,few,n1\n");
  EXPECT_ERROR(train({.data = {"refund"}, .resume = "model"}), "tweedie loss takes no negative label, such as -3");

  const auto signed_row = [&](int row) {
    return fmt::format("{},k{}", row == 9 ? -1e7 : 10 * (row % 2) - 5 + normal(), row % 2);
  };
  train(regression(file("log", "y,kind", 600, signed_row)));
  write_file("kinds", "kind\nk0\nk1\n");
  EXPECT_THAT(predicted("kinds"), ElementsAre(testing::DoubleNear(-5, 0.5), testing::DoubleNear(5, 0.5)));
}

TEST_F(Defaults, APlaceholderInSomeLabelsDoesNotRuinTheRest) {
  train(regression(file("log", "y,x", 2'000, [&](int row) {
    return fmt::format("{},x{}", row % 101 == 0 ? 999'999 : 100 + row % 2 * 20 + uniform(), row % 2);
  })));
  EXPECT_THAT(said, HasSubstr("draws in 20 far labels"));
  EXPECT_NEAR(Predictor::load("model").predict({{"x", "x1"}}), 120.5, 3);
}

TEST_F(Defaults, OneRefundOrRowsOfWeightZeroLeaveTheMeanAsItIs) {
  write_file("one", "a\na\n");
  for (const std::string stray : {"-0.01,1", "-5,0", "999999,0"}) {
    const auto row = [&](int i) { return (i % 100 == 1 ? stray : i % 20 == 0 ? "1000,1" : "0,1") + ",a"; };
    TrainOptions options = regression(file("log", "y,w,a", 2'000, row));
    options.schema.weight = "w";
    options.model = ModelType::DEEP;
    train(options);
    EXPECT_NEAR(predicted("one").at(0), 50, 10) << stray;
  }
}

TEST_F(Defaults, TheDeepModelFollowsLabelsToAnotherUnitOrLevel) {
  for (const auto& [power, factor, shift] : {std::tuple{1, 1e3, 0.0}, {1, 1.0, 1e3}, {1, 1e25, 0.0}, {8, 1e3, 0.0}}) {
    const auto rows = [&, exponent = power](const std::string& path, double times, double plus) {
      return file(path, "y,a", 500, [&](int i) {
        return fmt::format("{},a{}", std::pow(1 + i % 25 / 10.0, exponent) * times + plus, i % 25);
      });
    };
    TrainOptions options = regression(rows("monday", 1, 0));
    options.model = ModelType::DEEP;
    if (power > 1) options.loss = Loss::TWEEDIE;
    const double before = train(options).train.value().mean_absolute_error.value();
    const models::Report after = train({.data = {rows("tuesday", factor, shift)}, .epochs = 2, .resume = "model"});
    EXPECT_LT(after.train.value().mean_absolute_error.value() / factor, 4 * before + 0.1) << factor << ' ' << shift;
  }
}

TEST_F(Defaults, RecurringNamesStayCategoriesAndHeadlinesWithABarAreSentences) {
  const auto row = [&](int i) {
    return fmt::format("{},Red Glass Mug {},Shares of w{} fall by {}{}", i % 2, i % 1'200, i, i % 7,
                       i % 8 == 0 ? " | Wire" : "");
  };
  const io::Dataset data({file("log", "y,product,headline", 3'000, row)}, {.label = "y"});
  EXPECT_EQ(data.schema().columns().at(0).kind, io::ColumnKind::CATEGORICAL);
  EXPECT_EQ(data.schema().columns().at(1).kind, io::ColumnKind::TEXT);
}

TEST_F(Defaults, EachLossFindsItsOwnCentre) {
  // The mean is 4, and the median 1.
  const std::string log = file("log", "y,a", 1'000, [](int row) { return row % 4 == 0 ? "13,a" : "1,a"; });
  write_file("one", "a\na\n");
  for (const ModelType model : {ModelType::LINEAR, ModelType::DEEP}) {
    for (const auto& [loss, centre] :
         {std::pair{Loss::SQUARED, 4}, {Loss::ABSOLUTE, 1}, {Loss::POISSON, 4}, {Loss::TWEEDIE, 4}}) {
      train({.data = {log},
             .schema = {.task = io::Task::REGRESSION},
             .model = model,
             .epochs = 4,
             .batch_size = 100,
             .loss = loss});
      EXPECT_NEAR(predicted("one").at(0), centre, 0.5) << static_cast<int>(loss);
    }
  }
  EXPECT_ERROR(train({.data = {log}, .loss = Loss::POISSON}), "{.loss} needs {.task = Task::REGRESSION}");
}

TEST_F(Defaults, NoPredictionIsNegativeUntilALabelIs) {
  // The best sum of two weights is -2.5 where both are "no".
  const auto row = [](int i) {
    return fmt::format("{},{},{}", i % 4 == 3 ? 10 : 0, i % 2 != 0 ? "yes" : "no", i % 4 > 1 ? "yes" : "no");
  };
  const std::string log = file("log", "y,a,b", 2'000, row);
  const std::string debts = file("debts", "y,a,b", 2'000, [](int i) { return i % 2 == 0 ? "-5,no,no" : "10,yes,yes"; });
  write_file("neither", "a,b\nno,no\n");
  for (const bool is_stream : {false, true}) {
    TrainOptions options = regression(log);
    options.model = ModelType::LINEAR;
    options.stream = is_stream;
    train(options);
    EXPECT_THAT(predicted("neither"), Each(0));
    train({.data = {debts}, .resume = "model"});
    EXPECT_LT(predicted("neither").at(0), -1);
  }
}

}  // namespace
}  // namespace lacuna::test

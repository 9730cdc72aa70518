// Streams and resumed runs whose ranges, scales, classes and users change.
#include "tests/models/made_up.h"

namespace lacuna::test {
namespace {

using models::ModelType;
using models::Predictor;
using models::TrainOptions;

class MovingData : public MadeUp {
 protected:
  /// A price from `low` to `high`, whose label turns from 0 to 1 around `middle`.
  std::string price(double low, double high, double middle) {
    const double x = low + (high - low) * uniform();
    return fmt::format("{:.4f},{}", x, coin((x - middle) / 15));
  }
  /// Sales in a unit, with a noise of 1.
  std::string sale(double unit, double base = 15) {
    const int shop = below(10);
    return fmt::format("s{},{},{}", shop, below(2), unit * (base + shop + normal()));
  }
  std::string visit(int classes) {
    const int shop = below(classes);
    return fmt::format("s{},class{}", shop, shop);
  }

  /// Six items for each user, from the 20 of the user's group or, one time in ten, from any group.
  std::string tastes(const std::string& path, int first_user, int users) {
    return file(path, "user,item", 6 * users, [&](int row) {
      const int user = first_user + row / 6;
      return fmt::format("{},{}", user, below(10) == 0 ? below(100) : user % 5 * 20 + below(20));
    });
  }
  /// The share of the users' best items that are of their own group.
  static double suiting(int first_user, int users) {
    const Predictor predictor = Predictor::load("model");
    double share = 0;
    for (int user = first_user; user < first_user + users; ++user) {
      for (const auto& best : predictor.recommend(std::to_string(user)))
        share += std::stoi(best.item) / 20 == user % 5 ? 0.1 / users : 0;
    }
    return share;
  }
  static TrainOptions ranking(const std::string& path, const std::string& weight = "") {
    return {.data = {path},
            .schema = {.task = io::Task::RANKING, .weight = weight},
            .dim = 16,
            .epochs = 10,
            .user = "user",
            .item = "item"};
  }
};

TEST_F(MovingData, BucketsFollowARangeUpAndDownAndFromOneNumber) {
  // The best possible AUC is about 0.88.
  for (const auto& [low, high] : {std::pair{10, 100}, {200, 300}, {0, 0}}) {
    file("old", "x,y", 10'500, [&, from = low, to = high](int) { return price(from, to, (from + to) / 2.0); });
    file("new", "x,y", 12'000, [&](int) { return price(100, 200, 150); });
    file("test", "x,y", 2'000, [&](int) { return price(100, 200, 150); });
    EXPECT_GT(train({.data = {"old", "new"}, .test = {"test"}, .stream = true}).test.value().auc, 0.84) << low;
    // An amount beyond all that has come counts as the furthest.
    EXPECT_GT(Predictor::load("model").predict({{"x", 1e9}}), 0.7) << low;
    train({.data = {"old"}, .epochs = 2});
    EXPECT_GT(train({.data = {"new"}, .test = {"test"}, .resume = "model"}).test.value().auc, 0.84) << low;
  }
}

TEST_F(MovingData, ASplitBucketStartsAsTheWholeAndTheSameRowsSplitNoMore) {
  file("old", "x,y", 1'000, [&](int) { return price(10, 100, 50); });
  file("new", "x,y", 1'000, [&](int row) { return row == 0 ? ",1" : price(100, 200, 150); });
  train({.data = {"old"}, .epochs = 5, .out = "first"});
  train({.data = {"new"}, .learning_rate = 1e-9, .epochs = 1, .resume = "first"});
  const Predictor before = Predictor::load("first"), after = Predictor::load("model");
  EXPECT_GT(after.schema().table_rows(), before.schema().table_rows() + 5);
  for (const double x : {-5, 20, 70, 99, 120, 190})
    EXPECT_NEAR(after.predict({{"x", x}}), before.predict({{"x", x}}), 1e-5) << x;
  train({.data = {"new"}, .epochs = 2, .resume = "model"});
  EXPECT_EQ(Predictor::load("model").schema().table_rows(), after.schema().table_rows());
}

TEST_F(MovingData, ARegressionFollowsLabelsOfAnotherSize) {
  for (const auto& [before, after] :
       {std::pair{0.0, 200.0}, {0.0, 1e-3}, {1.0, 300.0}, {1e-3, 1e4}, {30.0, 1.0}, {1e3, 1.0}}) {
    const auto of_unit = [&](const char* path, int rows, double unit) {
      return file(path, "shop,site,y", rows, [&](int) { return sale(unit); });
    };
    of_unit("old", 10'500, before);
    of_unit("new", 30'000, after);
    of_unit("test", 1'000, after);
    for (const ModelType model : {ModelType::LINEAR, ModelType::DEEPFM}) {
      if (model == ModelType::DEEPFM && before != 1 && before != 1e3) continue;
      TrainOptions options{.data = {"old", "new"},
                           .test = {"test"},
                           .schema = {.task = io::Task::REGRESSION},
                           .model = model,
                           .stream = true};
      EXPECT_LT(train(options).test.value().loss, 1.5 * after) << before << " to " << after;
      train({.data = {"old"}, .schema = options.schema, .model = model, .epochs = 2});
      EXPECT_LT(train({.data = {"new"}, .test = {"test"}, .resume = "model"}).test.value().loss, 1.5 * after)
          << before << " to " << after;
    }
  }
}

TEST_F(MovingData, AStreamFollowsAmountsThatJumpOrShrink) {
  const auto amounts = [&](const char* path, int rows, double low, double length) {
    return file(path, "x,site,y", rows, [&](int) {
      const double x = uniform();
      return fmt::format("{:.6f},s{},{}", low + length * x, below(2), coin(x > 0.5 ? 2.2 : -2.2));
    });
  };
  amounts("old", 40 * 256, 0, 1);
  for (const std::pair<double, double>& moved : {std::pair{200.0, 1.0}, {-1e4, 1.0}, {0.3, 0.01}}) {
    for (const char* const path : {"first", "second", "third"}) amounts(path, 20 * 256, moved.first, moved.second);
    amounts("test", 2'000, moved.first, moved.second);
    TrainOptions options{.data = {"old", "first", "second", "third"},
                         .test = {"test"},
                         .schema = {.cross = moved.first < 0},
                         .out = "whole",
                         .stream = true};
    // The best possible is 0.9.
    EXPECT_GT(train(options).test.value().auc, 0.86) << moved.first;
    // One stop comes between the two looks at the crowd, and the other after its zoom.
    options.data.resize(2);
    options.out = "model";
    train(options);
    train({.data = {"old", "first", "second"}, .resume = "model", .deltas = true});
    train({.data = {"old", "first", "second", "third"}, .resume = "model"});
    EXPECT_TRUE(read_file("model") == read_file("whole")) << moved.first;
  }
}

TEST_F(MovingData, PlainDescentLearnsARegressionOnFewColumns) {
  file("log", "shop,site,y", 4'000, [&](int) { return sale(1); });
  const models::Report report = train({.data = {"log"},
                                       .schema = {.task = io::Task::REGRESSION, .categorical = {"shop"}},
                                       .optimizer = models::OptimizerType::SGD});
  EXPECT_LT(report.train.value().loss, 1.1);
}

TEST_F(MovingData, AStreamJumpsWithItsLabelsAndCanStillBeResumed) {
  for (const double unit : {1.0, 1e7}) {
    const double base = unit > 1 ? 15 : 1e3;
    // The first 16 huge labels are bad rows, so each input has whole batches.
    const int bad = unit > 1 ? 16 : 0;
    file("old", "shop,site,y", 40 * 256, [&](int) { return sale(1); });
    for (const char* const path : {"new", "last"})
      file(path, "shop,site,y", 10 * 256 + (path == std::string("new") ? bad : 0),
           [&](int) { return sale(unit, base); });
    const io::SchemaOptions schema{.task = io::Task::REGRESSION};
    const models::Report whole =
        train({.data = {"old", "new", "last"}, .test = {"last"}, .schema = schema, .out = "whole", .stream = true});
    EXPECT_LT(whole.test.value().loss, 1.5 * unit);
    EXPECT_THAT(std::exchange(said, ""), HasSubstr("the labels have another unit or level"));
    // One batch of the 60 was predicted before the jump.
    EXPECT_GT(whole.progressive.value().loss, unit * base / 10);
    train({.data = {"old", "new"}, .schema = schema, .out = "part", .stream = true});
    train({.data = {"old", "new", "last"}, .resume = "part"});
    EXPECT_TRUE(read_file("model") == read_file("whole"));
    EXPECT_EQ(train({.data = {"last"}, .resume = "part"}).bad_rows, 0);
  }
}

TEST_F(MovingData, ALogOfOnlyNewItemsDoesNotPutThemFirstForEveryone) {
  train(ranking(tastes("old", 0, 1'000)));
  // Only the users of group 0 touch them.
  file("day", "user,item", 300, [&](int) { return fmt::format("{},{}", 5 * below(200), 100 + below(5)); });
  train({.data = {"day"}, .resume = "model"});
  const Predictor predictor = Predictor::load("model");
  std::array<int, 2> shown{};
  for (int user = 0; user < 200; ++user) {
    for (const auto& best : predictor.recommend(std::to_string(user), {.top = user % 5 == 0 ? 25 : 10}))
      shown.at(user % 5 == 0 ? 0 : 1) += std::stoi(best.item) >= 100 ? 1 : 0;
  }
  // They are as popular as the group's 20 old items.
  EXPECT_GT(shown[0], 0.9 * 40 * 5);
  EXPECT_LT(shown[1], 16);
}

TEST_F(MovingData, ANewScaleChangesNoPrediction) {
  file("old", "shop,site,y", 500, [&](int) { return sale(1); });
  file("new", "shop,site,y", 500, [&](int) { return sale(-100); });
  for (const auto optimizer : {models::OptimizerType::ADAGRAD, models::OptimizerType::LAZY_ADAM}) {
    train({.data = {"old"},
           .schema = {.task = io::Task::REGRESSION},
           .model = ModelType::DEEPFM,
           .optimizer = optimizer,
           .epochs = 3,
           .out = "first"});
    train({.data = {"new"}, .learning_rate = 1e-15, .resume = "first"});
    const Predictor before = Predictor::load("first"), after = Predictor::load("model");
    EXPECT_GT(after.file().spec().scale, 100 * before.file().spec().scale);
    for (const char* const shop : {"s1", "s8", "other"})
      EXPECT_NEAR(after.predict({{"shop", shop}, {"site", 1}}), before.predict({{"shop", shop}, {"site", 1}}), 1e-3);
  }
}

TEST_F(MovingData, AResumedStreamNamesAColumnThatIsSpelledAnew) {
  const auto row = [&](const char* shop) { return fmt::format("{}{},w{},{}", shop, below(1), below(3), below(2)); };
  file("old", "shop,site,y", 1'000, [&](int) { return row("s"); });
  file("new", "shop,site,y", 1'000, [&](int) { return row("S"); });
  train({.data = {"old"}, .stream = true});
  train({.data = {"new"}, .resume = "model"});
  EXPECT_THAT(said,
              HasSubstr(R"("shop": 256 of 256 values are unknown to the model; training had values such as "s0")"));
  EXPECT_THAT(said, testing::Not(HasSubstr("column \"site\":")));
}

// These files of format version 4 are never made again. One is a linear model that was resumed on higher prices, and
// the other a stream's whose prices rose. The numbers came from their tensors, by Python and docs/file-formats.md.
TEST_F(MovingData, StoredModelsStillGiveTheirNumbers) {
  const auto predictions = [](const std::string& name) {
    const Predictor predictor = Predictor::load(LACUNA_MODEL_FIXTURES "/" + name + ".safetensors");
    return predictor.predict_lines(predictor.layout("member,day,price"),
                                   "true,02.01.2025,3.5\n0.0,2025/1/3,13\nmaybe,1 January 2025,25\n");
  };
  using testing::DoubleNear, testing::Pointwise;
  EXPECT_THAT(predictions("split_buckets"), Pointwise(DoubleNear(1e-6), {0.8051962, 0.5918191, 0.7627502}));
  EXPECT_THAT(predictions("outer_buckets"), Pointwise(DoubleNear(1e-6), {0.8184723, 0.5699583, 0.6743121}));
}

TEST_F(MovingData, AClassThatComesLateIsLearnt) {
  file("old", "shop,y", 10'500, [&](int) { return visit(2); });
  file("new", "shop,y", 20'000, [&](int) { return visit(4); });
  for (const bool stream : {true, false}) {
    TrainOptions options{
        .data = {"old"}, .schema = {.task = io::Task::MULTICLASS}, .model = ModelType::DEEPFM, .stream = stream};
    if (!stream) options.epochs = 1;
    train(options);
    EXPECT_EQ(train({.data = {"new"}, .test = {"new"}, .resume = "model"}).test.value().accuracy, 1) << stream;
    EXPECT_THAT(Predictor::load("model").schema().classes(),
                testing::UnorderedElementsAre("class0", "class1", "class2", "class3"));
    EXPECT_THAT(std::exchange(said, ""), HasSubstr("the model gains the classes"));
  }
}

TEST_F(MovingData, AStreamThatIsStoppedAroundAChangeResumesToTheSameBytes) {
  file("classes", "shop,y", 14'000, [&](int row) { return visit(row < 11'000 ? 2 : 3); });
  file("amounts", "shop,site,y", 14'000, [&](int row) { return sale(row < 11'000 ? 1 : 100); });
  for (const auto& [path, task] : {std::pair{"classes", io::Task::MULTICLASS}, {"amounts", io::Task::REGRESSION}}) {
    TrainOptions options{.data = {path},
                         .schema = {.label = "y", .task = task},
                         .model = ModelType::FM,
                         .out = "whole",
                         .stream = true,
                         .forget_after = 20};
    train(options);
    for (const int64_t rows : {10'000, 12'000}) {
      options.out = fmt::format("{}{}", path, rows);
      int64_t done = 0;
      EXPECT_ERROR(
          models::train(
              options,
              {.on_progress = [&](const models::Progress& progress) { done = progress.rows_done; },
               .stop_reason = [&] { return done > rows ? std::optional<std::string>("the test") : std::nullopt; }}),
          "stopped by the test");
      train({.data = {path}, .out = options.out, .checkpoint_every = 1, .resume = options.out, .deltas = true});
      models::ModelFile(options.out).pack("resumed");
      EXPECT_EQ(Predictor::load("resumed").evaluate({path}).loss, Predictor::load("whole").evaluate({path}).loss)
          << options.out;
    }
  }
}

TEST_F(MovingData, ListedClassesNeedNotOccurAndOthersAreRefused) {
  file("old", "shop,y", 200, [&](int) { return visit(1); });
  file("new", "shop,y", 200, [&](int row) { return visit(row == 100 ? 1'000 : 3); });
  TrainOptions options{.data = {"old"}, .schema = {.task = io::Task::MULTICLASS}, .stream = true};
  EXPECT_ERROR(train(options), "or be listed in {.classes}");
  options.schema.classes = {"class2", "class0", "class1"};
  train(options);
  EXPECT_EQ(train({.data = {"new"}, .resume = "model"}).bad_rows, 1);
  EXPECT_EQ(Predictor::load("model").schema().classes(), options.schema.classes);
  train({.data = {"old"}, .schema = options.schema, .epochs = 1});
  EXPECT_ERROR(train({.data = {"new"}, .resume = "model"}), "new:102: column \"y\"");

  for (const io::SchemaOptions& binary : {io::SchemaOptions{.positive = "class1"}, {.classes = {"class0", "class1"}}}) {
    train({.data = {"old"}, .schema = binary, .stream = true});
    EXPECT_EQ(Predictor::load("model").schema().positive_label(), "class1");
  }
  EXPECT_ERROR(train({.data = {"old"}, .schema = {.classes = {"a", "A"}}}), "lists \"A\" twice");
}

TEST_F(MovingData, AnOldStreamLearnsAChangeAlmostAsAYoungOneDoes) {
  const auto with_sign = [&](const char* path, int rows, int sign) {
    return file(path, "ad,y", rows,
                [&](int row) { return fmt::format("a{},{}", row % 2, coin(sign * (row % 2 == 0 ? 1 : -1))); });
  };
  const std::string before = with_sign("before", 20'000, 1);
  TrainOptions options{.data = {before, before, before, before, before, with_sign("after", 2'000, -1)},
                       .test = {with_sign("test", 2'000, -1)},
                       .batch_size = 2,
                       .stream = true};
  // The best possible loss is 0.582. With Adagrad's own decline over 50,000 steps, it is 0.7.
  EXPECT_LT(train(options).test.value().loss, 0.62);
}

TEST_F(MovingData, ARankingLearnsADaysNewUsersAndKeepsItsOldOnes) {
  train(ranking(tastes("old", 0, 1'000)));
  const double before = suiting(0, 50);
  write_file("day", read_file(tastes("day", 1'000, 10)) + "1000,100\n1001,101\n");
  const models::Report report = train({.data = {"day"}, .test = {"old"}, .resume = "model"});
  EXPECT_GT(suiting(1'000, 10), 0.85);
  EXPECT_GT(suiting(0, 50), before - 0.02);
  // The model does not know which items its old users have.
  EXPECT_FALSE(report.test);
  EXPECT_THAT(said, HasSubstr("there are no test scores"));
  EXPECT_TRUE(train({.data = {"day", "old"}, .test = {tastes("later", 0, 50)}, .epochs = 1, .resume = "model"}).test);
}

TEST_F(MovingData, ALogsDislikesAreNoPositivesAndItsUnusedLabelIsNamed) {
  file("log", "user,item,vote", 3'000, [&](int row) {
    const int user = row / 10;
    const bool dislikes = row % 10 < 3;
    return fmt::format("{},{},{}", user, (user + (dislikes ? 1 : 0)) % 5 * 20 + below(20),
                       row == 5   ? ""
                       : dislikes ? "-1"
                                  : "1");
  });
  train(ranking("log", "vote"));
  EXPECT_GT(suiting(0, 50), 0.95);
  EXPECT_THAT(std::exchange(said, ""),
              AllOf(HasSubstr("gave the median weight, 1, to 1 row"), Not(HasSubstr("looks like a label"))));
  train(ranking("log"));
  EXPECT_THAT(said, HasSubstr("column \"vote\" looks like a label, but is not used"));
}

}  // namespace
}  // namespace lacuna::test

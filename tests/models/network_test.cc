#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <cmath>
#include <random>

#include "io/checkpoint/archive.h"
#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

using models::Network;
using models::Predictor;
using testing::DoubleNear;
using testing::Gt;
using testing::Lt;

class Networks : public InScratchFolder {
 protected:
  /// A user clicks the ads of its own parity. `spent` is 5,000 plus 100 times the age, and is known only after a click.
  static void write_clicks(const std::string& path, int rows, int first_user = 0) {
    std::mt19937 random(rows);
    std::string text = "clicked,user,ad,tags,age,spent,mood,unused\n";
    for (int row = 0; row < rows; ++row) {
      const auto user = first_user + random() % 10, ad = random() % 6, age = 20 + random() % 40;
      const bool clicked = user % 2 == ad % 2;
      text += fmt::format("{:d},u{},a{},t{}|t{},{},{},{},x{}\n", clicked, user, ad, random() % 3, 3 + random() % 3, age,
                          clicked ? std::to_string(5'000 + 100 * age) : "", std::array{"calm", "glad", "sad"}[user % 3],
                          row % 7);
    }
    write_file(path, text);
  }

  void SetUp() override {
    InScratchFolder::SetUp();
    write_clicks("log.csv", 1'000);
  }

  static void matcher(Network& net) {
    Dense x = concat({net.embed("user", 4), net.embed("ad", 3)}, 1);
    net.predict(dense("out", dense("hidden", x, 16, {Activation::RELU}), net.width()));
  }

  static models::TrainOptions options_for(const models::Definition& define, int64_t epochs = 1) {
    return {.data = {"log.csv"},
            .schema = {.label = "clicked"},
            .epochs = epochs,
            .threads = 1,
            .out = "model",
            .network = define};
  }

  static std::map<std::string, std::vector<float>> rows_by_value(const std::string& path, const std::string& column) {
    const models::Embeddings rows(path, {.column = column});
    std::map<std::string, std::vector<float>> all;
    for (int64_t i = 0; i < rows.size(); ++i) all[rows.key(i).value] = rows.read(i, 1);
    return all;
  }

  static std::vector<float> parameter_in(const std::string& path, const std::string& name) {
    const models::ModelFile file(path);
    return file.read(file.model().find<Parameter>(name)).values;
  }
};

TEST_F(Networks, ColumnsMeanWhatTheManualSays) {
  write_file("log.csv", "y,user,tags,price,text,unused\n1,ann,a|b,1,1|2,p\n0,bo,b,3,3|4,q\n1,ann,a,,,r\n");
  const auto define = [](Network& net) {
    net.output("user", net.embed("user", 2));
    net.output("tags", net.embed("tags", 3));
    net.output("price", net.number("price"));
    net.output("text", net.vector("text", 2));
    net.predict("y", dense("out", concat({net.embed("user", 2), net.embed("tags", 3)}, 1), 1));
  };
  models::train({.data = {"log.csv"}, .schema = {.multi = {"tags"}}, .epochs = 1, .out = "model", .network = define});
  const auto users = rows_by_value("model", "user"), tags = rows_by_value("model", "tags");
  const std::vector<models::Row> rows{{{"user", "bo"}, {"tags", "a|b"}, {"price", 5}, {"text", "[7, 8]"}},
                                      {{"user", "new"}, {"tags", ""}, {"price", ""}, {"text", ""}}};
  const models::Outputs outputs = Predictor::load("model").predict_outputs(rows);

  const models::ModelFile file("model");
  const std::vector<float> stranger = file.read_row_range(file.model().find<Table>("embed/user/table_2"), 0, 1).values;
  EXPECT_THAT(outputs.at("user"), ElementsAre(users.at("bo")[0], users.at("bo")[1], stranger[0], stranger[1]));
  // The prices of training have the mean 2 and the deviation 1.
  EXPECT_THAT(outputs.at("price"), ElementsAre(3, 0));
  EXPECT_THAT(outputs.at("text"), ElementsAre(7, 8, 0, 0));
  const std::vector<float> weights = parameter_in("model", "out/weights");
  const double bias = parameter_in("model", "out/bias")[0];
  double logit = bias + weights[0] * users.at("bo")[0] + weights[1] * users.at("bo")[1];
  for (size_t i = 0; i < 3; ++i) {
    const double mean = (tags.at("a")[i] + tags.at("b")[i]) / 2;
    EXPECT_NEAR(outputs.at("tags")[i], mean, 1e-7);
    logit += weights[2 + i] * mean;
  }
  EXPECT_THAT(
      outputs.at("y"),
      ElementsAre(DoubleNear(1 / (1 + std::exp(-logit)), 1e-6),
                  DoubleNear(1 / (1 + std::exp(-bias - weights[0] * stranger[0] - weights[1] * stranger[1])), 1e-6)));
}

TEST_F(Networks, SeveralLabelsOfEveryTaskAreLearntAndScored) {
  const auto define = [](Network& net) {
    Dense x = dense("hidden", concat({net.embed("user", 4), net.embed("ad", 4), net.number("age")}, 1), 32,
                    {Activation::RELU});
    net.predict("clicked", dense("click", x, 1));
    net.predict("spent", dense("amount", x, 1), {.task = io::Task::REGRESSION});
    net.predict("mood", dense("moods", x, net.width("mood")), {.task = io::Task::MULTICLASS});
  };
  models::TrainOptions options = options_for(define, 30);
  options.schema.label.clear();
  options.test = {"log.csv"};
  const models::Scores tested = models::train(options).test.value();
  const Predictor predictor = Predictor::load("model");
  const models::Scores scores = predictor.evaluate({"log.csv"});
  ASSERT_EQ(scores.more_labels.size(), 2);
  EXPECT_NEAR(scores.total_loss(), tested.total_loss(), 1e-4 * tested.total_loss());
  EXPECT_GT(scores.auc, 0.99);
  // The amounts have a deviation of 1,150, and half of them are missing.
  EXPECT_THAT(scores.more_labels[0].examples, AllOf(Gt(400), Lt(600)));
  EXPECT_LT(scores.more_labels[0].loss, 150);
  EXPECT_GT(scores.more_labels[1].accuracy, 0.99);

  const models::Outputs outputs =
      predictor.predict_outputs(std::vector<models::Row>{{{"user", "u4"}, {"ad", "a2"}, {"age", 30}}});
  EXPECT_THAT(predictor.outputs()[2].classes, ElementsAre("calm", "glad", "sad"));
  EXPECT_THAT(outputs.at("spent"), ElementsAre(DoubleNear(8'000, 300)));
  EXPECT_THAT(outputs.at("mood"), ElementsAre(Lt(0.2), Gt(0.8), Lt(0.2)));
  EXPECT_EQ(predictor.predict({{"user", "u4"}, {"ad", "a2"}, {"age", 30}}), outputs.at("clicked")[0]);
}

TEST_F(Networks, AStreamSkipsARowWhoseFurtherLabelIsHuge) {
  write_clicks("log.csv", 12'000);
  const std::string rows = read_file("log.csv"), huge = "1,u1,a1,t1|t4,30,1e25,glad,x1\n";
  const size_t early = rows.find('\n', 500) + 1;
  write_file("dirty.csv", rows.substr(0, early) + huge + rows.substr(early) + huge);
  const auto define = [](Network& net) {
    net.predict(net.embed("user", 1));
    net.predict("spent", dense("amount", net.number("age"), 1), {.task = io::Task::REGRESSION});
    net.optimize("amount", {.learning_rate = 0.05});
  };
  const models::Report report = models::train({.data = {"dirty.csv"},
                                               .test = {"log.csv"},
                                               .schema = {.label = "clicked"},
                                               .batch_size = 32,
                                               .stream = true,
                                               .network = define});
  EXPECT_EQ(report.bad_rows, 2);
  EXPECT_LT(report.test.value().more_labels.at(0).loss, 100);
}

// The fixture is never made again. examples/experts.cc trained it on made-up rows, and the expected values are NumPy's,
// from its tensors and docs/file-formats.md.
TEST_F(Networks, AStoredSampleOpensAndGoesOn) {
  const std::string path = LACUNA_MODEL_FIXTURES "/network.safetensors";
  const std::vector<models::Row> rows{{{"job", "j1"}, {"loans", "l0|l3"}}, {{"job", "new"}, {"loans", "l1|new"}}};
  const models::Outputs outputs = Predictor::load(path).predict_outputs(rows);
  EXPECT_THAT(outputs.at("y"), ElementsAre(DoubleNear(0.5507564, 1e-6), DoubleNear(0.4491293, 1e-6)));
  EXPECT_THAT(outputs.at("duration"), ElementsAre(DoubleNear(225.63664, 1e-3), DoubleNear(204.26148, 1e-3)));
  write_file("more.csv", "job,loans,y,duration\nj9,l0,yes,\n");
  EXPECT_EQ(models::train({.data = {"more.csv"}, .epochs = 2, .resume = path}).epochs, 2);
}

TEST_F(Networks, AnOutputWithARangeKeepsItAndALossOfOnesOwnIsUsed) {
  std::string text = "stars,user\n";
  for (int row = 0; row < 1'000; ++row) text += row % 4 == 0 ? "5,ann\n" : "2,ann\n";
  write_file("log.csv", text);
  const auto predicted_with = [](const models::PredictOptions& how) {
    const auto define = [&](Network& net) { net.predict(1 + 4 * sigmoid(net.embed("user", 1)), how); };
    models::TrainOptions options = options_for(define, 20);
    options.schema = {.label = "stars", .task = io::Task::REGRESSION};
    models::train(options);
    return Predictor::load("model").predict({{"user", "ann"}});
  };
  // The squared error is least at the mean, and the absolute error at the median.
  EXPECT_NEAR(predicted_with({}), 2.75, 0.1);
  EXPECT_NEAR(predicted_with({.loss = [](Dense x, Dense label) { return maximum(x - label, label - x); }}), 2, 0.1);
}

TEST_F(Networks, AmountsOfAnySizeTrainWhateverTheLastOpOrTheLoss) {
  std::string text = "price,size\n";
  for (int row = 0; row < 1'000; ++row) text += fmt::format("{},{}.5\n", 100'000 * (1 + row % 5 + row % 2), row % 5);
  write_file("log.csv", text);
  const auto trained = [](const std::function<Dense(Dense)>& last, const models::PredictOptions& how = {}) {
    const auto define = [&](Network& net) { net.predict(last(dense("out", net.number("size"), 1)), how); };
    return models::train({.data = {"log.csv"},
                          .schema = {.label = "price", .task = io::Task::REGRESSION},
                          .learning_rate = 0.02,
                          .out = "model",
                          .network = define})
        .held_out.value();
  };
  // The labels' deviation is 150,000, and the best RMSE 50,000.
  EXPECT_LT(trained([](Dense x) { return -x / 2; }).loss, 55'000);
  EXPECT_LT(trained([](Dense x) { return softplus(x); }).loss, 60'000);
  const auto upper_quantile = [](Dense x, Dense label) { return maximum(0.9 * (label - x), 0.1 * (x - label)); };
  // Half of the rows lie 100,000 below the quantile.
  EXPECT_NEAR(trained(std::identity(), {.loss = upper_quantile}).own_loss.value(), 0.1 * 0.5 * 100 / 150, 0.006);
  EXPECT_NEAR(Predictor::load("model").predict({{"size", 2.5}}), 400'000, 15'000);
}

TEST_F(Networks, ANumberCountsDespiteAnOutlierOrALateStartAndKeepsItsScaleInANewModel) {
  const auto write_rows = [](const std::string& path, int first_known, int stride, const std::string& last = "") {
    std::string text = "clicked,x\n";
    for (int row = 0; row < 14'000; row += stride)
      text += fmt::format("{:d},{}\n", row % 100 >= 50, row < first_known ? 0 : 1'000.5 + row % 100);
    write_file(path, text + last);
  };
  const auto define = [](Network& net) {
    net.predict(dense("out", net.number("x"), 1));
    net.output("x", net.number("x"));
  };
  const auto scaled = [](const std::string& model, double x) {
    return Predictor::load(model).predict_outputs(std::vector<models::Row>{{{"x", x}}}).at("x")[0];
  };
  // The numbers have the mean 1,050 and the deviation 28.9.
  write_rows("log.csv", 0, 1, "1,1e12\n");
  models::train(options_for(define));
  EXPECT_NEAR(scaled("model", 1'079), 1, 0.01);
  EXPECT_NEAR(scaled("model", 1'050 + 80 * 28.87), 8 + std::log(10), 0.01);

  // The numbers start with a batch, early in one, late in one, and in its last row.
  for (const int first_known : {10'240, 10'250, 10'450, 10'495}) {
    const std::string out = fmt::format("stream_{}", first_known);
    write_rows("late.csv", first_known, 1);
    models::train({.data = {"late.csv"},
                   .schema = {.label = "clicked"},
                   .out = out,
                   .checkpoint_every = 10,
                   .stream = true,
                   .deltas = true,
                   .network = define});
    EXPECT_NEAR(scaled(out, 1'079), 1, 0.2) << first_known;
  }

  write_rows("log.csv", 0, 50);
  models::TrainOptions options = options_for(define);
  options.start_from = "model";
  options.out = "next";
  models::train(options);
  EXPECT_EQ(scaled("next", 1'079), scaled("model", 1'079));
}

TEST_F(Networks, SharedListsStayListsAndAKeyedColumnCanBeFrozen) {
  write_file("log.csv", "clicked,item,history\n1,a,a|b|c\n0,b,c|a\n1,c,b|c\n0,a,b|c|d\n1,d,d|a\n0,d,a|b\n");
  write_file("items.txt", "a 1 2\nb 3 4\n");
  const auto define = [](Network& net) {
    net.share({"item", "history"});
    net.output("history", net.embed("history", 2, {.initializer = init::zeros(), .trainable = false}));
    net.predict(dense("out", net.embed("item", 2), 1));
  };
  for (const bool is_keyed : {false, true}) {
    models::TrainOptions options = options_for(define);
    options.keyed = is_keyed;
    options.start_tables = {"item=items.txt"};
    models::train(options);
    const std::vector<models::Row> rows{{{"item", "a"}, {"history", "b|a"}}};
    EXPECT_THAT(Predictor::load("model").predict_outputs(rows).at("history"), ElementsAre(2, 3));
  }
}

TEST_F(Networks, AStrangerIsScoredLikeTheRareValues) {
  // Regulars make most of the rows and spend 10. Those who come once or twice spend 50.
  std::string text = "spent,user\n";
  for (int row = 0; row < 4'000; ++row)
    text += row % 5 == 0 ? fmt::format("50,once{}\n", row % 3'001) : fmt::format("10,regular{}\n", row % 7);
  write_file("log.csv", text);
  models::TrainOptions options =
      options_for([](Network& net) { net.predict(dense("out", net.embed("user", 4), 1)); }, 20);
  options.schema = {.label = "spent", .task = io::Task::REGRESSION};
  models::train(options);
  EXPECT_NEAR(Predictor::load("model").predict({{"user", "new"}}), 47, 5);
}

TEST_F(Networks, GroupsHaveTheirOwnOptimizersAndAFrozenTableStays) {
  write_file("ads.txt", "a1 1 2 3\nother 0 0 0\na4 4 5 6\n");
  const auto define = [](Network& net) {
    Dense x = concat({net.embed("user", 4), net.embed("ad", 3, {.trainable = false})}, 1);
    net.predict(dense("out", dense("hidden", x, 4), 1));
    net.optimize("out", {models::OptimizerType::MOMENTUM});
    net.clip(1);
  };
  models::TrainOptions options = options_for(define);
  options.start_tables = {"ad=ads.txt"};
  models::train(options);
  EXPECT_THAT(rows_by_value("model", "ad").at("a4"), ElementsAre(4, 5, 6));
  const std::set<std::string> tensors = io::Archive("model").tensor_names();
  for (const std::string start : {"embed/user/table_4/adagrad/", "hidden/weights/adam/", "out/weights/momentum/"})
    EXPECT_THAT(tensors, testing::Contains(testing::StartsWith(start)));
  EXPECT_THAT(tensors, testing::Not(testing::Contains(testing::StartsWith("embed/ad/table_3/"))));

  options.start_tables = {"user=ads.txt"};
  EXPECT_ERROR(models::train(options), "the width 4 is needed");
  write_file("ads.txt", "AD1 1 2 3\n");
  options.start_tables = {"ad=ads.txt"};
  EXPECT_ERROR(models::train(options), "it has none of the values of column \"ad\"");
}

TEST_F(Networks, ARunStartsFromThePartsOfAnotherModelThatFit) {
  models::TrainOptions first = options_for(matcher, 2);
  first.out = "old";
  models::train(first);
  write_clicks("log.csv", 300, 5);
  const auto define = [](Network& net) {
    Dense x = concat({net.embed("user", 4), net.embed("ad", 3)}, 1);
    net.predict(dense("new_out", dense("hidden", x, 16), 1));
  };
  models::TrainOptions options = options_for(define);
  options.start_from = "old";
  options.learning_rate = options.table_learning_rate = 1e-30;
  std::string said;
  models::train(options, {[&](const models::Message& message) { said += message.text; }});
  EXPECT_THAT(said, HasSubstr("old gives 4 of 6 variables"));
  EXPECT_EQ(parameter_in("model", "hidden/weights"), parameter_in("old", "hidden/weights"));
  for (const char* const user : {"u5", "u7", "u9"})
    EXPECT_EQ(rows_by_value("model", "user").at(user), rows_by_value("old", "user").at(user));
}

TEST_F(Networks, TheFileGoesOnWithNewValuesAndWithoutItsDefinition) {
  models::train(options_for(matcher, 12));
  write_clicks("more.csv", 1'000, 6);
  const models::Report report =
      models::train({.data = {"more.csv"}, .test = {"log.csv"}, .out = "more", .resume = "model"});
  EXPECT_GT(report.train.value().auc, 0.99);
  // Users 0 to 5 are only in the first log.
  EXPECT_GT(report.test.value().auc, 0.99);
  EXPECT_EQ(rows_by_value("more", "user").size(), 16);
  EXPECT_EQ(rows_by_value("more", "user").at("u0"), rows_by_value("model", "user").at("u0"));
}

TEST_F(Networks, ResumingRefusesAnotherDefinitionAndANewClass) {
  models::TrainOptions options = options_for(matcher);
  options.schema = {.label = "mood", .task = io::Task::MULTICLASS};
  models::train(options);
  options.resume = "model";
  options.epochs = 2;
  EXPECT_EQ(models::train(options).epochs, 2);
  options.network = [](Network& net) {
    Dense x = concat({net.embed("user", 4), net.embed("ad", 3)}, 1);
    net.predict(dense("out", dense("hidden", x, 16, {Activation::TANH}), net.width()));
  };
  EXPECT_ERROR(models::train(options), "model holds another model than this program defines");
  write_file("more.csv", "user,ad,mood\nu1,a1,cross\n");
  EXPECT_ERROR(models::train({.data = {"more.csv"}, .resume = "model"}),
               "the label \"mood\" has the new class \"cross\"");
}

TEST_F(Networks, MistakesAreNamedWithTheirLine) {
  const auto user = [](Network& net) { return net.embed("user", 1); };
  const std::vector<std::pair<models::Definition, std::string>> cases{
      {[](Network& net) { net.predict(net.embed("usr", 1)); },
       "network_test.cc:" + std::to_string(__LINE__ - 1) + ": embed: there is no feature column \"usr\""},
      {[](Network& net) { net.predict(net.embed("clicked", 1)); }, "is a label, so the model may not read it"},
      {[](Network& net) { net.predict(net.embed("user", 2)); }, "needs 1 number for each example"},
      {[](Network& net) { net.predict(net.number("user")); }, "column \"user\""},
      {[&](Network& net) { user(net); }, "never calls predict for the label \"clicked\""},
      {[&](Network& net) { net.predict(sum(user(net))); }, "must be [batch] or [batch, width]"},
      {[&](Network& net) { net.predict(squeeze(user(net), 1) + net.label()); }, "which only training has"},
      {[&](Network& net) { net.predict(user(net) + net.graph().input("extra", {1})); }, "no column feeds \"extra\""},
      {[&](Network& net) { net.output("clicked", net.predict(user(net))); }, "has an output \"clicked\" already"},
      {[&](Network& net) { net.predict(user(net)), net.predict("liked", user(net)); }, "\"liked\""},
      {[&](Network& net) { net.predict(user(net)), net.optimize("top", {}); },
       "no variable's name starts with \"top\""}};
  for (const auto& one : cases) EXPECT_ERROR(models::train(options_for(one.first)), one.second);
}

TEST_F(Networks, AGraphThatDoesNotFitItsFileIsRefused) {
  models::train(options_for(matcher));
  const auto refusal_with = [](const std::string& part, const std::string& from, const std::string& to) {
    io::Archive archive("model");
    const std::string name = io::reserved_tensor_name("network/" + part);
    const std::vector<char> bytes = archive.read_all<char>(name, "U8");
    std::string text(bytes.begin(), bytes.end());
    text.replace(text.find(from), from.size(), to);
    io::Archive copied("model");
    io::SafetensorsContents contents = copied.contents();
    contents.tensors[name] = io::list_tensor("U8", text);
    io::seal(contents);
    io::AtomicFile file("changed", io::Output::MODEL);
    io::write_safetensors(file, contents);
    file.commit();
    return error_of([] { Predictor::load("changed"); });
  };
  EXPECT_THAT(refusal_with("graph", "\"logistic_loss\"", "\"focal_loss\""),
              AllOf(HasSubstr("changed: "), HasSubstr("focal_loss")));
  EXPECT_THAT(refusal_with("roles", "\"position\":1", "\"position\":7"), HasSubstr("does not fit its columns"));
  EXPECT_THAT(refusal_with("roles", "\"ids\"", "\"number\""), HasSubstr("does not fit its columns"));
  EXPECT_THAT(refusal_with("roles", "\"label\":0", "\"label\":1"), HasSubstr("does not fit its labels"));
  EXPECT_THAT(refusal_with("roles", "\"loss\":", "\"loss\":99"), HasSubstr("does not fit its roles"));
  EXPECT_THAT(refusal_with("roles", "{", "["), HasSubstr("damaged"));
  EXPECT_THAT(refusal_with("roles", "\"position\":1", "\"position\":1.5"), HasSubstr("does not fit its roles"));
  // Any other change of a number is refused too, or gives a model that loads.
  for (const std::string key : {"root", "position", "column", "objective", "penalty"}) {
    for (const std::string digits : {"-", "1", "1e99", "99999999999999999999"})
      EXPECT_THAT(refusal_with("roles", fmt::format("\"{}\":", key), fmt::format("\"{}\":{}", key, digits)),
                  testing::AnyOf(testing::StartsWith("changed: "), testing::StartsWith("(no")));
  }
}

}  // namespace
}  // namespace lacuna::test

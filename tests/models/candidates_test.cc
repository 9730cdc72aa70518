#include <lacuna/lacuna.h>

#include <future>
#include <string>
#include <vector>

#include "io/schema/schema.h"
#include "models/serve/context_split.h"
#include "tests/models/library.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

using models::Predictor;
using models::Row;
using models::TrainOptions;

class Candidates : public InScratchFolder {
 protected:
  /// Bit i of `shared` puts field i of `user` into the context. The expected outputs are those of the whole rows.
  static void expect_as_joined(const Predictor& predictor, const Row& user, std::vector<Row> rows, unsigned shared) {
    Row context;
    std::vector<Row> candidates(rows.size());
    for (size_t field = 0; field < user.size(); ++field) {
      const bool is_shared = (shared >> field) % 2 != 0;
      if (is_shared) context.push_back(user[field]);
      for (size_t i = 0; i < rows.size(); ++i) {
        if (is_shared) rows[i][field] = user[field];
        if (!is_shared) candidates[i].push_back(rows[i][field]);
      }
    }
    SCOPED_TRACE("context " + std::to_string(shared) + " of " + predictor.describe());
    const auto are_near = [](const std::vector<double>& to) {
      return testing::Pointwise(testing::DoubleNear(2e-5), to);
    };
    EXPECT_THAT(predictor.predict_candidates(context, candidates), are_near(predictor.predict_batch(rows)));
    if (predictor.outputs().size() == 1) return;
    const models::Outputs outputs = predictor.predict_outputs(context, candidates);
    for (const auto& [name, values] : predictor.predict_outputs(rows))
      EXPECT_THAT(outputs.at(name), are_near(values)) << name;
  }

  /// With a known user and a stranger, and every choice of columns.
  static void expect_shop_as_joined(const Predictor& predictor) {
    for (const Visit& user : {Visit{"3", "red", "4.5", "gift|sale"}, Visit{"99", "mauve", "", "rare"}}) {
      for (unsigned shared = 0; shared < 16; ++shared)
        expect_as_joined(predictor, user.row(), rows_of(new_visits()), shared);
    }
  }

  /// Has a tower for the user, attention to a list, numbers, a vector, and an output that mixes the rows of a request.
  static void define_towers(models::Network& net) {
    const Dense user = dense("tower", concat({net.embed("user", 4), net.vector("taste", 2)}, 1), 4, {Activation::TANH});
    const Dense color = net.embed("color", 4);
    const Ids last = last_ids(net.bags("tags"), 2, {.padding_id = io::kUnseen});
    const Dense tags = lookup(net.table("tags", 4), last, {.padding_id = io::kUnseen});
    const Dense heed = softmax(sum(tags * expand_dims(color, 1), 2), {.mask = not_equal(last, io::kUnseen)});
    const Dense all = concat({user, color, net.number("price"), sum(tags * expand_dims(heed, 2), 1), user * color}, 1);
    const Dense scaled = dropout(all, 0.1) * net.graph().parameter("gain", {all.shape()[1]}, init::normal(1));
    net.predict(dense("output", dense("hidden", scaled, 5, {Activation::RELU}), 1) +
                sum(slice(all, 1, -14, 7), 1, {true}));
    net.output("user_vector", user);
    net.output("pairs", sum(reshape(slice(all, 1, 1, 8), {Dim::batch(), 4, 2}), 2));
    net.output("same", equal(net.ids("user"), net.ids("color")));
    net.output("less_total", user - sum(user, 0) / 32);
  }

  static Row with_taste(const Visit& visit) {
    Row row = visit.row();
    row.emplace_back("taste",
                     std::vector{static_cast<float>(visit.color.size()) / 8, static_cast<float>(visit.weight)});
    return row;
  }

  static TrainOptions towers_training() {
    TrainOptions options = shop_training();
    std::string text = "bought,weight,user,color,price,tags,taste\n";
    for (const Visit& visit : shop_visits(200, 1)) {
      text += lines_of({visit});
      text.insert(text.size() - 1, ",0.5|" + std::to_string(visit.weight));
    }
    write_file("shop.csv", text);
    options.schema.columns = {};
    options.model = {};
    options.learning_rate = 0.05;
    options.network = define_towers;
    return options;
  }
};

TEST_F(Candidates, ScoreAsWholeRowsDoInEveryReadyMadeModel) {
  for (const TrainOptions& options : shop_trainings()) expect_shop_as_joined(trained(options));
  models::ModelFile("model").pack("packed");
  expect_shop_as_joined(Predictor::load("packed"));
}

TEST_F(Candidates, ScoreAsWholeRowsDoWithSeveralClassesAndLists) {
  TrainOptions options = shop_training(models::ModelType::DEEPFM);
  options.schema = {.label = "weight", .task = io::Task::MULTICLASS, .ignore = {"bought"}, .multi = {"color", "tags"}};
  expect_shop_as_joined(trained(options));
}

TEST_F(Candidates, ScoreAsWholeRowsDoWithKeysAndAfterADelta) {
  TrainOptions options = shop_training();
  options.schema.cross = options.stream = options.deltas = true;
  options.epochs = {};
  options.checkpoint_every = 3;
  models::train(options);
  std::filesystem::copy_file("model", "start");
  const Predictor predictor = Predictor::load("start");
  expect_shop_as_joined(predictor);
  const std::vector<double> before = predictor.predict_batch(rows_of(new_visits()));
  predictor.apply_delta("model.delta-1");
  EXPECT_NE(predictor.predict_batch(rows_of(new_visits())), before);
  expect_shop_as_joined(predictor);
}

TEST_F(Candidates, ScoreAsWholeRowsDoInANetworkWithMoreContextsThanAreKept) {
  TrainOptions options = towers_training();
  std::vector<Row> rows;
  for (const Visit& visit : new_visits()) rows.push_back(with_taste(visit));
  for (const bool is_keyed : {false, true}) {
    options.keyed = is_keyed;
    const Predictor predictor = trained(options);
    for (unsigned shared = 1; shared < 32; ++shared) {
      const Row user = with_taste({"3", "red", "4.5", "gift|sale", 0, 2});
      expect_as_joined(Predictor::load("model"), user, rows, shared);
      expect_as_joined(predictor, user, rows, shared);
    }
  }
}

TEST_F(Candidates, TheUsersTowerAndItsShareOfALayerAreLeftOutOfTheirStep) {
  TrainOptions options = towers_training();
  options.network = [](models::Network& net) {
    const Dense user = dense("tower", net.embed("user", 4), 6, {Activation::RELU});
    net.predict(dense("output", dense("hidden", concat({user, net.embed("color", 3)}, 1), 5), 1));
  };
  models::train(options);
  const models::ModelFile file("model");
  const models::Model model = file.model();
  std::vector<char> in_context;
  for (const io::ColumnFeature& column : detail::DatasetAccess::data(file.schema())->columns)
    in_context.push_back(column.name == "user" ? 1 : 0);
  const models::ContextSplit split(model, file.schema(), std::vector<Value>{model.outputs[0].value}, in_context);
  ASSERT_EQ(split.passed.size(), 1);
  EXPECT_EQ(split.passed[0].shape(), (Shape{1, 5}));
  ASSERT_EQ(split.parts[models::ContextSplit::CANDIDATES].inputs.size(), 1);
  EXPECT_EQ(split.parts[models::ContextSplit::CANDIDATES].inputs[0].feed.name(), "embed/color/id");
}

TEST_F(Candidates, MayBeNoneOrTakeSeveralSteps) {
  TrainOptions options = shop_training();
  // A step then takes 30 rows.
  options.dim = 256;
  options.learning_rate = 0.01;
  const Predictor predictor = trained(options);
  EXPECT_THAT(predictor.predict_candidates({{"user", 3}}, {}), ElementsAre());
  for (const size_t count : {1, 28, 29, 100})
    expect_as_joined(predictor, new_visits()[0].row(), rows_of(shop_visits(count, 4)), 0b1001);
}

TEST_F(Candidates, ShareFeaturesOfLibsvm) {
  write_file("rows.svm", "1 1:1 3:2\n0 2:1 4:1\n1 1:2 4:1\n0 2:2 3:1\n");
  const Predictor predictor = trained({.data = {"rows.svm"}, .model = models::ModelType::FM, .out = "model"});
  const std::vector<Row> items{{{"3", 1}}, {}, {{"4", 2}, {"9", 1}}};
  const std::vector<Row> rows{
      {{"1", 2}, {"2", 1}, {"3", 1}}, {{"1", 2}, {"2", 1}}, {{"1", 2}, {"2", 1}, {"4", 2}, {"9", 1}}};
  EXPECT_EQ(predictor.predict_candidates({{"1", 2}, {"2", 1}}, items), predictor.predict_batch(rows));
  EXPECT_ERROR(predictor.predict_candidates({{"04", 2}}, items),
               "request:3: index 4 is in both the context and the candidate");
  EXPECT_ERROR(predictor.predict_candidates({{"x", 2}}, items), "context: \"x\" is not an index");
}

TEST_F(Candidates, AreTheItemsOfARanking) {
  write_file("loans.csv", loans(300, 1));
  const Predictor predictor = trained({.data = {"loans.csv"},
                                       .schema = {.task = io::Task::RANKING},
                                       .dim = 4,
                                       .epochs = 1,
                                       .out = "model",
                                       .user = "reader",
                                       .item = "book"});
  const std::vector<Row> rows{
      {{"reader", "r1"}, {"book", 5}}, {{"reader", "r2"}, {"book", 6}}, {{"reader", "new"}, {"book", 7}}};
  for (const unsigned shared : {1, 2, 3}) expect_as_joined(predictor, rows[1], rows, shared);
}

TEST_F(Candidates, ErrorsNameTheColumnAndTheContextOrTheCandidate) {
  const Predictor predictor = trained(shop_training());
  const Row item{{"color", "red"}, {"tags", ""}};
  const auto ask = [&](const Row& context, const Row& second) {
    return predictor.predict_candidates(context, std::vector{item, second});
  };
  const Row user{{"user", 3}, {"price", 1.5}};
  const std::vector<double> expected = ask(user, item);
  EXPECT_ERROR(ask(user, {{"color", "red"}, {"tags", ""}, {"user", 3}}),
               "request:2: column \"user\" is in both the context and the candidate");
  EXPECT_ERROR(ask({{"USER", 3}, {"price", 1}}, {{"color", "red"}, {"tags", ""}, {"user", 3}}),
               "request:2: column \"user\" is in both");
  EXPECT_ERROR(ask(user, {{"color", "red"}, {"tag", ""}}),
               "request:2: there is no column \"tags\"; the context and the candidate have");
  EXPECT_ERROR(ask({{"user", 3}, {"price", 1}, {"user", 4}}, item), "context: column \"user\" is given twice");
  EXPECT_ERROR(ask({{"user", 3}, {"price", "cheap"}}, item), "context: column \"price\": \"cheap\"");
  EXPECT_ERROR(ask({{"user", 3}, {"price", "1,234"}}, item), "context: column \"price\": \"1,234\" may have");
  EXPECT_ERROR(ask({{"user", 1e17}, {"price", 1}}, item), "context: column \"user\"");
  EXPECT_EQ(ask({{"Price", "1.5"}, {"other", 1}, {"user", "3"}}, {{"tags", ""}, {"color", "red"}}), expected);
  EXPECT_ERROR(predictor.predict(item), "there is no column \"user\"; the row has");
}

TEST_F(Candidates, AValueOfTheContextIsCountedOnce) {
  for (const bool is_keyed : {false, true}) {
    TrainOptions options = shop_training();
    options.keyed = is_keyed;
    const Predictor predictor = trained(options);
    std::vector<Row> items(20, {{"color", "red"}, {"price", 2.5}});
    items[7] = {{"color", "mauve"}, {"price", 2.5}};
    predictor.predict_candidates({{"user", 99}, {"tags", "new|rare"}}, items);
    predictor.predict(Visit{"3", "red", "2.5", "new"}.row());
    std::vector<std::string> counts;
    for (const io::UnknownValues& column : predictor.take_unknown_values())
      counts.push_back(column.column + ' ' + std::to_string(column.unknown) + '/' + std::to_string(column.values));
    EXPECT_THAT(counts, testing::UnorderedElementsAre("user 1/2", "color 1/21", "price 0/21", "tags 1/3"));
  }
}

TEST_F(Candidates, ThreadsMayBringNewContextsWhileOthersPredict) {
  const Predictor predictor = trained(shop_training(models::ModelType::DEEPFM));
  std::vector<std::future<void>> callers;
  for (unsigned first = 0; first < 4; ++first) {
    callers.push_back(std::async(std::launch::async, [&, first] {
      for (unsigned i = 0; i < 16; ++i)
        expect_as_joined(predictor, new_visits()[first].row(), rows_of(shop_visits(5, i)), (i + first / 2 * 5) % 16);
    }));
  }
  for (std::future<void>& caller : callers) caller.get();
}

}  // namespace
}  // namespace lacuna::test

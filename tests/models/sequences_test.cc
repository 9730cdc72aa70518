// Columns of lists that a Network reads as sequences.
#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <random>

#include "tests/io/scratch.h"

namespace lacuna::test {
namespace {

class ListColumns : public InScratchFolder {
 protected:
  /// Gives each list's length, and the sum and the last of each thing along it.
  static void summary(models::Network& net) {
    const Bags seen = net.sequence("seen", {.last = 3});
    const Dense all = concat({net.numbers("stars", seen), net.ages("at", seen)}, 1);
    const Dense rows = concat({net.embed("seen", seen, 1), net.embed("shop", seen, 1)}, 1);
    net.output("length", to_floats(ragged::lengths(seen)));
    net.output("sums", ragged::sum(all));
    net.output("last", ragged::last(all));
    net.output("rows", ragged::last(rows));
    net.predict("y", dense("out", ragged::mean(rows * net.numbers("stars", seen)), 1) + net.embed("user", 1));
  }

  static models::TrainOptions options() {
    return {.data = {"log.csv"}, .epochs = 1, .threads = 1, .out = "model", .network = summary};
  }

  static models::Outputs outputs_for(const std::string& text, const std::string& model = "model") {
    write_file("new.csv", text);
    models::Outputs found;
    models::Predictor::load(model).predict_outputs({"new.csv"}, [&](const models::Outputs& some) { found = some; });
    return found;
  }

  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("log.csv", "y,user,seen,stars,at,shop\n1,ann,a|b,5|1,10|20,x|y\n0,bo,b|c|a,2|3|4,1|2|3,y|y|x\n");
  }

  static constexpr const char* kNew =
      "user,seen,stars,at,shop\n"
      "ann,c|a|new|b,9|1.5||4,1700000000|1700000001|1700000003|1700000007,x|x|y|x\n"
      "bo,,,,\n"
      "bo,a||c,,2025-01-01|2025-01-02 00:00:30|,\n";
};

TEST_F(ListColumns, ParallelListsStayAlignedPastUnknownAndMissingItems) {
  for (const int kind : {0, 1, 2, 3}) {
    SCOPED_TRACE(kind);
    models::TrainOptions with = options();
    if (kind == 1) with.schema.hash_rows = 100;
    with.keyed = kind == 2;
    with.stream = kind == 3;
    if (with.stream) with.epochs.reset();
    std::vector<std::string> notes;
    models::train(with, {.on_message = [&](const models::Message& message) {
                    if (message.kind == models::Message::NOTE) notes.push_back(message.text);
                  }});
    EXPECT_THAT(notes, testing::Each(testing::Not(HasSubstr("stars"))));
    const models::Outputs outputs = outputs_for(kNew);
    EXPECT_THAT(outputs.at("length"), ElementsAre(3, 0, 3));
    // Times since 1970 that are seconds apart would all be one float.
    EXPECT_THAT(outputs.at("sums"), ElementsAre(5.5, 6 + 4, 0, 0, 0, 86'430));
    EXPECT_THAT(outputs.at("last"), ElementsAre(4, 0, 0, 0, 0, 0));
  }
}

TEST_F(ListColumns, EachItemReadsItsValuesRow) {
  models::train(options());
  const auto row_of = [](const std::string& column, const std::string& value) -> double {
    const models::ModelFile file("model");
    const auto table = file.model().find<Table>("embed/" + column + "/table_1");
    const models::Embeddings rows(file, {.column = column});
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (rows.key(i).value == value) return rows.read(i, 1)[0];
    }
    return file.read_row_range(table, 0, 1).values[0];
  };
  EXPECT_THAT(outputs_for(kNew).at("rows"), ElementsAre(row_of("seen", "b"), row_of("shop", "x"), 0, 0,
                                                        row_of("seen", "c"), row_of("shop", "a stranger")));
  const std::string as_json = "user;seen;stars;at;shop\nann;[c|a|new|b];[9|1.5||4];[0|1|3|7];['x'|'x'|'y'|'x']\n";
  EXPECT_EQ(outputs_for(as_json).at("y")[0], outputs_for(kNew).at("y")[0]);
}

TEST_F(ListColumns, AContextMayHoldTheLists) {
  const auto define = [](models::Network& net) {
    const Bags seen = net.sequence("seen");
    const Dense rows = net.embed("seen", seen, 2) * net.numbers("stars", seen) + net.embed("shop", seen, 2);
    net.predict("y", dense("out", nn::target_attention("attention", net.embed("user", 2), rows), 1));
  };
  models::TrainOptions with = options();
  with.network = define;
  models::train(with);
  const auto predictor = models::Predictor::load("model");
  const models::Row lists{{"seen", "a|b|c"}, {"stars", "50|-10|20"}, {"shop", "x|y|y"}};
  std::vector<models::Row> users{{{"user", "ann"}}, {{"user", "bo"}}}, whole = users;
  for (models::Row& row : whole) row.insert(row.end(), lists.begin(), lists.end());
  EXPECT_THAT(predictor.predict_candidates(lists, users),
              testing::Pointwise(testing::DoubleNear(1e-6), predictor.predict_batch(whole)));
  users[0].push_back(lists[1]);
  EXPECT_ERROR(predictor.predict_candidates({lists[0], lists[2]}, std::span(users).first(1)), "give both or neither");
}

TEST_F(ListColumns, IdsOfAContextAndOfCandidatesMayBeJoined) {
  write_file("log.csv", "y,user,item\n1,ann,a\n0,bo,b\n");
  models::TrainOptions with = options();
  with.network = [](models::Network& net) {
    const Table table = net.graph().table("joined", 20, 1, init::normal(1));
    const Ids both = concat({expand_dims(net.ids("user"), 1), expand_dims(net.ids("item"), 1)}, 1);
    const Ids steps = positions(net.graph().constant({2}, {0, 0}), 0);
    net.predict("y", sum(lookup(table, both) + lookup(table, slice(net.joint_ids(), 1, 0, 2) + steps + 1), 1));
  };
  models::train(with);
  const auto predictor = models::Predictor::load("model");
  EXPECT_NEAR(predictor.predict_candidates({{"user", "bo"}}, std::vector<models::Row>{{{"item", "a"}}})[0],
              predictor.predict({{"user", "bo"}, {"item", "a"}}), 1e-6);
}

TEST_F(ListColumns, TheOrderOfASequenceIsLearnt) {
  std::mt19937 random(1);
  std::string text = "y,seen\n";
  for (int row = 0; row < 2'000; ++row) {
    const bool is_rising = random() % 2 == 0;
    text += fmt::format("{:d},{}{}\n", is_rising, random() % 2 == 0 ? "c|" : "", is_rising ? "a|b" : "b|a");
  }
  write_file("log.csv", text);
  const auto define = [](models::Network& net) {
    const Bags seen = net.sequence("seen");
    net.predict("y", dense("out", ragged::last(nn::gru("gru", net.embed("seen", seen, 4), 4)), 1));
  };
  EXPECT_GT(models::train({.data = {"log.csv"}, .epochs = 5, .network = define}).train.value().auc, 0.99);
}

TEST_F(ListColumns, ListsThatDoNotFitAreRefusedByLineAndName) {
  models::train(options());
  const std::string head = "user,seen,stars,at,shop\nann,a,1,1,x\n";
  EXPECT_ERROR(outputs_for(head + "ann,a|b,1,1|2,x|y\n"),
               "new.csv:3: column \"stars\" has 1 item, but it is parallel to column \"seen\", which has 2");
  EXPECT_ERROR(outputs_for(head + "ann,,,,x\n"), "column \"shop\" has 1 item");
  EXPECT_ERROR(outputs_for(head + "ann,a,good,1,x\n"), "new.csv:3: column \"stars\": \"good\" is not a finite number");
  EXPECT_ERROR(outputs_for(head + "ann,a|b,1|1,2024-01-01|86400,x|x\n"), "mixes dates and numbers");
  EXPECT_ERROR(outputs_for(head + "ann,a,1,03/04/2025,x\n"), "a date with its year first");

  const auto build = [](const models::Definition& define) {
    models::TrainOptions with = options();
    with.network = define;
    models::train(with);
  };
  EXPECT_ERROR(build([](models::Network& net) { net.numbers("stars", net.bags("seen")); }),
               "come from Network::sequence");
  EXPECT_ERROR(build([](models::Network& net) { net.sequence("seen", {.last = 0}); }), "sequences_test.cc");
  EXPECT_ERROR(build([](models::Network& net) {
                 net.numbers("at", net.sequence("seen"));
                 net.ages("at", net.sequence("seen"));
               }),
               "in another way already");
}

// The fixture is never made again. It is this file's `summary`, trained on the two rows of `SetUp`.
TEST_F(ListColumns, AStoredSampleOpens) {
  const models::Outputs outputs = outputs_for(kNew, LACUNA_MODEL_FIXTURES "/sequences.safetensors");
  EXPECT_THAT(outputs.at("sums"), ElementsAre(5.5, 10, 0, 0, 0, 86'430));
}

}  // namespace
}  // namespace lacuna::test

#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>

#include <cmath>
#include <map>
#include <numeric>

#include "models/ranking/candidate_sampler.h"
#include "tests/models/library.h"

namespace lacuna::test {
namespace {

using models::Predictor;
using models::Recommendation;
using testing::Contains;
using testing::Each;

class Ranking : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("loans.csv", loans(320, 1));
  }

  void add_features() {
    write_file("books.csv", book_features(0, kBooks + kShelves));
    write_file("readers.csv", reader_features(0, kReaders + 1));
    options_.item_features = {"books.csv"};
    options_.user_features = {"readers.csv"};
    options_.schema.multi = {"tags"};
  }

  Predictor train() {
    report_ = models::train(options_, {.on_message = [&](const auto& message) { messages_.push_back(message.text); }});
    return Predictor::load("model");
  }

  static Ints shelves_of(const std::vector<Recommendation>& books) {
    Ints shelves;
    for (const Recommendation& book : books) shelves.push_back(std::stoi(book.item) % kShelves);
    return shelves;
  }

  models::TrainOptions options_{.data = {"loans.csv"},
                                .schema = {.task = io::Task::RANKING},
                                .dim = 8,
                                .epochs = 10,
                                .threads = 1,
                                .out = "model",
                                .user = "reader",
                                .item = "book"};
  models::Report report_;
  std::vector<std::string> messages_;
};

TEST_F(Ranking, RecommendsAReadersOwnShelfAndFindsABooksNeighbours) {
  const Predictor predictor = train();
  for (int shelf = 0; shelf < kShelves; ++shelf) {
    EXPECT_EQ(shelves_of(predictor.recommend('r' + std::to_string(shelf), {.top = 5})), Ints(5, shelf));
    const std::vector<Recommendation> similar = predictor.similar_items(std::to_string(shelf) + ".0", {.top = 5});
    EXPECT_EQ(shelves_of(similar), Ints(5, shelf));
    for (const Recommendation& book : similar) EXPECT_NE(book.item, std::to_string(shelf));
  }
  EXPECT_ERROR(predictor.similar_items("999"), "item \"999\" is not in the model");
  EXPECT_ERROR(predictor.recommend("r0", {.top = 0}), "must be at least 1");
}

TEST_F(Ranking, AScoreIsTheDotProductOfTheRowsThatTheFormatNames) {
  add_features();
  const Predictor predictor = train();
  const models::ModelFile& file = predictor.file();
  const io::Schema& schema = file.schema();
  const models::Model model(file.spec(), schema);
  const auto sum_of = [&](const std::map<int64_t, double>& rows) {
    std::vector<double> sum(8);
    for (const auto& [row, weight] : rows) {
      for (size_t i = 0; row != io::kUnseen && i < sum.size(); ++i)
        sum[i] += weight * file.read_row_range(model.find<Table>("factors"), row, 1).values[i];
    }
    return sum;
  };
  // Book 3 has two tags. Its file gives four features: the title, the tags, and the pages' value and bucket.
  const std::vector<double> book = sum_of({{schema.row("book", "3"), 1},
                                           {schema.row("item.tags", "shelf3"), 0.25},
                                           {schema.row("item.tags", "worn"), 0.25},
                                           {schema.row("item.pages", "103"), 0.5},
                                           {schema.bucket_row("item.pages", "103"), 0.5}});
  const std::vector<double> reader = sum_of({{schema.row("reader", "r7"), 1}, {schema.row("user.club", "club3"), 1}});
  const std::vector<float> bias = file.read(model.find<Parameter>("bias")).values;
  const double of_anyone = std::inner_product(book.begin(), book.end(), bias.begin(), 0.0);
  const double score = std::inner_product(book.begin(), book.end(), reader.begin(), of_anyone);

  EXPECT_NEAR(predictor.predict({{"reader", "r7"}, {"book", 3}}), score, 1e-5);
  EXPECT_NEAR(predictor.predict({{"reader", "stranger"}, {"book", 3}}), of_anyone, 1e-5);
  EXPECT_EQ(predictor.predict({{"reader", "r7"}, {"book", "absent"}}), -INFINITY);
  const std::vector<Recommendation> all = predictor.recommend("r7", {.top = 1000});
  EXPECT_EQ(all.size(), kBooks + kShelves);
  EXPECT_TRUE(std::ranges::is_sorted(all, std::greater(), &Recommendation::score));
  EXPECT_NEAR(std::ranges::find(all, "3", &Recommendation::item)->score, score, 1e-5);
  const std::vector<float> user = predictor.user_vector("r7"), item = predictor.item_vector("3");
  EXPECT_NEAR(std::inner_product(user.begin(), user.end(), item.begin(), 0.0), score, 1e-5);

  const std::vector<Recommendation> rest = predictor.recommend("r7", {.top = 2, .exclude = {all[0].item, "absent"}});
  EXPECT_THAT((std::vector{rest.at(0).item, rest.at(1).item}), ElementsAre(all[1].item, all[2].item));
  const std::vector<Recommendation> few =
      predictor.recommend("r7", {.exclude = {all[5].item}, .among = {all[9].item, "absent", all[5].item, all[7].item}});
  ASSERT_EQ(few.size(), 2);
  EXPECT_THAT((std::vector{few[0].item, few[1].item}), ElementsAre(all[7].item, all[9].item));
}

TEST_F(Ranking, FeaturesPlaceReadersAndBooksThatTheLogLacks) {
  add_features();
  options_.schema.columns = {"tags", "club"};
  train();
  write_file("new_books.csv", book_features(100, 100 + kShelves));
  write_file("new_readers.csv", reader_features(102, 103));
  const Predictor predictor = Predictor::load("model", {{"new_readers.csv"}, {"new_books.csv"}});
  EXPECT_EQ(shelves_of(predictor.recommend('r' + std::to_string(kReaders), {.top = 5})), Ints(5, 0));
  EXPECT_EQ(shelves_of(predictor.recommend("r102", {.top = 5})), Ints(5, 2));
  for (const int first : {kBooks, 100}) {
    for (int shelf = 0; shelf < kShelves; ++shelf) {
      std::vector<double> scores;
      for (int book = first; book < first + kShelves; ++book)
        scores.push_back(predictor.predict({{"reader", 'r' + std::to_string(shelf)}, {"book", book}}));
      EXPECT_EQ(std::ranges::max_element(scores) - scores.begin(), shelf) << first;
    }
  }
}

TEST_F(Ranking, ScoresFollowTheirDefinitions) {
  // The items' numbers of users are a: 3, b: 2, c: 1 and d: 1. Two rows of one pair count once.
  write_file("loans.csv", "reader,book,w\nx,a,1\ny,a,1\nz,a,1\ny,b,1\nz,b,1\nz,c,1\nz,c,1\nz,c,1\ny,d,1\n");
  write_file("test.csv", "reader,book,w\nx,c,1\nx,c,1\nx,new,1\nx,a,1\nx,b,0\ny,c,1\nstranger,a,1\n,a,1\n");
  options_.schema.weight = "w";
  options_.test = {"test.csv"};
  const Predictor predictor = train();
  const auto discount = [](double rank) { return 1 / std::log2(rank + 1); };
  const std::vector<Recommendation> for_x = predictor.recommend("x", {.exclude = {"a"}});
  const auto rank = static_cast<double>(std::ranges::find(for_x, "c", &Recommendation::item) - for_x.begin() + 1);
  const double ideal = discount(1) + discount(2) + discount(3);
  for (const models::Scores& scores :
       {*report_.test, predictor.evaluate({"test.csv"}, {}, {.exclude = {"loans.csv"}})}) {
    EXPECT_EQ(scores.examples, 5);
    EXPECT_EQ(scores.ranking->users, 2);
    EXPECT_DOUBLE_EQ(scores.ranking->recall_at_10, (1.0 / 3 + 1) / 2);
    EXPECT_DOUBLE_EQ(scores.ranking->ndcg_at_10, (discount(rank) / ideal + 1) / 2);
    EXPECT_DOUBLE_EQ(scores.ranking->popularity_ndcg_at_10, (discount(2) / ideal + 1) / 2);
  }
  for (const char* note : {"1 row whose user is not in the model", "1 row whose item is not in the model",
                           "1 row whose item the user already has", "left out 1 id as empty"})
    EXPECT_THAT(messages_, Contains(HasSubstr(note)));
}

TEST_F(Ranking, WeightsSayHowMuchEachRowCounts) {
  std::string log = "reader,book,plays\n";
  for (int reader = 0; reader < kReaders; ++reader) {
    for (const char* const rest : {",never,0\n", ",seldom,1\n", ",often,9\n"}) log += std::to_string(reader) + rest;
  }
  write_file("loans.csv", log);
  options_.schema.weight = "plays";
  options_.l2 = 0;
  const std::vector<Recommendation> best = train().recommend("someone else");
  EXPECT_THAT((std::vector{best.at(0).item, best.at(1).item, best.at(2).item}),
              ElementsAre("often", "seldom", "never"));
}

TEST_F(Ranking, ATrialChoosesTheEpochsAndAStoppedRunResumesToTheSameBytes) {
  add_features();
  options_.epochs.reset();
  train();
  EXPECT_GT(report_.held_out->ranking->ndcg_at_10, 2 * report_.held_out->ranking->popularity_ndcg_at_10);
  const std::string whole = read_file("model");
  int steps = 0;
  const auto stop = [&] { return ++steps == 40 ? std::optional<std::string>("a test") : std::nullopt; };
  options_.out = "stopped";
  EXPECT_THROW(models::train(options_, {.stop_reason = stop}), models::RunError);
  models::train({.data = {"loans.csv"}, .threads = 3, .out = "stopped", .resume = "stopped"});
  EXPECT_TRUE(read_file("stopped") == whole);
}

TEST_F(Ranking, ResumingWithANewLogKeepsTheFeaturesAndAddsMembers) {
  add_features();
  const std::vector<float> before = train().item_vector("1");
  write_file("later.csv", "reader,book\nnewcomer,200\nnewcomer,204\n");
  write_file("more.csv", book_features(200, 205));
  models::train({.data = {"later.csv"},
                 .learning_rate = 1e-30,
                 .out = "model",
                 .resume = "model",
                 .item_features = {"more.csv"}});
  const Predictor predictor = Predictor::load("model");
  EXPECT_EQ(predictor.item_vector("1"), before);
  EXPECT_THAT(shelves_of(predictor.similar_items("201", {.top = 5})), Each(1));
  EXPECT_NE(predictor.schema().row("reader", "newcomer"), io::kUnseen);
}

TEST_F(Ranking, OnePairsManyRepeatsDoNotDrownTheRest) {
  std::string log = loans(320, 1);
  for (int repeat = 0; repeat < 3000; ++repeat) log += "0,1,r0\n";
  write_file("loans.csv", log);
  const Predictor predictor = train();
  EXPECT_EQ(shelves_of(predictor.recommend("r0", {.top = 3, .exclude = {"1"}})), Ints(3, 0));
  EXPECT_EQ(shelves_of(predictor.recommend("r4", {.top = 3})), Ints(3, 0));
}

TEST_F(Ranking, SmallLogsDayAfterDayDoNotMakeItForgetTheFirst) {
  write_file("test.csv", loans(400, 99));
  options_.epochs = 15;
  const auto score = [] {
    return *Predictor::load("model").evaluate({"test.csv"}, {}, {.exclude = {"loans.csv"}}).ranking;
  };
  train();
  const models::RankingScores before = score();
  for (unsigned day = 2; day < 10; ++day) {
    write_file("day.csv", loans(10, day));
    models::train({.data = {"day.csv"}, .out = "model", .resume = "model"});
  }
  EXPECT_GT(before.ndcg_at_10, 2 * before.popularity_ndcg_at_10);
  EXPECT_GT(score().ndcg_at_10, 0.97 * before.ndcg_at_10);
}

TEST_F(Ranking, FilesOfFeaturesThatCannotBeRightAreRefused) {
  options_.item_features = {"books.csv"};
  write_file("books.csv", "book,tag\n1,a\n2,a\n3,b\n1,b\n");
  EXPECT_ERROR(train(), "books.csv: item \"1\" has two rows that differ");
  write_file("books.csv", "book,tag\nb1,a\nb2,a\n");
  EXPECT_ERROR(train(), "books.csv: there is no row for 48 of the log's 48 items");
  write_file("books.csv", "book,tag\n1,a\n2,a\n1,a\n");
  options_.schema.multi = {"day"};
  EXPECT_ERROR(train(), "has a column \"day\"");
  options_.schema.multi = {};
  train();
  EXPECT_THAT(messages_, Contains(HasSubstr("no row for 46 of the log's 48 items")));
  EXPECT_ERROR(Predictor::load("model", {.users = {"books.csv"}}), "trained without {.user_features}");
}

TEST_F(Ranking, AStoredModelGivesWhatItGaveWhenItWasSaved) {
  const Predictor predictor = Predictor::load(LACUNA_MODEL_FIXTURES "/ranking.safetensors");
  const std::vector<Recommendation> best = predictor.recommend("r1", {.top = 1});
  EXPECT_EQ(best.at(0).item, "9");
  EXPECT_NEAR(best.at(0).score, 0.1092651, 1e-5);
  models::train({.data = {"loans.csv"}, .out = "model", .resume = LACUNA_MODEL_FIXTURES "/ranking.safetensors"});
  EXPECT_EQ(shelves_of(Predictor::load("model").recommend("r1", {.top = 3})), Ints(3, 1));
}

TEST(CandidateSampler, AnItemIsACandidateAsOftenAsItsCorrectionSays) {
  constexpr int kDraws = 1000;
  constexpr int kFromBatch = 20;
  Ints counts(2000, 1);
  counts[0] = 100;
  counts[1] = 9;
  counts[2] = 0;
  models::CandidateSampler sampler(counts, counts, 256);
  std::mt19937 random(1);
  std::discrete_distribution<int64_t> row(counts.begin(), counts.end());
  std::vector<double> times(counts.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    Ints batch(kFromBatch);
    std::ranges::generate(batch, [&] { return row(random); });
    for (const int64_t item : sampler.choose(batch, draw)) ++times.at(item);
  }
  for (const int item : {0, 1, 2, 3, 1999}) {
    const double chance = std::exp(sampler.correction(item, kFromBatch));
    EXPECT_NEAR(times[item], kDraws * chance, 4 * std::sqrt(kDraws * chance * (1 - chance))) << item;
  }
}

}  // namespace
}  // namespace lacuna::test

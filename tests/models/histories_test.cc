// Rankings that read histories, rankings of one's own, and visitors whom training never saw.
#include <fmt/format.h>
#include <lacuna/lacuna.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "models/ranking/histories.h"
#include "tests/models/library.h"

namespace lacuna::test {
namespace {

using models::Network;
using models::Predictor;

std::vector<std::string> items_in(const std::vector<models::Recommendation>& found) {
  std::vector<std::string> items;
  for (const models::Recommendation& one : found) items.push_back(one.item);
  return items;
}

class NextItem : public InScratchFolder {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("walks.csv", walks(0, 240));
  }

  Predictor train() {
    messages_.clear();
    report_ = models::train(options_, {.on_message = [&](const auto& message) { messages_ += message.text + '\n'; }});
    return Predictor::load("model");
  }

  void use(const models::Definition& define) {
    options_.model.reset();
    options_.dim.reset();
    options_.network = define;
  }

  /// The number of books that a visitor gets right after the two books before each.
  static int right_guesses(const Predictor& predictor, int first = 0, int end = kBooks) {
    int right = 0;
    for (int book = first; book < end; ++book) {
      const auto name = [&](int step) { return std::to_string(first + (book - first + step) % (end - first)); };
      right += predictor.recommend("", {.top = 1, .history = {name(0), name(1)}})[0].item == name(2) ? 1 : 0;
    }
    return right;
  }

  models::TrainOptions options_{.data = {"walks.csv"},
                                .schema = {.task = io::Task::RANKING},
                                .model = models::ModelType::SASREC,
                                .dim = 16,
                                .learning_rate = 0.01,
                                .epochs = 20,
                                .threads = 1,
                                .out = "model",
                                .user = "reader",
                                .item = "book",
                                .table_learning_rate = 0.01,
                                .time = "day"};
  models::Report report_;
  std::string messages_;
};

TEST_F(NextItem, SasrecLearnsTheOrderOfTimeAndKeepsEachUsersItems) {
  std::string later = "reader,book\n";
  for (int reader = 0; reader < 240; ++reader)
    later += fmt::format("r{},{}\n", reader, (reader + walk_length(reader)) % kBooks);
  write_file("later.csv", later);
  options_.test = {"later.csv"};
  const Predictor predictor = train();
  EXPECT_GE(right_guesses(predictor), kBooks - 2);
  EXPECT_GT(report_.test.value().ranking.value().ndcg_at_10, 0.95);
  EXPECT_EQ(predictor.evaluate({"later.csv"}).ranking.value().ndcg_at_100,
            report_.test.value().ranking.value().ndcg_at_100);
  // Reader 5 has the books 5 to 8.
  const std::vector<std::string> all = items_in(predictor.recommend("r5", {.top = 100}));
  EXPECT_EQ(all.size(), kBooks - 4);
  EXPECT_EQ(all, items_in(predictor.recommend("anyone", {.top = 100, .history = {"5", "6.0", "nothing", "7", "8"}})));
  EXPECT_ERROR(predictor.recommend("", {.history = {"nothing"}}), "no item of the history is in the model");
}

TEST_F(NextItem, TheTrialDoesNotLearnFromTheLastItems) {
  // Each reader ends with a book of its own, so a model that has not seen those has no reason to rank them.
  std::string text = walks(0, 60);
  for (int reader = 0; reader < 60; ++reader) text += fmt::format("99,own{},r{}\n", reader, reader);
  write_file("walks.csv", text);
  options_.epochs.reset();
  options_.patience = 2;
  train();
  EXPECT_THAT(messages_, HasSubstr("holding out each user's last item"));
  EXPECT_EQ(report_.held_out.value().examples, 60);
  EXPECT_LT(report_.held_out.value().ranking.value().recall_at_10, 0.2);
}

TEST_F(NextItem, OwnItemsAreRankedIfUsersComeBackToThem) {
  std::string text = "day,book,reader\n";
  for (int row = 0; row < 600; ++row) text += fmt::format("{},{},r{}\n", row, row % 60 % 8, row % 60);
  write_file("walks.csv", text);
  EXPECT_EQ(train().recommend("r3")[0].item, "3");
  EXPECT_THAT(messages_, HasSubstr("their own items are ranked too"));
}

TEST_F(NextItem, AStrangerGetsWhatIsPopular) {
  std::string text = walks(0, 240);
  for (int reader = 0; reader < 240; ++reader) text += fmt::format("{}.5,hit,r{}\n", reader % 3, reader);
  write_file("walks.csv", text);
  options_.epochs = 5;
  EXPECT_EQ(train().recommend("stranger")[0].item, "hit");
}

TEST_F(NextItem, AFileOfHistoriesIsReadByItsTimesOrElseInItsOrder) {
  const std::vector<float> wanted = [&] {
    options_.epochs = 1;
    return train().user_vector("r5");
  }();
  const auto vector_from = [](const std::string& text, const std::string& user) {
    write_file("visits.csv", text);
    return Predictor::load("model", {.histories = {"visits.csv"}}).user_vector(user);
  };
  const auto is_wanted = testing::Pointwise(testing::FloatNear(1e-5), wanted);
  EXPECT_THAT(vector_from("book\n5\n6\n7\n8\n", ""), is_wanted);
  EXPECT_THAT(vector_from("Day;Book\n2025-03-04;8\n2025-03-01;5\n;9\n2025-03-02;6\n2025-03-02;7\n", ""), is_wanted);
  EXPECT_THAT(vector_from("reader,note,book\nr9,a,5\nr9,b,6\nnew,c,1\nr9,d,7\nr9,e,8\n", "r9"), is_wanted);
  EXPECT_THAT(vector_from("reader,book\nr4,1\nr6,2\n", "r5"), is_wanted);
  EXPECT_THAT(vector_from("book,day\n8,2\n7,2\n6,1\n5,1\n", ""), is_wanted);
  EXPECT_ERROR(vector_from("book\n5\n", "r5"), "so it is nobody's");
  EXPECT_ERROR(vector_from("customer,book\nann,5\nbo,6\n", ""), "there is no column \"reader\"");
  EXPECT_ERROR(vector_from("book\nnothing\n", ""), "none of its items is in the model");
}

TEST_F(NextItem, HistoriesThatDifferInTheirColumnsAreRefused) {
  options_.epochs = 1;
  train();
  write_file("a.csv", "book\n5\n");
  for (const std::string column : {"Reader", "day"}) {
    write_file("b.csv", "book," + column + "\n6,1\n");
    EXPECT_ERROR(Predictor::load("model", {.histories = {"a.csv", "b.csv"}}), "give it to all the files or to none");
    EXPECT_ERROR(Predictor::load("model", {.histories = {"b.csv", "a.csv"}}), "there is no column");
  }
}

TEST_F(NextItem, EachFileHasItsOwnDirectionAndElseThatOfTheEarlierLogs) {
  const auto has_history = [](const Predictor& predictor, const std::string& user,
                              const std::vector<std::string>& books) {
    const auto own = predictor.recommend(user), wanted = predictor.recommend("", {.history = books});
    return std::abs(own.at(0).score - wanted.at(0).score) < 1e-6;
  };
  // The month comes first. The last row of `new.csv` was added late.
  write_file("old.csv", "reader,book,day\nann,1,01/13/2025\nann,2,01/13/2025\nann,3,01/14/2025\n");
  std::string text = "reader,book,day\nann,6,01/16/2025\nann,5,01/16/2025\nann,4,01/15/2025\n";
  for (int day = 31; day > 10; --day) text += fmt::format("bo,{0},01/{0}/2025\n", day);
  write_file("new.csv", text + "bo,7,01/31/2025\n");
  options_.data = {"old.csv", "new.csv"};
  options_.epochs = 1;
  const Predictor first = train();
  EXPECT_TRUE(has_history(first, "ann", {"1", "2", "3", "4", "5", "6"}));
  EXPECT_FALSE(has_history(first, "ann", {"1", "2", "3", "4", "6", "5"}));
  EXPECT_THAT(messages_, HasSubstr("new.csv: the log has its latest rows first"));

  // One day shows neither a direction nor where its month is.
  write_file("day.csv", "reader,book,day\nann,12,02/01/2025\nann,11,02/01/2025\n");
  EXPECT_TRUE(has_history(Predictor::load("model", {.histories = {"day.csv"}}), "ann", {"11", "12"}));
  write_file("plain.csv", "reader,book\nann,12\nann,11\n");
  EXPECT_TRUE(has_history(Predictor::load("model", {.histories = {"plain.csv"}}), "ann", {"12", "11"}));
  options_ = {.data = {"day.csv"}, .epochs = 1, .threads = 1, .out = "model", .resume = "model"};
  EXPECT_TRUE(has_history(train(), "ann", {"1", "2", "3", "4", "5", "6", "11", "12"}));
}

TEST_F(NextItem, ANewLogAddsToTheHistoriesWithoutForgetting) {
  train();
  // New readers walk around twelve new books, and reader 5 goes on. Its book 8 is in both logs.
  write_file("more.csv", walks(240, 360, kBooks, 12) + "3,8,r5\n4,9,r5\n");
  options_ = {.data = {"more.csv"}, .threads = 1, .out = "model", .resume = "model"};
  const Predictor predictor = train();
  EXPECT_GE(right_guesses(predictor), kBooks - 4);
  EXPECT_GE(right_guesses(predictor, kBooks, kBooks + 12), 11);
  EXPECT_EQ(items_in(predictor.recommend("r5", {.top = 100})),
            items_in(predictor.recommend("", {.top = 100, .history = {"5", "6", "7", "8", "9"}})));
}

TEST_F(NextItem, TimesThatGiveNoOrderAreRefused) {
  options_.epochs = 1;
  write_file("walks.csv", "reader,book,day\nann,1,5\nann,2,5\nbo,1,6\n");
  EXPECT_ERROR(train(), "no user has two different times");
  write_file("walks.csv", "reader,book,day\nann,1,1700000000000\nann,2,1700000001000\nann,2,1700000001000\n");
  train();
  EXPECT_THAT(messages_, testing::Not(HasSubstr("come back")));
  options_ = {.data = {"more.csv"}, .out = "model", .resume = "model"};
  write_file("more.csv", "reader,book,day\nann,3,1700000002\n");
  EXPECT_ERROR(train(), "all its times come before the model's");
  write_file("more.csv", "reader,book,day\nann,3,2025-01-01\n");
  EXPECT_ERROR(train(), "far beyond the model's");
  write_file("more.csv", "reader,book,day\nnew,1,1700000002000\n");
  EXPECT_THAT(items_in(train().recommend("new")), ElementsAre("2"));
}

TEST_F(NextItem, AnInterruptedRunEndsWithTheSameBytes) {
  options_.epochs = 3;
  train();
  const std::string whole = read_file("model");
  options_.out = "stopped";
  int steps = 0;
  const auto stop = [&] { return ++steps > 45 ? std::optional<std::string>("a test") : std::nullopt; };
  EXPECT_THROW(models::train(options_, {.stop_reason = stop}), models::RunError);
  models::train({.data = options_.data, .threads = 2, .out = "stopped", .resume = "stopped"});
  EXPECT_EQ(read_file("stopped"), whole);
}

TEST_F(NextItem, ANetworkMayGiveOneVectorForAWholeHistory) {
  use([](Network& net) {
    const Dense books = net.embed("book", 16);
    const Dense seen = gather(books, ragged::ids(net.history({.last = 2})));
    net.rank(dense("out", ragged::last(nn::gru("gru", seen, 16)), 16), books);
  });
  EXPECT_GE(right_guesses(train()), kBooks - 2);
}

TEST_F(NextItem, AModelThatWouldCheatOrDoesNotFitIsRefused) {
  const auto with_queries = [&](const std::function<Dense(Dense, Bags)>& queries) {
    use([=](Network& net) {
      const Dense books = net.embed("book", 4);
      net.rank(queries(gather(books, ragged::ids(net.history())), net.history()), books);
    });
    train();
  };
  options_.epochs = 1;
  EXPECT_ERROR(with_queries([](const Dense& x, const Bags&) { return nn::self_attention("a", x); }),
               "reads later items");
  EXPECT_ERROR(with_queries([](const Dense& x, const Bags&) { return ragged::shift(x, -1); }), "histories_test.cc");
  EXPECT_ERROR(with_queries([](const Dense& x, const Bags& of) { return ragged::repeat(ragged::mean(x), of); }),
               "reads later items");
  EXPECT_ERROR(with_queries([](const Dense& x, const Bags&) { return dense("d", x, 5); }), "the items' width");
  EXPECT_ERROR(with_queries([](const Dense& x, const Bags&) { return x + mean(x, 0); }), "reads later items");
  EXPECT_ERROR(with_queries([](const Dense& x, const Bags& of) {
                 return lookup(x.graph().table("own", 99, 4, init::zeros()), of);
               }),
               "only rows of the values that are [items, width]");
  with_queries([](const Dense& x, const Bags& of) {
    return x * expand_dims(to_floats(ragged::repeat(ragged::lengths(of), of)), 1);
  });
  with_queries([](const Dense& x, const Bags&) { return ragged::cumsum(x) + ragged::shift(x, 1); });
  use([](Network& net) {
    net.rank(ragged::repeat(bag_lookup(net.embed("book", 4), net.history()), net.history()), net.embed("book", 4));
  });
  EXPECT_ERROR(train(), "reads later items");
  use([](Network& net) { net.rank(bag_lookup(net.embed("book", 4), net.history()), net.embed("book", 4)); });
  train();
  options_.time.clear();
  EXPECT_ERROR(train(), "needs {.time}");
  use([](Network& net) { net.predict(net.embed("reader", 1)); });
  EXPECT_ERROR(train(), "a ranking has no label");
  use([](Network& net) { net.ids("reader"); });
  EXPECT_ERROR(train(), "a ranking reads its columns with embed");
  use([](Network& net) { net.rank(net.embed("book", 2), net.embed("reader", 2)); });
  EXPECT_ERROR(train(), "must be [items, width]");
}

// The fixture is never made again. It is `--model sasrec --dim 4 --epochs 2` on `walks(0, 60)`. The vector is NumPy's,
// from its tensors and docs/file-formats.md.
TEST_F(NextItem, AStoredSampleOpensAndGoesOn) {
  const std::string path = LACUNA_MODEL_FIXTURES "/sasrec.safetensors";
  EXPECT_THAT(Predictor::load(path).user_vector("r5"),
              testing::Pointwise(testing::FloatNear(1e-5), Floats{-0.178704F, 0.457345F, -1.516639F, 1.254474F}));
  EXPECT_EQ(models::train({.data = {"walks.csv"}, .epochs = 1, .resume = path}).epochs, 1);
}

TEST(StoredHistories, MergeByTimeAndKeepOnlyTheLatestOfEarlierLogs) {
  using Events = std::vector<models::Histories::Event>;
  models::Histories histories;
  histories.merge(Events{{0, 7, 1}, {0, 8, 3}, {0, 8, 3}, {2, 9, 5}});
  EXPECT_THAT(histories.merge(Events{{0, 6, 2}, {0, 8, 3}, {1, 5, 0}}),
              ElementsAre(false, true, false, true, true, false));
  EXPECT_THAT(histories.items(), ElementsAre(7, 6, 8, 8, 5, 9));
  histories.merge(Events(models::Histories::kMostKept - 1, {0, 1, 9}));
  EXPECT_EQ(histories[0].size(), models::Histories::kMostKept);
  histories.forget({true, false, false});
  EXPECT_THAT(histories[2], ElementsAre(9));
  EXPECT_EQ(histories.items().size(), 2);
}

/// The parameter says whether the model is a Network.
// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest gives a fixture its parameter in this way.
class Visitors : public InScratchFolder, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    InScratchFolder::SetUp();
    write_file("loans.csv", loans(320, 1));
    write_file("books.csv", book_features(0, kBooks + kShelves));
    models::TrainOptions options{.data = {"loans.csv"},
                                 .schema = {.task = io::Task::RANKING, .multi = {"tags"}},
                                 .epochs = 20,
                                 .out = "model",
                                 .user = "reader",
                                 .item = "book",
                                 .item_features = {"books.csv"}};
    if (GetParam()) {
      options.network = [](Network& net) {
        const Dense books = concat({net.embed("book", 4), net.embed("item.tags", 4), net.embed("item.pages", 2)}, 1);
        net.rank(net.embed("reader", 8), dense("tower", books, 8));
      };
    }
    models::train(options);
  }

  static Ints shelves_in(const std::vector<models::Recommendation>& books) {
    Ints shelves;
    for (const models::Recommendation& book : books) shelves.push_back(std::stoi(book.item) % kShelves);
    return shelves;
  }
};

TEST_P(Visitors, GetTheOtherBooksOfTheirShelves) {
  const Predictor predictor = Predictor::load("model");
  for (int shelf = 0; shelf < kShelves; ++shelf) {
    EXPECT_EQ(shelves_in(predictor.recommend(fmt::format("r{}", shelf), {.top = 5})), Ints(5, shelf));
    const std::vector<std::string> history{std::to_string(shelf), std::to_string(shelf + kShelves)};
    // A history takes the place of what the model knows of a reader.
    const auto found = predictor.recommend("r1", {.top = 8, .history = history});
    EXPECT_EQ(shelves_in(found), Ints(8, shelf));
    EXPECT_THAT(items_in(found), testing::Each(testing::Not(testing::AnyOfArray(history))));
  }
}

TEST_P(Visitors, OfAFileGetWhatSingleRequestsGive) {
  std::string text = "reader,book\n";
  for (int visitor = 0; visitor < 300; ++visitor)
    text += fmt::format("v{0},{1}\nv{0},{2}\n", visitor, visitor % 47, visitor % 13);
  write_file("visits.csv", text);
  const Predictor plain = Predictor::load("model");
  int count = 0;
  const auto compare = [&](std::string_view id, std::span<const models::Recommendation> best) {
    EXPECT_EQ(id, fmt::format("v{}", count));
    const auto alone = plain.recommend("", {.history = {std::to_string(count % 47), std::to_string(count % 13)}});
    ASSERT_EQ(best.size(), alone.size());
    for (size_t i = 0; i < best.size(); ++i) EXPECT_NEAR(best[i].score, alone[i].score, 1e-4);
    ++count;
  };
  Predictor::load("model", {.histories = {"visits.csv"}}).recommend_each({.all = true}, compare, {.threads = 2});
  EXPECT_EQ(count, 300);
}

TEST_P(Visitors, OfUnknownItemsAreStrangers) {
  write_file("visits.csv", "reader,book\nr1,nothing\nr2,3\n");
  const Predictor predictor = Predictor::load("model", {.histories = {"visits.csv"}});
  EXPECT_EQ(predictor.user_vector("r1"), predictor.user_vector("stranger"));
  EXPECT_NE(predictor.user_vector("r3"), predictor.user_vector("stranger"));
}

TEST_P(Visitors, ExportedVectorsGiveTheScores) {
  const models::Embeddings readers("model", {.column = "reader"}), books("model", {.column = "book"});
  const std::vector<float> reader = readers.read(3, 1), book = books.read(5, 1);
  ASSERT_EQ(reader.size(), book.size());
  EXPECT_NEAR(Predictor::load("model").predict({{"reader", readers.key(3).value}, {"book", books.key(5).value}}),
              std::inner_product(reader.begin(), reader.end(), book.begin(), 0.0), 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Of, Visitors, testing::Bool());

}  // namespace
}  // namespace lacuna::test

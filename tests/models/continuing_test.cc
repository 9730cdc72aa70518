// Going on by running the same options again, and starting quickly from cached rows.
#include <fmt/ranges.h>
#include <lacuna/models/training.h>

#include "io/checkpoint/archive.h"
#include "io/checkpoint/delta_names.h"
#include "io/file.h"
#include "models/run/input_names.h"
#include "tests/models/library.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

class Continuing : public InScratchFolder {
 protected:
  using Options = models::TrainOptions;

  /// Returns false if the run was stopped, which it is when it asks for the time after `asks` others.
  static bool runs_to_end(const Options& options, int asks) try {
    models::train(options,
                  {.stop_reason = [&] { return asks-- > 0 ? std::nullopt : std::optional<std::string>("a test"); }});
    return true;
  } catch (const models::StoppedError&) {
    return false;
  }
  static std::string messages_of(const Options& options) {
    std::string all;
    models::train(options, {.on_message = [&](const models::Message& message) { all += message.text + '\n'; }});
    return all;
  }

  /// Every kind of run, by name.
  static std::map<std::string, Options> runs() {
    const Options plain = shop_training();
    write_file("long.csv", kShopHeader + lines_of(shop_visits(1200, 2)));
    write_file("loans.csv", loans(400, 1));
    write_file("walks.csv", walks(0, kReaders));
    write_file("books.csv", book_features(0, kBooks));
    std::map<std::string, Options> all;
    for (const char* const name : {"epochs", "trial", "validation", "keyed", "stream", "hashed"}) all[name] = plain;
    all["trial"].epochs = all["validation"].epochs = all["stream"].epochs = std::nullopt;
    all["trial"].data = all["validation"].validation = all["epochs"].test = {"long.csv"};
    all["trial"].plateau_factor = 0.5;
    all["keyed"].keyed = all["stream"].stream = all["hashed"].schema.cross = true;
    all["hashed"].schema.hash_rows = 20'000;
    all["hashed"].checkpoint_every = 2;
    all["ranking"] = {.data = {"loans.csv"},
                      .schema = {.task = io::Task::RANKING},
                      .epochs = 2,
                      .out = "model",
                      .user = "reader",
                      .item = "book",
                      .item_features = {"books.csv"}};
    all["sasrec"] = {.data = {"walks.csv"},
                     .schema = {.task = io::Task::RANKING},
                     .model = models::ModelType::SASREC,
                     .dim = 8,
                     .epochs = 2,
                     .out = "model",
                     .user = "reader",
                     .item = "book",
                     .time = "day"};
    all["network"] = plain;
    all["network"].model = std::nullopt;
    all["network"].schema = {.label = "bought", .categorical = {"user"}};
    all["network"].network = [](models::Network& net) {
      net.predict("bought", nn::perceptron("top", net.embed("user", 3), {1}));
    };
    return all;
  }
};

TEST_F(Continuing, EveryRunEndsWithTheBytesOfAnUnbrokenOneAndIsThenLeftAlone) {
  for (auto [name, options] : runs()) {
    SCOPED_TRACE(name);
    models::train(options);
    std::filesystem::rename("model", "unbroken");
    options.continue_ = true;
    if (!options.stream) options.cache = "cache";
    int stops = 0;
    for (int asks = 4; !runs_to_end(options, asks); asks += asks / 2) ASSERT_LT(++stops, 100);
    EXPECT_GT(stops, 0);
    EXPECT_TRUE(read_file("model") == read_file("unbroken"));
    EXPECT_THAT(files_here(), testing::Not(testing::Contains(testing::StartsWith("model."))));

    const auto saved_at = std::filesystem::last_write_time("model");
    const std::string again = messages_of(options);
    EXPECT_THAT(again, HasSubstr("model is this run's finished model"));
    EXPECT_THAT(again, testing::Not(HasSubstr("parsed again")));
    EXPECT_EQ(std::filesystem::last_write_time("model"), saved_at);
    std::filesystem::remove("model");
  }
}

TEST_F(Continuing, AnotherRunsModelIsRefusedByName) {
  write_file("other.csv", kShopHeader + lines_of(shop_visits(200, 5)));
  for (const bool is_finished : {false, true}) {
    Options own = shop_training();
    own.continue_ = true;
    ASSERT_EQ(runs_to_end(own, is_finished ? 1000 : 5), is_finished);
    const std::string saved = read_file("model");
    const auto refusal = [&](const auto& change) {
      Options other = own;
      change(other);
      std::string error = error_of([&] { models::train(other); });
      EXPECT_THAT(error, HasSubstr("model holds another run's model"));
      return error;
    };
    EXPECT_THAT(refusal([](Options& o) { o.data = {"other.csv"}; }), HasSubstr("other rows"));
    EXPECT_THAT(refusal([](Options& o) { o.schema.cross = true; }), HasSubstr("columns"));
    EXPECT_THAT(refusal([](Options& o) { o.learning_rate = 0.1; }), HasSubstr("{.learning_rate}"));
    EXPECT_THAT(refusal([](Options& o) { o.seed = 1; }), HasSubstr("{.seed}"));
    EXPECT_THAT(refusal([](Options& o) { o.dim = 3; }), HasSubstr("{.dim}"));
    EXPECT_THAT(refusal([](Options& o) { o.epochs = 4; }), HasSubstr("{.epochs}"));
    EXPECT_THAT(refusal([](Options& o) { o.validation = {"other.csv"}; }), HasSubstr("{.validation}"));
    refusal([](Options& o) { o.table_precision = Table::Precision::BFLOAT16; });
    refusal([](Options& o) {
      o.epochs.reset();
      o.stream = true;
    });
    EXPECT_TRUE(read_file("model") == saved);
  }
}

TEST_F(Continuing, AStreamOfOtherFilesIsAnotherRun) {
  Options options = runs().at("stream");
  options.continue_ = true;
  models::train(options);
  options.data = {"long.csv"};
  EXPECT_ERROR(models::train(options), "model holds another run's model, with other rows");
  options.data = {"shop.csv", "long.csv"};
  options.schema.cross = true;
  EXPECT_ERROR(models::train(options), "model holds another run's model, with another {.cross}");
}

TEST_F(Continuing, AFinishedModelKnowsOptionsThatItsBytesDoNotShow) {
  Options options = runs().at("trial");
  options.plateau_factor.reset();
  options.epochs = 1;
  options.continue_ = !io::takes_remarks("model");
  models::train(options);
  options.continue_ = true;
  EXPECT_THAT(messages_of(options), HasSubstr("stays as it is"));
  options.epochs.reset();
  EXPECT_ERROR(models::train(options), "with another {.epochs}");

  Options plain = options;
  plain.continue_ = false;
  plain.epochs = 2;
  plain.out = "other";
  models::train(plain);
  write_file("copy", read_file("other"));
  options.out = "copy";
  EXPECT_ERROR(models::train(options), "copy holds another run's model, with no record of its options");
  // The record of the file that is overwritten stays, but is not that of these bytes.
  write_file("model", read_file("other"));
  options.out = "model";
  options.epochs = 1;
  EXPECT_ERROR(models::train(options), "with no record of its options");
}

TEST_F(Continuing, OtherTimesMakeAnotherRunThoughTheyAreNoFeature) {
  const auto write_rows = [](int direction) {
    std::string rows = "y,x,t\n";
    for (int row = 0; row < 300; ++row) rows += fmt::format("{},x{},{}\n", row % 2, row % 7, 1000 + direction * row);
    write_file("timed.csv", rows);
  };
  Options options{.data = {"timed.csv"}, .schema = {.label = "y", .ignore = {"t"}}, .out = "model"};
  options.time = "t";
  options.continue_ = true;
  write_rows(1);
  models::train(options);
  EXPECT_THAT(messages_of(options), HasSubstr("stays as it is"));
  write_rows(-1);
  EXPECT_ERROR(models::train(options), "with another {.time}");
}

TEST_F(Continuing, AnOpenModelKeepsItsRecordWhenAnotherTakesItsPlace) {
  if (!io::takes_remarks("model")) GTEST_SKIP() << "the file system has no extended attributes";
  Options options = shop_training();
  options.epochs = 1;
  models::train(options);
  const io::Archive opened("model");
  const std::string record = io::Archive("model").remark();
  ASSERT_THAT(record, HasSubstr("epochs="));
  options.epochs = 2;
  models::train(options);
  EXPECT_EQ(opened.remark(), record);
}

TEST_F(Continuing, WhatARunStartsFromCountsByItsContents) {
  const auto write_starts = [](int number) {
    Options first = shop_training();
    first.seed = number;
    first.out = "start";
    models::train(first);
    write_file("users.txt",
               fmt::format("1 {}\n", fmt::join(std::vector(models::ModelFile("start").spec().dim, number), " ")));
  };
  std::map<std::string, Options> all{
      {"resume", shop_training()}, {"start_from", shop_training()}, {"start_tables", shop_training()}};
  all["resume"].resume = all["start_from"].start_from = "start";
  all["resume"].epochs = 5;
  all["resume"].seed.reset();
  all["start_tables"].start_tables = {"user=users.txt"};
  for (const std::string name : {"resume", "start_from", "start_tables"}) {
    SCOPED_TRACE(name);
    Options& options = all.at(name);
    write_starts(1);
    options.continue_ = true;
    models::train(options);
    write_starts(1);
    EXPECT_THAT(messages_of(options), HasSubstr("stays as it is"));
    write_starts(2);
    EXPECT_ERROR(models::train(options), "with another {." + name + "}");
    std::filesystem::remove("model");
  }
}

TEST_F(Continuing, AnInputKeepsItsNameAsItGrowsAndAnotherAtItsPathGetsANewOne) {
  const auto name_of = [](const std::string& bytes) {
    write_file("input", bytes);
    return models::input_name("input");
  };
  const std::string header(10'000, 'h'), rows(100'000, 'a'), others(100'000, 'b'), parquet = "PAR1\x15" + rows;
  EXPECT_EQ(name_of(header + rows), name_of(header + rows + others));
  EXPECT_NE(name_of(header + rows), name_of(header + others));
  EXPECT_NE(name_of(parquet + "1PAR1"), name_of(parquet + "2PAR1"));
}

TEST_F(Continuing, AResumedStreamThatIsStoppedBeforeItsFirstStepGoesOn) {
  Options options = runs().at("stream");
  options.out = "base";
  models::train(options);
  options.resume = "base";
  options.data = {"long.csv"};
  options.out = "unbroken";
  models::train(options);
  options.out = "model";
  options.continue_ = true;
  ASSERT_FALSE(runs_to_end(options, 0));
  models::train(options);
  EXPECT_TRUE(read_file("model") == read_file("unbroken"));
}

TEST_F(Continuing, ARunInThePlaceOfItsStartKnowsItsResultAndANewerStart) {
  Options first = runs().at("epochs"), second = first;
  models::train(first);
  second.data = {"long.csv"};
  second.validation = {"shop.csv"};
  second.resume = "model";
  second.continue_ = true;
  ASSERT_FALSE(runs_to_end(second, 20));
  first.learning_rate = 0.01;
  models::train(first);
  EXPECT_ERROR(models::train(second), "model.unfinished holds another run's model, with another {.resume}");
  std::filesystem::remove("model.unfinished");
  models::train(second);
  EXPECT_THAT(messages_of(second), HasSubstr("stays as it is"));
  second.learning_rate = 0.02;
  EXPECT_THAT(messages_of(second), testing::Not(HasSubstr("stays as it is")));
}

TEST_F(Continuing, UnfinishedWorkGoesBesideAFinishedModel) {
  Options day_2 = runs().at("epochs");
  models::train(day_2);
  const std::string day_1 = read_file("model");
  day_2.data = {"long.csv"};
  day_2.resume = "model";
  day_2.out = "unbroken";
  models::train(day_2);

  Options stream = runs().at("stream");
  stream.checkpoint_every = 1;
  ASSERT_FALSE(runs_to_end(stream, 8));
  EXPECT_TRUE(read_file("model") == day_1);
  std::filesystem::remove("model.unfinished");

  day_2.out = "model";
  day_2.continue_ = true;
  for (int stop = 0; stop < 2; ++stop) {
    ASSERT_FALSE(runs_to_end(day_2, 40));
    EXPECT_TRUE(read_file("model") == day_1);
  }
  ASSERT_TRUE(runs_to_end(day_2, 110));
  EXPECT_TRUE(read_file("model") == read_file("unbroken"));
  EXPECT_FALSE(std::filesystem::exists("model.unfinished"));
  EXPECT_THAT(messages_of(day_2), HasSubstr("stays as it is"));
}

TEST_F(Continuing, AServerFollowsAChainThroughItsFolds) {
  Options options = shop_training();
  options.epochs = 25;
  options.checkpoint_every = 1;
  options.deltas = true;
  std::optional<models::Predictor> server;
  int folds = 0;
  const auto catch_up = [&] {
    if (!server && std::filesystem::exists("model")) server = models::Predictor::load("model");
    while (server && std::filesystem::exists(server->next_delta())) {
      folds += server->next_delta() == "model" ? 1 : 0;
      server->apply_delta(server->next_delta());
    }
  };
  models::train(options, {.on_progress = [&](const models::Progress& /*progress*/) { catch_up(); }});
  catch_up();
  EXPECT_GT(folds, 0);
  EXPECT_LE(io::delta_numbers("model").size(), 100);
  const std::vector<models::Row> rows = rows_of(new_visits());
  EXPECT_EQ(server.value().predict_batch(rows), models::Predictor::load("model").predict_batch(rows));

  options.dim = 3;
  models::train(options);
  EXPECT_ERROR(server.value().next_delta(), "does not continue this model; load it again");
}

TEST_F(Continuing, TheCacheIsNeverStaleAndIsMadeAgainIfDamaged) {
  Options cached = shop_training();
  cached.cache = "cache/rows";
  const auto entries = [] {
    return std::vector<std::filesystem::path>(std::filesystem::directory_iterator("cache/rows"), {});
  };
  const auto expect_the_model_without_cache = [&] {
    Options plain = cached;
    plain.cache.clear();
    plain.out = "plain";
    models::train(plain);
    std::string messages = messages_of(cached);
    EXPECT_TRUE(read_file("model") == read_file("plain"));
    return messages;
  };
  expect_the_model_without_cache();
  ASSERT_EQ(entries().size(), 1);
  const std::filesystem::path entry = entries()[0];
  const auto made_at = std::filesystem::last_write_time(entry);
  cached.learning_rate = 0.1;
  expect_the_model_without_cache();
  EXPECT_EQ(entries().size(), 1);
  EXPECT_EQ(std::filesystem::last_write_time(entry), made_at);

  const std::string whole = read_file(entry);
  for (const size_t place : {size_t{20}, whole.size() / 2, whole.size() - 1}) {
    std::string damaged = whole;
    damaged[place] ^= 1;
    write_file(entry, damaged);
    EXPECT_THAT(expect_the_model_without_cache(), HasSubstr("the rows were parsed again"));
    EXPECT_TRUE(read_file(entry) == whole);
  }

  // Neither the size nor the time shows this change.
  std::string text = read_file("shop.csv");
  const auto written_at = std::filesystem::last_write_time("shop.csv");
  text[text.find('\n') + 1] ^= 1;
  write_file("shop.csv", text);
  std::filesystem::last_write_time("shop.csv", written_at);
  expect_the_model_without_cache();
  cached.schema.min_count = 3;
  expect_the_model_without_cache();
  EXPECT_EQ(entries().size(), 3);
  cached.cache = "shop.csv/cache";
  EXPECT_ERROR(models::train(cached), "shop.csv/cache: cannot keep a cache there");
}

}  // namespace
}  // namespace lacuna::test

// What decides when a run ends: validation rows, the latest rows, patience and plateaus. Also the log of all that.
#include <fmt/format.h>
#include <lacuna/models/training.h>
#include <sys/stat.h>

#include <map>

#include "tests/io/arrow_tables.h"
#include "tests/models/library.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

class Stopping : public InScratchFolder {
 protected:
  /// The model overfits after a few epochs of 10 steps.
  static models::TrainOptions validated() {
    models::TrainOptions options = shop_training();
    write_file("later.csv", kShopHeader + lines_of(shop_visits(300, 5)));
    options.validation = {"later.csv"};
    options.learning_rate = 0.05;
    options.epochs = 30;
    return options;
  }
  static std::vector<double> answers(const std::string& model) {
    return models::Predictor::load(model).predict_batch(rows_of(new_visits()));
  }

  models::Report train(const models::TrainOptions& options) {
    said.clear();
    return models::train(options, {.on_message = [&](const models::Message& message) { said += message.text + '\n'; }});
  }
  static void stop_after(int steps, const models::TrainOptions& options) {
    const auto stop_reason = [&]() { return steps-- > 0 ? std::nullopt : std::optional<std::string>("the test"); };
    EXPECT_ERROR(models::train(options, {.stop_reason = stop_reason}), "stopped by the test");
  }

  /// 200 rows in a shuffled order, with the times that `time_of` gives the numbers from 0 to 199.
  static models::TrainOptions timed(const std::function<std::string(int)>& time_of) {
    std::string text = "y,a,when\n";
    for (int row = 0; row < 200; ++row) {
      const int number = row * 77 % 200;
      text += fmt::format("{},k{},{}\n", number < 160 ? 0 : 10, row % 3, time_of(number));
    }
    write_file("timed.csv", text);
    return {.data = {"timed.csv"},
            .schema = {.label = "y", .task = io::Task::REGRESSION, .ignore = {"when"}},
            .out = "model",
            .time = "when"};
  }

  std::string said;
};

TEST_F(Stopping, ValidationKeepsTheModelOfTheBestNumberOfEpochs) {
  const models::TrainOptions options = validated();
  const models::Report report = train(options);
  EXPECT_THAT(files_here(), ElementsAre("later.csv", "model", "shop.csv"));
  EXPECT_EQ(occurrences(said, "; validation "), report.epochs + 3);

  models::TrainOptions plain = options;
  plain.test = std::exchange(plain.validation, {});
  plain.out = "plain";
  double best_loss = 9;
  int64_t best = 0;
  for (plain.epochs = 1; *plain.epochs <= best + 3; ++*plain.epochs) {
    const double loss = models::train(plain).test->loss;
    if (loss < best_loss * 0.9995) std::tie(best_loss, best) = std::pair(loss, *plain.epochs);
  }
  ASSERT_GT(best, 1);
  EXPECT_EQ(report.epochs, best);
  EXPECT_EQ(report.steps, 10 * best);
  EXPECT_EQ(report.validation->loss, best_loss);
  plain.epochs = best;
  models::train(plain);
  // Some of these rows have strangers.
  EXPECT_EQ(answers("model"), answers("plain"));
  EXPECT_TRUE(models::ModelFile("model").is_finished());

  plain = options;
  plain.out.clear();
  plain.patience = 1;
  EXPECT_EQ(train(plain).validation->loss, best_loss);
  EXPECT_EQ(occurrences(said, "; validation "), best + 1);
  plain.epochs = 1;
  EXPECT_EQ(train(plain).epochs, 1);
}

TEST_F(Stopping, AValidatedRunResumesToTheSameBytesFromAnyStep) {
  models::TrainOptions options = validated();
  options.plateau_factor = 0.5;
  const int best = static_cast<int>(10 * train(options).epochs);
  for (const int steps : {0, 5, best, best + 1, best + 15, best + 30}) {
    options.out = "part" + std::to_string(steps);
    stop_after(steps, options);
    train({.data = options.data, .out = "moved", .resume = options.out, .validation = options.validation});
    EXPECT_TRUE(read_file("moved") == read_file("model")) << steps;
  }
  EXPECT_ERROR(train({.data = options.data, .resume = options.out}), "needs the same rows of {.validation}");
  EXPECT_ERROR(train({.data = options.data, .resume = options.out, .validation = options.data}), "needs the same rows");
  std::filesystem::remove(options.out + ".best-epoch");
  EXPECT_ERROR(train({.data = options.data, .resume = options.out, .validation = options.validation}),
               "the best so far: " + options.out + ".best-epoch");
}

TEST_F(Stopping, AnOldCheckpointGoesOnBesideALaterBestEpochButNotAnotherRuns) {
  models::TrainOptions options = validated();
  const int best = static_cast<int>(10 * train(options).epochs);
  options.out = "killed";
  stop_after(15, options);
  const std::string checkpoint = read_file("killed");
  options.resume = "killed";
  stop_after(best, options);
  write_file("killed", checkpoint);
  train(options);
  EXPECT_TRUE(read_file("killed") == read_file("model"));

  models::TrainOptions other = validated();
  other.out = "killed";
  other.seed = 7;
  stop_after(15, other);
  write_file("killed", checkpoint);
  EXPECT_ERROR(train(options), "it is another run's");
}

TEST_F(Stopping, ValidationSteersARunOnNewRowsAndAFinishedModelGetsNoWorse) {
  const models::TrainOptions options = validated();
  const double loss = train(options).validation->loss;
  EXPECT_EQ(train({.data = options.data, .resume = "model", .validation = options.validation}).validation->loss, loss);

  write_file("next.csv", kShopHeader + lines_of(new_visits()));
  const models::TrainOptions next{
      .data = {"next.csv"}, .out = "model", .resume = "model", .validation = options.validation};
  std::filesystem::copy_file("model", "start");
  const int64_t epochs =
      train({.data = next.data, .out = "whole", .resume = "start", .validation = next.validation}).epochs;
  train({.data = next.data, .epochs = epochs, .out = "plain", .resume = "start"});
  EXPECT_EQ(answers("whole"), answers("plain"));
  stop_after(static_cast<int>(2 * epochs + 3), next);
  train(next);
  EXPECT_TRUE(read_file("model") == read_file("whole"));
}

TEST_F(Stopping, ARankingStopsByItsValidationLogOrItsLatestPairs) {
  write_file("loans.csv", loans(300, 1));
  write_file("later.csv", loans(200, 2));
  models::TrainOptions options{.data = {"loans.csv"},
                               .test = {"later.csv"},
                               .schema = {.task = io::Task::RANKING},
                               .dim = 4,
                               .user = "reader",
                               .item = "book",
                               .validation = {"later.csv"},
                               .patience = 2};
  const models::Report report = train(options);
  options.validation.clear();
  options.patience.reset();
  options.epochs = report.epochs;
  EXPECT_EQ(report.validation->ranking->ndcg_at_100, train(options).test->ranking->ndcg_at_100);

  // The last 40 of 200 pairs are those of 4 readers. A later loan of an early pair does not make it late.
  std::string text = "day,book,reader\n999,0,r0\n";
  for (int day = 0; day < 200; ++day) text += fmt::format("{},{},r{}\n", day, day % 30, day / 10);
  write_file("loans.csv", text);
  options.epochs.reset();
  options.time = "day";
  const models::Scores held_out = *train(options).held_out;
  EXPECT_EQ(held_out.examples, 40);
  EXPECT_EQ(held_out.ranking->users, 4);
}

TEST_F(Stopping, TheTrialHoldsOutTheLatestRowsInAnySpelling) {
  const std::vector<std::function<std::string(int)>> spellings{
      [](int n) { return std::to_string(1'700'000'000'000'000'000 + n); },
      [](int n) { return fmt::format("{}.5", n - 100); },
      [](int n) { return fmt::format("2025-04-03T14:30:00.{:09}Z", n); },
      [](int n) { return fmt::format("{:02}/{:02}/2025", 1 + n % 20, 1 + n / 20); },
      [](int n) { return fmt::format("{:02}/{:02}/2025", 1 + n / 20, 1 + n % 20); },
      [](int n) { return fmt::format("{:02}.{:02}.{}", 1 + n % 10, 1 + n / 10 % 10, 2024 + n / 100); }};
  for (const auto& time_of : spellings) {
    // Only the held-out rows have the label 10, so the trial's model stays far from it.
    const models::Scores held_out = *train(timed(time_of)).held_out;
    EXPECT_EQ(held_out.examples, 40) << time_of(0);
    EXPECT_GT(held_out.loss, 9) << time_of(0);
  }
  EXPECT_THAT(said, HasSubstr("holding out the latest 40 rows by \"when\""));
  EXPECT_EQ(train(timed([](int n) { return std::to_string(n / 57); })).held_out->examples, 29);
  EXPECT_EQ(train(timed([](int n) { return std::to_string(n / 51); })).held_out->examples, 47);
  EXPECT_EQ(train(timed([](int n) { return n < 150 ? std::to_string(n) : "NA"; })).held_out->examples, 30);

  std::vector<int64_t> nanoseconds;
  std::vector<float> labels;
  for (int n = 0; n < 200; ++n) {
    nanoseconds.push_back(1'700'000'000'000'000'000 - n);
    labels.push_back(n < 40 ? 10 : 0);
  }
  const io::ArrowTable table = table_of(
      {fixed_array<float>("f", labels).named("y"), fixed_array<int8_t>("c", std::vector<int8_t>(200)).named("a"),
       fixed_array<int64_t>("tsn:", nanoseconds).named("when")},
      {});
  models::TrainOptions options = timed(spellings[0]);
  options.data = {table.path()};
  EXPECT_GT(train(options).held_out->loss, 9);
}

TEST_F(Stopping, ATrialByTimeResumesWithNoOptionRepeated) {
  models::TrainOptions options = timed([](int n) { return std::to_string(n * 3 % 200); });
  options.patience = 2;
  options.plateau_factor = 0.3;
  train(options);
  options.out = "part";
  stop_after(40, options);
  EXPECT_ERROR(train({.data = options.data, .resume = "part", .time = "y"}), "holds out other rows");
  train({.data = options.data, .out = "part", .resume = "part"});
  EXPECT_THAT(said, HasSubstr("the latest 40 rows"));
  EXPECT_TRUE(read_file("part") == read_file("model"));
}

TEST_F(Stopping, TimesAndOptionsThatMakeNoSenseAreRefused) {
  EXPECT_ERROR(train(timed([](int n) { return n == 77 ? "soon" : "1"; })), "timed.csv:3: column \"when\": \"soon\"");
  EXPECT_ERROR(train(timed([](int n) { return n < 9 ? "2025-01-01" : "1"; })), "mixes dates and numbers");
  EXPECT_ERROR(train(timed([](int n) { return n < 9 ? "13/01/2025" : "01/13/2025"; })), "in another order");
  EXPECT_ERROR(train(timed([](int n) { return n < 9 ? "02/01/2025" : "01/02/2025"; })), "its day or its month first");
  models::TrainOptions options = timed([](int /*n*/) { return "5"; });
  EXPECT_ERROR(train(options), "has no two different times");
  options.time = "absent";
  EXPECT_ERROR(train(options), "\"absent\"");
  ASSERT_EQ(::mkfifo("pipe", 0600), 0);
  options.data = {"pipe"};
  EXPECT_ERROR(train(options), "pipe is piped in, but {.time} reads the rows twice");
  options.epochs = 2;
  EXPECT_ERROR(train(options), "{.time} cannot go with {.epochs}");
  options = shop_training();
  options.patience = 2;
  EXPECT_ERROR(train(options), "cannot go with {.epochs}, unless there is a {.validation}");
  options.epochs.reset();
  options.stream = true;
  EXPECT_ERROR(train(options), "cannot go with {.stream}");
}

/// The scalars in the event files of a folder, by tag and step. It checks each record as TFRecord defines it.
using LoggedScalars = std::map<std::string, std::map<int64_t, float>>;

LoggedScalars logged_in(const std::string& folder) {
  const auto take = []<class T>(std::string_view& bytes, T value) {
    bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
    bytes.remove_prefix(sizeof(T));
    return value;
  };
  const auto take_checked = [&](std::string_view& bytes, size_t size) {
    const std::string_view data = bytes.substr(0, size);
    uint32_t crc = ~0U;
    for (const char byte : data) {
      crc ^= static_cast<unsigned char>(byte);
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 == 1 ? 0x82F63B78 : 0);
    }
    bytes.remove_prefix(size);
    EXPECT_EQ(take(bytes, uint32_t{}), (~crc >> 15 | ~crc << 17) + 0xA282EAD8);
    return data;
  };
  const auto take_varint = [&](std::string_view& bytes) {
    int64_t number = 0;
    for (int shift = 0, byte = 128; byte >= 128; shift += 7) number |= ((byte = take(bytes, uint8_t{})) & 127) << shift;
    return number;
  };
  LoggedScalars scalars;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (!file.path().filename().string().starts_with("events.out.tfevents.")) continue;
    const std::string all = read_file(file.path());
    for (std::string_view rest = all; !rest.empty();) {
      std::string_view length = take_checked(rest, 8);
      // The time comes first, and then the key of the step.
      std::string_view event = take_checked(rest, take(length, uint64_t{})).substr(10);
      const int64_t step = take_varint(event);
      if (take_varint(event) != 0x2A) continue;
      for (take_varint(event); !event.empty();) {
        event.remove_prefix(3);
        const std::string tag(event.substr(0, take_varint(event)));
        event.remove_prefix(tag.size() + 1);
        scalars[tag][step] = take(event, float{});
      }
    }
  }
  return scalars;
}

TEST_F(Stopping, TheRateFallsAfterEachEpochWithoutGainAndTheFinalModelRepeatsThat) {
  int runs_with_a_fall = 0;
  for (uint64_t seed = 0; seed < 6; ++seed) {
    models::TrainOptions by_hand = shop_training();
    by_hand.seed = seed;
    by_hand.learning_rate = 1;
    models::TrainOptions options = by_hand;
    by_hand.out = "by_hand";
    options.epochs.reset();
    options.plateau_factor = 0.25;
    options.patience = 4;
    options.log_dir = std::to_string(seed);
    const int64_t epochs = train(options).epochs;
    LoggedScalars trial = logged_in(options.log_dir + "/trial"), last = logged_in(options.log_dir);

    double rate = 1, best = 9;
    int64_t epoch = 0;
    for (const auto& [step, loss] : trial["held_out/log_loss"]) {
      EXPECT_EQ(trial["learning_rate"].at(step), rate);
      if (++epoch <= epochs) {
        EXPECT_EQ(last["learning_rate"].at(10 * epoch), rate);
        by_hand.learning_rate = rate;
        by_hand.epochs = epoch;
        models::train(by_hand);
        by_hand.resume = "by_hand";
      }
      loss < best* 0.9995 ? best = loss : rate /= 4;
    }
    EXPECT_EQ(epoch, epochs + 4);
    EXPECT_EQ(answers("model"), answers("by_hand"));
    runs_with_a_fall += by_hand.learning_rate < 1 ? 1 : 0;
  }
  EXPECT_GT(runs_with_a_fall, 0);
}

TEST_F(Stopping, TheLogHasEveryScoreAsItComesAndGoesOnAfterAResume) {
  models::TrainOptions options = validated();
  options.test = options.data;
  options.log_dir = "a/b";
  options.epochs = 2;
  stop_after(15, options);
  options.resume = "model";
  double loss = 0;
  const models::Report report = models::train(options, {.on_progress = [&](const models::Progress& progress) {
                                                loss = progress.loss;
                                                EXPECT_EQ(logged_in("a/b")["validation/auc"].size(), 1);
                                              }});
  LoggedScalars scalars = logged_in("a/b");
  EXPECT_THAT(scalars["learning_rate"], ElementsAre(std::pair(10, 0.05F), std::pair(20, 0.05F)));
  EXPECT_FLOAT_EQ(scalars["loss"].at(20), loss);
  EXPECT_FLOAT_EQ(scalars["validation/log_loss"].at(20), report.validation->loss);
  EXPECT_FLOAT_EQ(scalars["final/test/auc"].at(20), *report.test->auc);

  const models::Report of_stream =
      train({.data = options.data, .schema = options.schema, .batch_size = 1, .stream = true, .log_dir = "stream"});
  scalars = logged_in("stream");
  EXPECT_FLOAT_EQ((scalars["loss"].at(100) + scalars["loss"].at(200)) / 2, of_stream.progressive->loss);
  options.log_dir = "shop.csv/logs";
  EXPECT_ERROR(train(options), "shop.csv/logs");
}

}  // namespace
}  // namespace lacuna::test

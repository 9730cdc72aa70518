#include <lacuna/models/training.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <atomic>
#include <cmath>
#include <map>
#include <thread>

#include "io/checkpoint/archive.h"
#include "io/rows/row_stream.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

using models::Predictor;
using models::TrainOptions;

class Stream : public InScratchFolder {
 protected:
  static TrainOptions on_shop(size_t rows, const std::string& out = "model") {
    write_file("shop.csv", kShopHeader + lines_of(shop_visits(rows, 1)));
    return {.data = {"shop.csv"},
            .schema = {.label = "bought", .weight = "weight", .multi = {"tags"}},
            .model = models::ModelType::FM,
            .dim = 2,
            .batch_size = 50,
            .out = out,
            .stream = true};
  }

  /// A step for each letter, which is the only feature. The labels are 1, 0, 1...
  static TrainOptions on_letters(std::string_view letters) {
    std::string text = "y,a\n";
    for (size_t i = 0; i < letters.size(); ++i) text += (i % 2 == 0 ? "1," : "0,") + std::string{letters[i], '\n'};
    write_file("letters.csv", text);
    return {.data = {"letters.csv"}, .schema = {.label = "y"}, .batch_size = 1, .out = "model", .stream = true};
  }

  /// The letters whose prediction is not that of a letter that never came.
  static std::string known_letters(const TrainOptions& options) {
    const Predictor predictor = trained(options);
    std::string known;
    for (const char letter : std::string_view("abcd")) {
      if (predictor.predict({{"a", std::string{letter}}}) != predictor.predict({{"a", "z"}})) known += letter;
    }
    return known;
  }

  static std::vector<double> answers(const Predictor& predictor) {
    return predictor.predict_batch(rows_of(new_visits()));
  }
};

TEST_F(Stream, LearnsAndScoresAsGradientDescentByHand) {
  constexpr size_t kBatch = 4;
  constexpr double kRate = 0.5;
  const std::vector<Visit> visits = shop_visits(102, 1);
  TrainOptions options = on_shop(visits.size());
  options.schema = {.label = "bought", .weight = "weight", .columns = {"user", "color"}, .categorical = {"user"}};
  options.model = models::ModelType::LINEAR;
  options.dim.reset();
  options.optimizer = models::OptimizerType::SGD;
  options.learning_rate = kRate;
  options.batch_size = kBatch;
  options.test = options.data;
  const models::Report report = models::train(options);

  double total_weight = 0, bought = 0, loss = 0, final_loss = 0;
  for (const Visit& visit : visits) {
    total_weight += visit.weight;
    bought += visit.weight * visit.bought;
  }
  std::map<std::string, double> weights{{"bias", std::log(bought / (total_weight - bought))}};
  const auto probability = [&](const Visit& visit) {
    return 1 / (1 + std::exp(-weights["bias"] - weights[visit.user] - weights[visit.color]));
  };
  const auto loss_of = [&](const Visit& visit) {
    return -visit.weight * std::log(visit.bought == 1 ? probability(visit) : 1 - probability(visit)) / total_weight;
  };
  for (size_t first = 0; first < visits.size(); first += kBatch) {
    std::map<std::string, double> gradient;
    for (const Visit& visit : std::span(visits).subspan(first, std::min(kBatch, visits.size() - first))) {
      loss += loss_of(visit);
      for (const std::string& name : {std::string("bias"), visit.user, visit.color})
        gradient[name] += (probability(visit) - visit.bought) * visit.weight / (total_weight / 102) / kBatch;
    }
    for (const auto& [name, slope] : gradient) weights[name] -= kRate * slope;
  }
  for (const Visit& visit : visits) final_loss += loss_of(visit);
  EXPECT_NEAR(report.progressive->loss, loss, 1e-5);
  EXPECT_EQ(report.progressive->examples, 102);
  EXPECT_NEAR(report.test->loss, final_loss, 1e-5);
  EXPECT_EQ(report.keys, 12 + 4);
  const Predictor predictor = Predictor::load("model");
  const Floats strangers = io::Archive("model").read_all<float>("unknown/weights", "F32");
  for (const Visit& visit : new_visits()) {
    weights.try_emplace(visit.user, strangers[0]);
    weights.try_emplace(visit.color, strangers[1]);
    EXPECT_NEAR(predictor.predict(visit.row()), probability(visit), 1e-5);
  }
}

TEST_F(Stream, GivesTheSameBytesOnAnyThreadsAndFromAPipeInAnyPieces) {
  TrainOptions options = on_shop(10'300, "from_file");
  options.model = models::ModelType::DEEPFM;
  options.schema.multi = {"tags", "color"};
  options.schema.cross = true;
  options.batch_size = 500;
  options.threads = 1;
  models::train(options);

  ASSERT_EQ(::mkfifo("pipe", 0600), 0);
  const std::jthread writer([text = read_file("shop.csv")] {
    std::ofstream pipe("pipe");
    for (size_t at = 0; at < text.size(); at += 997) pipe << text.substr(at, 997) << std::flush;
  });
  options.data = {"pipe"};
  options.out = "from_pipe";
  options.threads = 6;
  models::train(options);
  EXPECT_TRUE(read_file("from_pipe") == read_file("from_file"));
}

TEST_F(Stream, AdmitsForgetsAndLimitsValues) {
  TrainOptions options = on_letters("aabcdcdd");
  EXPECT_EQ(known_letters(options), "abcd");
  options.admit_after = 2;
  EXPECT_EQ(known_letters(options), "acd");
  options.admit_after.reset();
  options.forget_after = 6;
  EXPECT_EQ(known_letters(options), "bcd");
  options.max_rows = 2;
  EXPECT_EQ(known_letters(options), "cd");
  // The limit is saved with the model.
  EXPECT_EQ(known_letters({.data = on_letters("b").data, .out = "model", .resume = "model"}), "bd");
}

TEST_F(Stream, StoppingAtABadRowKeepsEveryFullBatchBeforeItAndTheRunGoesOnOnceItIsMended) {
  TrainOptions options = on_shop(10'420, "whole");
  options.max_bad_share = 0;
  models::train(options);
  const std::string good = read_file("shop.csv"), start = kShopHeader + lines_of(shop_visits(10'310, 1));
  for (const std::string bad : {"1,1,3,red,cheap,new\n", "maybe,1,3,red,1.5,new\n"}) {
    options.out = "part" + bad.substr(0, 1);
    write_file("shop.csv", start + bad + good.substr(start.size()));
    EXPECT_THAT(error_of([&] { models::train(options); }),
                AllOf(HasSubstr("shop.csv:10312:"), HasSubstr("after step 206 and 10300 rows; to go on")));
    write_file("shop.csv", good);
    const models::Report report = models::train({.data = options.data, .out = options.out, .resume = options.out});
    EXPECT_EQ(report.progressive->examples, 120);
    EXPECT_TRUE(read_file(options.out) == read_file("whole"));
  }
  write_file("shop.csv", start + "1,1,3,red,1.5,new\n" + good.substr(start.size()));
  EXPECT_ERROR(models::train({.data = options.data, .resume = "whole"}), "but goes on with others");
}

TEST_F(Stream, SavesByTimeAndStopsWhileItsPipeIsSilent) {
  models::train(on_shop(100, "start"));
  ASSERT_EQ(::mkfifo("pipe", 0600), 0);
  std::fstream pipe("pipe", std::ios::in | std::ios::out);
  pipe << kShopHeader << lines_of(shop_visits(120, 2)) << std::flush;
  const auto stop_reason = []() -> std::optional<std::string> {
    if (std::filesystem::exists("model")) return "the test";
    return std::nullopt;
  };
  const TrainOptions options{
      .data = {"pipe"}, .batch_size = 100, .out = "model", .resume = "start", .checkpoint_seconds = 0.1};
  EXPECT_ERROR(models::train(options, {.stop_reason = stop_reason}), "stopped by the test after step 4 and 120 rows");
}

TEST_F(Stream, AChainOfDeltasIsTheModelOfFullSaves) {
  TrainOptions options = on_shop(500, "full");
  options.forget_after = 1;
  options.batch_size = 20;
  models::train(options);
  options.out = "chain";
  options.checkpoint_every = 10;
  options.deltas = true;
  models::train(options);
  write_file("next.csv", kShopHeader + lines_of(shop_visits(100, 3)));
  models::train({.data = {"next.csv"}, .out = "full", .resume = "full"});
  models::train({.data = {"next.csv"}, .out = "chain", .resume = "chain", .deltas = true});
  EXPECT_THAT(files_here(),
              ElementsAre("chain", "chain.delta-1", "chain.delta-2", "chain.delta-3", "full", "next.csv", "shop.csv"));
  const std::vector<double> expected = answers(Predictor::load("full"));
  EXPECT_EQ(answers(Predictor::load("chain")), expected);
  EXPECT_EQ(Predictor::load("chain").next_delta(), "chain.delta-4");
  std::filesystem::create_symlink("chain", "latest");
  EXPECT_EQ(answers(Predictor::load("latest")), expected);
  models::ModelFile("chain").pack("packed");
  EXPECT_EQ(answers(Predictor::load("packed")), expected);
  EXPECT_ERROR(models::ModelFile("chain").pack("chain.delta-1"), "would overwrite the model");
  EXPECT_ERROR(Predictor::load("chain.delta-1"), "it is a delta");

  std::filesystem::rename("chain.delta-2", "aside");
  EXPECT_ERROR(Predictor::load("chain"), "chain.delta-2 is missing");
  std::filesystem::rename("aside", "chain.delta-2");
  const Predictor serving = Predictor::load("chain");
  // These rows are skipped, so the run only folds the chain into one file.
  models::train({.data = {"next.csv"}, .out = "chain", .resume = "chain"});
  EXPECT_EQ(serving.next_delta(), "chain");
  serving.apply_delta("chain");
  EXPECT_EQ(answers(serving), expected);
  EXPECT_EQ(serving.next_delta(), "chain.delta-1");
  EXPECT_THAT(files_here(), ElementsAre("chain", "full", "latest", "next.csv", "packed", "shop.csv"));
  EXPECT_TRUE(read_file("chain") == read_file("full"));
}

TEST_F(Stream, ARequestOfManyStepsSeesADeltaWhollyOrNotAtAll) {
  TrainOptions options = on_shop(1'000, "chain");
  // A step then takes 2 rows of a request.
  options.dim = 4096;
  options.batch_size = 100;
  options.checkpoint_every = 1;
  options.deltas = true;
  const double last = trained(options).predict(new_visits()[0].row());
  std::filesystem::copy_file("chain", "start");
  const Predictor predictor = Predictor::load("start");
  EXPECT_ERROR(predictor.apply_delta("chain.delta-2"), "delta 1 has not been loaded");

  std::atomic<int> requests = 0;
  const std::jthread client([&](const std::stop_token& stop) {
    for (const std::vector rows(200, new_visits()[0].row()); !stop.stop_requested(); ++requests) {
      const std::vector<double> all = predictor.predict_batch(rows);
      EXPECT_EQ(std::ranges::min(all), std::ranges::max(all));
    }
  });
  for (int number = 1; number <= 10; ++number) {
    for (const int before = requests; requests == before;) std::this_thread::yield();
    predictor.apply_delta("chain.delta-" + std::to_string(number));
  }
  EXPECT_EQ(predictor.predict(new_visits()[0].row()), last);
}

TEST_F(Stream, LearnsAClassThatTheFirstRowsLackAndScalesLargeValues) {
  std::string text;
  for (int row = 0; row < 14'000; ++row) text += row >= 10'000 && row % 2 == 0 ? "1 7:5000\n" : "0 8:3000\n";
  write_file("rows.svm", text);
  const Predictor predictor = trained({.data = {"rows.svm"}, .learning_rate = 4, .out = "model", .stream = true});
  EXPECT_GT(predictor.predict({{"7", 5000}}), 0.5);
  EXPECT_EQ(predictor.schema().scale(predictor.schema().row("features", "8")), 1.0F / 2048);
  const auto logit = [&](int value) { return std::log(1 / (1 / predictor.predict({{"8", value}}) - 1)); };
  const models::Model model(predictor.file().spec(), predictor.schema());
  Runtime runtime(model.graph);
  predictor.file().load_weights(runtime);
  EXPECT_NEAR(logit(2048) - logit(0),
              runtime.read_rows(model.find<Table>("weights"), {predictor.schema().row("features", "8")}).values[0],
              1e-4);
}

TEST_F(Stream, DampsTheLargeValuesOfAnIndexThatTheFirstRowsLack) {
  std::string text;
  for (int row = 0; row < 14'000; ++row)
    text += std::string(row % 2 == 0 ? "1 1:1" : "0 2:1") + (row >= 10'000 ? " 9:50000\n" : "\n");
  write_file("rows.svm", text);
  const Predictor predictor = trained({.data = {"rows.svm"}, .out = "model", .stream = true});
  EXPECT_GT(predictor.predict({{"1", 1}, {"9", 50'000}}), 0.5);
  EXPECT_LT(predictor.predict({{"2", 1}, {"9", 50'000}}), 0.5);
  const auto logit = [&](int value) { return std::log(1 / (1 / predictor.predict({{"9", value}}) - 1)); };
  EXPECT_NEAR(logit(8'000) - logit(0), (8 + std::log(1'000)) * (logit(1) - logit(0)), 1e-4);
}

TEST_F(Stream, ChoosesItsRateOnTheRowsThatItThenLearns) {
  // The order of the sizes means nothing, so their buckets are dropped, and the list's column moves up.
  constexpr int kRows = 600;
  std::string text = "y,size,tags\n";
  for (int row = 0; row < kRows; ++row) text += fmt::format("{},{},a{}|b\n", row % 2, row / 2, row % 3);
  write_file("rows.csv", text);
  io::RowStream rows({"rows.csv"}, {.label = "y", .multi = {"tags"}}, [] { return false; });
  rows.start({});
  io::Batch learnt;
  while (!rows.peek(kRows, learnt)) continue;
  EXPECT_EQ(rows.first_rows().ids, learnt.ids);
  EXPECT_EQ(rows.first_rows().bag_ids, learnt.bag_ids);
  EXPECT_EQ(rows.first_rows().bag_offsets, learnt.bag_offsets);
}

TEST_F(Stream, StillSkipsLearntRowsAfterAnInputWithNone) {
  const TrainOptions options = on_shop(100);
  models::train(options);
  write_file("empty.csv", kShopHeader);
  models::train({.data = {"empty.csv"}, .out = "model", .resume = "model"});
  EXPECT_EQ(models::train({.data = options.data, .resume = "model"}).steps, 2);
}

TEST_F(Stream, LearnsARegressionAndSeveralClasses) {
  std::string text = "y,a\n";
  for (int row = 0; row < 3'000; ++row) text += std::to_string(row % 3 * 100) + ",k" + std::to_string(row % 3) + '\n';
  write_file("rows.csv", text);
  TrainOptions options{.data = {"rows.csv"},
                       .schema = {.label = "y", .task = io::Task::REGRESSION},
                       .batch_size = 10,
                       .out = "model",
                       .stream = true};
  EXPECT_NEAR(trained(options).predict({{"a", "k2"}}), 200, 1);
  options.schema.task = io::Task::MULTICLASS;
  EXPECT_GT(trained(options).predict_batch(std::vector<models::Row>{{{"a", "k1"}}})[1], 0.9);
}

TEST_F(Stream, RefusesWhatCannotGoWithIt) {
  const auto refusal = [](const auto& change) {
    TrainOptions options = on_letters("ab");
    change(options);
    return error_of([&] { models::train(options); });
  };
  EXPECT_THAT(refusal([](TrainOptions& o) { o.epochs = 2; }), HasSubstr("{.epochs} cannot go with {.stream}"));
  EXPECT_THAT(refusal([](TrainOptions& o) { o.schema.min_count = 2; }), HasSubstr("{.admit_after}"));
  EXPECT_THAT(refusal([](TrainOptions& o) { o.stragglers = 1; }), HasSubstr("unless there is {.no_coordinator}"));
  EXPECT_THAT(refusal([](TrainOptions& o) { o.schema = {.task = io::Task::RANKING}; }),
              HasSubstr("needs labelled rows"));
  const Predictor fixed = trained(shop_training());
  EXPECT_ERROR(fixed.apply_delta("model"), "it is a full save, and not a delta");
  EXPECT_THAT(refusal([](TrainOptions& o) { o.resume = "model"; }), HasSubstr("was not trained with {.stream}"));
  EXPECT_ERROR(models::train({.data = {"shop.csv"}, .resume = "model", .max_rows = 9}), "{.max_rows} needs {.stream}");
  EXPECT_ERROR(io::Dataset({"letters.csv"}, trained(on_letters("ab")).schema()), "made for a stream");
}

// It was trained with --stream --model fm --dim 2 --cross --multi tags --deltas, on the columns color, price and tags.
// The expected values were computed from its tensors by the formulas in docs/file-formats.md.
TEST_F(Stream, AStoredModelAndItsDeltaStillPredict) {
  const Predictor predictor = Predictor::load(LACUNA_MODEL_FIXTURES "/stream.safetensors");
  EXPECT_THAT(
      predictor.predict_lines(predictor.layout("color,price,tags"), "red,1.5,new\n,,eco\nmauve,4.5,rare|sale\n"),
      testing::Pointwise(testing::DoubleNear(1e-6), {0.6953947, 0.1552509, 0.6142104}));
  // Four features take three bits.
  EXPECT_EQ(predictor.schema().row("tags", "eco"), (uint64_t{2} << 60) + XXH3_64bits("eco", 3) % (uint64_t{1} << 60));
}

}  // namespace
}  // namespace lacuna::test

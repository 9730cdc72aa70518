#include <lacuna/models/training.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "models/run/recipe.h"
#include "tests/models/shop.h"

namespace lacuna::test {
namespace {

using Training = InScratchFolder;
using models::Message;

TEST_F(Training, TellsItsCallbacksOfEachStepAndResultOnTheCallersThread) {
  models::TrainOptions options = shop_training();
  options.test = {"shop.csv"};
  options.epochs = 2;
  options.batch_size = 100;
  options.threads = 2;
  const std::thread::id caller = std::this_thread::get_id();
  std::vector<std::string> results;
  std::vector<Ints> steps;
  const auto on_message = [&](const Message& message) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    if (message.kind == Message::RESULT) results.push_back(message.text);
  };
  const auto on_progress = [&](const models::Progress& progress) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    steps.push_back({progress.epoch, progress.rows_done, progress.rows});
  };
  const models::Report report = models::train(options, {on_message, on_progress});
  EXPECT_EQ(steps,
            (std::vector<Ints>{{1, 0, 200}, {1, 100, 200}, {1, 200, 200}, {2, 0, 200}, {2, 100, 200}, {2, 200, 200}}));
  EXPECT_THAT(results, ElementsAre(HasSubstr("train: 200 rows, AUC"), HasSubstr("test: 200 rows, AUC")));
  EXPECT_EQ(report.epochs, 2);
  EXPECT_EQ(report.steps, 4);
  const models::Scores saved = models::evaluate({.model = "model", .data = {"shop.csv"}});
  EXPECT_EQ(saved.auc, report.test->auc);
  EXPECT_NEAR(saved.loss, report.test->loss, 1e-9);
}

TEST_F(Training, ASecondRunInOneProcessGivesTheSameModelEvenAfterAFailure) {
  models::TrainOptions options = shop_training(models::ModelType::DEEPFM);
  const models::Report report = models::train(options);
  const std::string first = read_file("model");
  EXPECT_THROW(models::train({.data = {"absent.csv"}, .schema = {.label = "y"}}), models::RunError);
  options.threads = 3;
  EXPECT_EQ(models::train(options).ranks.at(0).examples, 3 * 200);
  EXPECT_EQ(report.ranks.at(0).examples, 3 * 200);
  EXPECT_TRUE(read_file("model") == first);
}

TEST_F(Training, AStoppedRunResumesToTheBytesOfAnUnbrokenOne) {
  for (const bool has_trial : {false, true}) {
    models::TrainOptions options = shop_training();
    if (has_trial) options.epochs.reset();
    models::train(options);
    options.out = has_trial ? "in_trial" : "in_training";
    // It is asked once before the first step.
    const auto stop_reason = [asked = 0]() mutable {
      return asked++ < 13 ? std::nullopt : std::optional<std::string>("the deadline");
    };
    EXPECT_THAT(error_of<models::RunError>([&] { models::train(options, {.stop_reason = stop_reason}); }),
                AllOf(HasSubstr("stopped by the deadline after step 13"), HasSubstr("add {.resume} " + options.out)));
    models::ModelFile(options.out).pack("packed");
    EXPECT_THAT(models::Predictor::load("packed").describe(), HasSubstr("packed, from an unfinished run"));
    models::train({.data = options.data, .out = options.out, .resume = options.out});
    EXPECT_TRUE(models::ModelFile(options.out).is_finished());
    EXPECT_TRUE(read_file(options.out) == read_file("model"));
  }
}

TEST_F(Training, TheDefaultBatchGrowsWithTheRowsAndNotWithTheThreads) {
  const auto batch_for = [](int64_t rows, const models::TrainOptions& options = {}) {
    return models::default_recipe(options, 1, rows).optimizer.batch_size;
  };
  EXPECT_THAT((Ints{batch_for(320), batch_for(256'000), batch_for(1'000'000), batch_for(50'000'000)}),
              ElementsAre(10, 256, 1000, 4096));
  EXPECT_EQ(batch_for(1'000'000, {.threads = 64}), 1000);
  EXPECT_EQ(batch_for(1'000'000, {.keyed = true}), 256);
  EXPECT_EQ(batch_for(1'000'000, {.schema = {.task = io::Task::RANKING}}), 256);
}

TEST_F(Training, BadOptionsAreNamedAsTheyAreWrittenInCpp) {
  const auto refusal = [](const auto& change) {
    models::TrainOptions options = shop_training();
    change(options);
    return error_of<models::OptionError>([&] { models::train(options); });
  };
  EXPECT_THAT(refusal([](auto& options) { options.epochs = 0; }), HasSubstr("{.epochs} must be at least 1, not 0"));
  EXPECT_THAT(refusal([](auto& options) { options.learning_rate = kNan; }), HasSubstr("{.learning_rate}"));
  EXPECT_THAT(refusal([](auto& options) { options.dim = 5000; }), HasSubstr("{.dim} must be from 1 to 4096"));
  EXPECT_THAT(refusal([](auto& options) { options.threads = -1; }), HasSubstr("{.threads}"));
  EXPECT_THAT(refusal([](auto& options) { options.data = {}; }), HasSubstr("{.data}"));
  EXPECT_THAT(refusal([](auto& options) { options.schema.label = ""; }), HasSubstr("{.label}"));
  EXPECT_THAT(refusal([](auto& options) { options.schema.min_count = 0; }), HasSubstr("{.min_count}"));
  EXPECT_THAT(refusal([](auto& options) { options.schema.hash_rows = 0; }), HasSubstr("{.hash_rows}"));
  EXPECT_THAT(refusal([](auto& options) { options.report = "shop.csv"; }),
              HasSubstr("{.report} shop.csv would overwrite {.data} shop.csv"));
  EXPECT_THAT(error_of<models::OptionError>([] { models::evaluate({.model = "model"}); }), HasSubstr("{.data}"));
  EXPECT_THAT(files_here(), ElementsAre("shop.csv"));
}

TEST_F(Training, AFailureIsToldOnceAndReportedInTheCallersWords) {
  std::vector<std::string> failures;
  const auto on_message = [&](const Message& message) {
    if (message.kind == Message::FAILURE) failures.push_back(message.text);
  };
  const models::Callbacks callbacks{.on_message = on_message,
                                    .reword = [](std::string_view text) { return "Oh: " + std::string(text); }};
  models::TrainOptions options = shop_training();
  options.test = {"absent.csv"};
  options.report = "report";
  EXPECT_THROW(models::train(options, callbacks), models::RunError);
  EXPECT_THAT(read_file("report"), AllOf(HasSubstr("\"failed\""), HasSubstr("Oh: absent.csv")));
  EXPECT_THROW(models::evaluate({.model = "nothing", .data = options.data, .report = "report"}, callbacks),
               models::RunError);
  EXPECT_THAT(read_file("report"), AllOf(HasSubstr("\"failed\""), HasSubstr("Oh: nothing")));
  EXPECT_THROW(models::evaluate({.model = "model", .data = options.data, .report = "no/report"}, callbacks),
               models::RunError);
  EXPECT_THAT(failures, ElementsAre(HasSubstr("Oh: absent.csv"), HasSubstr("Oh: nothing"), HasSubstr("Oh: no/report")));
}

TEST_F(Training, ACallbackThatThrowsFailsTheRun) {
  models::TrainOptions options = shop_training();
  models::train(options);
  options.report = "report";
  const auto fail = [](const auto& /*news*/) { throw std::runtime_error("the log is full"); };
  const auto expect_failure = [](const auto& run) {
    EXPECT_THAT(error_of<models::RunError>(run), HasSubstr("the log is full"));
    EXPECT_THAT(read_file("report"), AllOf(HasSubstr("\"failed\""), HasSubstr("the log is full")));
    std::filesystem::remove("report");
  };
  expect_failure([&] { models::train(options, {.on_progress = fail}); });
  expect_failure([&] { models::train(options, {.on_message = fail}); });
  expect_failure([&] { models::evaluate({.model = "model", .data = options.data, .report = "report"}, {fail}); });
}

}  // namespace
}  // namespace lacuna::test

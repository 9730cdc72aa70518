#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <exception>

#include "io/file.h"
#include "io/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/model_file.h"
#include "tools/cli/picture.h"
#include "tools/cli/report.h"
#include "tools/cli/trainer.h"
#include "tools/cli/usage.h"

namespace lacuna::cli {
namespace {

double positive_share(const Examples& examples) {
  return static_cast<double>(std::ranges::count(examples.labels, 1)) / examples.labels.size();
}

TrainerSettings settings_for(const TrainOptions& options, int64_t dim, const TrainingSet& set) {
  const int64_t rows = set.examples.features.size();
  const int64_t features = set.schema.feature_count();
  const double share = positive_share(set.examples);
  // A small file still gets some dozens of steps in an epoch.
  const int64_t batch_size = std::min(rows, options.batch_size.value_or(std::clamp<int64_t>(rows / 32, 1, 256)));
  return {
      .model = {.name = options.model,
                .dim = dim,
                .feature_count = features,
                .table_rows = set.schema.table_rows(),
                .initial_bias = std::log(share / (1 - share))},
      .optimizer = {.name = options.optimizer,
                    .learning_rate = options.learning_rate.value_or(default_learning_rate(options.optimizer, features)),
                    .batch_size = batch_size,
                    .aggregation_method = options.aggregation_method},
      .runtime = {.seed = options.seed, .threads = options.threads}};
}

/// A rate that is far too high often leaves the weights finite, and useless.
void warn_if_nothing_was_learned(const Scores& scores, double share) {
  const double constant_guess = -share * std::log(share) - (1 - share) * std::log(1 - share);
  if (scores.log_loss < 1.05 * constant_guess) return;
  print_progress(
      fmt::format("warning: the loss on the training rows, {:.4f}, is worse than a constant guess's {:.4f}; try a "
                  "lower --learning-rate",
                  scores.log_loss, constant_guess));
}

std::string result_line(std::string_view part, const Scores& scores) {
  return fmt::format("{}: {}, AUC {:.4f}, log loss {:.4f}\n", part, io::counted(scores.examples, "row"), scores.auc,
                     scores.log_loss);
}

/// Fills in the report as it goes, so that a failed run's tells how far it came.
void run_training(const TrainOptions& options, Report& report) {
  for (const std::string& path : {options.out, options.graph}) {
    if (!path.empty()) io::check_writable(path);
  }
  const int64_t dim = has_factors(options.model) ? options.dim.value_or(kDefaultDim) : 0;
  const TrainingSet set = read_training_set(options, 1 + dim);
  const Examples test = options.test.empty() ? Examples{} : read_test_set(options.test, options.label, set.schema);

  const TrainerSettings settings = settings_for(options, dim, set);
  print_progress(fmt::format("{} model of {}; {} at rate {:.3g} in batches of {}", options.model,
                             io::counted(1 + settings.model.table_rows * (1 + dim), "weight"), options.optimizer,
                             settings.optimizer.learning_rate, settings.optimizer.batch_size));
  // This takes no memory for its weights until its first step, when the trial's have been freed.
  Trainer trainer(settings);
  if (!options.graph.empty()) write_picture(options.graph, trainer.step_graph());
  const int64_t epochs = options.epochs ? *options.epochs : choose_epochs(settings, set.examples);

  const std::vector<int32_t> rows = all_rows(set.examples.features);
  print_progress(fmt::format("training for {} on every row", io::counted(epochs, "epoch")));
  while (report.epochs < epochs) {
    const double loss = trainer.run_epoch(set.examples, rows);
    ++report.epochs;
    report.steps = trainer.runtime().step_count();
    report.examples_processed += std::ssize(rows);
    print_progress(fmt::format("  epoch {}: loss {:.4f}", report.epochs, loss));
  }

  // Each weight counts in some training row, so this also keeps one that overflowed in the last step out of the file.
  report.train = trainer.evaluate(set.examples, rows);
  warn_if_nothing_was_learned(*report.train, positive_share(set.examples));
  if (!options.test.empty()) report.test = trainer.evaluate(test, all_rows(test.features));
  if (options.out.empty()) {
    print_progress("note: the model is not saved; use --out to keep it");
  } else {
    save_model(options.out, trainer.runtime(), settings.model, set.schema, options.label);
  }
  print_result(result_line("train", *report.train) + (report.test ? result_line("test", *report.test) : ""));
}

}  // namespace

void train(const TrainOptions& options) {
  check_usage(options);
  if (!options.report.empty()) io::check_writable(options.report);
  // A reader of the progress that goes away must not cost the model or the report.
  std::signal(SIGPIPE, SIG_IGN);

  const auto start = std::chrono::steady_clock::now();
  Report report;
  try {
    run_training(options, report);
  } catch (const NonFiniteError& error) {
    report.error = fmt::format("training diverged: {}", error.what());
  } catch (const std::exception& error) {
    report.error = cause_of(error);
  }
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  try {
    if (!options.report.empty()) write_report(options.report, report);
  } catch (const Error& error) {
    report.error = report.error ? fmt::format("{}; also {}", *report.error, error.what()) : error.what();
  }
  if (report.error) throw Error(*report.error);
}

}  // namespace lacuna::cli

#include <lacuna/models/predictor.h>
#include <lacuna/models/training.h>

#include <chrono>

#include "io/file.h"
#include "models/run/messages.h"
#include "models/run/option_checks.h"
#include "models/run/run_record.h"

namespace lacuna::models {

Scores evaluate(const EvaluateOptions& options, const Callbacks& callbacks) {
  invalidate_report(options.report);
  check_options(options);
  const auto start = std::chrono::steady_clock::now();
  const Messenger messenger{callbacks};
  RunRecord record;
  record.is_training = false;
  const auto write_own_report = [&] {
    record.report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (!options.report.empty()) write_report(options.report, record);
  };
  bool can_report = false;
  try {
    if (!options.report.empty()) io::check_writable(options.report, io::Output::REPORT);
    can_report = true;
    const FileOptions files{options.threads, [&](const std::string& note) { messenger.note(note); }, options.exclude};
    const Predictor predictor =
        Predictor::load(options.model, {options.user_features, options.item_features, options.history}, files);
    if (!predictor.file().is_finished()) messenger.note(options.model + " is from a run that has not finished");
    const Scores scores = predictor.evaluate(options.data, options.group, files);
    messenger.result("test", record.report.test.emplace(scores));
    write_own_report();
    return scores;
  } catch (const OptionError&) {
    throw;
  } catch (const std::exception& error) {
    messenger.fail(cause_of(error));
    record.error = messenger.reworded(cause_of(error));
    if (can_report) write_own_report();
    throw RunError(cause_of(error));
  }
}

}  // namespace lacuna::models

// What a run did, and the JSON file that says so. docs/command-line.md lists the file's fields.
#pragma once

#include <lacuna/distributed/step_time.h>
#include <lacuna/distributed/world.h>
#include <lacuna/models/scores.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lacuna::models {

/// In a coded run, only rank 0 has the scores.
struct Report {
  std::optional<Scores> train{};
  std::optional<Scores> test{};
  /// The trial's scores in its best epoch, if this run got that far.
  std::optional<Scores> held_out{};
  // These three count the final model, and not the trial that chose the number of epochs.
  int64_t epochs = 0;
  int64_t steps = 0;
  /// By rank.
  std::vector<distributed::Statistics> ranks{};
  /// Of the whole run.
  double seconds = 0;
  /// A stream has this in place of `train`: the loss on each of this run's rows, before the model learnt from it.
  std::optional<Scores> progressive{};
  /// For keyed tables, how many keys have rows.
  std::optional<int64_t> keys{};
  /// For a stream, how many bad rows this run met.
  std::optional<int64_t> bad_rows{};
  /// The finished model's scores on `TrainOptions::validation`. `epochs` and `steps` are then those of the best epoch.
  std::optional<Scores> validation{};
  /// The finished model's type, such as "linear". The trial may have chosen it.
  std::string model{};
};

/// If an earlier run's report is at `path`, this replaces it with one whose status is "failed", or empties it if it
/// cannot be replaced. A run that dies before it writes its own report then cannot pass for a success. Any other file
/// is left alone. `train` and `evaluate` call it first.
void invalidate_report(const std::string& path);

/// Fits the workers' times to the report of a coded run. The result is for the same batches on `workers` workers; by
/// default, on as many as the run had.
distributed::TimingModel fit_timing(const std::string& report_path, std::optional<int> workers = {});

}  // namespace lacuna::models

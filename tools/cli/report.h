// What a training run did, as the JSON of --report.
#pragma once

#include <lacuna/distributed/coded.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "distributed/world/job_statistics.h"
#include "tools/cli/curves.h"
#include "tools/cli/scoring.h"

namespace lacuna::cli {

/// A run that fails has only the parts that it reached.
struct Report {
  /// The cause, if the run failed.
  std::optional<std::string> error{};
  std::optional<Scores> train{};
  std::optional<Scores> test{};
  // Of the final model, not of the trial that chose the number of epochs.
  int64_t epochs = 0;
  int64_t steps = 0;
  double seconds = 0;
  /// The final model's epochs. After a failed allreduce it has rank 0 alone.
  detail::JobStatistics period{.ranks = {{}}};
  /// If the run was coded.
  std::optional<distributed::CodedOptions> coding{};

  // These go to files of their own.
  Curves curves{};
  std::optional<Profile> profile{};
};

/// The ranks that were late in nine steps of ten, or more.
std::vector<int> late_ranks(const detail::JobStatistics& period);

/// What a report says of a coded run's steps.
struct CodedRun {
  int workers = 0;
  int load = 0;
  int reduction = 0;
  /// The means of a step.
  double reply_bytes = 0;
  double sum_bytes = 0;
  detail::Durations computing{};
  detail::Durations replying{};
};

/// Replaces an earlier run's report with one whose status is "failed" or, if it cannot be replaced, empties it. A run
/// that dies without writing its own report then cannot pass for a success. A file that is not a report is left alone.
void supersede_old_report(const std::string& path);
void write_report(const std::string& path, const Report& report);
CodedRun read_coded_run(const std::string& path);

}  // namespace lacuna::cli

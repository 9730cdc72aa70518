// All that a run keeps for its report, its learning curves and its trace.
#pragma once

#include <lacuna/distributed/coded.h>
#include <lacuna/models/report.h>

#include <optional>
#include <string>
#include <vector>

#include "distributed/world/job_statistics.h"
#include "models/run/curves.h"

namespace lacuna::models {

/// A run that fails has only the parts that it reached.
struct RunRecord {
  /// `report.ranks` is filled in from `statistics` at the end.
  Report report;
  /// The cause, if the run failed.
  std::optional<std::string> error;
  /// True if the run failed only because it was asked to stop, and its work is saved.
  bool can_go_on = false;
  /// False for an evaluation, which has no epochs, steps or ranks to report.
  bool is_training = true;
  /// The statistics of the final model's epochs, without the trial. After a failed allreduce they cover only rank 0.
  detail::JobStatistics statistics{.ranks = std::vector<distributed::Statistics>(1)};
  /// Set if the run had a coordinator.
  std::optional<distributed::CodedOptions> coding;
  /// Set if its ranks formed groups.
  struct Groups {
    int count = 0;
    distributed::GroupOptions options{};
  };
  std::optional<Groups> groups;
  /// The scores that end the output, each with the name of its rows.
  std::vector<std::pair<std::string, Scores>> results;
  /// The final model's step, once it has run under the profile.
  std::optional<Graph> timed_graph;

  Curves curves;
  std::optional<Profile> profile;
};

/// The ranks that were late in nine steps of ten, or more.
std::vector<int> late_ranks(const detail::JobStatistics& statistics);

void write_report(const std::string& path, const RunRecord& record);
/// For a run that failed before it did anything.
void write_failure_report(const std::string& path, const std::string& cause);

/// What a report says of a coded run's steps.
struct CodedRun {
  int workers = 0;
  int load = 0;
  int reduction = 0;
  /// The mean bytes in one step.
  double reply_bytes = 0;
  double sum_bytes = 0;
  detail::Durations computing{};
  detail::Durations replying{};
};

CodedRun read_coded_run(const std::string& path);

}  // namespace lacuna::models

// The end of a run, good or bad: its last lines, its files, and leaving the job.
#pragma once

#include <lacuna/models/training.h>

#include <functional>

#include "models/run/messages.h"
#include "models/run/run_record.h"

namespace lacuna::models {

class RunEnding {
 public:
  /// It borrows all of these. `world` may become a World of groups later.
  RunEnding(const TrainOptions& options, const distributed::World& world, Messenger& messenger, RunRecord& record)
      : options_(options), world_(world), messenger_(messenger), record_(record) {}

  /// Calls `work`. An exception fails the job and goes into the record. Only an OptionError is thrown on.
  void attempt(const std::function<void()>& work);
  /// Brings the other ranks' figures and timelines into the record.
  void gather();
  /// One process prints the results and writes the files. Then all leave the job. Throws a RunError if it has failed.
  /// `processes` is the World before any grouping.
  void finish(const distributed::World& processes);

 private:
  void conclude();
  void conclude_in_group();
  void write(const std::string& path, const std::function<void()>& write_file);

  const TrainOptions& options_;
  const distributed::World& world_;
  Messenger& messenger_;
  RunRecord& record_;
  bool is_left_behind_ = false;
  bool has_told_failure_ = false;
};

}  // namespace lacuna::models

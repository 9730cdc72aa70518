// What a training run did, as the JSON of --report.
#pragma once

#include <lacuna/distributed/world.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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
  /// By rank, for the final model's epochs. After a failure, rank 0's alone.
  std::vector<distributed::Statistics> ranks{{}};
};

void write_report(const std::string& path, const Report& report);

}  // namespace lacuna::cli

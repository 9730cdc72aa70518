// What a launcher such as mpirun or srun tells a process through its environment. Nothing here starts MPI.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lacuna::detail {

struct Launch {
  /// Reads the environment, which MPI changes when it starts.
  Launch();

  /// Throws if the launcher started several tasks, but MPI has not joined this process to the others. `ranks` is the
  /// number of ranks that MPI reports.
  void require_joined(int ranks) const;

  /// This process's rank. It is set if the launcher offers to connect the process to others, through PMIx or PMI.
  std::optional<int> rank;
  /// How many tasks the launcher says it started, and the environment variable that holds that number.
  std::optional<int> tasks;
  std::string tasks_variable;
};

}  // namespace lacuna::detail

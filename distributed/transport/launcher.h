// What a launcher such as mpirun or srun tells a process through its environment. Nothing here starts MPI.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace lacuna::detail {

struct Launch {
  /// Reads the environment, which MPI changes when it starts.
  Launch();

  /// Throws if the launcher started several tasks, and this process is nevertheless the only one of its `ranks`.
  void require_joined(int ranks) const;

  /// Set if the launcher offers to connect the process to others, through PMIx or PMI.
  std::optional<int> rank;
  /// How many tasks it says it started, and the variable that says so.
  std::optional<int> tasks;
  std::string tasks_variable;
};

}  // namespace lacuna::detail

#include "distributed/transport/launcher.h"

#include <fmt/format.h>
#include <lacuna/distributed/world.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace lacuna::detail {
namespace {

std::optional<int> number_in_environment(const char* variable) {
  const char* const text = std::getenv(variable);
  int number = 0;
  if (text == nullptr || std::from_chars(text, text + std::strlen(text), number).ec != std::errc{}) return std::nullopt;
  return number;
}

}  // namespace

Launch::Launch() : rank(number_in_environment("PMIX_RANK")) {
  if (!rank) rank = number_in_environment("PMI_RANK");
  // The innermost launcher comes first, since mpirun may itself run under srun. SLURM_NTASKS would not do: a batch
  // script has that too, and may well run one process.
  for (const char* const variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    tasks = number_in_environment(variable);
    tasks_variable = variable;
    if (tasks) break;
  }
}

void Launch::require_joined(int ranks) const {
  if (ranks > 1 || tasks.value_or(1) <= 1) return;
  throw Error(fmt::format(
      "{0}={1} says that {1} tasks were started, but MPI has not joined this one to the others, so each would train "
      "alone; start them with Open MPI's mpirun, or with srun --mpi=pmix. If they are meant to be separate runs, "
      "unset {0}",
      tasks_variable, *tasks));
}

}  // namespace lacuna::detail

int lacuna::distributed::launched_rank() {
  using detail::number_in_environment;
  // Without PMI_SIZE, the tasks of a PMI launcher are separate runs.
  const std::optional<int> in_pmi = number_in_environment("PMI_SIZE") ? number_in_environment("PMI_RANK") : 0;
  return number_in_environment("PMIX_RANK").value_or(in_pmi.value_or(0));
}

// The processors and the memory that this process may use. In a container or a batch job, they may be less than the
// machine has.
#pragma once

#include <sched.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lacuna::detail {

/// The lowest limit on one resource, among the process's control group and the groups that contain it.
struct GroupLimit {
  /// CPUs, or bytes.
  double amount = 0;
  /// The file that sets the limit. Processes on one host are under the same limit if they have the same file.
  std::string file;
};

struct GroupLimits {
  std::optional<GroupLimit> cpus;
  std::optional<GroupLimit> memory;
};

/// Reads control groups of either version. `process` is a folder like /proc/self.
GroupLimits read_group_limits(const std::string& process);
/// This process's limits. They are read at the first call, and then kept.
const GroupLimits& group_limits();

/// True if OpenMP has bound the first thread to one core. That happens before `main` in a program that links OpenMP and
/// sets OMP_PROC_BIND or OMP_PLACES. Every thread that the first thread starts inherits the binding.
bool is_bound_by_openmp();
/// The cores that the process was given: its affinity or, if OpenMP has narrowed that, all of OpenMP's places.
cpu_set_t given_cores();
/// Lets the calling thread run on all the given cores. Call it only on the library's own threads.
void spread_over_given_cores();
/// One thread for each of the given cores. The count is lower if the control group's CPU quota cannot keep that many
/// threads busy, or if they would not fit in the address space.
int default_thread_count();
/// The bytes that `ulimit -v` allows, or a huge number.
double address_space_limit();

/// "1.5 GiB".
std::string size_text(double bytes);

/// Throws unless `processes` processes of this size can each fill `bytes` more. The error names `purpose` and the
/// limit. Without this check, Linux would grant the memory and then kill a process that filled it.
void require_room(int64_t bytes, std::string_view purpose, int processes = 1);
/// Whether `bytes` fit in the machine's memory and the control group's limit. Memory that is in use does not count.
bool is_within_memory_limit(int64_t bytes);
/// Describes the limit that leaves the least room, and how much of that limit is in use.
std::string describe_memory_limit();

}  // namespace lacuna::detail

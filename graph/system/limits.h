// The processors and the memory that this process may use, which in a container or a batch job are not the machine's.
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
  /// The file that sets it. Processes on one host share a limit if they have the same file.
  std::string file;
};

struct GroupLimits {
  std::optional<GroupLimit> cpus;
  std::optional<GroupLimit> memory;
};

/// Reads control groups of either version. `process` is a folder like /proc/self.
GroupLimits read_group_limits(const std::string& process);
/// This process's, as they were when it first asked.
const GroupLimits& group_limits();

/// A program that links OpenMP, and sets OMP_PROC_BIND or OMP_PLACES, has its first thread bound to one core before
/// `main`. Every thread that it starts inherits that.
bool is_bound_by_openmp();
/// The cores that the process was given: its affinity or, if OpenMP has narrowed that, all of OpenMP's places.
cpu_set_t given_cores();
/// Lets the calling thread run on all the given cores. Call it only on the library's own threads.
void spread_over_given_cores();
/// One for each of those cores, but no more than the control group's quota keeps busy, or than fit the address space.
int default_thread_count();
/// The bytes that `ulimit -v` allows, or a huge number.
double address_space_limit();

/// "1.5 GiB".
std::string size_text(double bytes);

/// Throws, naming `purpose` and the limit, unless `processes` processes of this size can each fill `bytes` more.
/// Linux would grant the memory, and kill a process once it had been filled.
void require_room(int64_t bytes, std::string_view purpose, int processes = 1);
/// Whether `bytes` by themselves are within the limits.
bool is_within_memory_limit(int64_t bytes);
/// The limit that leaves the least room, and how much of it is in use.
std::string describe_memory_limit();

}  // namespace lacuna::detail

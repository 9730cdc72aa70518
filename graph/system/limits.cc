#include "graph/system/limits.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "graph/system/fork.h"

namespace lacuna::detail {
namespace {

bool is_listed(const std::string& list, const std::string& word) {
  return ("," + list + ",").find("," + word + ",") != std::string::npos;
}

/// The folders of the process's group and of those above it, in the hierarchy of a version 1 controller or, for "", in
/// that of version 2. A container sees only a part of a hierarchy, which mountinfo calls the mount's root.
std::vector<std::filesystem::path> group_folders(const std::string& process, const std::string& controller) {
  std::filesystem::path group;
  std::ifstream groups(process + "/cgroup");
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (is_listed(controllers, controller)) group = path;
  }
  std::vector<std::filesystem::path> folders;
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; !group.empty() && std::getline(mounts, line);) {
    std::string skipped, root, mount_point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> root >> mount_point;
    std::istringstream(line.substr(line.find(" - ") + 1)) >> skipped >> type >> skipped >> options;
    if (controller.empty() ? type != "cgroup2" : type != "cgroup" || !is_listed(options, controller)) continue;
    const std::filesystem::path below = group.lexically_relative(root);
    if (below.empty() || *below.begin() == "..") continue;
    folders.emplace_back(mount_point);
    for (const std::filesystem::path& name : below) {
      if (name != ".") folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

/// Zero if there is no such file, or if it says "max".
double number_in_file(const std::filesystem::path& file, int position = 0) {
  std::ifstream numbers(file);
  double number = 0;
  for (int i = 0; i <= position; ++i) numbers >> number;
  return numbers ? number : 0;
}

void lower_to(std::optional<GroupLimit>& lowest, const std::filesystem::path& file, double unit = 1) {
  const double amount = unit > 0 ? number_in_file(file) / unit : 0;
  if (amount > 0 && (!lowest || amount < lowest->amount)) lowest = GroupLimit{amount, file};
}

/// Nothing, unless the program has an OpenMP runtime that binds its threads.
std::optional<cpu_set_t> cores_of_openmp() {
  const auto binding = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_proc_bind"));
  const auto places = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto list = reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  if (!binding || !places || !size_of || !list || binding() == 0 || places() == 0) return std::nullopt;
  cpu_set_t all{};
  for (int place = 0; place < places(); ++place) {
    std::vector<int> cores(size_of(place));
    list(place, cores.data());
    for (const int core : cores) CPU_SET(core, &all);
  }
  return all;
}

const std::optional<cpu_set_t>& openmp_cores() {
  const NoFork no_fork;
  static const std::optional<cpu_set_t> cores = cores_of_openmp();
  return cores;
}

struct MemoryLimit {
  double room(int processes) const { return (is_shared ? bytes / processes : bytes) - used; }
  std::string describe() const {
    return fmt::format("{} is {}, and this process uses {}", name, size_text(bytes), size_text(used));
  }

  std::string name;
  double bytes = 0;
  double used = 0;
  /// Between the processes of a host or a group.
  bool is_shared = false;
};

double installed_bytes() {
  struct sysinfo machine {};
  sysinfo(&machine);
  return (static_cast<double>(machine.totalram) + static_cast<double>(machine.totalswap)) * machine.mem_unit;
}

/// A huge number if there is no limit.
double resource_limit(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(resource, &limit);
  return static_cast<double>(limit.rlim_cur);
}

MemoryLimit tightest_limit(int processes) {
  double size = 0, resident = 0, of_files = 0, skipped = 0, data = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> of_files >> skipped >> skipped >> data;
  const auto page = static_cast<double>(sysconf(_SC_PAGE_SIZE));
  // The pages of mapped files can be dropped, so they take no room.
  const double filled = (resident - of_files) * page;
  std::vector<MemoryLimit> limits{{"this machine's memory", installed_bytes(), filled, true}};
  if (const std::optional<GroupLimit>& group = group_limits().memory)
    limits.push_back({fmt::format("the control group's memory limit ({})", group->file), group->amount, filled, true});
  limits.push_back({"the limit on address space (ulimit -v)", address_space_limit(), size * page});
  limits.push_back({"the limit on data (ulimit -d)", resource_limit(RLIMIT_DATA), data * page});
  return *std::ranges::min_element(limits, {}, [&](const MemoryLimit& limit) { return limit.room(processes); });
}

}  // namespace

GroupLimits read_group_limits(const std::string& process) {
  GroupLimits limits;
  for (const std::filesystem::path& folder : group_folders(process, "")) {
    lower_to(limits.cpus, folder / "cpu.max", number_in_file(folder / "cpu.max", 1));
    lower_to(limits.memory, folder / "memory.max");
  }
  for (const std::filesystem::path& folder : group_folders(process, "cpu"))
    lower_to(limits.cpus, folder / "cpu.cfs_quota_us", number_in_file(folder / "cpu.cfs_period_us"));
  for (const std::filesystem::path& folder : group_folders(process, "memory"))
    lower_to(limits.memory, folder / "memory.limit_in_bytes");
  return limits;
}

const GroupLimits& group_limits() {
  const NoFork no_fork;
  // Never destroyed, since a global's destructor may still allocate.
  static const auto* const limits = new GroupLimits(read_group_limits("/proc/self"));
  return *limits;
}

bool is_bound_by_openmp() { return openmp_cores().has_value(); }

cpu_set_t given_cores() {
  if (openmp_cores()) return *openmp_cores();
  cpu_set_t cores{};
  // It fails on a machine with more processors than the set can hold.
  if (sched_getaffinity(getpid(), sizeof cores, &cores) != 0) {
    for (int core = 0; core < CPU_SETSIZE; ++core) CPU_SET(core, &cores);
  }
  return cores;
}

void spread_over_given_cores() {
  if (openmp_cores()) sched_setaffinity(0, sizeof(cpu_set_t), &*openmp_cores());
}

int default_thread_count() {
  const cpu_set_t cores = given_cores();
  const std::optional<GroupLimit>& quota = group_limits().cpus;
  // Each further thread reserves a stack, and a heap of glibc's. Together they may have half the address space.
  constexpr double kReservedByThread = (4 + 64) << 20;
  return static_cast<int>(
      std::min({static_cast<double>(CPU_COUNT(&cores)), quota ? std::ceil(quota->amount) : CPU_SETSIZE,
                1 + address_space_limit() / 2 / kReservedByThread}));
}

double address_space_limit() { return resource_limit(RLIMIT_AS); }

std::string size_text(double bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB"};
  size_t unit = 0;
  for (bytes /= 1024; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{:.1f} {}", bytes, kUnits[unit]);
}

void require_room(int64_t bytes, std::string_view purpose, int processes) {
  const MemoryLimit limit = tightest_limit(processes);
  if (static_cast<double>(bytes) <= limit.room(processes)) return;
  throw Error(fmt::format("cannot allocate {} for {}{}; {}", size_text(static_cast<double>(bytes)), purpose,
                          limit.is_shared && processes > 1 ? fmt::format(" on each of {} ranks", processes) : "",
                          limit.describe()));
}

bool is_within_memory_limit(int64_t bytes) {
  const std::optional<GroupLimit>& group = group_limits().memory;
  return static_cast<double>(bytes) <= installed_bytes() && (!group || static_cast<double>(bytes) <= group->amount);
}

std::string describe_memory_limit() { return tightest_limit(1).describe(); }

}  // namespace lacuna::detail

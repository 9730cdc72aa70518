#include "distributed/world/hardware.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>

#include "distributed/collectives/collectives.h"
#include "graph/system/limits.h"
#include "ops/simd/dispatch.h"
#include "ops/simd/onednn.h"

namespace lacuna::detail {
namespace {

struct Hardware {
  uint64_t host;
  int64_t simd_targets;
  uint64_t onednn;
  uint64_t cpu_group;
  uint64_t memory_group;
  cpu_set_t cores;
};

/// Two containers may see their different limits under one path, so a limit goes by its file's inode.
uint64_t identity_of(const std::optional<GroupLimit>& limit) {
  struct stat file {};
  return limit && ::stat(limit->file.c_str(), &file) == 0 ? file.st_ino : 0;
}

Hardware own_hardware() {
  return {digest_of_host(),
          simd_targets() & supported_simd_targets(),
          digest(identity_of_onednn()),
          identity_of(group_limits().cpus),
          identity_of(group_limits().memory),
          given_cores()};
}

}  // namespace

uint64_t digest_of_host() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return digest(name.data());
}

HostResources agree_on_hardware(Link& link) {
  const Hardware own = own_hardware();
  int64_t common_targets = own.simd_targets;
  int on_these_cores = 0, in_this_quota = 0, in_this_memory = 0;
  for (Hardware& other : all_gather(link, own)) {
    common_targets &= other.simd_targets;
    if (other.onednn != own.onednn) common_targets &= ~kOnednnTarget;
    if (other.host != own.host) continue;
    CPU_AND(&other.cores, &other.cores, &own.cores);
    on_these_cores += CPU_COUNT(&other.cores) > 0 ? 1 : 0;
    in_this_quota += other.cpu_group == own.cpu_group ? 1 : 0;
    in_this_memory += other.memory_group == own.memory_group ? 1 : 0;
  }
  if (common_targets != simd_targets()) set_simd_targets(common_targets);
  int threads = std::min(default_thread_count(), CPU_COUNT(&own.cores) / std::max(1, on_these_cores));
  if (const std::optional<GroupLimit>& quota = group_limits().cpus)
    threads = static_cast<int>(std::min<double>(threads, std::ceil(quota->amount) / in_this_quota));
  return {std::max(1, threads), in_this_memory};
}

uint32_t instruction_set() {
  return 2 * std::countr_zero(static_cast<uint64_t>(simd_targets() & HWY_TARGETS)) + (uses_onednn() ? 1 : 0);
}

}  // namespace lacuna::detail

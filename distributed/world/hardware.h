// What ranks settle about their processors and memory when a World is made.
#pragma once

#include <cstdint>

#include "distributed/transport/link.h"

namespace lacuna::detail {

struct HostResources {
  /// The threads that this rank should use: its part of the cores and the CPU quota that it has in common with other
  /// ranks. Zero for a rank that is alone.
  int threads = 0;
  /// The ranks on this host that are under the same memory limit, this one included.
  int ranks_sharing_memory = 1;
};

/// Finds this rank's HostResources. Every rank must call this function. It also limits the process's kernels to the
/// instruction sets that every rank has, because vector width changes rounding and replicas must stay identical.
HostResources agree_on_hardware(Link& link);

/// A number for the instruction set that the kernels use now.
uint32_t instruction_set();

/// The same for all the processes of one host.
uint64_t digest_of_host();

}  // namespace lacuna::detail

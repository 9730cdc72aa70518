#include "ops/simd/dispatch.h"

#include <atomic>

namespace lacuna::detail {
namespace {

struct SimdChoice {
  SimdChoice() { chosen.Update(targets & ~kBfloat16Instructions); }

  std::atomic<int64_t> targets = supported_simd_targets();
  hwy::ChosenTarget chosen;
};

SimdChoice& simd_choice() {
  static SimdChoice choice;
  return choice;
}

}  // namespace

int64_t supported_simd_targets() {
#if HWY_ARCH_X86
  static_assert((HWY_TARGETS & kBfloat16Instructions) == 0);
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512bf16")) return hwy::SupportedTargets() | kBfloat16Instructions;
#endif
  return hwy::SupportedTargets();
}

int64_t simd_targets() { return simd_choice().targets; }

void set_simd_targets(int64_t targets) {
  simd_choice().targets = targets;
  simd_choice().chosen.Update(targets & ~kBfloat16Instructions);
}

const hwy::ChosenTarget& chosen_simd_target() { return simd_choice().chosen; }

}  // namespace lacuna::detail

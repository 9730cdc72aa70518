#include "ops/simd/dispatch.h"

#include <atomic>

namespace lacuna::detail {
namespace {

struct SimdChoice {
  SimdChoice() { chosen.Update(targets & ~kOnednnTarget); }

  std::atomic<int64_t> targets = supported_simd_targets();
  hwy::ChosenTarget chosen;
};

SimdChoice& simd_choice() {
  static SimdChoice choice;
  return choice;
}

}  // namespace

int64_t supported_simd_targets() {
  static_assert((HWY_TARGETS & kOnednnTarget) == 0);
  const int64_t targets = hwy::SupportedTargets();
  return (targets & HWY_AVX3) != 0 ? targets | kOnednnTarget : targets;
}

int64_t simd_targets() { return simd_choice().targets; }

void set_simd_targets(int64_t targets) {
  simd_choice().targets = targets;
  simd_choice().chosen.Update(targets & ~kOnednnTarget);
}

const hwy::ChosenTarget& chosen_simd_target() { return simd_choice().chosen; }

}  // namespace lacuna::detail

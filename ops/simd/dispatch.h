// Which instruction set the kernels run on.
//
// Lacuna keeps this choice itself. Highway's own choice is reset by any call of hwy::SupportedTargets in the process,
// and ranks that have agreed on a vector width must keep to it.
#pragma once

#include <hwy/targets.h>

#include <cstdint>

namespace lacuna::detail {

/// Stands among the targets for oneDNN's kernels, which need AVX-512. Highway gives this bit to no target.
inline constexpr int64_t kOnednnTarget = 1;

/// The targets that the processor supports.
int64_t supported_simd_targets();
/// The Highway targets that kernels may use. Kernels run on the widest of them. Initially these are all the supported
/// targets.
int64_t simd_targets();
/// Sets the targets for the whole process. The processor must support all of `targets`.
void set_simd_targets(int64_t targets);

const hwy::ChosenTarget& chosen_simd_target();

}  // namespace lacuna::detail

/// The chosen target's version of a function that was named in HWY_EXPORT.
#if (HWY_TARGETS & (HWY_TARGETS - 1)) == 0
#define LACUNA_DISPATCH(function) HWY_DYNAMIC_DISPATCH(function)
#else
#define LACUNA_DISPATCH(function) (*HWY_DISPATCH_TABLE(function)[::lacuna::detail::chosen_simd_target().GetIndex()])
#endif

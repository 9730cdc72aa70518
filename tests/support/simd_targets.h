#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace lacuna::test {

/// Calls `body` with the kernels dispatched, in turn, to each SIMD target that this machine can run.
template <class Body>
void on_each_simd_target(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target | HWY_STATIC_TARGET);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace lacuna::test

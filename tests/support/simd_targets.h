#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "ops/simd/dispatch.h"

namespace lacuna::test {

/// Calls `body` with the kernels dispatched, in turn, to each SIMD target that this machine can run.
template <class Body>
void on_each_simd_target(const Body& body) {
  const int64_t before = detail::simd_targets();
  std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  if ((before & detail::kOnednnTarget) != 0) targets.push_back(before);
  for (const int64_t target : targets) {
    SCOPED_TRACE(hwy::TargetName(target));
    detail::set_simd_targets(target);
    body();
  }
  detail::set_simd_targets(before);
}

}  // namespace lacuna::test

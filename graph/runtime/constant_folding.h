// The one pass that runs kernels.
#pragma once

#include "graph/passes/program.h"

namespace lacuna::detail {

/// Computes now what depends on constants alone, unless the result is large and larger than its inputs.
Program fold_constants(const Program& program);

}  // namespace lacuna::detail

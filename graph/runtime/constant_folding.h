// The one pass that runs kernels.
#pragma once

#include "graph/passes/program.h"

namespace lacuna::detail {

/// Replaces each node that depends only on constants with its value. A node stays if its value would be both large and
/// larger than its inputs.
Program fold_constants(const Program& program);

}  // namespace lacuna::detail

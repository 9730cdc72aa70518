// The rules that tie one flag to another.
#pragma once

#include "tools/cli/commands.h"

namespace lacuna::cli {

/// Throws UsageError for flags that contradict each other, or an output that would replace an input or another output.
void check_usage(const TrainOptions& options);
void check_usage(const GraphOptions& options);

}  // namespace lacuna::cli

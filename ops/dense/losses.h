// What all the losses do with their options.
#pragma once

#include <lacuna/ops/losses.h>

namespace lacuna::detail {

/// Class labels, some of which may be ignored.
struct ClassLabels {
  ClassLabels(Ids labels, const LossOptions& options);

  /// An ignored label has become class 0.
  Ids classes;
  /// 0 for an ignored label, and 1 for any other. Null if none is ignored.
  Dense counts;
};

/// Applies the weights and the reduction. `counts`, if it is set, is a further weight for each loss.
Dense reduce_losses(Dense losses, const LossOptions& options, const Dense& counts = {});

}  // namespace lacuna::detail

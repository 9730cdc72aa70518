// Teaching a Network what a stranger is. A value that training did not see reads its table's row for strangers or, in a
// hashed or keyed model, zeros. So training hides values now and then, the rare ones most often.
#pragma once

#include "graph/system/threads.h"
#include "models/tabular/arrivals.h"

namespace lacuna::models {

class Hider {
 public:
  /// Without `arrivals`, every value counts as common.
  explicit Hider(std::optional<Arrivals> arrivals = {});

  /// Replaces some of the batch's ids with kUnseen. Which ones depends only on each example and on `salt`, and so not
  /// on the rank that has the example.
  void hide(uint64_t salt, io::Batch& batch, const detail::Threads& threads) const;

 private:
  std::optional<Arrivals> arrivals_;
  /// For each place of `arrivals_`, the chance to be hidden, in 1,024ths.
  std::vector<uint8_t> chances_;
};

}  // namespace lacuna::models

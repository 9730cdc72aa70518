// The rows that a trial does not train on.
#pragma once

#include <cstdint>
#include <vector>

#include "io/rows/stored_rows.h"

namespace lacuna::models {

/// About one row in `one_in` is held out, as the seed or the time decides.
struct HoldOut {
  static constexpr int64_t kFewestRows = 20;

  /// A small file needs a larger share for the measure to mean anything.
  HoldOut(uint64_t run_seed, int64_t rows) : seed(run_seed), one_in(rows < 10'000 ? 5 : 10) {}

  uint64_t seed;
  int64_t one_in;
  /// If the time decides, whether each row is held out.
  std::vector<bool> is_latest;
};

/// Finds the rows that are copies of an earlier one, as oversampling or a join makes. A model that had trained on one
/// copy would seem to predict the others.
///
/// Rows are also equal by chance, where the columns have few values. Later rows will then repeat them too, so such rows
/// do not count as copies.
class Copies {
 public:
  /// Collective if the rows are split.
  Copies(const detail::StoredRows& rows, const detail::Ranks* ranks);
  /// The first row that this one is a copy of, or else the row itself.
  int64_t original_of(int64_t row) const;

 private:
  /// Empty if there are no copies.
  io::Spool<int64_t> originals_;
};

}  // namespace lacuna::models

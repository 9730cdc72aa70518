// Pooling at the owner. A rank splits each of its bags into one part for each owner, and sends the parts that are not
// empty. The owner treats all the parts that it gets as Bags of its own, and runs the ordinary bag ops on them.
#pragma once

#include <memory>
#include <optional>

#include "distributed/sharded/routing.h"

namespace lacuna::detail {

/// The ops and Parcels that pool the bags of one value. They can serve any tables of the same length.
class Pooling {
 public:
  /// The value is Bags, or Ids that are taken as `bags` bags of equal length.
  Pooling(ShardedRows rows, std::optional<int64_t> padding, Dim bags, bool is_weighted);

  /// Takes the value, splits its bags, and returns the value.
  std::shared_ptr<const Op> split() const;
  /// Takes the result of `split`. It brings each owner the parts, as Bags of slots.
  std::shared_ptr<Parcel> parts() const;
  /// Takes a row for each of the owner's Bags. It brings each rank the sum of those rows for each of its own bags.
  std::shared_ptr<Parcel> sums(int64_t width) const;
  /// Takes a row for each of the rank's own bags, and the result of `parts`. It brings each owner that row, times
  /// `factor`, for each of the owner's Bags.
  std::shared_ptr<Parcel> gradients(int64_t width, float factor) const;

  struct Route;

 private:
  std::shared_ptr<Route> route_;
};

}  // namespace lacuna::detail

// How a rank learns which examples are its own in one call, and how many all the ranks have.
#pragma once

#include <vector>

#include "distributed/placement/exchange.h"
#include "distributed/placement/shares.h"

namespace lacuna::detail {

class BatchShares {
 public:
  explicit BatchShares(std::vector<GlobalLength> lengths) : lengths_(std::move(lengths)) {}

  /// Collective. Returns this rank's Share of a call that was given `fed`, with a value for each GlobalLength. The
  /// Share is valid until the next call. It may add to the context's signature.
  Share own_share(const Share& fed, ExchangeContext& context);

 private:
  Share cut_from_batch(const Share& fed, ExchangeContext& context);
  Share beside_other_batches(const Share& fed, const ExchangeContext& context) const;
  Share beside_other_shares(const Share& fed, const ExchangeContext& context) const;
  /// Gives the GlobalLengths their values, from the symbols of the whole batch.
  void bind_lengths(Share& share) const;

  std::vector<GlobalLength> lengths_;
  BatchSlicer slicer_;
};

}  // namespace lacuna::detail

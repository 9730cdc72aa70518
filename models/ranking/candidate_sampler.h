// Choosing the items that a batch's softmax runs over, in place of the whole catalog.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace lacuna::models {

/// The candidates are the batch's own first items, and some that are drawn by popularity. With the batch's own items
/// among them, a step pushes a popular item down about as much as it pulls it up, which makes training far less noisy.
class CandidateSampler {
 public:
  static constexpr int64_t kMostFromBatch = 256;

  CandidateSampler() = default;
  /// `counts` has each item's number of pairs among those that batches are made of. `popularity` also counts earlier
  /// logs. So many are `drawn` for a batch, by the square root of that.
  CandidateSampler(std::vector<int64_t> counts, std::span<const int64_t> popularity, int64_t drawn);

  /// Distinct items, in ascending order. `batch` has the items of a batch's first rows, `kMostFromBatch` at most.
  std::vector<int64_t> choose(std::span<const int64_t> batch, uint64_t seed) const;
  /// The log of an item's chance to be a candidate. Subtracting it from the item's score makes the sum of the
  /// candidates' exponentials an unbiased estimate of the whole catalog's.
  float correction(int64_t item, int64_t from_batch);

 private:
  std::vector<int64_t> counts_;
  int64_t drawn_ = 0;
  double rows_ = 0;
  /// Item i is drawn for each point that falls from `bounds_[i]` to `bounds_[i + 1]`. The last bound is `drawn_`.
  std::vector<double> bounds_;
  /// For each whole number up to `drawn_`, how many bounds are not above it.
  std::vector<int64_t> bounds_up_to_;
  /// By the number of items from the batch, which takes only a few values: each item's correction, or NaN.
  std::map<int64_t, std::vector<float>> corrections_;
};

}  // namespace lacuna::models

#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>

namespace lacuna::detail {

/// Numbers ids in the order they first appear, by open addressing. It never looks at a table, so its cost is the
/// batch's.
class DistinctIds {
 public:
  static constexpr int64_t kMostIds = std::numeric_limits<int32_t>::max();
  static int64_t bucket_count(int64_t ids) { return std::bit_ceil(static_cast<uint64_t>(2 * ids + 2)); }

  /// The distinct ids are written to `distinct`.
  DistinctIds(std::span<int32_t> buckets, int64_t* distinct)
      : buckets_(buckets), distinct_(distinct), shift_(64 - std::countr_zero(buckets.size())) {
    std::ranges::fill(buckets, -1);
  }

  int64_t number(int64_t id) {
    size_t at = static_cast<uint64_t>(id) * 0x9E3779B97F4A7C15 >> shift_;
    while (buckets_[at] >= 0 && distinct_[buckets_[at]] != id) at = (at + 1) & (buckets_.size() - 1);
    if (buckets_[at] < 0) {
      distinct_[count_] = id;
      buckets_[at] = count_++;
    }
    return buckets_[at];
  }

  int64_t count() const { return count_; }

 private:
  std::span<int32_t> buckets_;
  int64_t* distinct_;
  int shift_;
  int32_t count_ = 0;
};

}  // namespace lacuna::detail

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

  /// One multiplication alone would pile up ids that are a Fibonacci number apart.
  static uint64_t hash(int64_t id) {
    const uint64_t product = static_cast<uint64_t>(id) * 0x9E3779B97F4A7C15;
    return (product ^ (product >> 32)) * 0xBF58476D1CE4E5B9;
  }

  /// The distinct ids are written to `distinct`, which has room for as many ids as are numbered. `spent_bits` are the
  /// top bits of the hash that all the ids share.
  DistinctIds(std::span<int32_t> buckets, int64_t* distinct, int spent_bits = 0)
      : buckets_(buckets),
        distinct_(distinct),
        shift_(std::max(0, 64 - spent_bits - std::countr_zero(buckets.size()))) {
    std::ranges::fill(buckets, -1);
  }

  int32_t number(int64_t id) {
    // Whether an id is new cannot be predicted, so both cases take one path: an empty bucket leads to this copy.
    distinct_[count_] = id;
    for (size_t at = hash(id) >> shift_;; ++at) {
      int32_t& bucket = buckets_[at & (buckets_.size() - 1)];
      const auto found = static_cast<int32_t>(std::min<uint32_t>(bucket, count_));
      if (distinct_[found] != id) continue;
      count_ += bucket < 0 ? 1 : 0;
      return bucket = found;
    }
  }

  int64_t count() const { return count_; }

 private:
  std::span<int32_t> buckets_;
  int64_t* distinct_;
  int shift_;
  int32_t count_ = 0;
};

}  // namespace lacuna::detail

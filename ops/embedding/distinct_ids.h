#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <span>

namespace lacuna::detail {

/// Numbers the distinct ids 0, 1, 2... in the order in which they first appear, using a hash table with open
/// addressing. The cost depends on the number of ids, and not on the size of the embedding table.
class DistinctIds {
 public:
  static constexpr int64_t kMostIds = std::numeric_limits<int32_t>::max();
  static int64_t bucket_count(int64_t ids) { return std::bit_ceil(static_cast<uint64_t>(2 * ids + 2)); }

  /// The hash multiplies twice. With one multiplication, ids that are a Fibonacci number apart would cluster.
  static uint64_t hash(int64_t id) {
    const uint64_t product = static_cast<uint64_t>(id) * 0x9E3779B97F4A7C15;
    return (product ^ (product >> 32)) * 0xBF58476D1CE4E5B9;
  }

  /// The distinct ids are written to `distinct`, which needs one element for each call of `number`. `spent_bits` is the
  /// number of leading hash bits that are equal for all the ids, and so cannot choose a bucket.
  DistinctIds(std::span<int32_t> buckets, int64_t* distinct, int spent_bits = 0)
      : buckets_(buckets),
        distinct_(distinct),
        shift_(std::max(0, 64 - spent_bits - std::countr_zero(buckets.size()))) {
    std::ranges::fill(buckets, -1);
  }

  int32_t number(int64_t id) {
    // A branch on whether the id is new would be mispredicted often. So the id is always written after the last
    // distinct id, and an empty bucket is treated as pointing there.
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

// How a column's numbers are cut into buckets.
#pragma once

#include <lacuna/io/dataset.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace lacuna::io {

/// A bucket has a position in the order of the amounts, and a number, which decides its table row. The two are equal
/// until a bucket is split.
struct Buckets {
  /// Beyond this range, a stream has outer buckets, whose width grows with their distance.
  struct Range {
    bool operator==(const Range&) const = default;

    double low;
    double high;
  };
  /// The numbers of the outer buckets start here. Those above the range are even, and those below it odd.
  static constexpr int32_t kFirstOuter = 1024;
  /// The fine buckets that a stream has laid over a crowded stretch: its two ends, and the edges between them.
  static constexpr int32_t kFirstFine = 8192, kFineInZoom = 16, kMostZooms = 64;
  using Zoom = std::array<float, kFineInZoom + 1>;

  /// Without the outer and the fine buckets.
  int64_t size() const { return std::ssize(edges) + (has_missing_row ? 2 : 1); }
  /// The number of an amount's bucket, or kUnseen. A missing amount is NaN.
  int32_t of(float amount) const { return zooms.empty() ? coarse_bucket(amount) : with_zooms(amount, zooms.size()); }
  /// The same without the zooms.
  int32_t coarse_bucket(float amount) const {
    if (std::isnan(amount)) return has_missing_row ? number_at(edges.size() + 1) : int32_t{kUnseen};
    if (range && (amount < range->low || amount > range->high)) return outer_bucket(amount);
    // Whether the next edge is above the amount cannot be predicted, so there is no branch on it.
    size_t below = 0;
    for (size_t left = edges.size(); left > 1; left -= left / 2)
      below += edges[below + left / 2 - 1] <= amount ? left / 2 : 0;
    return number_at(below + (!edges.empty() && edges[below] <= amount ? 1 : 0));
  }
  /// The missing amounts come after the last bucket.
  int32_t number_at(size_t position) const {
    return numbers.empty() ? static_cast<int32_t>(position) : numbers[position];
  }
  /// The bucket itself or, if it is an outer or a fine one that `has_row` denies, the nearest on the way back to the
  /// range.
  template <class Test>
  int32_t nearest_with_row(int32_t bucket, const Test& has_row) const {
    while (bucket >= kFirstOuter && !has_row(bucket)) bucket = inward_of(bucket);
    return bucket;
  }
  /// For example "[2.5,4)" or "missing". Nothing if no bucket has the number.
  std::optional<std::string> describe(int64_t number) const;

  /// Adds those of `finer`'s edges that lie in buckets which would hold far more than their share of `amounts`. Also
  /// adds a bucket for missing amounts if `finer` has one. The new buckets get the next numbers.
  void split_crowded(const Buckets& finer, std::span<const float> amounts);
  /// For each bucket that `older` lacks, its number and that of the bucket which it was a part of.
  std::vector<std::pair<int32_t, int32_t>> parts_of(const Buckets& older) const;
  bool extends(const Buckets& older) const;
  /// False if the fields, as a file gave them, contradict each other.
  bool is_consistent() const;

  /// They ascend, and each is exactly a float. An amount's position is the count of edges at or below it.
  std::vector<double> edges{};
  bool has_missing_row = false;
  /// By position. Empty if each bucket's number is its position.
  std::vector<int32_t> numbers{};
  std::optional<Range> range{};
  /// A later one covers the earlier ones.
  std::vector<Zoom> zooms{};

 private:
  int32_t outer_bucket(float amount) const;
  int32_t with_zooms(float amount, size_t count) const;
  /// For an outer bucket, the next one on the way back to the range. For a fine one, the bucket that it covers.
  int32_t inward_of(int32_t outer) const;
  /// The distance from the range at which the outer buckets have doubled their width.
  double first_doubling() const;
};

}  // namespace lacuna::io

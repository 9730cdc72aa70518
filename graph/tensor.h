// The data that goes into and comes out of a step. Values are float32 and ids int64, in row-major order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lacuna {

/// A tensor that owns its values.
template <class T>
struct Tensor {
  std::vector<int64_t> shape{};
  std::vector<T> values{};

  friend bool operator==(const Tensor&, const Tensor&) = default;
};

/// A tensor that borrows its values.
template <class T>
struct TensorView {
  std::span<const int64_t> shape{};
  std::span<T> values{};
};

/// The data of an IndexedSlices: row i of `values` belongs to row `indices[i]` of a table. Repeated rows add up.
struct SlicesTensor {
  std::vector<int64_t> indices{};
  Tensor<float> values{};

  friend bool operator==(const SlicesTensor&, const SlicesTensor&) = default;
};

/// The borrowed data of a Bags feed. Bag i holds the ids from position `offsets[i]` up to, but not including,
/// `offsets[i + 1]`. The first offset is 0 and the last is `ids.size()`. For example, the bags {7, 8}, {} and {9} have
/// the ids {7, 8, 9} and the offsets {0, 2, 2, 3}.
struct BagsView {
  std::span<const int64_t> ids{};
  std::span<const int64_t> offsets{};
  /// One weight for each id if the feed is weighted. Otherwise empty.
  std::span<const float> weights{};
};

}  // namespace lacuna

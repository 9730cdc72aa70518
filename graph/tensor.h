// The data that goes into and comes out of a step. Values are float32 and ids int64, in row-major order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lacuna {

/// Owns its values.
template <class T>
struct Tensor {
  std::vector<int64_t> shape{};
  std::vector<T> values{};

  friend bool operator==(const Tensor&, const Tensor&) = default;
};

/// Borrows its values.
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

/// The data of a Bags feed, borrowed. Bag i holds `ids[offsets[i]]` up to `ids[offsets[i + 1]]`, so there is one more
/// offset than there are bags: the first is 0 and the last is `ids.size()`.
struct BagsView {
  std::span<const int64_t> ids{};
  std::span<const int64_t> offsets{};
  /// One for each id if the feed is weighted, otherwise none.
  std::span<const float> weights{};
};

}  // namespace lacuna

// The vector of a user whom training never saw, fitted to some items while all the items' vectors stay as they are.
#pragma once

#include <span>
#include <vector>

#include "models/ranking/ranker.h"

namespace lacuna::models {

/// Lowers training's own loss, the softmax cross-entropy of the items, plus a penalty on the distance from the mean
/// user. That is a convex problem. Any number of threads may use it at once.
class FoldIn {
 public:
  explicit FoldIn(const Towers& towers);

  /// [histories, width]. No history may be empty. An item counts once, and their order does not matter.
  std::vector<float> vectors(std::span<const History> histories) const;
  /// The vector whose softmax is nearest to the items' popularity.
  std::vector<float> popular_vector() const;

 private:
  /// Returns for each of the `targets`, which are means of items' vectors, the vector that fits it best.
  std::vector<float> fit(std::span<const float> targets, double penalty, int steps) const;

  const Towers& towers_;
  std::vector<float> mean_user_;
  /// The items' mean and their variance along one axis, weighted by popularity.
  std::vector<float> mean_item_;
  double variance_ = 0;
  /// For each query, the items' mean under its softmax.
  Dense queries_;
  Dense means_;
  std::optional<Step> step_;
};

}  // namespace lacuna::models

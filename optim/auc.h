// The exact AUC and average precision of examples that the caller stores.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace lacuna::detail {

struct alignas(8) ScoredExample {
  float score;
  /// The example's weight, negated if its label is 0.
  float signed_weight;
};

/// Pairs each score with its signed weight. If `weights` is empty, every weight is 1.
std::vector<ScoredExample> scored_examples(std::span<const float> scores, std::span<const float> labels,
                                           std::span<const float> weights);

/// The areas under the ROC curve and under the steps of precision against recall.
struct CurveAreas {
  double auc;
  double average_precision;
};

/// Sorts `examples` to measure them. Returns nothing if either class has a total weight of zero.
std::optional<CurveAreas> areas_by_sorting(std::span<ScoredExample> examples);

}  // namespace lacuna::detail

// The exact AUC of examples that the caller stores.
#pragma once

#include <optional>
#include <span>
#include <vector>

namespace lacuna::detail {

struct ScoredExample {
  float score;
  /// Negative for an example of class 0.
  float signed_weight;
};

/// `weights` may be empty.
std::vector<ScoredExample> scored_examples(std::span<const float> scores, std::span<const float> labels,
                                           std::span<const float> weights);

/// Nothing, unless both classes have some weight.
std::optional<double> auc_by_sorting(std::span<ScoredExample> examples);

}  // namespace lacuna::detail

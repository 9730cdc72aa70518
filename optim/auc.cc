#include "optim/auc.h"

#include <algorithm>

#include "graph/system/sorting.h"

namespace lacuna::detail {

std::vector<ScoredExample> scored_examples(std::span<const float> scores, std::span<const float> labels,
                                           std::span<const float> weights) {
  std::vector<ScoredExample> examples(scores.size());
  for (size_t i = 0; i < scores.size(); ++i)
    examples[i] = {scores[i], (weights.empty() ? 1 : weights[i]) * (2 * labels[i] - 1)};
  return examples;
}

std::optional<CurveAreas> areas_by_sorting(std::span<ScoredExample> examples) {
  sort_pairs(examples);
  double right_pairs = 0;
  double precisions = 0;
  double positives = 0;
  double negatives = 0;
  for (auto one = examples.rbegin(); one != examples.rend();) {
    double tied_positives = 0;
    double tied_negatives = 0;
    for (const float score = one->score; one != examples.rend() && one->score == score; ++one) {
      tied_positives += std::max(0.0F, one->signed_weight);
      tied_negatives += std::max(0.0F, -one->signed_weight);
    }
    right_pairs += tied_negatives * (positives + tied_positives / 2);
    positives += tied_positives;
    negatives += tied_negatives;
    if (tied_positives > 0) precisions += tied_positives * positives / (positives + negatives);
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return CurveAreas{right_pairs / (positives * negatives), precisions / positives};
}

}  // namespace lacuna::detail

#include "optim/auc.h"

#include <algorithm>
#include <functional>

namespace lacuna::detail {

std::vector<ScoredExample> scored_examples(std::span<const float> scores, std::span<const float> labels,
                                           std::span<const float> weights) {
  std::vector<ScoredExample> examples(scores.size());
  for (size_t i = 0; i < scores.size(); ++i)
    examples[i] = {scores[i], (weights.empty() ? 1 : weights[i]) * (2 * labels[i] - 1)};
  return examples;
}

std::optional<CurveAreas> areas_by_sorting(std::span<ScoredExample> examples) {
  std::ranges::sort(examples, std::greater(), &ScoredExample::score);
  double right_pairs = 0;
  double precisions = 0;
  double positives = 0;
  double negatives = 0;
  for (size_t i = 0; i < examples.size();) {
    double tied_positives = 0;
    double tied_negatives = 0;
    for (const float score = examples[i].score; i < examples.size() && examples[i].score == score; ++i) {
      tied_positives += std::max(0.0F, examples[i].signed_weight);
      tied_negatives += std::max(0.0F, -examples[i].signed_weight);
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

// Measures of a model's quality, computed exactly and in double precision. Each throws an Error if its result is
// undefined: when there are no examples, when the arguments' sizes differ, or when a value is NaN.
#pragma once

#include <cstdint>
#include <span>

namespace lacuna::metrics {

// `weights` has one non-negative weight for each example, or is empty.

/// The area under the ROC curve; a tie counts as half. Labels are 0 or 1, and both must occur.
double auc(std::span<const float> scores, std::span<const float> labels, std::span<const float> weights = {});

/// The mean, over the positive examples, of the precision among the examples that score at least as high. The labels
/// are as for `auc`.
double average_precision(std::span<const float> scores, std::span<const float> labels,
                         std::span<const float> weights = {});

/// The mean cross-entropy, in nats. Probabilities are clamped to [1e-7, 1 - 1e-7]. Labels must lie in [0, 1].
double log_loss(std::span<const float> probabilities, std::span<const float> labels,
                std::span<const float> weights = {});

double rmse(std::span<const float> predictions, std::span<const float> labels, std::span<const float> weights = {});
double mean_absolute_error(std::span<const float> predictions, std::span<const float> labels,
                           std::span<const float> weights = {});

// These score one query. `ranked` lists items, best first, and `relevant` lists the right answers. An item that is
// repeated in either list counts once.

/// The fraction of the relevant items that are among the first k.
double recall_at_k(std::span<const int64_t> ranked, std::span<const int64_t> relevant, int64_t k);

/// Normalised discounted cumulative gain. The gains of the first k items are each divided by log2(rank + 1) and summed.
/// That sum is divided by the sum for the best possible order. `gains` has one gain for each relevant item; if it is
/// empty, every gain is 1.
double ndcg_at_k(std::span<const int64_t> ranked, std::span<const int64_t> relevant, int64_t k,
                 std::span<const float> gains = {});

}  // namespace lacuna::metrics

// Measures of a model's quality, computed exactly and in double precision. Each throws an Error where it is undefined:
// for no examples, sizes that differ, or a NaN.
#pragma once

#include <cstdint>
#include <span>

namespace lacuna::metrics {

// `weights` has one non-negative weight for each example, or is empty.

/// The area under the ROC curve; a tie counts as half. Labels are 0 or 1, and both must occur.
double auc(std::span<const float> scores, std::span<const float> labels, std::span<const float> weights = {});

/// The mean cross-entropy, in nats. Probabilities are kept 1e-7 away from 0 and 1; labels lie in [0, 1].
double log_loss(std::span<const float> probabilities, std::span<const float> labels,
                std::span<const float> weights = {});

double rmse(std::span<const float> predictions, std::span<const float> labels, std::span<const float> weights = {});

// For one query: `ranked` lists items best first, and `relevant` the right answers. An item counts once in either.

/// The fraction of the relevant items that are among the first k.
double recall_at_k(std::span<const int64_t> ranked, std::span<const int64_t> relevant, int64_t k);

/// The gain of the first k, each discounted by log2(rank + 1), over that of the best order. `gains` has one for each
/// relevant item, or is empty for 1 each.
double ndcg_at_k(std::span<const int64_t> ranked, std::span<const int64_t> relevant, int64_t k,
                 std::span<const float> gains = {});

}  // namespace lacuna::metrics

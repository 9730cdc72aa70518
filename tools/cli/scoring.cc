#include "tools/cli/scoring.h"

#include <lacuna/optim/metrics.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lacuna::cli {

std::vector<int32_t> all_rows(const io::EncodedRows& features) {
  std::vector<int32_t> rows(features.size());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

void gather_ids(const io::EncodedRows& features, std::span<const int32_t> rows, std::vector<int64_t>& ids) {
  ids.resize(rows.size() * features.feature_count);
  auto out = ids.begin();
  for (const int64_t row : rows)
    out = std::copy_n(features.ids.begin() + row * features.feature_count, features.feature_count, out);
}

std::vector<float> gather_labels(std::span<const float> labels, std::span<const int32_t> rows) {
  std::vector<float> gathered(rows.size());
  std::ranges::transform(rows, gathered.begin(), [&](int32_t row) { return labels[row]; });
  return gathered;
}

std::vector<float> compute_logits(Runtime& runtime, const Model& model, const io::EncodedRows& features,
                                  std::span<const int32_t> rows) {
  constexpr int64_t kIdsInBatch = 1 << 16;
  const size_t batch_size = std::max<int64_t>(1, kIdsInBatch / features.feature_count);
  const Step step = runtime.compile({model.logits});
  std::vector<float> logits;
  logits.reserve(rows.size());
  std::vector<int64_t> ids;
  for (size_t first = 0; first < rows.size(); first += batch_size) {
    gather_ids(features, rows.subspan(first, std::min(batch_size, rows.size() - first)), ids);
    const Result result = step({{model.ids, ids}});
    const std::vector<float>& batch = result.tensor(model.logits).values;
    logits.insert(logits.end(), batch.begin(), batch.end());
  }
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw NonFiniteError("the model's weights give a score that is not finite");
  }
  return logits;
}

double probability(float logit) { return 1 / (1 + std::exp(-static_cast<double>(logit))); }

Scores score(std::span<const float> logits, std::span<const float> labels) {
  std::vector<float> probabilities(logits.size());
  std::ranges::transform(logits, probabilities.begin(), probability);
  return {std::ssize(labels), metrics::auc(logits, labels), metrics::log_loss(probabilities, labels)};
}

}  // namespace lacuna::cli

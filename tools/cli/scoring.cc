#include "tools/cli/scoring.h"

#include <fmt/format.h>
#include <lacuna/optim/metrics.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "io/features/spool.h"
#include "optim/auc.h"

namespace lacuna::cli {

void for_each_output(Runtime& runtime, const Model& model, const io::Dataset& data, const RowFilter& keep,
                     const std::function<void(const io::Batch&, std::span<const float>)>& use) {
  constexpr int64_t kIdsInBatch = 1 << 16;
  constexpr int64_t kIdsInBag = 64;
  const int64_t ids = data.schema().ids_per_example() + (model.bags ? kIdsInBag : 0);
  const Step step = runtime.compile({model.outputs});
  io::Batch batch;
  for (io::Epoch epoch(data.size(), {.batch_size = 1 + kIdsInBatch / ids, .shuffle = false, .keep = keep});
       epoch.next();) {
    data.gather(epoch.rows(), batch);
    const Result result = step(model.feeds(batch));
    const std::vector<float>& outputs = result.tensor(model.outputs).values;
    if (!std::ranges::all_of(outputs, [](float output) { return std::isfinite(output); }))
      throw NonFiniteError("the model's weights give a score that is not finite");
    use(batch, outputs);
  }
}

double prediction_from(float output, io::Task task, double scale) {
  return task == io::Task::REGRESSION ? output * scale : 1 / (1 + std::exp(-static_cast<double>(output)));
}

std::string Scores::describe() const {
  if (task == io::Task::REGRESSION) return fmt::format("RMSE {:.4g}", loss);
  return (auc ? fmt::format("AUC {:.4f}, ", *auc) : "") + fmt::format("log loss {:.4f}", loss);
}

Scores score(Runtime& runtime, const Model& model, double scale, const io::Dataset& data, const RowFilter& keep) {
  Scores scores{.task = data.schema().task()};
  const bool is_binary = scores.task == io::Task::BINARY;
  // An exact AUC needs every score, and there may be more than memory holds.
  io::Spool<detail::ScoredExample> ranked;
  double total_weight = 0;
  for_each_output(runtime, model, data, keep, [&](const io::Batch& batch, std::span<const float> outputs) {
    scores.examples += std::ssize(outputs);
    const double weight = std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0);
    if (weight == 0) return;
    total_weight += weight;
    std::vector<float> predictions(outputs.size());
    std::ranges::transform(outputs, predictions.begin(),
                           [&](float output) { return prediction_from(output, scores.task, scale); });
    scores.loss += weight * (is_binary ? metrics::log_loss(predictions, batch.labels, batch.weights)
                                       : std::pow(metrics::rmse(predictions, batch.labels, batch.weights), 2));
    if (is_binary) ranked.append(detail::scored_examples(outputs, batch.labels, batch.weights));
  });
  scores.loss = is_binary ? scores.loss / total_weight : std::sqrt(scores.loss / total_weight);
  ranked.finish();
  scores.auc = detail::auc_by_sorting(ranked.values);
  return scores;
}

}  // namespace lacuna::cli

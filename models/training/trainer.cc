#include "models/training/trainer.h"

#include <fmt/format.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>

#include <algorithm>
#include <cmath>

#include "io/features/stored_rows.h"
#include "models/serving/scoring.h"

namespace lacuna::models {

Cluster::Cluster(const TrainOptions& options, const distributed::World& job)
    : world(job),
      strategy(options.shard_tables ? distributed::sharded(job, sharded_options())
               : is_coded(options)  ? distributed::coded(job, coded_options(options))
                                    : distributed::allreduce(job, allreduce_options(options))),
      team(is_coded(options) ? distributed::Team() : distributed::Team(job)),
      is_sharded(options.shard_tables),
      threads(options.threads) {}

Objective::Objective(const ModelSpec& spec, const io::Schema& schema)
    : model(spec, schema),
      labels(schema.task() != io::Task::MULTICLASS ? model.graph.input("labels") : Dense()),
      classes(labels ? Ids() : model.graph.ids("labels")) {
  const NameScope scope(model.graph, "loss");
  const LossOptions each{.reduction = Reduction::NONE};
  loss = sum(weights * (classes                             ? softmax_cross_entropy(model.outputs, classes, each)
                        : schema.task() == io::Task::BINARY ? logistic_loss(model.outputs, labels, each)
                                                            : squared_loss(model.outputs, labels, each)));
}

Step Objective::compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const {
  Dense total = loss;
  if (recipe.l2 > 0) {
    const NameScope scope(model.graph, "loss");
    total = loss + recipe.l2 * sum(weights * sum(model.squares, 1));
  }
  runtime.use(strategy);
  return runtime.compile({loss}, make_optimizer(recipe.optimizer).minimize(total));
}

Trainer::Trainer(const Recipe& recipe, const io::Dataset& data, double mean_weight, const Cluster& cluster)
    : data_(data),
      spec_(recipe.model),
      mean_weight_(mean_weight),
      ranks_(cluster.ranks),
      objective_(recipe.model, data.schema()),
      runtime_(objective_.model.graph, {.seed = recipe.seed, .threads = cluster.threads}),
      step_(objective_.compile(runtime_, recipe, cluster.strategy)) {}

double Trainer::step(std::span<const int64_t> rows) {
  data_.gather(rows, batch_);
  const double factor = 1 / (mean_weight_ * static_cast<double>(rows.size()));
  for (float& weight : batch_.weights) weight = static_cast<float>(weight * factor);
  for (float& label : batch_.labels) label = static_cast<float>(label / spec_.scale);
  std::vector<Feed> feeds = objective_.model.feeds(batch_);
  feeds.push_back(objective_.labels
                      ? Feed(objective_.labels, batch_.labels)
                      : Feed(objective_.classes, std::vector<int64_t>(batch_.labels.begin(), batch_.labels.end())));
  feeds.emplace_back(objective_.weights, batch_.weights);
  const Result result = step_(feeds);
  const double loss = result.skipped() ? 0 : result.scalar(objective_.loss) * spec_.scale * spec_.scale;
  if (std::isfinite(loss)) return loss;
  throw NonFiniteError(fmt::format("step {}: the loss is not finite; lower the learning rate", runtime_.step_count()));
}

Scores Trainer::evaluate(const io::Dataset& data, const std::function<bool(int64_t)>& keep) try {
  const Model& model = objective_.model;
  const Step forward = runtime_.compile({model.outputs});
  ScoreKeeper keeper(data.schema().task(), spec_.scale);
  const detail::StoredRows& stored = detail::DatasetAccess::rows(data);
  const detail::RowInterval own = stored.rows_of(stored.rank);
  int64_t most_rows = 0;
  for (int rank = 0; rank < stored.ranks; ++rank) most_rows = std::max(most_rows, stored.rows_of(rank).count);
  // With sharded tables, every rank must run the same number of steps. So a step covers a fixed number of rows, and a
  // rank whose outputs are not finite goes on to the end.
  const int64_t stride = scoring_batch_size(spec_, data.schema());
  std::vector<float> refused;
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < most_rows; first += stride, rows.clear()) {
    for (int64_t row = own.first + first; row < own.first + std::min(own.count, first + stride); ++row) {
      if (!keep || keep(row)) rows.push_back(row);
    }
    stored.gather(rows, batch_);
    const Result result = forward(model.feeds(batch_));
    const std::vector<float>& outputs = result.tensor(model.outputs).values;
    if (!std::ranges::all_of(outputs, [](float output) { return std::isfinite(output); })) refused = outputs;
    if (refused.empty()) keeper.add(outputs, batch_.labels, batch_.weights);
  }
  agree(ranks_, "evaluate", [&] { require_finite_outputs(refused); });
  return keeper.finish(ranks_);
} catch (const NonFiniteError& error) {
  throw NonFiniteError(fmt::format("after step {}: {}; lower the learning rate", runtime_.step_count(), error.what()));
}

}  // namespace lacuna::models

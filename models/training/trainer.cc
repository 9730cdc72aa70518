#include "models/training/trainer.h"

#include <fmt/format.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>

#include <cmath>

#include "distributed/collectives/collectives.h"
#include "models/serving/scoring.h"

namespace lacuna::models {

Objective::Objective(const ModelSpec& spec, const io::Schema& schema) : model(spec, schema) {
  const NameScope scope(model.graph, "loss");
  const LossOptions each{.reduction = Reduction::NONE};
  loss = sum(weights * (schema.task() == io::Task::BINARY ? logistic_loss(model.outputs, labels, each)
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
      scale_(recipe.model.scale),
      mean_weight_(mean_weight),
      shares_(cluster.is_coded ? 1 : cluster.world.size()),
      share_(cluster.is_coded ? 0 : cluster.world.rank()),
      objective_(recipe.model, data.schema()),
      runtime_(objective_.model.graph, {.seed = recipe.seed, .threads = cluster.threads}),
      step_(objective_.compile(runtime_, recipe, cluster.strategy)) {}

double Trainer::step(std::span<const int64_t> rows) {
  const int64_t first = detail::share_start(std::ssize(rows), share_, shares_);
  data_.gather(rows.subspan(first, detail::share_start(std::ssize(rows), share_ + 1, shares_) - first), batch_);
  // The ranks' sums are averaged, so with this factor they come to the whole batch's mean, however uneven the shares.
  const double factor = shares_ / (mean_weight_ * static_cast<double>(rows.size()));
  for (float& weight : batch_.weights) weight = static_cast<float>(weight * factor);
  for (float& label : batch_.labels) label = static_cast<float>(label / scale_);
  std::vector<Feed> feeds = objective_.model.feeds(batch_);
  feeds.insert(feeds.end(), {{objective_.labels, batch_.labels}, {objective_.weights, batch_.weights}});
  const Result result = step_(feeds);
  const double loss = result.skipped() ? 0 : result.scalar(objective_.loss) * scale_ * scale_;
  if (std::isfinite(loss)) return loss;
  throw NonFiniteError(fmt::format("step {}: the loss is not finite; lower the learning rate", runtime_.step_count()));
}

Scores Trainer::evaluate(const io::Dataset& data, const std::function<bool(int64_t)>& keep) try {
  const Model& model = objective_.model;
  const Step forward = runtime_.compile({model.outputs});
  ScoreKeeper keeper(data.schema().task(), scale_);
  for (io::Epoch epoch(data.size(), {.batch_size = scoring_batch_size(data.schema()), .shuffle = false, .keep = keep});
       epoch.next();) {
    data.gather(epoch.rows(), batch_);
    const Result result = forward(model.feeds(batch_));
    require_finite_outputs(result.tensor(model.outputs).values);
    keeper.add(result.tensor(model.outputs).values, batch_.labels, batch_.weights);
  }
  return keeper.finish();
} catch (const NonFiniteError& error) {
  throw NonFiniteError(fmt::format("after step {}: {}; lower the learning rate", runtime_.step_count(), error.what()));
}

}  // namespace lacuna::models

#include "tools/cli/trainer.h"

#include <fmt/format.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>

#include <cmath>

#include "distributed/collectives.h"

namespace lacuna::cli {
namespace {

Dense total_loss(io::Task task, const Dense& outputs, const Dense& labels, const Dense& weights) {
  constexpr Reduction kEach = Reduction::NONE;
  return sum(weights * (task == io::Task::BINARY ? logistic_loss(outputs, labels, {.reduction = kEach})
                                                 : squared_loss(outputs, labels, {.reduction = kEach})));
}

Step compile_training(Runtime& runtime, const Dense& loss, const Dense& penalty, const Recipe& recipe,
                      const Strategy& strategy) {
  runtime.use(strategy);
  return runtime.compile({loss},
                         make_optimizer(recipe.optimizer).minimize(recipe.l2 > 0 ? loss + recipe.l2 * penalty : loss));
}

}  // namespace

Trainer::Trainer(const Recipe& recipe, const io::Dataset& data, double mean_weight, const Cluster& cluster)
    : data_(data),
      scale_(recipe.model.scale),
      mean_weight_(mean_weight),
      shares_(cluster.is_coded ? 1 : cluster.world.size()),
      share_(cluster.is_coded ? 0 : cluster.world.rank()),
      model_(recipe.model, data.schema()),
      loss_(total_loss(data.schema().task(), model_.outputs, labels_, weights_)),
      runtime_(model_.graph, {.seed = recipe.seed, .threads = cluster.threads}),
      step_(compile_training(runtime_, loss_, sum(weights_ * model_.penalties), recipe, cluster.strategy)) {}

double Trainer::step(std::span<const int64_t> rows) {
  const int64_t first = detail::share_start(std::ssize(rows), share_, shares_);
  data_.gather(rows.subspan(first, detail::share_start(std::ssize(rows), share_ + 1, shares_) - first), batch_);
  // The ranks' sums are averaged, so with this factor they come to the whole batch's mean, however uneven the shares.
  const double factor = shares_ / (mean_weight_ * static_cast<double>(rows.size()));
  for (float& weight : batch_.weights) weight = static_cast<float>(weight * factor);
  for (float& label : batch_.labels) label = static_cast<float>(label / scale_);
  std::vector<Feed> feeds = model_.feeds(batch_);
  feeds.insert(feeds.end(), {{labels_, batch_.labels}, {weights_, batch_.weights}});
  const Result result = step_(feeds);
  const double loss = result.skipped() ? 0 : result.scalar(loss_) * scale_ * scale_;
  if (std::isfinite(loss)) return loss;
  throw NonFiniteError(fmt::format("step {}: the loss is not finite; lower the learning rate", runtime_.step_count()));
}

Scores Trainer::evaluate(const io::Dataset& data, const RowFilter& keep) {
  try {
    return score(runtime_, model_, scale_, data, keep);
  } catch (const NonFiniteError& error) {
    throw NonFiniteError(
        fmt::format("after step {}: {}; lower the learning rate", runtime_.step_count(), error.what()));
  }
}

}  // namespace lacuna::cli

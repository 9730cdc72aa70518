#include "tools/cli/trainer.h"

#include <fmt/format.h>
#include <lacuna/ops/losses.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/random.h"
#include "io/text.h"
#include "tools/cli/console.h"

namespace lacuna::cli {
namespace {

/// Fisher and Yates's. The order that std::shuffle gives differs between standard libraries.
void shuffle_rows(std::vector<int32_t>& rows, const detail::RandomStream& random) {
  for (int64_t last = std::ssize(rows) - 1; last > 0; --last)
    std::swap(rows[last], rows[random.bits(last) % (last + 1)]);
}

struct Split {
  std::vector<int32_t> training;
  std::vector<int32_t> held_out;
};

/// Holds out the same share of each class. If either is too small for that, it holds out nothing.
Split split_rows(const Examples& examples, uint64_t seed) {
  // A small file needs a larger share for the measure to mean anything.
  constexpr int64_t kSmallFile = 10'000;
  const int64_t one_in = examples.features.size() < kSmallFile ? 5 : 10;
  std::vector<int32_t> rows = all_rows(examples.features);
  shuffle_rows(rows, {seed, "held out"});
  Split split;
  std::array<int64_t, 2> seen{};
  for (const int32_t row : rows) {
    const bool held = ++seen[examples.labels[row] > 0 ? 1 : 0] % one_in == 0;
    (held ? split.held_out : split.training).push_back(row);
  }
  constexpr int64_t kFewestHeldOut = 20;
  if (std::ssize(split.held_out) < kFewestHeldOut || std::ranges::min(seen) < one_in) return {};
  return split;
}

Step compile_training(Runtime& runtime, const Dense& loss, const TrainerSettings& settings) {
  runtime.use(settings.strategy);
  return runtime.compile({loss}, make_optimizer(settings.optimizer).minimize(loss));
}

}  // namespace

Trainer::Trainer(const TrainerSettings& settings)
    : rescue_(settings.rescue),
      seed_(settings.runtime.seed),
      batch_size_(settings.optimizer.batch_size),
      model_(settings.model),
      labels_(model_.graph.input("labels")),
      loss_(logistic_loss(model_.logits, labels_)),
      runtime_(model_.graph, settings.runtime),
      step_(compile_training(runtime_, loss_, settings)) {}

double Trainer::run_step(const std::vector<int64_t>& ids, const std::vector<float>& labels) try {
  const Result result = step_({{model_.ids, ids}, {labels_, labels}});
  const double loss = result.skipped() ? 0 : result.scalar(loss_);
  if (std::isfinite(loss)) return loss;
  throw NonFiniteError(fmt::format("step {}: the loss is not finite; lower the learning rate", runtime_.step_count()));
} catch (const distributed::StragglerError&) {
  rescue_(runtime_);
  throw;
}

double Trainer::run_epoch(const Examples& examples, std::vector<int32_t> rows) {
  shuffle_rows(rows, {seed_, "epoch", epochs_done_++});
  std::vector<int64_t> ids;
  double total = 0;
  // Equal batches: in a short last one each example would count for more than the others do.
  const size_t batches = (rows.size() + batch_size_ - 1) / batch_size_;
  for (size_t i = 0; i < batches; ++i) {
    const std::span batch(rows.begin() + i * rows.size() / batches, rows.begin() + (i + 1) * rows.size() / batches);
    gather_ids(examples.features, batch, ids);
    total += run_step(ids, gather_labels(examples.labels, batch)) * batch.size();
  }
  return total / rows.size();
}

Scores Trainer::evaluate(const Examples& examples, std::span<const int32_t> rows) {
  try {
    return score(compute_logits(runtime_, model_, examples.features, rows), gather_labels(examples.labels, rows));
  } catch (const NonFiniteError& error) {
    throw NonFiniteError(
        fmt::format("after step {}: {}; lower the learning rate", runtime_.step_count(), error.what()));
  }
}

int64_t choose_epochs(const TrainerSettings& settings, const Examples& examples) {
  constexpr int64_t kEpochsWithoutTrial = 10;
  constexpr int64_t kMaxEpochs = 100;
  constexpr int64_t kPatience = 3;
  constexpr double kLeastGain = 5e-4;

  const Split split = split_rows(examples, settings.runtime.seed);
  if (split.held_out.empty()) {
    print_progress(fmt::format("too few rows to hold some out, so training takes {} epochs", kEpochsWithoutTrial));
    return kEpochsWithoutTrial;
  }
  print_progress(
      fmt::format("holding out {} to choose the number of epochs", io::counted(std::ssize(split.held_out), "row")));
  Trainer trial(settings);
  int64_t best_epoch = 0;
  double best_loss = std::numeric_limits<double>::infinity();
  for (int64_t epoch = 1; epoch <= std::min(kMaxEpochs, best_epoch + kPatience); ++epoch) {
    const double loss = trial.run_epoch(examples, split.training);
    Scores held_out = settings.evaluates ? trial.evaluate(examples, split.held_out) : Scores{};
    held_out.log_loss = settings.world.broadcast(held_out.log_loss);
    print_progress(fmt::format("  trial epoch {}: loss {:.4f}, held-out loss {:.4f}, held-out AUC {:.4f}", epoch, loss,
                               held_out.log_loss, held_out.auc));
    if (held_out.log_loss < best_loss * (1 - kLeastGain)) {
      best_loss = held_out.log_loss;
      best_epoch = epoch;
    }
  }
  return best_epoch;
}

}  // namespace lacuna::cli

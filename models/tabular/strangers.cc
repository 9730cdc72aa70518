#include "models/tabular/strangers.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "graph/random.h"
#include "graph/system/digest.h"
#include "graph/system/threads.h"
#include "models/network/amounts.h"
#include "models/serve/scoring.h"
#include "models/tabular/arrivals.h"
#include "models/tabular/ready_made.h"

namespace lacuna::models {
namespace {

/// The curvature with which a slot's weights are held back before any example is seen.
constexpr double kPriorEvidence = 2;

/// The cells of some examples, as [examples, slots]. A slot is one of an example's ids or, last, its lists.
struct Cells {
  Cells(const ReadyMade& model, const io::Batch& batch)
      : slots(model.unknown_weights.shape()[0].value()),
        ids(model.ids ? model.ids.shape()[1].value() : 0),
        shares(batch.labels.size() * slots) {}

  int64_t slots;
  int64_t ids;
  /// How much the cell says of its slot's strangers. It is 0 unless the cell is hidden.
  std::vector<float> shares;
};

/// A pair is new if one of its values is.
void hide_pairs(const detail::SchemaData& schema, Cells& cells) {
  const int64_t singles = schema.single_columns();
  for (auto row = cells.shares.begin(); row != cells.shares.end(); row += cells.slots) {
    for (size_t i = 0; i < schema.crosses.size(); ++i) {
      const auto [first, second] = schema.crosses[i].columns;
      float& share = row[singles + static_cast<int64_t>(i)];
      if (share == 0) share = std::max(row[first], row[second]);
    }
  }
}

io::Batch without_hidden(io::Batch batch, const Cells& cells) {
  const auto clear_bag = [](std::vector<int64_t>& ids, const std::vector<int64_t>& offsets, size_t row) {
    std::fill(ids.begin() + offsets[row], ids.begin() + offsets[row + 1], io::kUnseen);
  };
  for (size_t row = 0; row < batch.labels.size(); ++row) {
    for (int64_t slot = 0; slot < cells.slots; ++slot) {
      if (cells.shares[row * cells.slots + slot] == 0) continue;
      if (slot < cells.ids) {
        batch.ids[row * cells.ids + slot] = io::kUnseen;
        continue;
      }
      clear_bag(batch.bag_ids, batch.bag_offsets, row);
      for (io::Batch::NamedBags& bags : batch.separate_bags) clear_bag(bags.ids, bags.offsets, row);
    }
  }
  return batch;
}

/// For each id slot, the sum of the hidden cells' rows, each times its share; and then the sum of the shares.
std::vector<double> hidden_sums(const Runtime& runtime, const Table& table, const io::Batch& batch,
                                const Cells& cells) {
  const int64_t width = table.row_width();
  std::vector<double> sums(cells.slots * (width + 1));
  std::vector<int64_t> rows, places;
  for (int64_t cell = 0; cell < std::ssize(cells.shares); ++cell) {
    const int64_t slot = cell % cells.slots;
    if (cells.shares[cell] == 0 || slot >= cells.ids) continue;
    sums[slot * (width + 1) + width] += cells.shares[cell];
    if (const int64_t id = batch.ids[cell / cells.slots * cells.ids + slot]; id != io::kUnseen) {
      rows.push_back(id);
      places.push_back(cell);
    }
  }
  const std::vector<float> values = runtime.read_rows(table, rows).values;
  for (size_t i = 0; i < places.size(); ++i) {
    for (int64_t j = 0; j < width; ++j)
      sums[places[i] % cells.slots * (width + 1) + j] += cells.shares[places[i]] * values[i * width + j];
  }
  return sums;
}

/// Examples with hidden cells, and a model's outputs for them.
struct Outcomes {
  /// Moves one slot's weights by a step of Newton's method, and the outputs with them. `evidence` has the curvature
  /// that earlier examples gave, and gains that of these. The weights are held towards `prior`, if there is one.
  void calibrate(int64_t slot, std::span<float> weights, std::span<float> evidence, std::span<const float> prior) {
    constexpr double kLargestLogitStep = 2;
    const size_t width = weights.size();
    std::vector<double> slopes(width), curvatures(width), predicted;
    for (size_t row = 0; row < labels.size(); ++row) {
      const double share = shares[row * slots + slot];
      if (share == 0) continue;
      predicted.clear();
      task == io::Task::MULTICLASS ? append_probabilities(std::span(outputs).subspan(row * width, width), predicted)
                                   : predicted.push_back(prediction_from(outputs[row], task, 1));
      for (size_t j = 0; j < width; ++j) {
        const double label = task != io::Task::MULTICLASS ? labels[row] / scale : static_cast<size_t>(labels[row]) == j;
        const double error = predicted[j] - label;
        slopes[j] += share * (loss == Loss::ABSOLUTE || loss == Loss::HUBER ? std::clamp(error, -1.0, 1.0) : error);
        // The classes of a softmax all move at once, and so each must move half as far.
        curvatures[j] +=
            share * (has_log_link(loss)             ? predicted[j]
                     : task == io::Task::REGRESSION ? 1
                                                    : (width > 1 ? 2 : 1) * predicted[j] * (1 - predicted[j]));
      }
    }
    for (size_t j = 0; j < width; ++j) {
      evidence[j] += static_cast<float>(curvatures[j]);
      const double pull = prior.empty() ? 0 : kPriorEvidence * (weights[j] - prior[j]);
      double step = -(slopes[j] + pull) / (evidence[j] + kPriorEvidence);
      if (task != io::Task::REGRESSION || has_log_link(loss))
        step = std::clamp(step, -kLargestLogitStep, kLargestLogitStep);
      weights[j] += static_cast<float>(step);
      const auto factor = static_cast<float>(std::exp(has_log_link(loss) ? step : 0));
      for (size_t row = 0; row < labels.size(); ++row) {
        float& output = outputs[row * width + j];
        if (is_unknown[row * slots + slot] != 0)
          output = has_log_link(loss) ? output * factor : output + static_cast<float>(step);
      }
    }
  }

  io::Task task;
  Loss loss;
  double scale;
  int64_t slots;
  std::vector<float> outputs;
  std::vector<float> labels;
  /// These two are [examples, slots].
  std::vector<float> is_unknown;
  std::vector<float> shares;
};

/// Weighs each example's shares by its weight, over the mean weight.
void weigh(Cells& cells, std::span<const float> weights, double mean) {
  for (size_t cell = 0; cell < cells.shares.size() && mean > 0; ++cell)
    cells.shares[cell] *= static_cast<float>(weights[cell / cells.slots] / mean);
}

/// Some of the training rows, with each value hidden for about one of its arrivals. This rank has only its own part of
/// them.
class HiddenSample {
 public:
  HiddenSample(const ReadyMade& model, const detail::StoredRows& rows, const Arrivals& counts,
               const detail::Ranks* ranks)
      : rows_(own_rows(model, rows)), batch(gathered(rows)), cells(model, batch) {
    // A slot whose values are all common would hardly ever be hidden.
    constexpr double kLeastHiddenInRow = 0.25, kMostLeftAtZero = 0.01;
    const int64_t slots = cells.slots;
    std::vector<int> cell_counts(cells.shares.size());
    // For each slot the expected number of hidden cells, then that of cells with no row; then the rows and their
    // weight.
    std::vector<double> totals(2 * slots);
    for (int64_t cell = 0; cell < std::ssize(cell_counts); ++cell) {
      const int64_t row = cell / slots, slot = cell % slots;
      const std::span<const int64_t> ids = slot < cells.ids
                                               ? std::span(batch.ids).subspan(row * cells.ids + slot, 1)
                                               : std::span(batch.bag_ids.begin() + batch.bag_offsets[row],
                                                           batch.bag_ids.begin() + batch.bag_offsets[row + 1]);
      if (ids.empty()) continue;
      cell_counts[cell] = 1;
      for (const int64_t id : ids) cell_counts[cell] = std::max(cell_counts[cell], counts.of(id));
      totals[slot] += 1.0 / cell_counts[cell];
      totals[slots + slot] += std::ranges::count(ids, io::kUnseen) == std::ssize(ids) ? 1 : 0;
    }
    totals.push_back(static_cast<double>(rows_.size()));
    totals.push_back(std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0));
    if (ranks != nullptr) ranks->add_up<double>("count strangers", totals);
    const double all_rows = totals[2 * slots];
    for (int64_t cell = 0; cell < std::ssize(cell_counts); ++cell) {
      if (cell_counts[cell] == 0) continue;
      const int64_t slot = cell % slots;
      const double boost = std::max(1.0, kLeastHiddenInRow * all_rows / static_cast<double>(slots) / totals[slot]);
      const double chance = boost / cell_counts[cell];
      const uint64_t draw = detail::mix(detail::mix(rows_[cell / slots] + 1) + slot) >> 11;
      if (static_cast<double>(draw) * 0x1p-53 < chance) cells.shares[cell] = static_cast<float>(std::max(1.0, chance));
    }
    hide_pairs(*rows.schema, cells);
    weigh(cells, batch.weights, totals.back() / all_rows);
    // Where training often had no row, as with a `min_count`, it has learnt what zero stands for.
    for (int64_t slot = 0; slot < slots; ++slot)
      is_fitted.push_back(totals[slots + slot] <= kMostLeftAtZero * all_rows);
  }

 private:
  static std::vector<int64_t> own_rows(const ReadyMade& model, const detail::StoredRows& rows) {
    constexpr int64_t kMostRows = 1 << 16, kMostCells = 1 << 20, kFactorsInCell = 4;
    const int64_t width =
        std::max(model.weights.row_width(), model.factors ? model.factors.row_width() / kFactorsInCell : 0);
    const int64_t most =
        std::clamp<int64_t>(kMostCells / width / model.unknown_weights.shape()[0].value(), 64, kMostRows);
    const detail::RowInterval own = rows.rows_of(rows.rank);
    std::vector<int64_t> picked = io::spread_rows(rows.count, most);
    std::erase_if(picked, [&](int64_t row) { return row < own.first || row >= own.first + own.count; });
    return picked;
  }

  io::Batch gathered(const detail::StoredRows& rows) const {
    io::Batch picked;
    rows.gather(rows_, picked);
    return picked;
  }

  std::vector<int64_t> rows_;

 public:
  io::Batch batch;
  Cells cells;
  std::vector<bool> is_fitted;
};

std::vector<float> mean_hidden_rows(const Runtime& runtime, const Table& table, const HiddenSample& sample,
                                    const detail::Ranks* ranks) {
  std::vector<double> sums = hidden_sums(runtime, table, sample.batch, sample.cells);
  if (ranks != nullptr) ranks->add_up<double>("mean rows", sums);
  const int64_t width = table.row_width();
  std::vector<float> means(sample.cells.slots * width);
  for (int64_t i = 0; i < std::ssize(means); ++i) {
    const int64_t slot = i / width;
    if (const double total = sums[slot * (width + 1) + width]; total > 0 && sample.is_fitted[slot])
      means[i] = static_cast<float>(sums[i + slot] / total);
  }
  return means;
}

Outcomes outcomes_of(const Trainer& trainer, const Probe& probe, io::Task task, const io::Batch& batch, Cells cells) {
  const io::Batch hidden = without_hidden(batch, cells);
  const Result result = probe.step(trainer.objective().feeder.features(hidden));
  const std::vector<float>& is_unknown = result.tensor(probe.unknown).values;
  // An empty list cannot be hidden.
  std::ranges::transform(cells.shares, is_unknown, cells.shares.begin(), std::multiplies());
  return {task,
          trainer.spec().loss,
          trainer.spec().scale,
          cells.slots,
          result.tensor(trainer.model().outputs[0].value).values,
          batch.labels,
          is_unknown,
          std::move(cells.shares)};
}

std::vector<float> calibrated(Trainer& trainer, io::Task task, const HiddenSample& sample,
                              const std::vector<float>& means, const detail::Ranks* ranks) {
  constexpr int kSweeps = 5;
  const ReadyMade model(trainer.model(), trainer.spec());
  Outcomes outcomes = outcomes_of(trainer, Probe(trainer, model), task, sample.batch, sample.cells);
  for (std::vector<float>* part : {&outcomes.outputs, &outcomes.labels, &outcomes.is_unknown, &outcomes.shares}) {
    if (ranks != nullptr) *part = ranks->joined<float>("strangers", *part);
  }
  std::vector<float> weights = means;
  // Scoring the model will say that it has diverged.
  if (!are_finite(outcomes.outputs)) return weights;
  std::vector<float> all_evidence(weights.size());
  const size_t width = model.weights.row_width();
  for (int64_t turn = 0; turn < kSweeps * outcomes.slots; ++turn) {
    const int64_t slot = turn % outcomes.slots;
    std::span<float> evidence = std::span(all_evidence).subspan(slot * width, width);
    std::ranges::fill(evidence, 0);
    if (sample.is_fitted[slot])
      outcomes.calibrate(slot, std::span(weights).subspan(slot * width, width), evidence,
                         std::span(means).subspan(slot * width, width));
  }
  // Where newcomers are common, training has kept zero near them, and an estimate adds only noise. So a weight shrinks
  // unless it is larger than chance would make any of so many.
  const double chance = 2 + 2 * std::log(static_cast<double>(outcomes.slots));
  for (size_t i = 0; i < weights.size(); ++i) {
    const double significance = weights[i] * weights[i] * (all_evidence[i] + kPriorEvidence);
    weights[i] *= static_cast<float>(significance > chance ? 1 - chance / significance : 0);
  }
  return weights;
}

}  // namespace

Probe::Probe(Trainer& trainer, const ReadyMade& parts)
    : unknown(unknown_slots(parts.weights, parts.ids, parts.bags)),
      step(trainer.runtime().compile({trainer.model().outputs[0].value, unknown})) {}

void fit_strangers(Trainer& trainer, const detail::StoredRows& rows, std::span<const int64_t> known,
                   const LabelRange& range, const detail::Ranks* ranks) {
  // A few new rows say less of strangers than the earlier ones did.
  constexpr int64_t kFewestNewRows = 1'000;
  const ReadyMade model(trainer.model(), trainer.spec());
  if (!model.unknown_weights || (!known.empty() && rows.count < kFewestNewRows)) return;
  Runtime& runtime = trainer.runtime();
  const auto together = [&](std::string_view name, const auto& work) {
    return kept_call(detail::state_of(runtime).replica, detail::KeptCall::Kind::COLLECTIVE, detail::digest(name), work);
  };
  // A member of a group may skip some of these calls, and still run the next.
  std::optional<HiddenSample> made;
  const auto sample = [&]() -> const HiddenSample& {
    trainer.threads().execute([&] { made.emplace(model, rows, Arrivals(rows, known, ranks), ranks); });
    range.limit(made->batch.labels);
    return *made;
  };
  if (model.factors)
    runtime.write(model.unknown_factors, together("unknown factors", [&] {
                    return mean_hidden_rows(runtime, model.factors, sample(), ranks);
                  }));
  const auto reused = [&]() -> const HiddenSample& {
    return made && detail::state_of(runtime).replica == nullptr ? *made : sample();
  };
  const std::vector<float> means =
      together("unknown weights", [&] { return mean_hidden_rows(runtime, model.weights, reused(), ranks); });
  runtime.write(model.unknown_weights, means);
  runtime.write(model.unknown_weights,
                together("strangers", [&] { return calibrated(trainer, rows.schema->task, reused(), means, ranks); }));
}

StrangerFollower::StrangerFollower(Trainer& trainer, io::Schema schema)
    : trainer_(trainer), schema_(std::move(schema)), parts_(trainer.model(), trainer.spec()) {
  if (parts_.unknown_weights) forward_.emplace(trainer, parts_);
}

void StrangerFollower::see(const io::Batch& batch) {
  // Real newcomers count fully. Hidden values count as if this share of the rows had them, and so matter only while
  // hardly any newcomer comes.
  constexpr float kHiddenShare = 0.01;
  constexpr double kShortestMemory = 2'048, kLongestMemory = 32'768;
  Runtime& runtime = trainer_.runtime();
  const int64_t step = runtime.step_count(), rows = std::ssize(batch.labels);
  // A young model changes quickly.
  if (!forward_ || step % std::clamp<int64_t>(step / 64, 1, 128) != 0) return;
  const ReadyMade& model = parts_;
  const double mean_weight = std::reduce(batch.weights.begin(), batch.weights.end(), 0.0) / static_cast<double>(rows);
  Outcomes real = outcomes_of(trainer_, *forward_, schema_.task(), batch, Cells(model, batch));
  Cells hidden(model, batch), both(model, batch);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t cell = row * hidden.slots + static_cast<int64_t>(detail::mix(step * rows + row) % hidden.slots);
    hidden.shares[cell] = (1 - real.is_unknown[cell]) * std::min(1.0F, kHiddenShare * static_cast<float>(hidden.slots));
  }
  hide_pairs(*detail::DatasetAccess::data(schema_), hidden);
  both.shares = real.is_unknown;
  weigh(both, batch.weights, mean_weight);
  weigh(hidden, batch.weights, mean_weight);
  real.shares = both.shares;
  std::ranges::transform(both.shares, hidden.shares, both.shares.begin(), std::plus());

  // For each slot: the evidence for each of its weights, and then the total share of the rows in its mean factors.
  std::vector<float> evidence = runtime.read(model.stranger_evidence).values;
  const double memory = std::clamp(static_cast<double>(step * rows) / 32, kShortestMemory, kLongestMemory);
  for (float& kept : evidence) kept *= static_cast<float>(std::exp(-static_cast<double>(rows) / memory));
  const size_t width = model.weights.row_width();
  if (model.factors) {
    const std::vector<double> sums = hidden_sums(runtime, model.factors, batch, both);
    std::vector<float> factors = runtime.read(model.unknown_factors).values;
    for (int64_t slot = 0, dim = model.factors.row_width(); slot < both.slots; ++slot) {
      const double share = sums[slot * (dim + 1) + dim],
                   total = evidence[slot * (width + 1) + width] += static_cast<float>(share);
      for (int64_t j = 0; j < dim && share > 0; ++j) {
        float& mean = factors[slot * dim + j];
        mean += static_cast<float>((sums[slot * (dim + 1) + j] - share * mean) / total);
      }
    }
    runtime.write(model.unknown_factors, factors);
  }
  std::vector<float> weights = runtime.read(model.unknown_weights).values;
  const auto follow = [&](Outcomes outcomes) {
    if (!are_finite(outcomes.outputs)) return;
    for (int64_t slot = 0; slot < outcomes.slots; ++slot)
      outcomes.calibrate(slot, std::span(weights).subspan(slot * width, width),
                         std::span(evidence).subspan(slot * (width + 1), width), {});
    runtime.write(model.unknown_weights, weights);
  };
  // The real newcomers come by themselves, or they would take the blame for a hidden value beside them.
  follow(std::move(real));
  follow(outcomes_of(trainer_, *forward_, schema_.task(), batch, std::move(hidden)));
  runtime.write(model.stranger_evidence, evidence);
}

}  // namespace lacuna::models

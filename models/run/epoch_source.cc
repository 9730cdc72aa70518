// The epochs of a run. A trial first finds the number of epochs, and the model then trains for that many on every row.
// The batches depend only on the seed and the position, so every rank makes the same batches.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "distributed/transport/digest.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"
#include "models/run/batch_source.h"
#include "models/run/examples.h"
#include "models/serve/scoring.h"
#include "models/tabular/carry_over.h"

namespace lacuna::models {
namespace {

constexpr int64_t kEpochsWithoutTrial = 10;
constexpr int64_t kMostTrialEpochs = 100;
constexpr double kLeastGain = 5e-4;

class EpochSource final : public BatchSource {
 public:
  EpochSource(const RunContext& context, const ModelArchive* resumed);

  Trainer& trainer() override { return *trainer_; }
  const Recipe& recipe() const override { return recipe_; }
  const io::Schema& schema() const override { return examples_->schema(); }
  const Catalog* catalog() const override { return examples_->catalog(); }

  Progress begin_epoch() override;
  std::optional<LossTotal> learn_batch() override;
  void end_epoch(const LossTotal& total) override;
  void finish() override;
  std::optional<Scores> score_test_rows() override {
    return examples_->has_test() ? std::optional(score(Examples::Part::TEST)) : std::nullopt;
  }

 private:
  void resume(const ModelArchive& file);
  void load(const ModelArchive& file);
  void start_afresh(int64_t epochs);
  void new_trainer();
  HoldOut hold_out() const { return {recipe_.seed, examples_->size()}; }
  int64_t rows_in_epoch() const {
    return examples_->size() - (position_.is_trial() ? examples_->size() / hold_out().one_in : 0);
  }
  Scores score(Examples::Part part);

  std::unique_ptr<Examples> examples_;
  Recipe recipe_;
  std::optional<Trainer> trainer_;
  /// Empty before the trainer's first epoch.
  std::optional<io::Epoch> epoch_;
};

EpochSource::EpochSource(const RunContext& context, const ModelArchive* resumed) : BatchSource(context) {
  record.curves.task = resumed != nullptr ? resumed->schema.task() : options.schema.task;
  const auto read = record.curves.task == io::Task::RANKING ? read_interactions : read_labelled_rows;
  examples_ = read(options, resumed, cluster, messenger);
  position_.rows = examples_->fingerprint();
  if (resumed != nullptr) {
    resume(*resumed);
  } else {
    recipe_ = examples_->new_recipe(options);
    if (!options.epochs) examples_->prepare_hold_out();
    const bool is_too_small = !options.epochs && !examples_->can_hold_out(hold_out());
    if (is_too_small)
      messenger.info(fmt::format("too few rows to hold some out, so training takes {} epochs", kEpochsWithoutTrial));
    start_afresh(options.epochs.value_or(is_too_small ? kEpochsWithoutTrial : 0));
  }
  // Ranks that feed only their own shares would not notice that they had other batches.
  const uint64_t batches =
      detail::digest(fmt::format("{} {} {} {} {}", position_.rows, recipe_.seed, recipe_.optimizer.batch_size,
                                 position_.epochs_done, position_.batches_done));
  if (const auto own = static_cast<double>(batches >> 11); cluster.world.broadcast(own) != own)
    throw Error("this rank has other rows than rank 0, or another seed, batch size or checkpoint");
}

void EpochSource::resume(const ModelArchive& file) {
  const uint64_t rows = position_.rows;
  read_recipe(file, recipe_, position_);
  const bool has_new_rows = rows != position_.rows;
  if (has_new_rows) {
    if (position_.is_trial() || position_.epochs_done < position_.epochs)
      messenger.warn(fmt::format("{} had not finished, and these are not its rows, so that run cannot be taken up",
                                 options.resume));
    // A trial would need the saved weights twice over, so the new rows get as many epochs as the old ones.
    position_ = {.rows = rows,
                 .epochs = position_.is_trial() ? std::max<int64_t>(1, position_.best_epoch) : position_.epochs};
    messenger.info(fmt::format("going on from {} with other rows, which add {} to its table", options.resume,
                               io::counted(schema().table_rows() - file.schema.table_rows(), "row")));
  }
  revise_recipe(options, schema(), examples_->size(), position_, recipe_);
  if (has_new_rows) {
    recipe_.known_values.clear();
    for (const io::ColumnFeature& column : detail::DatasetAccess::data(file.schema)->columns)
      recipe_.known_values.push_back(column.size());
    examples_->take_as_new_rows(recipe_, file.archive.count_field(io::kStepKey));
  }
  if (position_.is_trial() && options.epochs) return start_afresh(*options.epochs);
  position_.epochs = options.epochs.value_or(position_.epochs);
  if (!position_.is_trial() && position_.epochs < position_.epochs_done + (position_.batches_done > 0 ? 1 : 0)) {
    throw OptionError(
        fmt::format("{} is past epoch {} already; on the same rows, {{.epochs}} counts from the first run's start",
                    options.resume, position_.epochs));
  }
  if (!position_.is_trial() && position_.epochs == position_.epochs_done) {
    messenger.note(fmt::format("{} has had its {} on these rows; for more, give a larger {{.epochs}}", options.resume,
                               io::counted(position_.epochs, "epoch")));
  }
  if (position_.is_trial()) examples_->prepare_hold_out();
  new_trainer();
  load(file);
  if (!has_new_rows) return;
  examples_->adapt(*trainer_, recipe_, file.schema);
  // The new rows may have changed the schema, which a delta does not hold.
  detail::Store::Updater(detail::state_of(trainer_->runtime()).store).set_save_point({});
}

void EpochSource::load(const ModelArchive& file) {
  const io::Schema& schema = examples_->schema();
  if (schema.classes().size() == file.schema.classes().size()) return file.load(trainer_->runtime(), schema, {});
  auto narrow = std::make_shared<detail::SchemaData>(*detail::DatasetAccess::data(schema));
  narrow->classes.all = file.schema.classes();
  const io::Schema old_classes = detail::DatasetAccess::schema(std::move(narrow));
  const Objective objective(recipe_, old_classes);
  // This adds the optimizer's state to the graph.
  static_cast<void>(objective.update(recipe_));
  Runtime saved(objective.model.graph, {.seed = recipe_.seed, .threads = cluster.threads});
  file.load(saved, old_classes, {});
  copy_into_more_classes(saved, *trainer_);
}

void EpochSource::start_afresh(int64_t epochs) {
  position_ = {.rows = position_.rows, .epochs = epochs};
  new_trainer();
  for (const std::string& line : trainer_->start(options, schema())) messenger.info(line);
}

void EpochSource::new_trainer() {
  epoch_.reset();
  trainer_.emplace(recipe_, schema(), cluster);
  examples_->begin(position_.is_trial() ? std::optional(hold_out()) : std::nullopt);
}

Scores EpochSource::score(Examples::Part part) try {
  return kept_call(detail::state_of(trainer_->runtime()).replica, detail::KeptCall::Kind::COLLECTIVE,
                   detail::digest("score", static_cast<uint64_t>(part)),
                   [&] { return examples_->score(part, *trainer_); });
} catch (const NonFiniteError& error) {
  throw NonFiniteError(
      fmt::format("after step {}: {}; lower the learning rate", trainer_->runtime().step_count(), error.what()));
}

Progress EpochSource::begin_epoch() {
  if (!epoch_)
    messenger.info(position_.is_trial()
                       ? fmt::format("holding out one row in {} to choose the number of epochs", hold_out().one_in)
                       : fmt::format("training for {} on every row", io::counted(position_.epochs, "epoch")));
  io::EpochOptions order{
      .batch_size = recipe_.optimizer.batch_size, .seed = recipe_.seed, .epoch = position_.epochs_done};
  if (position_.is_trial()) order.keep = [this](int64_t row) { return examples_->is_trained_on(row); };
  order.first_batch = position_.batches_done;
  epoch_.emplace(examples_->size(), order);
  const int64_t skipped = std::min(rows_in_epoch(), order.first_batch * order.batch_size);
  return {position_.is_trial(), position_.epochs_done + 1, skipped, rows_in_epoch()};
}

std::optional<LossTotal> EpochSource::learn_batch() {
  if (!epoch_ || !epoch_->next()) return std::nullopt;
  const std::span<const int64_t> rows = epoch_->rows();
  const double loss = trainer_->step(examples_->feeds(trainer_->objective(), recipe_, rows));
  const int64_t batches = (rows_in_epoch() + recipe_.optimizer.batch_size - 1) / recipe_.optimizer.batch_size;
  const double part_done = static_cast<double>(position_.batches_done++) / static_cast<double>(batches);
  Curve& curve = position_.is_trial() ? record.curves.trial : record.curves.final;
  curve.add({static_cast<double>(position_.epochs_done) + part_done, loss});
  const auto weight = static_cast<double>(rows.size());
  return LossTotal{std::ssize(rows), weight, loss * weight};
}

void EpochSource::end_epoch(const LossTotal& total) {
  ++position_.epochs_done;
  position_.batches_done = 0;
  const std::string line = fmt::format("epoch {}: {}", position_.epochs_done, total.scores(schema().task()).describe());
  if (!position_.is_trial()) return messenger.info("  " + line);

  const Scores held_out = cluster.evaluates() ? score(Examples::Part::HELD_OUT) : Scores();
  const double held_out_loss = cluster.world.broadcast(examples_->trial_loss(held_out));
  messenger.info(fmt::format("  trial {}; held-out {}", line, held_out.describe()));
  record.curves.held_out.push_back(point_of(position_.epochs_done, held_out));
  if (held_out_loss < position_.best_loss * (1 - kLeastGain)) {
    if (cluster.evaluates()) record.report.held_out = held_out;
    position_.best_loss = held_out_loss;
    position_.best_epoch = position_.epochs_done;
  }
  if (position_.epochs_done < std::min(kMostTrialEpochs, position_.best_epoch + examples_->patience())) return;
  if (const std::optional<Scores>& best = record.report.held_out)
    messenger.warn(examples_->doubt(Examples::Part::HELD_OUT, *best));
  start_afresh(std::max<int64_t>(1, position_.best_epoch));
}

void EpochSource::finish() {
  examples_->finish(*trainer_, recipe_);
  record.report.train = score(Examples::Part::TRAINING);
  messenger.warn(examples_->doubt(Examples::Part::TRAINING, *record.report.train));
}

}  // namespace

std::unique_ptr<BatchSource> open_epochs(const RunContext& context, const ModelArchive* resumed) {
  return std::make_unique<EpochSource>(context, resumed);
}

}  // namespace lacuna::models

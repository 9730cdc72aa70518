// The epochs of a run. A trial first finds the number of epochs, and the model then trains for that many on every row.
// With validation rows, the model is instead scored on those after each epoch, and goes back to the best.
// The batches depend only on the seed and the position, so every rank makes the same batches.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/system/buffer.h"
#include "graph/system/digest.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"
#include "models/kinds/training.h"
#include "models/run/batch_source.h"
#include "models/run/best_epoch.h"
#include "models/run/continuing.h"
#include "models/run/model_choice.h"
#include "models/run/option_checks.h"
#include "models/serve/scoring.h"

namespace lacuna::models {
namespace {

constexpr int64_t kEpochsWithoutTrial = 10;
constexpr int64_t kMostEpochs = 100;
constexpr double kLeastEpochGain = 5e-4;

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
  void remove_spare_files() override {
    const std::string path = best_ ? best_->path() : best_epoch_path(options.out);
    if (!options.validation.empty() && cluster.leads()) io::remove_checkpoint(cluster.member, path);
  }
  std::optional<Scores> score_test_rows() override {
    return examples_->has_test() ? std::optional(score(Examples::Part::TEST)) : std::nullopt;
  }

 private:
  void resume(const ModelArchive& file);
  /// Goes on with this run's own work. Returns false if there is none.
  bool take_up();
  void go_on_with(const ModelArchive& file);
  void start_afresh(int64_t epochs);
  /// Goes on to the next candidate's trial, or to the final model.
  void end_trial();
  void new_trainer();
  void choose_held_out_rows();
  uint64_t validation_fingerprint() const;
  void begin_validation();
  /// Scores the model on the rows that it does not train on, and keeps it if it is the best so far. Returns the scores.
  Scores judge();
  bool is_at_best() const { return position_.best_epoch == position_.epochs_done && position_.batches_done == 0; }
  void keep_best();
  int64_t rows_in_epoch() const { return examples_->size() - (position_.is_trial() ? held_out_rows_ : 0); }
  int64_t batches_in_epoch() const { return detail::ceil_div(rows_in_epoch(), recipe_.optimizer.batch_size); }
  OptimizerSettings::Stage stage_of_epoch();
  Scores score(Examples::Part part);

  const std::unique_ptr<Examples> examples_;
  ModelChoice choice_{*this, *examples_};
  Recipe recipe_;
  std::optional<Trainer> trainer_;
  /// Empty before the trainer's first epoch.
  std::optional<io::Epoch> epoch_;
  std::optional<HoldOut> hold_out_;
  /// It is only about right, unless the time decides.
  int64_t held_out_rows_ = 0;
  std::optional<BestEpoch> best_;
  /// The fingerprint of the validation rows, or 0.
  uint64_t validation_ = 0;
  /// The saved model that the run goes on from.
  std::string origin_ = options.resume;
};

EpochSource::EpochSource(const RunContext& context, const ModelArchive* resumed)
    : BatchSource(context), examples_(read_examples(options, resumed, cluster, messenger)) {
  record.curves.task = schema().task();
  position_.rows = examples_->fingerprint();
  validation_ = validation_fingerprint();
  if (resumed != nullptr) plan_ = plan_of(options, resumed, validation_);
  if (resumed != nullptr && options.continue_ && position_.rows == resumed->number<uint64_t>(kRowsKey) &&
      has_replaced_its_start(*resumed, plan_)) {
    go_on_with(*resumed);
  } else if (resumed != nullptr) {
    resume(*resumed);
    take_up();
  } else {
    if (!options.time.empty() && (options.epochs || validation_ != 0) && examples_->own_hold_out().empty())
      refuse_time_without_trial();
    recipe_ = examples_->new_recipe(options);
    const bool holds_out = !options.epochs && validation_ == 0;
    if (holds_out) choose_held_out_rows();
    const bool is_too_small = holds_out && !examples_->can_hold_out(hold_out_.value());
    if (leaves_model_open(options) && !is_too_small) choice_.begin(recipe_);
    const bool needs_trial = holds_out || recipe_.contest.round > 0;
    if (is_too_small)
      messenger.info(fmt::format("too few rows to hold some out, so training takes {} epochs", kEpochsWithoutTrial));
    position_.epochs = is_too_small ? kEpochsWithoutTrial : needs_trial ? 0 : options.epochs.value_or(kMostEpochs);
    plan_ = plan_of(options, nullptr, validation_, hold_out_ ? hold_out_->is_latest : std::vector<bool>());
    if (!take_up()) start_afresh(position_.epochs);
  }
  // Ranks that feed only their own shares would not notice that they had other batches.
  const uint64_t batches =
      detail::digest(fmt::format("{} {} {} {} {}", position_.rows, recipe_.seed, recipe_.optimizer.batch_size,
                                 position_.epochs_done, position_.batches_done));
  if (const auto own = static_cast<double>(batches >> 11); cluster.world.broadcast(own) != own)
    throw Error("this rank has other rows than rank 0, or another seed, batch size or checkpoint");
  if (validation_ != 0 && !was_finished_ && !position_.is_trial()) begin_validation();
}

bool EpochSource::take_up() {
  const std::optional<Recipe> last = options.continue_ && recipe_.contest.round > 0
                                         ? std::optional(choice_.recipe_for(kCandidates[1], recipe_))
                                         : std::nullopt;
  const std::unique_ptr<ModelArchive> file = places.take_up([&](const ModelArchive& one) {
    const bool is_of_last = last && one.spec.type == last->model.type;
    return difference_in_run(one, schema(), catalog(), is_of_last ? *last : recipe_, position_, plan_);
  });
  if (file) go_on_with(*file);
  return file != nullptr;
}

void EpochSource::go_on_with(const ModelArchive& file) {
  origin_ = file.files.path();
  read_recipe(file, recipe_ = {}, position_);
  revise_recipe(options, schema(), examples_->size(), position_, recipe_);
  new_trainer();
  file.load(trainer_->runtime(), file.schema, {});
  was_finished_ = is_finished(file.newest());
  if (!was_finished_)
    messenger.info(fmt::format("going on with {} after step {}{}", origin_, trainer_->runtime().step_count(),
                               position_.is_trial() ? " of the trial" : ""));
}

void EpochSource::resume(const ModelArchive& file) {
  const uint64_t rows = position_.rows;
  read_recipe(file, recipe_, position_);
  const bool has_new_rows = rows != position_.rows;
  if (has_new_rows) {
    if (!position_.is_finished())
      messenger.warn(fmt::format("{} had not finished, and these are not its rows, so that run cannot be taken up",
                                 options.resume));
    // A trial would need the saved weights twice over, so the number of epochs follows that of the old rows.
    const bool has_chosen = !position_.is_trial() && position_.validation == 0;
    const int64_t before = has_chosen ? position_.epochs : std::max<int64_t>(1, position_.best_epoch);
    position_ = {.rows = rows, .epochs = examples_->epochs_on_new_rows(recipe_, before)};
    recipe_.optimizer.cools |= needs_cooling(options, recipe_.model, schema().task());
    const std::string added = io::counted(schema().table_rows() - file.schema.table_rows(), "row");
    messenger.info(fmt::format("going on from {} with other rows{}", options.resume,
                               options.keyed ? "" : fmt::format(", which add {} to its table", added)));
    if (validation_ == 0 && ((!options.time.empty() && examples_->own_hold_out().empty()) || options.patience))
      messenger.note("other rows get no trial, so {.time} and {.patience} do nothing; see {.validation}");
  }
  revise_recipe(options, schema(), examples_->size(), position_, recipe_);
  if (has_new_rows) {
    recipe_.contest = {};
    examples_->extend(file, recipe_);
    recipe_.known_values.clear();
    for (const io::ColumnFeature& column : detail::DatasetAccess::data(file.schema)->columns)
      recipe_.known_values.push_back(column.size());
    examples_->take_as_new_rows(recipe_, file.archive.count_field(io::kStepKey));
  }
  if (position_.validation != 0 && position_.validation != validation_)
    throw OptionError(options.resume + " has not finished, and needs the same rows of {.validation} to go on");
  if (position_.is_trial() && (options.epochs || validation_ != 0)) {
    const bool had_contest = recipe_.contest.round > 0;
    // The trial so far may have been scored on other rows.
    if (had_contest) recipe_ = choice_.recipe_for(kCandidates[0], recipe_);
    recipe_.plateaus.clear();
    if (had_contest && !options.epochs) choice_.begin(recipe_);
    return start_afresh(recipe_.contest.round > 0 ? 0 : options.epochs.value_or(kMostEpochs));
  }
  if (validation_ != position_.validation) position_.epochs = position_.epochs_done + kMostEpochs;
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
  if (position_.is_trial()) choose_held_out_rows();
  new_trainer();
  examples_->load(file, *trainer_, recipe_);
  if (!has_new_rows) return;
  examples_->adapt(*trainer_, recipe_, file.schema);
  if (options.keyed) return;
  // The new rows may have changed the schema, which a delta does not hold.
  detail::Store::Updater(detail::state_of(trainer_->runtime()).store).set_save_point({});
}

void EpochSource::start_afresh(int64_t epochs) {
  position_ = {.rows = position_.rows, .epochs = epochs};
  new_trainer();
  for (const std::string& line : trainer_->start(options, schema())) messenger.info(line);
}

void EpochSource::end_trial() {
  const int64_t epochs = choice_.end_trial(position_, recipe_);
  if (epochs == 0) {
    start_afresh(0);
    return messenger.info(trainer_->describe(recipe_));
  }
  if (const std::optional<Scores>& best = record.report.held_out)
    messenger.warn(examples_->doubt(Examples::Part::HELD_OUT, *best));
  if (validation_ == 0) return start_afresh(epochs);
  // The trial only chose the model. The validation rows steer the final one afresh.
  recipe_.plateaus.clear();
  record.report.held_out.reset();
  record.curves = {.task = schema().task()};
  start_afresh(kMostEpochs);
  begin_validation();
}

void EpochSource::new_trainer() {
  epoch_.reset();
  trainer_.emplace(recipe_, schema(), cluster);
  examples_->begin(position_.is_trial() ? hold_out_ : std::nullopt);
}

void EpochSource::choose_held_out_rows() {
  HoldOut& split = hold_out_.emplace(recipe_.seed, examples_->size());
  held_out_rows_ = examples_->size() / split.one_in;
  if (!examples_->own_hold_out().empty()) {
    held_out_rows_ = 0;
    for (int64_t row = 0; row < examples_->size(); ++row) held_out_rows_ += examples_->is_drawn(split, row) ? 1 : 0;
    return;
  }
  if (recipe_.time.empty()) return examples_->prepare_hold_out();
  refuse_pipes(options, "{.time}");
  io::Spool<io::RowTime> times;
  examples_->find_times(options, recipe_.time, times);
  if (std::ssize(times.values) != examples_->size()) throw Error("the rows have changed while they were being read");
  split.is_latest = io::latest_rows(times.values, split.one_in, recipe_.time);
  held_out_rows_ = std::count(split.is_latest.begin(), split.is_latest.end(), true);
}

uint64_t EpochSource::validation_fingerprint() const {
  if (options.validation.empty()) return 0;
  const uint64_t own = cluster.evaluates() ? examples_->validation_fingerprint() : 0;
  return static_cast<uint64_t>(cluster.world.broadcast(static_cast<double>(own >> 11 | 1)));
}

void EpochSource::begin_validation() {
  record.curves.has_validation = true;
  best_.emplace(static_cast<const RunContext&>(*this));
  if (std::exchange(position_.validation, validation_) != 0) {
    if (std::isfinite(position_.best_loss)) is_at_best() ? keep_best() : best_->take_over(origin_, position_);
    return;
  }
  position_.best_epoch = position_.epochs_done;
  position_.best_loss = Position().best_loss;
  std::erase_if(recipe_.plateaus, [&](int64_t epoch) { return epoch >= position_.epochs_done; });
  // A model that has had some epochs of these rows must not end worse than it is.
  if (position_.epochs_done > 0 && position_.batches_done == 0)
    messenger.info(fmt::format("after epoch {}: validation {}", position_.epochs_done, judge().describe()));
}

Scores EpochSource::judge() {
  const bool is_trial = position_.is_trial();
  Scores scores =
      cluster.evaluates() ? score(validation_ == 0 ? Examples::Part::HELD_OUT : Examples::Part::VALIDATION) : Scores();
  const double loss = cluster.world.broadcast(examples_->trial_loss(scores));
  if (validation_ != 0 && std::isnan(loss)) throw Error("no row of {.validation} has a weight above 0");
  record.curves.held_out.push_back(point_of(position_.epochs_done, scores));
  log.add(trainer_->runtime().step_count(), is_trial ? "held_out/" : "validation/", scores.measures());
  if (loss < position_.best_loss * (1 - std::copysign(kLeastEpochGain, position_.best_loss))) {
    position_.best_loss = loss;
    position_.best_epoch = position_.epochs_done;
    if (is_trial && cluster.evaluates()) record.report.held_out = scores;
    if (!is_trial) keep_best();
  } else if (recipe_.optimizer.plateau_factor != 1) {
    recipe_.plateaus.push_back(position_.epochs_done);
  }
  return scores;
}

void EpochSource::keep_best() {
  if (cluster.saves()) save_model(best_.value().path(), trainer_->runtime(), schema(), catalog(), recipe_, position_);
}

Scores EpochSource::score(Examples::Part part) try {
  return kept_call(detail::state_of(trainer_->runtime()).replica, detail::KeptCall::Kind::COLLECTIVE,
                   detail::digest("score", static_cast<uint64_t>(part)),
                   [&] { return examples_->score(part, *trainer_); });
} catch (const NonFiniteError& error) {
  throw NonFiniteError(
      fmt::format("after step {}: {}; lower the learning rate", trainer_->runtime().step_count(), error.what()));
}

OptimizerSettings::Stage EpochSource::stage_of_epoch() {
  constexpr double kStepsToSettle = 200;
  OptimizerSettings::Stage stage{
      std::ranges::count_if(recipe_.plateaus, [&](int64_t epoch) { return epoch <= position_.epochs_done; })};
  if (!recipe_.optimizer.cools || best_) return stage;
  const int64_t batches = batches_in_epoch();
  if (!recipe_.known_values.empty()) {
    // A few steps at the full rate would throw trained layers off, and leave them no time to settle.
    const auto steps = static_cast<double>(position_.epochs * batches) * recipe_.batch_fill;
    stage.layer_share = std::min(1.0, steps / kStepsToSettle);
  }
  if (position_.epochs_done + 1 != position_.epochs) return stage;
  // Cooling takes half of its steps' effect, and a short run must still get as far as its trial did.
  stage.cooling_steps = std::min(batches, position_.epochs * batches / 3);
  stage.cooling_begin = trainer_->runtime().step_count() - position_.batches_done + batches - stage.cooling_steps;
  return stage;
}

Progress EpochSource::begin_epoch() {
  if (!epoch_ && position_.is_trial() && (validation_ != 0 || recipe_.contest.round == 2)) {
    if (recipe_.contest.round == 1) messenger.info("trying two models on the validation rows");
  } else if (!epoch_ && position_.is_trial()) {
    const std::string rows =
        !examples_->own_hold_out().empty() ? examples_->own_hold_out()
        : recipe_.time.empty()
            ? fmt::format("one row in {}", hold_out_.value().one_in)
            : fmt::format("the latest {} by {}", io::counted(held_out_rows_, "row"), io::quote(recipe_.time));
    messenger.info(fmt::format("holding out {} to choose the {}number of epochs", rows,
                               recipe_.contest.round > 0 ? "model and the " : ""));
  } else if (!epoch_) {
    messenger.info(
        fmt::format("training for {}{} on every row", best_ ? "up to " : "", io::counted(position_.epochs, "epoch")));
  }
  *recipe_.optimizer.stage = stage_of_epoch();
  io::EpochOptions order{
      .batch_size = recipe_.optimizer.batch_size, .seed = recipe_.seed, .epoch = position_.epochs_done};
  if (position_.is_trial()) order.keep = [this](int64_t row) { return examples_->is_trained_on(row); };
  order.first_batch = position_.batches_done;
  examples_->begin_epoch(position_.epochs_done);
  epoch_.emplace(examples_->size(), order);
  const int64_t skipped = std::min(rows_in_epoch(), order.first_batch * order.batch_size);
  return {position_.is_trial(), position_.epochs_done + 1, skipped, rows_in_epoch()};
}

std::optional<LossTotal> EpochSource::learn_batch() {
  if (!epoch_ || !epoch_->next()) return std::nullopt;
  const std::span<const int64_t> rows = epoch_->rows();
  const double loss = trainer_->step(examples_->feeds(*trainer_, recipe_, rows));
  const double part_done = static_cast<double>(position_.batches_done++) / static_cast<double>(batches_in_epoch());
  Curve& curve = position_.is_trial() ? record.curves.trial : record.curves.final;
  curve.add({static_cast<double>(position_.epochs_done) + part_done, loss});
  const auto weight = static_cast<double>(rows.size());
  return LossTotal{std::ssize(rows), weight, loss * weight};
}

void EpochSource::end_epoch(const LossTotal& total) {
  ++position_.epochs_done;
  position_.batches_done = 0;
  const std::string line = fmt::format("epoch {}: {}", position_.epochs_done, total.scores(schema().task()).describe());
  if (!position_.is_trial() && !best_) return messenger.info("  " + line);

  const std::string scores = judge().describe();
  messenger.info(best_ ? fmt::format("  {}; validation {}", line, scores)
                       : fmt::format("  trial {}; held-out {}", line, scores));
  const int64_t patience = recipe_.patience > 0 ? recipe_.patience : examples_->patience();
  if (position_.epochs_done - position_.best_epoch < patience &&
      position_.epochs_done < (best_ ? position_.epochs : kMostEpochs))
    return;
  // Any later epochs go on at the rate of the best one.
  std::erase_if(recipe_.plateaus, [&](int64_t epoch) { return epoch >= position_.best_epoch; });
  if (best_) {
    position_.epochs = position_.epochs_done;
    return;
  }
  end_trial();
}

void EpochSource::finish() {
  if (best_ && !is_at_best() && std::isfinite(position_.best_loss)) {
    const std::unique_ptr<ModelArchive> file = best_->open(position_);
    file->load(trainer_->runtime(), file->schema, {});
    record.report.epochs = position_.epochs = position_.epochs_done = file->number<int64_t>(kEpochsDoneKey);
    record.report.steps = trainer_->runtime().step_count();
  }
  if (best_) messenger.info(fmt::format("keeping the weights of epoch {}", position_.epochs_done));
  position_.validation = 0;
  if (!was_finished_) examples_->finish(*trainer_, recipe_);
  record.report.train = score(Examples::Part::TRAINING);
  messenger.warn(examples_->doubt(Examples::Part::TRAINING, *record.report.train));
  if (!options.validation.empty()) record.report.validation = score(Examples::Part::VALIDATION);
  if (options.keyed) count_keys();
}

}  // namespace

std::unique_ptr<BatchSource> open_epochs(const RunContext& context, const ModelArchive* resumed) {
  const TrainOptions& options = context.options;
  if (!options.time.empty() && resumed == nullptr) refuse_pipes(options, "{.time}");
  if (options.keyed && resumed == nullptr) refuse_pipes(options, "{.keyed} without {.stream}");
  return std::make_unique<EpochSource>(context, resumed);
}

}  // namespace lacuna::models

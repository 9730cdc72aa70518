#include "models/tabular/stream_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "io/parse/streaming.h"
#include "io/rows/batches.h"
#include "models/network/stored_network.h"
#include "models/serve/scorer.h"
#include "models/serve/trained_rows.h"
#include "models/tabular/carry_over.h"
#include "models/tabular/deep.h"
#include "models/tabular/hiding.h"
#include "models/tabular/labelled_rows.h"
#include "models/tabular/ready_made.h"
#include "models/tabular/zooms.h"

namespace lacuna::models {
namespace {

constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();
/// How many deviations from zero a label or a weight may lie.
constexpr double kDeviations = 1e4;
constexpr double kSmallestScale = 0x1p-60;

double label_limit_of(double scale, double mean) {
  constexpr double kMeans = 1e3, kWithoutScale = 1e9;
  const bool were_all_zero = scale == 1 && mean == 0;
  return were_all_zero ? kWithoutScale : std::max(kDeviations * scale, kMeans * std::abs(mean));
}

Recipe new_recipe(const TrainOptions& options, const io::Schema& schema, const io::Batch& first) {
  const auto count = static_cast<double>(first.labels.size());
  LabelStatistics labels(schema, first.labels, first.weights);
  if (labels.mean_weight == 0) throw Error(fmt::format("the weight of each of the first {} rows is 0", count));
  // The other class is yet to come.
  if (schema.task() == io::Task::BINARY) labels.mean = std::clamp(labels.mean, 0.5 / count, 1 - 0.5 / count);
  const std::vector<float>& weights = first.bag_weights;
  const double squares = std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
  Recipe recipe = labelled_recipe(options, schema, labels, squares / count, kEndless, [&] {
    Spreads found{
        spreads_of_numbers(schema, first.numbers), {spread_of(counted_labels(first.labels, first.weights))}, true};
    for (const std::vector<float>& more : first.more_labels)
      found.labels.push_back(spread_of(counted_labels(more, first.weights)));
    return found;
  });
  prepare_for_stream(labels, recipe);
  return recipe;
}

}  // namespace

void prepare_for_stream(const LabelStatistics& labels, Recipe& recipe) {
  recipe.mean_weight = labels.mean_weight;
  // A network has the labels' scale in its graph.
  const double scale = recipe.model.network && labels.deviation > 0 ? labels.deviation : recipe.model.scale;
  recipe.labels = {label_limit_of(scale, labels.mean), labels.mean, labels.deviation * labels.deviation};
}

StreamModel::StreamModel(const TrainOptions& options, const io::Schema& schema, const io::Batch& first_rows,
                         const ModelArchive* resumed, const Cluster& cluster, const Messenger& messenger,
                         Position& position)
    : cluster_(cluster), messenger_(messenger), schema_(schema), is_just_resumed_(resumed != nullptr) {
  if (resumed == nullptr) {
    recipe_ = new_recipe(options, schema, first_rows);
  } else {
    read_recipe(*resumed, recipe_, position);
    revise_recipe(options, schema_, kEndless, position, recipe_);
    const ModelSpec& model = recipe_.model;
    if (recipe_.labels.limit == 0)
      recipe_.labels = {label_limit_of(model.scale, model.initial_bias * model.scale), model.initial_bias * model.scale,
                        model.scale * model.scale};
  }
  trainer_ = std::make_unique<Trainer>(recipe_, schema_, cluster);
  if (resumed != nullptr) resumed->load(trainer_->runtime(), resumed->schema, {});
  for (const std::string& line : resumed == nullptr ? trainer_->start(options, schema_) : std::vector<std::string>())
    messenger.info(line);
  strangers_.emplace(*trainer_, schema_);
}

io::RowLimits StreamModel::limits() const {
  // A resumed run must skip the rows that the last one did, so it starts from the same limit.
  const double size = std::max(recipe_.model.network ? std::sqrt(recipe_.labels.variance) : recipe_.model.scale,
                               std::abs(recipe_.labels.mean));
  io::RowLimits limits{io::to_float(recipe_.labels.limit), io::to_float(kDeviations * recipe_.mean_weight),
                       io::to_float(kDeviations * size)};
  limits.more_labels.resize(schema_.more_labels().size(), std::numeric_limits<float>::infinity());
  for (const Model::Input& input : trainer_->model().inputs) {
    if (input.source == Model::Input::LABEL && input.position > 0)
      limits.more_labels[input.position - 1] =
          io::to_float(label_limit_of(input.deviation > 0 ? input.deviation : 1, input.mean));
  }
  return limits;
}

double StreamModel::learn(io::Batch& batch, std::span<const std::string> classes) {
  follow_amounts(batch);
  const auto spread_in = [&](int64_t column) { return spread_since_change(schema_, batch.numbers, column); };
  if (fit_new_numbers(trainer_->model(), std::cref(spread_in), recipe_.model))
    trainer_->set_spreads(recipe_.model, schema_);
  const bool has_unit =
      schema_.task() == io::Task::REGRESSION && !recipe_.model.network && !trainer_->model().loss_type;
  if (schema_.task() == io::Task::REGRESSION) follow_sign(*trainer_, 0, counted_labels(batch.labels, batch.weights));
  for (int64_t more = 0; more < std::ssize(batch.more_labels); ++more)
    follow_sign(*trainer_, more + 1, counted_labels(batch.more_labels[more], batch.weights));
  const std::optional<double> loss_before = has_unit ? follow_unit(batch) : std::nullopt;
  if (has_unit) follow_scale(batch.labels);
  if (schema_.task() == io::Task::MULTICLASS) follow_classes(batch.labels, classes);
  if (std::exchange(is_just_resumed_, false)) note_new_columns(batch);
  strangers_->see(batch);
  // A stream has strangers of its own, but may have none for a long time.
  if (recipe_.model.network)
    Hider().hide(detail::mix(recipe_.seed + trainer_->runtime().step_count()), batch, trainer_->threads());
  // A row of the last, short batch counts no more than any other.
  const double full_weight = recipe_.mean_weight * static_cast<double>(recipe_.optimizer.batch_size);
  if (cluster_.ranks != nullptr) {
    const std::span<const float> own = cluster_.share_of(std::span<const float>(batch.labels));
    io::clear_rows(schema_, share_);
    io::append_rows(batch, own.data() - batch.labels.data(), own.data() - batch.labels.data() + std::ssize(own),
                    share_);
  }
  const io::Batch& fed = cluster_.ranks != nullptr ? share_ : batch;
  recipe_.labels.last_loss = trainer_->step(trainer_->objective().feeder.all(fed, full_weight, recipe_.model.scale));
  return loss_before.value_or(full_weight * recipe_.labels.last_loss);
}

void StreamModel::follow_amounts(io::Batch& batch) {
  constexpr int64_t kStepsBetweenLooks = 16;
  if (trainer_->runtime().step_count() % kStepsBetweenLooks == 0) {
    if (std::optional<io::Schema> finer = with_more_zooms(schema_, batch, recipe_.crowd_medians))
      schema_ = std::move(*finer);
  }
  apply_zooms(schema_, batch);
  start_outer_buckets(*trainer_, schema_, batch);
}

/// Names each column in which the model knows hardly any of these values, as when their spelling has changed.
void StreamModel::note_new_columns(const io::Batch& batch) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema_);
  std::vector<bool> is_known(batch.ids.size());
  for (const Model::ValueTable& one : trainer_->model().tables) {
    const std::vector<float> rows = trainer_->runtime().read_rows(one.table, batch.ids).values;
    for (size_t cell = 0; cell < is_known.size(); ++cell)
      is_known[cell] = is_known[cell] || rows[cell * one.table.row_width()] != 0;
  }
  for (int64_t slot = 0; slot < data.single_columns(); ++slot) {
    const io::ColumnFeature& column = data.columns[slot];
    if (column.encoding != io::Encoding::VOCABULARY || column.holds_dates() || column.min_count > 1) continue;
    io::UnknownValues found{.column = column.name, .known_example = column.example};
    for (size_t cell = slot; cell < batch.ids.size(); cell += data.ids_per_example(), ++found.values)
      found.unknown += is_known[cell] ? 0 : 1;
    if (found.is_nearly_all()) messenger_.note("in the first batch, " + found.describe());
  }
}

/// If the labels jump to another level or unit, the model jumps with them, and keeps what it has learnt.
std::optional<double> StreamModel::follow_unit(const io::Batch& batch) {
  constexpr size_t kFewestRows = 32;
  constexpr double kFar = 4, kLeastRatio = 4;
  RecentLabels& recent = recipe_.labels;
  if (batch.labels.size() < kFewestRows || recent.variance == 0) return std::nullopt;
  // Labels with a long tail must set off neither test.
  const auto is_far = [mean = io::to_float(recent.mean), far = io::to_float(kFar * std::sqrt(recent.variance))](
                          float label) { return std::abs(label - mean) > far; };
  const bool has_jumped = 2 * std::ranges::count_if(batch.labels, is_far) > std::ssize(batch.labels);
  const double little = std::sqrt(std::min(recent.variance, recent.last_loss)) / kFar;
  const auto is_near_first = [&](float label) { return std::abs(label - batch.labels[0]) < little; };
  if (!has_jumped && !std::ranges::all_of(batch.labels, is_near_first)) return std::nullopt;
  const LabelStatistics labels(schema_, batch.labels, {});
  const double variance = labels.deviation * labels.deviation;
  if (variance == 0) return std::nullopt;

  const Model& model = trainer_->model();
  const Dense& output = model.outputs[0].value;
  if (!forward_) forward_ = trainer_->runtime().compile({output});
  const std::vector<float> outputs = (*forward_)(trainer_->objective().feeder.features(batch)).tensor(output).values;
  const LabelStatistics own(schema_, outputs, {});
  const double scale = recipe_.model.scale, rows = static_cast<double>(outputs.size());
  double covariance = 0, error = 0, loss = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    covariance += (outputs[i] - own.mean) * (batch.labels[i] - labels.mean) / rows;
    error += std::pow(scale * outputs[i] - batch.labels[i], 2) / rows;
    loss += std::pow(scale * outputs[i] - batch.labels[i], 2) * batch.weights[i];
  }
  const double spread = own.deviation * own.deviation, slope = covariance / spread;
  const bool is_correlated = covariance * std::sqrt(rows) > kFar * own.deviation * labels.deviation;
  const bool has_new_unit = is_correlated && (slope > kFar * scale || slope < scale / kFar) && slope >= kSmallestScale;
  const double unit = has_new_unit ? slope : scale,
               error_left = variance - 2 * unit * covariance + unit * unit * spread;
  if (!(has_new_unit || has_jumped) || !(error > kLeastRatio * error_left)) return std::nullopt;

  const double shift = labels.mean / unit - own.mean;
  const Parameter bias = ReadyMade(model, recipe_.model).bias;
  trainer_->runtime().write(bias, std::vector{static_cast<float>(trainer_->runtime().read(bias).values[0] + shift)});
  trainer_->set_scale(recipe_.model.scale = unit);
  recent = {recent.limit, labels.mean, has_new_unit ? variance : recent.variance, error_left};
  messenger_.note(describe_new_unit(unit / scale, unit * shift));
  return loss;
}

/// The scale follows the larger of the labels' deviation and the model's error, since it decides how far a step goes.
void StreamModel::follow_scale(std::span<const float> labels) {
  constexpr double kRowsRemembered = 16'384, kFar = 16, kTooLarge = 4, kTooSmall = 1.0 / 8;
  constexpr size_t kFewestForMedian = 32;
  RecentLabels& recent = recipe_.labels;
  const double scale = recipe_.model.scale, far = kFar * scale, rows = static_cast<double>(labels.size());
  double total = 0, squares = 0;
  std::vector<double> distances;
  for (const float label : labels) {
    const double distance = label - recent.mean;
    total += distance;
    squares += distance * distance;
    if (std::abs(distance) > far) distances.push_back(std::abs(distance));
  }
  const double share = std::min(1.0, rows / kRowsRemembered);
  double wanted = scale;
  if (recent.variance == 0 && squares > 0) {
    // Until now, the labels have not varied.
    wanted = scale_for(std::sqrt(recent.variance = squares / rows));
  } else if (labels.size() >= kFewestForMedian && 2 * distances.size() > labels.size()) {
    wanted = scale_for(std::ranges::min(distances));
    recent.variance = wanted * wanted;
  } else if (recent.variance > 0 &&
             (labels.size() == 1 || std::ranges::count(labels, labels[0]) < std::ssize(labels))) {
    // One stray label must not raise the scale.
    recent.variance += share * (std::min(far * far, std::max(squares / rows, recent.last_loss)) - recent.variance);
    if (const double ratio = std::sqrt(recent.variance) / scale; ratio > kTooLarge || ratio < kTooSmall)
      wanted = scale_for(ratio * scale);
  }
  recent.mean += share * std::clamp(total / rows, -kFar * wanted, kFar * wanted);
  if (wanted != scale && wanted >= kSmallestScale) rescale(*trainer_, recipe_, wanted);
}

void StreamModel::follow_classes(std::span<const float> labels, std::span<const std::string> classes) {
  const int64_t count = static_cast<int64_t>(std::ranges::max(labels)) + 1, known = std::ssize(schema_.classes());
  if (count <= known) return;
  auto grown = std::make_shared<detail::SchemaData>(*detail::DatasetAccess::data(schema_));
  grown->classes.all.assign(classes.begin(), classes.begin() + count);
  const io::Schema wider = detail::DatasetAccess::schema(std::move(grown));
  fit_to_classes(recipe_, schema_, wider.classes());
  auto trainer = std::make_unique<Trainer>(recipe_, wider, cluster_);
  copy_into_more_classes(trainer_->runtime(), *trainer);
  strangers_.emplace(*trainer, wider);
  trainer_ = std::move(trainer);
  schema_ = wider;
  messenger_.note(describe_new_classes(std::span(wider.classes()).subspan(known)));
}

Scores StreamModel::score(const std::vector<std::string>& paths) {
  const Model& model = trainer_->model();
  const Scorer scorer(model, trainer_->runtime(), schema_);
  Scorer::Scratch scratch(model, schema_);
  LabelScores keeper(model, scorer, schema_, recipe_.model.scale);
  const auto run = [&](io::ParsedBlock& block) {
    find_untrained(model, trainer_->runtime(), schema_, block);
    scorer.run(scratch, block);
  };
  const auto add = [&](const io::ParsedBlock& block) { keeper.add(block); };
  // A model that has taken no step has no tables yet.
  model.weight_count(trainer_->runtime());
  io::Stream stream;
  stream.threads = 1;
  stream.work = run;
  stream.use = add;
  stream.extras.labels = true;
  messenger_.notes(io::stream_files(paths, schema_, stream));
  if (keeper.total_weight() == 0) throw Error(io::name_of_files(paths) + ": no row has a weight above 0");
  return keeper.finish();
}

}  // namespace lacuna::models

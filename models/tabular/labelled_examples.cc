// The examples of a classification or a regression: the rows of a Dataset, each with its label.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "io/rows/keyed_schema.h"
#include "io/rows/reading.h"
#include "io/rows/row_stream.h"
#include "models/network/amounts.h"
#include "models/network/stored_network.h"
#include "models/run/examples.h"
#include "models/serve/scorer.h"
#include "models/tabular/carry_over.h"
#include "models/tabular/deep.h"
#include "models/tabular/hiding.h"
#include "models/tabular/label_shape.h"
#include "models/tabular/labelled_rows.h"
#include "models/tabular/new_unit.h"
#include "models/tabular/strangers.h"
#include "models/tabular/stream_model.h"

namespace lacuna::models {
namespace {

io::Dataset read_known(const std::vector<std::string>& paths, const io::Schema& schema,
                       const io::ReadOptions& options) {
  return schema.is_keyed() ? io::read_keyed_rows(paths, schema, options) : io::Dataset(paths, schema, options);
}

/// It is fitted to the first rows, as that of a stream is.
io::Schema new_keyed_schema(const TrainOptions& options, const Messenger& messenger) {
  io::RowStream rows(
      options.data, schema_options(options), [] { return false; }, revision_of(options));
  messenger.notes(rows.take_notes());
  return rows.schema();
}

io::Dataset read_training_rows(const TrainOptions& options, const ModelArchive* resumed, const Cluster& cluster,
                               const Messenger& messenger) try {
  io::SchemaOptions schema = schema_options(options);
  schema.split_among = cluster.team;
  const io::ReadOptions reading{.extend = true, .threads = options.threads, .split_among = cluster.team};
  io::Dataset data = resumed != nullptr ? read_known(options.data, resumed->schema, reading)
                     : options.keyed    ? read_known(options.data, new_keyed_schema(options, messenger), reading)
                                        : detail::DatasetAccess::dataset(io::read_with_new_schema(
                                              options.data, schema, nullptr, revision_of(options)));
  messenger.notes(data.notes());
  if (const size_t known = resumed != nullptr ? resumed->schema.classes().size() : 0;
      known > 0 && data.schema().classes().size() > known)
    messenger.note(describe_new_classes(std::span(data.schema().classes()).subspan(known)));
  messenger.rows(options.data, data.size(), data.schema());
  const detail::SchemaData& found = *detail::DatasetAccess::data(data.schema());
  const bool has_curves =
      found.keeps_numbers && std::ranges::any_of(found.columns, [](const io::ColumnFeature& column) {
        return column.keeps_number() && column.min_count > 1;
      });
  if (!options.keyed && !has_curves && data.schema().table_rows() == 0 && data.schema().vectors().empty())
    throw Error("there is no value to learn from; is {.min_count} too high?");
  return data;
} catch (const io::MissingLabelError& error) {
  throw OptionError(error.what());
}

class LabelledExamples final : public Examples {
 public:
  LabelledExamples(const TrainOptions& options, const ModelArchive* resumed, const Cluster& cluster,
                   const Messenger& messenger)
      : cluster_(cluster),
        messenger_(messenger),
        ranks_(cluster.ranks),
        data_(read_training_rows(options, resumed, cluster, messenger)) {
    if (!cluster.evaluates()) return;
    const io::ReadOptions reading{.threads = options.threads, .split_among = cluster.team};
    for (const auto& [paths, rows] : {std::pair{&options.validation, &validation_}, {&options.test, &test_}}) {
      if (!paths->empty()) messenger.notes(rows->emplace(read_known(*paths, data_.schema(), reading)).notes());
    }
  }

  const io::Schema& schema() const override { return data_.schema(); }
  int64_t size() const override { return data_.size(); }
  uint64_t fingerprint() const override { return detail::DatasetAccess::rows(data_).fingerprint(ranks_); }

  Recipe new_recipe(const TrainOptions& options) const override {
    const bool is_binary = schema().task() == io::Task::BINARY;
    if (is_binary && labels_.deviation == 0) throw Error("every row of one class has a weight of 0");
    const double squares = detail::DatasetAccess::rows(data_).squared_bag_weights(ranks_);
    Recipe recipe = labelled_recipe(options, schema(), labels_, squares / static_cast<double>(size()), size(),
                                    [this] { return spreads(); });
    if (options.keyed) prepare_for_stream(labels_, recipe);
    return recipe;
  }

  void extend(const ModelArchive& file, Recipe& recipe) const override {
    if (schema().classes().size() != file.schema.classes().size())
      fit_to_classes(recipe, file.schema, schema().classes());
  }

  // The first run's epochs got the ids' vectors started. As many again would learn the new rows by heart.
  int64_t epochs_on_new_rows(const Recipe& recipe, int64_t before) const override {
    // A keyed schema does not count its values.
    const size_t id_columns = (schema().is_keyed() ? recipe.many_valued : columns_of_many_values(schema())).size();
    return recipe.model.type != ModelType::LINEAR && id_columns > 1 ? std::min<int64_t>(before, 2) : before;
  }

  void load(const ModelArchive& file, Trainer& trainer, const Recipe& recipe) const override {
    if (schema().classes().size() == file.schema.classes().size()) return Examples::load(file, trainer, recipe);
    auto narrow = std::make_shared<detail::SchemaData>(*detail::DatasetAccess::data(schema()));
    narrow->classes.all = file.schema.classes();
    const io::Schema old_classes = detail::DatasetAccess::schema(std::move(narrow));
    Recipe old = recipe;
    old.model.network = file.spec.network;
    const Objective objective(old, old_classes);
    // This adds the optimizer's state to the graph.
    static_cast<void>(objective.update(recipe));
    Runtime saved(objective.model.graph, {.seed = recipe.seed, .threads = cluster_.threads});
    file.load(saved, old_classes, {});
    copy_into_more_classes(saved, trainer);
  }

  void adapt(Trainer& trainer, Recipe& recipe, const io::Schema& saved) override {
    constexpr int64_t kFewestRows = 100;
    start_new_rows(trainer, saved, schema());
    const detail::StoredRows& rows = detail::DatasetAccess::rows(data_);
    for (int64_t i = 0; i <= std::ssize(rows.more_labels); ++i)
      follow_sign(trainer, i, counted_labels(rows.label(i).values, rows.weights.values));
    if (recipe.model.network) {
      const std::vector<float> numbers = sampled_numbers();
      const auto spread_in = [&](int64_t column) { return spread_of_number(schema(), numbers, column); };
      if (fit_new_numbers(trainer.model(), spread_in, recipe.model)) trainer.set_spreads(recipe.model, schema());
    }
    if (schema().task() != io::Task::REGRESSION || size() < kFewestRows || recipe.model.type == ModelType::NETWORK)
      return;
    messenger_.note(follow_new_labels(trainer, recipe, labels_, [&] {
      const Scores scores = cluster_.evaluates() ? score(Part::TRAINING, trainer) : Scores();
      return std::pair{cluster_.world.broadcast(scores.loss),
                       cluster_.world.broadcast(scores.mean_absolute_error.value_or(0))};
    }));
  }

  void finish(Trainer& trainer, const Recipe& recipe) override {
    fit_strangers(trainer, detail::DatasetAccess::rows(data_), recipe.known_values, range_for(trainer), ranks_);
  }

  bool has_test() const override { return test_.has_value(); }
  uint64_t validation_fingerprint() const override {
    return detail::DatasetAccess::rows(validation_.value()).fingerprint(ranks_);
  }

  void find_times(const TrainOptions& options, const std::string& column,
                  io::Spool<io::RowTime>& times) const override {
    io::read_times(options.data, options.threads, schema(), column, times);
  }

  void prepare_hold_out() override {
    if (!copies_) copies_.emplace(detail::DatasetAccess::rows(data_), ranks_);
  }

  /// One row of each few, so that the share is right however the file is sorted. A copy goes with its original.
  bool is_drawn(const HoldOut& split, int64_t row) const override {
    row = copies_.value().original_of(row);
    return detail::mix(detail::mix(split.seed) + row / split.one_in) % split.one_in ==
           static_cast<uint64_t>(row % split.one_in);
  }

  bool can_hold_out(const HoldOut& split) const override {
    const detail::StoredRows& rows = detail::DatasetAccess::rows(data_);
    struct Counts {
      int64_t rows = 0, positives = 0, negatives = 0;
    } trained, held_out;
    for (int64_t row = 0; row < rows.count; ++row) {
      if (!rows.weights.values.empty() && rows.weights.values[row] == 0) continue;
      Counts& counts = is_held_out(split, row) ? held_out : trained;
      ++counts.rows;
      counts.positives += rows.labels.values[row] > 0 ? 1 : 0;
      counts.negatives += rows.labels.values[row] < 1 ? 1 : 0;
    }
    return held_out.rows >= HoldOut::kFewestRows && trained.rows > 0 &&
           (schema().task() != io::Task::BINARY ||
            std::min({trained.positives, trained.negatives, held_out.positives, held_out.negatives}) > 0);
  }

  std::vector<Feed> feeds(const Trainer& trainer, const Recipe& recipe, std::span<const int64_t> rows) override {
    if (recipe.model.network) {
      // Ranks that each hold some of the rows take them in this order, and dropout must find each in the same place.
      sorted_.assign(rows.begin(), rows.end());
      std::ranges::sort(sorted_);
      rows = sorted_;
    }
    detail::DatasetAccess::rows(data_).gather_share(rows, batch_, &trainer.threads());
    if (recipe.model.network) {
      if (!hider_)
        trainer.threads().execute(
            [&] { hider_.emplace(Arrivals(detail::DatasetAccess::rows(data_), recipe.known_values, ranks_)); });
      hider_.value().hide(detail::mix(recipe.seed + rows.front()), batch_, trainer.threads());
    }
    range_for(trainer).limit(batch_.labels);
    const std::span all = trainer.objective().feeder.all(batch_, labels_.mean_weight * static_cast<double>(rows.size()),
                                                         recipe.model.scale);
    return {all.begin(), all.end()};
  }

  Scores score(Part part, Trainer& trainer) override {
    const Scorer scorer(trainer.model(), trainer.runtime(), schema());
    Scorer::Scratch scratch(trainer.model(), schema());
    LabelScores keeper(trainer.model(), scorer, schema(), trainer.spec().scale);
    const detail::StoredRows& stored = detail::DatasetAccess::rows(part == Part::TEST         ? test_.value()
                                                                   : part == Part::VALIDATION ? validation_.value()
                                                                                              : data_);
    const detail::RowInterval own = stored.rows_of(stored.rank);
    int64_t most_rows = 0;
    for (int rank = 0; rank < stored.ranks; ++rank) most_rows = std::max(most_rows, stored.rows_of(rank).count);

    // With sharded tables, every rank must run the same number of steps. So a step covers a fixed number of rows, and a
    // rank whose outputs are not finite goes on to the end.
    const int64_t stride = scorer.batch_size();
    const Dense& own_loss = trainer.model().own_loss;
    const std::optional<Step> own_step = own_loss ? std::optional(trainer.runtime().compile({own_loss})) : std::nullopt;
    double own_total = 0;
    std::vector<float> outputs, refused;
    std::vector<int64_t> rows;
    for (int64_t first = 0; first < most_rows; first += stride, rows.clear()) {
      for (int64_t row = own.first + first; row < own.first + std::min(own.count, first + stride); ++row) {
        if (part != Part::HELD_OUT || !is_trained_on(row)) rows.push_back(row);
      }
      stored.gather(rows, scratch.batch, &trainer.threads());
      scorer.run(scratch, outputs);
      if (!are_finite(outputs)) refused = outputs;
      if (refused.empty()) keeper.add(outputs, scratch.batch);
      if (!own_step) continue;
      range_for(trainer).limit(scratch.batch.labels);
      // Rows that are only scored may have labels that the loss cannot take.
      if (has_log_link(trainer.model().loss_type.value_or(Loss::SQUARED)))
        for (float& label : scratch.batch.labels) label = std::max(label, 0.0F);
      own_total += (*own_step)(scratch.feeder.all(scratch.batch, 1, trainer.spec().scale)).scalar(own_loss);
    }
    agree(ranks_, "evaluate", [&] { require_finite_outputs(refused); });
    Scores scores = keeper.finish(ranks_);
    if (own_step && ranks_ != nullptr) ranks_->add_up<double>("own loss", {&own_total, 1});
    if (own_step) scores.own_loss = own_total / keeper.total_weight();
    scores.loss_type = trainer.model().loss_type;
    return scores;
  }

  std::string doubt(Part part, const Scores& scores) const override {
    // A long tail makes the RMSE a matter of luck.
    if (scores.loss_type && part == Part::TRAINING && scores.mean_absolute_error > 1.5 * labels_.mean_distance) {
      return fmt::format(
          "the MAE on the training rows, {:.4g}, is worse than a constant guess's {:.4g}; try a new model, "
          "another {{.loss}} or a lower {{.learning_rate}}",
          scores.mean_absolute_error.value_or(0), labels_.mean_distance);
    }
    // A quantile, for one, is meant to miss the mean.
    if (scores.own_loss) return {};
    if (part == Part::HELD_OUT && scores.loss > 0.99 * labels_.constant_loss && scores.auc.value_or(0) < 0.7)
      return "on the held-out rows the model does hardly better than a constant guess; check the columns' kinds above";
    // A rate that is far too high often leaves the weights finite, and useless.
    if (part != Part::TRAINING || !(scores.loss > 1.05 * labels_.constant_loss)) return {};
    return fmt::format(
        "the loss on the training rows, {:.4f}, is worse than a constant guess's {:.4f}; try a lower "
        "{{.learning_rate}}",
        scores.loss, labels_.constant_loss);
  }

 private:
  /// The range into which training draws the labels.
  LabelRange range_for(const Trainer& trainer) {
    if (!trainer.spec().has_long_tail || !trainer.model().loss_type) return {};
    if (range_) return *range_;
    const LabelRange range = range_.emplace(labels_.counted);
    const auto is_far = [&](float label) { return label < range.low || label > range.high; };
    if (const int64_t far = std::ranges::count_if(labels_.counted, is_far); far > 0) {
      messenger_.note(fmt::format(
          "training draws in {} to a distance of {:.3g} from the median; to count them in full, name a {{.loss}}",
          io::counted(far, "far label"), (range.high - range.low) / 2));
    }
    return range;
  }

  // These two are collective.

  std::vector<float> sampled_numbers() const {
    const detail::StoredRows& rows = detail::DatasetAccess::rows(data_);
    std::vector<int64_t> sample = io::spread_rows(rows.count, 1 << 16);
    std::erase_if(sample,
                  [&](int64_t row) { return row < rows.held.first || row >= rows.held.first + rows.held.count; });
    io::Batch batch;
    rows.gather(sample, batch);
    return rows.is_split() ? ranks_->joined<float>("sample numbers", batch.numbers) : batch.numbers;
  }

  Spreads spreads() const {
    const detail::StoredRows& rows = detail::DatasetAccess::rows(data_);
    Spreads found{spreads_of_numbers(schema(), sampled_numbers())};
    for (size_t i = 0; i <= rows.more_labels.size(); ++i)
      found.labels.push_back(spread_of(counted_labels(rows.label(i).values, rows.weights.values)));
    return found;
  }

  const Cluster& cluster_;
  const Messenger& messenger_;
  const detail::Ranks* ranks_;
  io::Dataset data_;
  LabelStatistics labels_{data_.schema(), detail::DatasetAccess::rows(data_).labels.values,
                          detail::DatasetAccess::rows(data_).weights.values};
  std::optional<io::Dataset> test_;
  std::optional<io::Dataset> validation_;
  std::optional<LabelRange> range_;
  std::optional<Copies> copies_;
  std::optional<Hider> hider_;
  std::vector<int64_t> sorted_;
  io::Batch batch_;
};

}  // namespace

std::unique_ptr<Examples> read_labelled_rows(const TrainOptions& options, const ModelArchive* resumed,
                                             const Cluster& cluster, const Messenger& messenger) {
  return std::make_unique<LabelledExamples>(options, resumed, cluster, messenger);
}

}  // namespace lacuna::models

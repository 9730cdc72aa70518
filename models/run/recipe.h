// A recipe is everything besides the rows that decides the bytes of a trained model. It is saved with the model,
// together with the run's position, so that the run can go on.
#pragma once

#include <lacuna/io/dataset.h>

#include <cstdint>
#include <limits>
#include <tuple>

#include <lacuna/models/model.h>
#include <lacuna/models/training.h>
#include "io/checkpoint/variables.h"
#include "models/file/model_archive.h"
#include "models/run/optimizers.h"

namespace lacuna::models {

/// What a stream remembers of a regression's labels.
struct RecentLabels {
  /// The size above which a label is a bad row, as the first rows decided.
  double limit = 0;
  double mean = 0;
  /// The larger of the labels' variance and the squared error. It is 0 until the labels have varied.
  double variance = 0;
  double last_loss = 0;
};

/// How far a trial has come in choosing between two models.
struct Contest {
  /// The model that is being tried, counted from 1. It is 0 if there is nothing to choose.
  int64_t round = 0;
  // The first model's trial.
  double first_loss = std::numeric_limits<double>::infinity();
  int64_t first_epochs = 0;
  std::vector<int64_t> first_plateaus{};
};

struct Recipe {
  /// Whether a value of a column has come with these rows, to a model that had others before.
  bool is_new_value(size_t column, int64_t value) const {
    return column < known_values.size() && value >= known_values[column];
  }

  ModelSpec model{};
  OptimizerSettings optimizer{};
  /// Both are set, or neither. The tables then have the optimizer above.
  OptimizerChoice tables{};
  double l2 = 0;
  uint64_t seed = 0;
  /// True if the model started from weights that were trained elsewhere.
  bool has_start = false;
  /// For a stream, the mean weight of its first rows. Every row's weight is divided by it.
  double mean_weight = 1;
  /// A factor on the gradients, which is not stored. It keeps each of a few later rows from counting as many.
  double batch_fill = 1;
  RecentLabels labels{};
  /// If the model has had other rows before these: how many values each of its columns had then.
  std::vector<int64_t> known_values{};
  /// For the deep model, the positions in `Schema::columns` of those that had many values when it was made.
  std::vector<int64_t> many_valued{};
  /// For a stream, what `with_more_zooms` remembers.
  std::vector<int64_t> crowd_medians{};
  /// See TrainOptions. A `patience` of 0 leaves it to the task.
  int64_t patience = 0;
  std::string time{};
  /// The epochs after which the rate falls by `optimizer.plateau_factor`.
  std::vector<int64_t> plateaus{};
  Contest contest{};
};

/// How far a stream has come in one input. The fields are those of Position.
struct InputMark {
  std::string text() const;
  static std::optional<InputMark> from_text(std::string_view text);

  /// A hash of the input's path. It is empty if all the files are one input.
  std::string name{};
  int64_t rows_done = 0;
  uint64_t rows = 0;
  uint64_t first_rows = 0;
  std::string row_marks{};
};

/// How far a run has come.
struct Position {
  bool is_trial() const { return epochs == 0; }
  bool is_finished() const { return !is_trial() && epochs_done >= epochs; }
  InputMark only_input() const { return {"", rows_done, rows, first_rows, row_marks}; }
  void set_only_input(const InputMark& mark) {
    std::tie(rows_done, rows, first_rows, row_marks) =
        std::tie(mark.rows_done, mark.rows, mark.first_rows, mark.row_marks);
  }

  /// The fingerprint of the rows.
  uint64_t rows = 0;
  /// How many epochs the model is to have. It is 0 while a trial model finds that out.
  int64_t epochs = 0;
  int64_t epochs_done = 0;
  /// The batches done in the epoch that is under way.
  int64_t batches_done = 0;
  /// The fingerprint of the validation rows while those steer the run, and otherwise 0.
  uint64_t validation = 0;
  /// The best epoch so far, and its loss on the held-out or validation rows. A ranking's loss is one over its NDCG@100.
  int64_t best_epoch = 0;
  double best_loss = std::numeric_limits<double>::infinity();
  /// For a stream: how many rows of this input have been learnt from, and the fingerprint of the first few.
  int64_t rows_done = 0;
  uint64_t first_rows = 0;
  /// For each of those few rows, four hexadecimal digits of the fingerprint up to it. An older file has none.
  std::string row_marks{};
  /// In place of those, if each file is an input of its own. They are in the order of their names.
  std::vector<InputMark> inputs{};
};

/// True if the run is to end with falling rates. That is for deep layers, where Lacuna chooses the number of epochs.
bool needs_cooling(const TrainOptions& options, const ModelSpec& model, io::Task task);

/// Makes a recipe from the options. Unset options get the defaults for `rows` examples of `features` features.
Recipe default_recipe(const TrainOptions& options, double features, int64_t rows = std::numeric_limits<int64_t>::max());
/// Updates a resumed run's recipe with the options that may change. Throws if any other option differs from the recipe.
void revise_recipe(const TrainOptions& options, const io::Schema& schema, int64_t rows, const Position& position,
                   Recipe& recipe);

inline constexpr const char* kRowsKey = "lacuna.training.rows";
inline constexpr const char* kInputsKey = "lacuna.training.inputs";

/// The fields that hold the recipe and the position.
io::Metadata describe_training(const io::Schema& schema, const Recipe& recipe, const Position& position);
/// All that a model's file holds besides the variables. It borrows the catalog. A delta has the recipe and the
/// position, but not the schema.
io::SafetensorsContents model_extras(const io::Schema& schema, const Catalog* catalog, const Recipe& recipe,
                                     const Position& position, io::Extent extent);
void save_model(const std::string& path, const Runtime& runtime, const io::Schema& schema, const Catalog* catalog,
                const Recipe& recipe, const Position& position);
/// Whether the run that saved the model read a stream.
bool was_stream(const io::Archive& newest);
bool has_recipe(const ModelArchive& file);
/// Throws if the file holds no recipe and position.
void require_recipe(const ModelArchive& file);
void read_recipe(const ModelArchive& file, Recipe& recipe, Position& position);

}  // namespace lacuna::models

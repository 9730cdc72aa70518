// The model of a stream, which follows its rows as they change.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/rows/row_stream.h"
#include "models/run/messages.h"
#include "models/tabular/labelled_rows.h"
#include "models/tabular/strangers.h"

namespace lacuna::models {

/// Gives a new recipe what a stream needs to know of the model's first labels.
void prepare_for_stream(const LabelStatistics& labels, Recipe& recipe);

class StreamModel {
 public:
  /// Without a `resumed` model, the stream's first rows decide the recipe. With one, `position` becomes its own.
  StreamModel(const TrainOptions& options, io::RowStream& rows, const ModelArchive* resumed, const Cluster& cluster,
              const Messenger& messenger, Position& position);

  const Recipe& recipe() const { return recipe_; }
  const io::Schema& schema() const { return schema_; }
  /// A new class brings a new Trainer.
  Trainer& trainer() { return *trainer_; }
  /// A label or a weight beyond these would take one step so far that the model never came back.
  io::RowLimits limits() const;

  /// Takes a step, and returns the sum of the rows' weighted losses before it. It changes the batch.
  double learn(io::Batch& batch);
  Scores score(const std::vector<std::string>& paths);

 private:
  void follow_amounts(io::Batch& batch);
  void note_new_columns(const io::Batch& batch);
  /// If it changes the predictions, it returns the sum of the rows' weighted losses before that.
  std::optional<double> follow_unit(const io::Batch& batch);
  void follow_scale(std::span<const float> labels);
  void follow_classes(std::span<const float> labels);

  io::RowStream& rows_;
  const Cluster& cluster_;
  const Messenger& messenger_;
  Recipe recipe_;
  io::Schema schema_;
  bool is_just_resumed_;
  std::unique_ptr<Trainer> trainer_;
  std::optional<StrangerFollower> strangers_;
  std::optional<Step> forward_;
};

}  // namespace lacuna::models

// How a model of labelled rows follows a stream: to new amounts, units, classes and strangers.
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

class StreamModel final : public StreamLearner {
 public:
  StreamModel(const TrainOptions& options, const io::Schema& schema, const io::Batch& first_rows,
              const ModelArchive* resumed, const Cluster& cluster, const Messenger& messenger, Position& position);

  const Recipe& recipe() const override { return recipe_; }
  const io::Schema& schema() const override { return schema_; }
  Trainer& trainer() override { return *trainer_; }
  int64_t step_count() const override { return trainer_->runtime().step_count(); }
  io::RowLimits limits() const override;
  double learn(io::Batch& batch, std::span<const std::string> classes) override;
  Scores score(const std::vector<std::string>& paths) override;

 private:
  void follow_amounts(io::Batch& batch);
  void note_new_columns(const io::Batch& batch);
  /// If it changes the predictions, it returns the sum of the rows' weighted losses before that.
  std::optional<double> follow_unit(const io::Batch& batch);
  void follow_scale(std::span<const float> labels);
  void follow_classes(std::span<const float> labels, std::span<const std::string> classes);

  const Cluster& cluster_;
  const Messenger& messenger_;
  Recipe recipe_;
  io::Schema schema_;
  bool is_just_resumed_;
  std::unique_ptr<Trainer> trainer_;
  std::optional<StrangerFollower> strangers_;
  std::optional<Step> forward_;
  io::Batch share_;
};

}  // namespace lacuna::models

// All that a run needs to know of the kinds of model.
#pragma once

#include "io/rows/row_stream.h"
#include "models/run/examples.h"

namespace lacuna::models {

/// The model that the options ask for, or the default for their task. A keyed table's options are not set.
ModelSpec model_of(const TrainOptions& options);
/// False if the options name no model, or AUTO.
bool names_a_model(const TrainOptions& options);
/// True if the model's graph cannot be made before its columns are known.
bool graph_needs_rows(const TrainOptions& options);
double default_l2(const TrainOptions& options);

/// The models that a trial tries, in order, if the options leave the choice open.
inline constexpr std::array kCandidates{ModelType::LINEAR, ModelType::DEEP};
bool leaves_model_open(const TrainOptions& options);
/// Why the last candidate is not to be tried on rows of this schema, or an empty text.
std::string obstacle_to_choosing(const io::Schema& schema);

/// Throws an OptionError for an option that this model cannot take.
void check_model_options(const TrainOptions& options);

/// The options that the files of a new model are read with.
io::SchemaOptions schema_options(const TrainOptions& options);
/// Lets a deep model say how it needs its columns. Empty for any other.
io::ReviseOptions revision_of(const TrainOptions& options);

/// Reads the run's files, and tells the user what those hold. A resumed model's schema is extended.
std::unique_ptr<Examples> read_examples(const TrainOptions& options, const ModelArchive* resumed,
                                        const Cluster& cluster, const Messenger& messenger);

/// The model of a stream, which follows its rows as they change.
class StreamLearner {
 public:
  virtual ~StreamLearner() = default;

  virtual const Recipe& recipe() const = 0;
  virtual const io::Schema& schema() const = 0;
  /// A new class brings a new Trainer.
  virtual Trainer& trainer() = 0;
  virtual int64_t step_count() const = 0;
  /// A label or a weight beyond these would take one step so far that the model never came back.
  virtual io::RowLimits limits() const = 0;
  /// Takes a step, and returns the sum of the rows' weighted losses before it. It changes the batch.
  /// `classes` has those of a multiclass batch's labels, which may be more than the model has.
  virtual double learn(io::Batch& batch, std::span<const std::string> classes) = 0;
  virtual Scores score(const std::vector<std::string>& paths) = 0;
};

/// Without a `resumed` model, the stream's first rows decide the recipe. With one, `position` becomes its own.
std::unique_ptr<StreamLearner> new_stream_learner(const TrainOptions& options, const io::Schema& schema,
                                                  const io::Batch& first_rows, const ModelArchive* resumed,
                                                  const Cluster& cluster, const Messenger& messenger,
                                                  Position& position);

}  // namespace lacuna::models

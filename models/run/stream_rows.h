// Where a stream's batches come from: one input, or the inputs of all the ranks.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/rows/row_stream.h"
#include "models/kinds/training.h"
#include "models/run/batch_source.h"

namespace lacuna::models {

/// On several ranks, every function but the last two is collective.
class StreamRows {
 public:
  virtual ~StreamRows() = default;

  /// For a new model: its schema, and the rows that decided it.
  virtual const io::Schema& first_schema() const = 0;
  virtual const io::Batch& first_rows() const = 0;
  /// Call it once. The rows keep `position` up to date from then on.
  virtual void start(const StreamLearner& model, Position& position) = 0;
  /// The next batch, which is the same on every rank. It is null if the rows have yet to arrive, and has no rows if all
  /// have been learnt. Throws Stopped, or an input's error, once the rows that would be lost have been given.
  virtual io::Batch* next() = 0;
  /// The classes that the batch's labels number.
  virtual std::span<const std::string> classes() = 0;
  /// Call it once the batch has been learnt.
  virtual void skip() = 0;

  virtual int64_t bad_rows() const = 0;
  virtual void tell_notes() = 0;
};

/// The model that a stream goes on from.
struct SavedStream {
  const ModelArchive* file = nullptr;
  std::string path{};
  /// True if `continue_` has found it, so that other files are another run's.
  bool is_own_work = false;
};

/// Reading is the smaller part of the work. Its threads sleep whenever they are ahead, so training keeps all of its
/// own.
io::SchemaOptions stream_reading(const TrainOptions& options);
/// Fits the schema. Meanwhile it heeds a request to stop, unless the ranks are groups.
void fit_first_rows(const RunContext& run, io::RowStream& rows);

/// All the files are one input, in their order.
std::unique_ptr<StreamRows> one_input(const RunContext& run, const SavedStream& saved);
/// Each file is an input of its own, which one rank reads.
std::unique_ptr<StreamRows> inputs_of_ranks(const RunContext& run, const SavedStream& saved);

}  // namespace lacuna::models

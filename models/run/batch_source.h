// Where a run's batches come from: the epochs of some Examples, or a stream. A source also holds the model that learns
// from the batches, since the model has to follow the rows.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>

#include "models/run/event_log.h"
#include "models/run/run_record.h"
#include "models/run/save_places.h"
#include "models/run/stop_request.h"
#include "models/run/trainer.h"

namespace lacuna::models {

/// What all the parts of a run share.
struct RunContext {
  /// Leaves this process's group, which may go on without it. It throws when the job has ended.
  [[noreturn]] void retire(const std::string& cause) const;
  // A stream's inputs heed a request to stop through these two. The members of a group must not act on their own.
  bool stop_has_just_come() const { return cluster.member == nullptr && request.has_just_come(); }
  bool is_stopping() const { return cluster.member == nullptr && request.reason(); }

  const TrainOptions& options;
  const Cluster& cluster;
  StopRequest& request;
  /// It is kept up to date, so that the report of a failed run tells how far the run came.
  RunRecord& record;
  EventLog& log;
  SavePlaces& places;
  const Messenger& messenger = request.messenger();
};

/// The losses of some rows, each from before the model learnt from it.
struct LossTotal {
  LossTotal operator+(const LossTotal& more) const {
    return {rows + more.rows, weight + more.weight, loss + more.loss};
  }
  double mean() const { return weight > 0 ? loss / weight : 0; }
  Scores scores(io::Task task) const {
    return {.task = task, .examples = rows, .loss = task == io::Task::REGRESSION ? std::sqrt(mean()) : mean()};
  }

  int64_t rows = 0;
  double weight = 0;
  double loss = 0;
};

/// Ends the steps of a run that is asked to stop. A stream first gives the rows that could not be read again.
struct Stopped {
  std::string reason;
};

class BatchSource : protected RunContext {
 public:
  explicit BatchSource(const RunContext& context) : RunContext(context) {}
  virtual ~BatchSource() = default;

  // Any step or epoch may bring another Trainer or schema.
  virtual Trainer& trainer() = 0;
  virtual const Recipe& recipe() const = 0;
  virtual const io::Schema& schema() const = 0;
  /// Null unless the task is a ranking.
  virtual const Catalog* catalog() const { return nullptr; }
  const Position& position() const { return position_; }
  /// See `plan_of`.
  const std::string& plan() const { return plan_; }

  /// True if `continue_` has found the run's finished model, and the run has learnt nothing more.
  bool was_finished() const { return was_finished_; }

  /// Begins or takes up the epoch at `position`, and says how far it has come.
  virtual Progress begin_epoch() = 0;
  /// Takes one step. Returns no rows if the batch has yet to arrive, and nothing if the epoch has no more batches.
  virtual std::optional<LossTotal> learn_batch() = 0;
  /// Moves `position` on. `total` covers the steps that this run took in the epoch.
  virtual void end_epoch(const LossTotal& total) = 0;
  /// Called before each save, and before the run stops.
  virtual void tell_notes() {}

  // All the ranks that evaluate call these together, after the last epoch.
  /// Completes the model, and puts its scores into the report, except for those of the test rows.
  virtual void finish() {}
  /// Called once the finished model has been saved.
  virtual void remove_spare_files() {}
  virtual std::optional<Scores> score_test_rows() = 0;

 protected:
  void count_keys() {
    int64_t& keys = record.report.keys.emplace(0);
    for (const Model::ValueTable& one : trainer().model().tables)
      keys = std::max(keys, trainer().runtime().row_count(one.table));
  }

  Position position_;
  std::string plan_;
  bool was_finished_ = false;
};

// `resumed` may be null.
std::unique_ptr<BatchSource> open_epochs(const RunContext& context, const ModelArchive* resumed);
/// A stream is one epoch.
std::unique_ptr<BatchSource> open_stream(const RunContext& context, const ModelArchive* resumed);

}  // namespace lacuna::models

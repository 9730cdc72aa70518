// The rows of a run: how they are fed to a model, and how a model is scored on them.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/rows/row_times.h"
#include "models/run/hold_out.h"
#include "models/run/messages.h"
#include "models/run/trainer.h"

namespace lacuna::models {

class Examples {
 public:
  enum class Part { TRAINING, HELD_OUT, TEST, VALIDATION };

  virtual ~Examples() = default;

  virtual const io::Schema& schema() const = 0;
  /// Null unless the task is a ranking.
  virtual const Catalog* catalog() const { return nullptr; }
  virtual int64_t size() const = 0;
  /// Collective. A hash that is equal for runs on the same rows.
  virtual uint64_t fingerprint() const = 0;
  /// Collective. Options that are not set get defaults that suit the rows.
  virtual Recipe new_recipe(const TrainOptions& options) const = 0;
  /// Fits a saved model's recipe to what these rows have added to its schema.
  virtual void extend(const ModelArchive& /*file*/, Recipe& /*recipe*/) const {}
  /// The default for a model that had `before` epochs on other rows.
  virtual int64_t epochs_on_new_rows(const Recipe& /*recipe*/, int64_t before) const { return before; }
  /// Gives a new Trainer the variables of a model whose schema these rows have extended.
  virtual void load(const ModelArchive& file, Trainer& trainer, const Recipe& /*recipe*/) const {
    file.load(trainer.runtime(), schema(), {});
  }
  /// Called when a model that has had `step` steps on other rows goes on with these.
  virtual void take_as_new_rows(Recipe& /*recipe*/, int64_t /*step*/) {}
  /// Called on every rank, once such a model has been loaded.
  virtual void adapt(Trainer& /*trainer*/, Recipe& /*recipe*/, const io::Schema& /*saved*/) {}
  /// Called after a model's last step. All the ranks that evaluate call it together.
  virtual void finish(Trainer& /*trainer*/, const Recipe& /*recipe*/) {}
  virtual bool has_test() const = 0;
  /// Like `fingerprint`, for the validation rows. All the ranks that evaluate call it together.
  virtual uint64_t validation_fingerprint() const = 0;

  /// What a trial holds out, if neither the seed nor the time is to choose it. `is_drawn` then marks the rows that have
  /// nothing left to train on.
  virtual std::string own_hold_out() const { return {}; }
  /// Otherwise, gives `times` the time of each row.
  virtual void find_times(const TrainOptions& /*options*/, const std::string& /*column*/,
                          io::Spool<io::RowTime>& /*times*/) const {}
  /// Collective. Call it before the seed decides which rows are held out.
  virtual void prepare_hold_out() {}
  /// Whether the seed holds the row out.
  virtual bool is_drawn(const HoldOut& split, int64_t row) const = 0;
  bool is_held_out(const HoldOut& split, int64_t row) const {
    return split.is_latest.empty() ? is_drawn(split, row) : split.is_latest[row];
  }
  /// False if the held-out rows, or the others, would be too few to learn anything from.
  virtual bool can_hold_out(const HoldOut& split) const = 0;
  /// Call it before a model's first step. `split` is set for a trial model.
  virtual void begin(const std::optional<HoldOut>& split) { hold_out_ = split; }
  virtual void begin_epoch(int64_t /*epoch*/) {}
  bool is_trained_on(int64_t row) const { return !hold_out_ || !is_held_out(*hold_out_, row); }
  /// The feeds of this rank's share of a batch. They borrow memory that the next call of any function may reuse.
  virtual std::vector<Feed> feeds(const Trainer& trainer, const Recipe& recipe, std::span<const int64_t> rows) = 0;

  /// All the ranks that evaluate call it together.
  virtual Scores score(Part part, Trainer& trainer) = 0;
  /// What a trial or a validation tries to lower, and how many epochs it waits for that to happen.
  virtual double trial_loss(const Scores& scores) const { return scores.total_loss(); }
  virtual int64_t patience() const { return 3; }
  /// A warning if the scores are poor beside those of no model at all. Otherwise an empty text.
  virtual std::string doubt(Part part, const Scores& scores) const = 0;

 private:
  std::optional<HoldOut> hold_out_;
};

}  // namespace lacuna::models

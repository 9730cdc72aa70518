// Learning what a value that training did not see should add to a prediction.
//
// A row of zeros will not do. Training is free to move all of a column's rows one way and the bias the other, and so
// zero may be far from any value. Here, values are hidden from the model about as often as they would be new, and each
// slot's `unknown_weights` are set so that the predictions for those examples are right on average. Its
// `unknown_factors` are the mean of the hidden rows. Nothing else changes, so training itself does not depend on this.
#pragma once

#include <optional>
#include <span>

#include "io/rows/stored_rows.h"
#include "models/run/trainer.h"
#include "models/tabular/label_shape.h"
#include "models/tabular/ready_made.h"

namespace lacuna::models {

/// Fits the unknown rows of a model that has been trained on `rows`. `known` has the number of values that each column
/// had before those rows, or is empty. All the ranks that evaluate call it together.
void fit_strangers(Trainer& trainer, const detail::StoredRows& rows, std::span<const int64_t> known,
                   const LabelRange& range, const detail::Ranks* ranks);

/// A step that gives a model's outputs, and its `unknown_slots`.
struct Probe {
  Probe(Trainer& trainer, const ReadyMade& parts);

  Dense unknown;
  Step step;
};

/// Keeps the unknown rows of a stream's model up to date. All that it remembers is in the model's variables.
class StrangerFollower {
 public:
  StrangerFollower(Trainer& trainer, io::Schema schema);
  /// Call it with each batch, before the model learns from that batch. It looks at only some.
  void see(const io::Batch& batch);

 private:
  Trainer& trainer_;
  io::Schema schema_;
  ReadyMade parts_;
  std::optional<Probe> forward_;
};

}  // namespace lacuna::models

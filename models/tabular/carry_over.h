// Taking what a model has learnt along when its data moves: to new values, new classes, or labels of another size.
// With several ranks, every rank makes these calls.
#pragma once

#include "models/run/trainer.h"

namespace lacuna::models {

/// The scale that suits labels, or errors, of this size. It is a power of 4, so that rescaling rounds nothing.
double scale_for(double deviation);
/// Changes a regression's scale and its variables together, so that its predictions stay as they are.
void rescale(Trainer& trainer, Recipe& recipe, double scale);

/// Lets the model predict negative amounts for a label, if some of these are. 0 is the first label.
void follow_sign(Trainer& trainer, int64_t label, std::span<const float> labels);

/// `narrow` has the graph of `wide`, but with fewer classes. The further classes start as unlikely ones.
void copy_into_more_classes(const Runtime& narrow, Trainer& wide);

/// Starts each value that `saved` lacks as a stranger, and each part of a split bucket as the whole.
void start_new_rows(Trainer& trainer, const io::Schema& saved, const io::Schema& grown);

/// Gives each of a stream's outer and fine buckets that this batch is the first to have the rows of its nearest
/// neighbour.
void start_outer_buckets(Trainer& trainer, const io::Schema& schema, const io::Batch& batch);

}  // namespace lacuna::models

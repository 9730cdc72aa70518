// One pass over a stream of rows, in full batches and in the rows' own order. docs/streaming.md describes it.
#pragma once

#include <memory>

#include "models/run/messages.h"
#include "models/run/run_record.h"
#include "models/run/save_places.h"
#include "models/run/trainer.h"

namespace lacuna::models {

/// Keeps `record` up to date. If the run ends before its input does, this saves the model and throws.
void train_on_stream(const TrainOptions& options, std::unique_ptr<ModelArchive> resumed, const Cluster& cluster,
                     SavePlaces& places, const Messenger& messenger, RunRecord& record);

}  // namespace lacuna::models

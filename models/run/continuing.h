// Telling whether a saved model is the work of this very run, for `continue_`.
#pragma once

#include <optional>
#include <string>

#include "models/run/recipe.h"

namespace lacuna::models {

/// A digest of each given option that decides the model's bytes. Empty unless the run has `continue_`.
std::string plan_of(const TrainOptions& options);

/// What sets the file's training apart from that of a run which starts with this recipe and position, if anything.
std::optional<std::string> difference_in_training(const ModelArchive& file, const io::Schema& schema,
                                                  const Recipe& recipe, const Position& position);
/// The same for the rows, the columns, the model and the number of epochs too. `validation` is as in Position.
std::optional<std::string> difference_in_run(const ModelArchive& file, const io::Schema& schema, const Catalog* catalog,
                                             const Recipe& recipe, const Position& position, uint64_t validation);

[[noreturn]] void refuse_to_continue(const std::string& path, const std::string& difference);

}  // namespace lacuna::models

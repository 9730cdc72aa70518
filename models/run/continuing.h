// Telling whether a saved model is the work of this very run, for `continue_`.
#pragma once

#include <optional>
#include <string>

#include "models/run/recipe.h"

namespace lacuna::models {

/// A digest of each given option that decides the model's bytes. Empty unless the run has `continue_`. `validation` is
/// as in Position.
std::string plan_of(const TrainOptions& options, uint64_t validation = 0);
/// A finished model has the same bytes with `continue_` and without. So its plan goes into an extended attribute, if
/// the file system has those.
void attach_plan(const std::string& model, const std::string& plan);
/// Nothing if the model's plan is not known.
std::optional<std::string> saved_plan(const ModelArchive& file);
/// The first option in which two plans differ.
std::optional<std::string> difference_in_plans(const std::string& one, const std::string& other);

/// What sets the file's training apart from that of a run which starts with this recipe and position, if anything.
std::optional<std::string> difference_in_training(const ModelArchive& file, const io::Schema& schema,
                                                  const Recipe& recipe, const Position& position);
/// The same for the rows, the columns, the model and the number of epochs too. `validation` is as in Position.
std::optional<std::string> difference_in_run(const ModelArchive& file, const io::Schema& schema, const Catalog* catalog,
                                             const Recipe& recipe, const Position& position, uint64_t validation);

[[noreturn]] void refuse_to_continue(const std::string& path, const std::string& difference);

}  // namespace lacuna::models

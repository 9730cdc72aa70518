// Telling whether a saved model is the work of this very run, for `continue_`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/run/recipe.h"

namespace lacuna::models {

/// A digest of each given option that decides the model's bytes. A file that an option names counts by its contents.
/// `resumed` may be null, and `validation` is as in Position, and `is_latest` as in HoldOut. A run that saves nothing
/// has no plan.
std::string plan_of(const TrainOptions& options, const ModelArchive* resumed, uint64_t validation = 0,
                    const std::vector<bool>& is_latest = {});
/// Makes a save remember the plan. That leaves no trace in its bytes, unless `continue_` needs one.
void add_plan(const std::string& plan, const TrainOptions& options, const Position& position,
              io::SafetensorsContents& contents);

/// True if a run with this plan has finished, and saved its result in the place of the model that it resumed.
bool has_replaced_its_start(const ModelArchive& resumed, const std::string& plan);

// Each of these returns what sets the file's run apart from this one, if anything.
std::optional<std::string> difference_in_plan(const ModelArchive& file, const std::string& plan);
/// This run starts with the recipe and the position.
std::optional<std::string> difference_in_training(const ModelArchive& file, const io::Schema& schema,
                                                  const Recipe& recipe, const Position& position);
/// The same for the rows, the columns, the model and the plan too.
std::optional<std::string> difference_in_run(const ModelArchive& file, const io::Schema& schema, const Catalog* catalog,
                                             const Recipe& recipe, const Position& position, const std::string& plan);

[[noreturn]] void refuse_to_continue(const std::string& path, const std::string& difference);

}  // namespace lacuna::models

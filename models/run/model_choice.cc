#include "models/run/model_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "models/kinds/training.h"

namespace lacuna::models {

void ModelChoice::begin(Recipe& recipe) const {
  const std::string obstacle = obstacle_to_choosing(examples_.schema());
  recipe.contest = {.round = obstacle.empty() ? 1 : 0};
  if (!obstacle.empty()) run_.messenger.note(obstacle + ", so the trial leaves out the deep model; see {.model}");
}

int64_t ModelChoice::end_trial(const Position& position, Recipe& recipe) {
  const int64_t epochs = std::max<int64_t>(1, position.best_epoch);
  const Contest contest = recipe.contest;
  RunRecord& record = run_.record;
  if (contest.round == 0) return epochs;
  if (contest.round == 1) {
    // A file cannot hold a loss of 0 here.
    const Contest next{2, std::max(position.best_loss, std::numeric_limits<double>::min()), epochs, recipe.plateaus};
    recipe = recipe_for(kCandidates[1], recipe);
    recipe.contest = next;
    first_scores_ = record.report.held_out;
    first_curves_ = record.curves;
    record.curves.trial = {};
    record.curves.held_out.clear();
    return 0;
  }
  // The deep model's loss varies more from epoch to epoch, so its best one flatters it. A small lead is such luck.
  const double least_lead = contest.first_loss * std::min(0.01, 1 / std::sqrt(examples_.size()));
  const bool keeps_first = contest.first_loss - least_lead <= position.best_loss;
  const ModelSpec winner{kCandidates[keeps_first ? 0 : 1]}, loser{kCandidates[keeps_first ? 1 : 0]};
  const double own = keeps_first ? contest.first_loss : position.best_loss;
  const double other = keeps_first ? position.best_loss : contest.first_loss;
  run_.messenger.info(fmt::format("the trial chose the {} model: its loss is {:.4g}, and the {} model's {:.4g}{}",
                                  winner.name(), static_cast<float>(own), loser.name(), static_cast<float>(other),
                                  other < own ? ", which is too near to be more than luck" : ""));
  if (keeps_first) {
    recipe = recipe_for(winner.type, recipe);
    recipe.plateaus = contest.first_plateaus;
    record.report.held_out = first_scores_;
    record.curves.trial = first_curves_.trial;
    record.curves.held_out = first_curves_.held_out;
  }
  recipe.contest = {};
  return keeps_first ? contest.first_epochs : epochs;
}

// A resumed run need not have been given its options again, so they are taken from the recipe.
Recipe ModelChoice::recipe_for(ModelType type, const Recipe& recipe) const {
  TrainOptions own = run_.options;
  own.schema.task = examples_.schema().task();
  own.model = type;
  own.seed = recipe.seed;
  own.batch_size = recipe.optimizer.batch_size;
  own.aggregation_method = recipe.optimizer.aggregation_method;
  own.table_precision = recipe.model.table_precision;
  own.time = recipe.time;
  own.patience = recipe.patience;
  if (recipe.optimizer.plateau_factor != 1) own.plateau_factor = recipe.optimizer.plateau_factor;
  if (!recipe.model.has_long_tail) own.loss = recipe.model.loss;
  return examples_.new_recipe(own);
}

}  // namespace lacuna::models

#include "models/run/objective.h"

#include <lacuna/ops/math.h>

#include <algorithm>

namespace lacuna::models {
namespace {

/// A new type of optimizer brings its own default rate.
OptimizerSettings with_choice(OptimizerSettings settings, const OptimizerChoice& choice, bool is_for_tables) {
  if (choice.optimizer && choice.optimizer != settings.type)
    settings.learning_rate = deep_learning_rate(settings.type = *choice.optimizer, is_for_tables);
  settings.learning_rate = choice.learning_rate.value_or(settings.learning_rate);
  return settings;
}

}  // namespace

Update Objective::update(const Recipe& recipe) const {
  Dense total = model.objective;
  if (recipe.l2 > 0 && model.penalty) {
    const NameScope scope(model.graph, "loss");
    total = total + recipe.l2 * model.penalty;
  }
  if (recipe.batch_fill < 1) total = recipe.batch_fill * total;
  std::vector<optim::Gradient> left = make_optimizer(recipe.optimizer).compute_gradients(total);
  for (optim::Gradient& one : left) {
    // All the users and items of the earlier logs depend on these.
    if (recipe.model.known_share < 1 && !one.variable.is<Table>())
      one.value = one.value.as<Dense>() * recipe.model.known_share;
  }
  if (model.clip_norm) left = optim::clip_by_global_norm(left, *model.clip_norm);

  Update all;
  const auto apply = [&](const OptimizerChoice& choice, const auto& has_variable) {
    for (const bool is_for_tables : {true, false}) {
      // One optimizer for all the variables keeps their order.
      const bool is_apart = recipe.tables.optimizer || choice.optimizer;
      const auto is_taken = [&](const optim::Gradient& one) {
        return has_variable(one.variable) && (!is_apart || one.variable.is<Table>() == is_for_tables);
      };
      std::vector<optim::Gradient> taken;
      std::ranges::copy_if(left, std::back_inserter(taken), is_taken);
      std::erase_if(left, is_taken);
      if (taken.empty()) continue;
      OptimizerSettings usual = with_choice(recipe.optimizer, is_for_tables ? recipe.tables : OptimizerChoice(), true);
      usual.has_layers = !is_apart || !is_for_tables;
      all = Update{all, make_optimizer(with_choice(usual, choice, is_for_tables)).apply_gradients(taken)};
    }
  };
  for (const Model::Group& group : model.groups) {
    apply(group.choice, [&](const Value& variable) {
      return std::ranges::any_of(group.variables, [&](const Value& own) { return own.same_node(variable); });
    });
  }
  apply({}, [](const Value& /*variable*/) { return true; });
  return all;
}

Step Objective::compile(Runtime& runtime, const Recipe& recipe, const Strategy& strategy) const {
  runtime.use(strategy);
  return runtime.compile(model.loss.same_node(model.objective) ? std::vector<Value>{model.loss}
                                                               : std::vector<Value>{model.loss, model.objective},
                         update(recipe));
}

}  // namespace lacuna::models

// The deep model, as a definition on a Network.
#pragma once

#include <lacuna/models/network.h>

#include "models/run/recipe.h"

namespace lacuna::models {

/// The positions of the columns that hold many ids. A new recipe keeps them as `many_valued`.
std::vector<int64_t> columns_of_many_values(const io::Schema& schema);

void define_deep(Network& net, const Recipe& recipe);

/// If the recipe is of a deep model that was made for `schema`, gives its graph an output for each of these classes.
void fit_to_classes(Recipe& recipe, const io::Schema& schema, const std::vector<std::string>& classes);

}  // namespace lacuna::models

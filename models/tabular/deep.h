// The deep model, as a definition on a Network.
#pragma once

#include <lacuna/models/network.h>

namespace lacuna::models {

void define_deep(Network& net, const ModelSpec& spec);

/// If the spec is of a deep model that was made for `schema`, gives its graph an output for each of these classes.
void fit_to_classes(ModelSpec& spec, const io::Schema& schema, const std::vector<std::string>& classes);

}  // namespace lacuna::models

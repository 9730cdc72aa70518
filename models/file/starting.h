// Giving a new model weights that were trained elsewhere. With several ranks, every rank makes these calls.
#pragma once

#include <lacuna/models/model.h>

namespace lacuna::models {

/// Takes each parameter that the model at `path` has under the same name and shape, and the rows of its tables by
/// their values. Returns a line for the user. Throws if nothing fits.
std::string start_from(const std::string& path, const Model& model, const io::Schema& schema, Runtime& runtime);

/// `wish` is COLUMN=FILE, and names a file for `io::read_vectors`. Returns a line for the user. Throws if the file has
/// none of the column's values.
std::string start_table(const std::string& wish, const Model& model, const io::Schema& schema, Runtime& runtime);

}  // namespace lacuna::models

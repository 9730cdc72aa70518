// The size of a ready-made model, and the limit on that size.
#pragma once

#include <lacuna/models/model.h>

#include <cstdint>

namespace lacuna::models {

/// Throws if the model would have more than 2^40 weights.
int64_t count_weights(const ModelSpec& spec, int64_t table_rows, int64_t ids_per_example);

}  // namespace lacuna::models

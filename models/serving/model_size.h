// How large a ready-made model is, and may be.
#pragma once

#include <lacuna/models/model.h>

#include <cstdint>

namespace lacuna::models {

/// Throws if there would be 2^31 or more.
int64_t count_weights(const ModelSpec& spec, int64_t table_rows, int64_t ids_per_example);

}  // namespace lacuna::models

// The keywords of `lacuna.train`, which are the flags of `lacuna train`.
#pragma once

#include <lacuna/models/training.h>
#include <pybind11/pybind11.h>

#include <string>
#include <string_view>

namespace lacuna::python {

/// Throws a TypeError for an unknown keyword or a value of the wrong type. None stands for the default.
models::TrainOptions train_options(const pybind11::dict& keywords);

/// Turns {.hash_rows} into hash_rows=, and {.model = ModelType::FM} into model="fm".
std::string with_keywords(std::string_view message);

}  // namespace lacuna::python

// The keywords of `lacuna.train`, which are the flags of `lacuna train`.
#pragma once

#include <lacuna/models/training.h>
#include <pybind11/pybind11.h>

#include <span>
#include <string>
#include <string_view>

namespace lacuna::python {

/// Throws a TypeError for an unknown keyword or a value of the wrong type. None stands for the default.
models::TrainOptions train_options(const pybind11::dict& keywords);
/// For each keyword, what the package needs to know of it. See `_core.KEYWORDS`.
pybind11::dict describe_keywords();
/// The position of `text` in `names`. Throws an OptionError that lists the names if it is not one of them.
int64_t choice_of(std::string_view keyword, std::span<const std::string_view> names, const std::string& text);

/// Turns {.hash_rows} into hash_rows=, and {.model = ModelType::FM} into model="fm".
std::string with_keywords(std::string_view message);

}  // namespace lacuna::python

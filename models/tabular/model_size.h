// The size of a ready-made model, and the limit on that size.
#pragma once

#include <lacuna/models/model.h>
#include <lacuna/ops/math.h>

#include <algorithm>
#include <cstdint>

namespace lacuna::models {

/// Throws if the model would have more than 2^40 weights. A keyed schema does not know its rows, so `keys` gives them.
int64_t count_weights(const ModelSpec& spec, const io::Schema& schema, int64_t keys = 0);
/// The same, for any schema of this size. A perceptron takes `inputs` rows of factors.
int64_t count_weights(const ModelSpec& spec, int64_t table_rows, int64_t inputs, int64_t outputs);

/// The share of their gradients that the rows of crossed pairs get. Most of many pairs are rare and say nothing, and
/// would learn the training rows by heart before the columns had learnt anything.
double pair_share(const io::Schema& schema);
/// The value of `x`, whose gradient is multiplied by `share`.
Dense with_gradient_share(const Dense& x, const Operand& share);

/// How many numbers a model gives for each example: one for each class of a multiclass task, and otherwise one.
inline int64_t output_count(const io::Schema& schema) { return std::max<int64_t>(1, std::ssize(schema.classes())); }

}  // namespace lacuna::models

// Layers, activations, losses and retrieval. A function that is also in `lacuna` is the same function here.
#pragma once

#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>

namespace lacuna::nn {

using lacuna::Activation;
using lacuna::dense;
using lacuna::DenseOptions;
using lacuna::dropout;
using lacuna::l2_normalize;
using lacuna::L2NormalizeOptions;
using lacuna::layer_norm;
using lacuna::LayerNormOptions;

/// The Euclidean length along the last axis, or along `axis`. Prefer it to sqrt(sum(square(x))), whose gradient at a
/// row of zeros is NaN: the gradient of `norm` there is zero. The squares inside `norm` neither overflow nor underflow.
Dense norm(Dense x, ReduceOptions options = {}, SourceLocation where = {});
Dense norm(Dense x, int axis, ReduceOptions options = {}, SourceLocation where = {});

struct BatchNormOptions {
  /// The share of the running statistics that each training step keeps. The rest comes from the step's batch.
  double decay = 0.9;
  double epsilon = 1e-5;
};

/// (x - mean) / sqrt(variance + epsilon) * gain + bias, with a mean and a variance for each position of the last axis.
/// A training step takes them from its batch, over all the other axes, and also updates their running averages.
/// Evaluation uses those averages.
/// The layer creates the parameters "name/gain" and "name/bias", and the frozen "name/mean" and "name/variance".
Dense batch_norm(std::string_view name, Dense x, BatchNormOptions options = {}, SourceLocation where = {});

using lacuna::relu;
using lacuna::sigmoid;
using lacuna::softmax;
using lacuna::SoftmaxOptions;
using lacuna::softplus;
using lacuna::tanh;

/// x times the standard normal distribution function of x. This is the exact form, and not the one with tanh.
Dense gelu(Dense x, SourceLocation where = {});
/// x sigmoid(x).
Dense silu(Dense x, SourceLocation where = {});
/// The gradient at zero is zero.
Dense abs(Dense x, SourceLocation where = {});
/// The nearest number to x from `low` to `high`. The gradient passes where x is in that range, its ends included.
Dense clip(Dense x, double low, double high, SourceLocation where = {});

/// log(sigmoid(x)). The value and its gradient are finite for every finite x.
Dense log_sigmoid(Dense x, SourceLocation where = {});

/// log(softmax(logits)) along the last axis. It stays finite where the softmax would round to zero.
Dense log_softmax(Dense logits, SourceLocation where = {});

using lacuna::logistic_loss;
using lacuna::LossOptions;
using lacuna::Reduction;
using lacuna::softmax_cross_entropy;
using lacuna::squared_loss;

/// Cross-entropy with soft labels: -sum(probabilities * log_softmax(logits)) along the last axis. The two values have
/// the same shape. A probability outside [0, 1] fails the step, but a row need not sum to 1. The weights and the result
/// are as with class labels.
Dense softmax_cross_entropy(Dense logits, Dense probabilities, const LossOptions& options = {},
                            SourceLocation where = {});

using lacuna::top_k;
using lacuna::TopK;

struct TopKOptions {
  /// For each query, a bag of rows that it must not get. They may be in any order and may repeat, and -1 stands for no
  /// row. Any other id outside the items fails the step. The bags' weights are ignored.
  Bags exclude{};
};

/// For each row of `queries`, the k rows of `items` that have the largest dot products with it, and those products.
/// Both results are [queries, k], best first. Ties go to the lower row, and NaN counts as largest. If fewer than k rows
/// remain, the rest of the indices are -1, with values of -infinity.
/// The products of all queries with all items are never stored. They are float32 even in a step with bfloat16 products,
/// and no bit of a query's result depends on the other queries. The values have a gradient, which for a table is
/// sparse. The op needs the whole table, so it cannot read a sharded one.
TopK top_k(Dense queries, Table items, int64_t k, const TopKOptions& options = {}, SourceLocation where = {});
TopK top_k(Dense queries, Dense items, int64_t k, const TopKOptions& options = {}, SourceLocation where = {});

}  // namespace lacuna::nn

// Layers, activations and losses in one namespace. A name that is also in `lacuna` refers to the same function.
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

using lacuna::relu;
using lacuna::sigmoid;
using lacuna::softmax;
using lacuna::SoftmaxOptions;
using lacuna::softplus;
using lacuna::tanh;

/// log(sigmoid(x)). The value and its gradient are finite for every finite x.
Dense log_sigmoid(Dense x, SourceLocation where = {});

/// log(softmax(logits)) along the last axis. It stays finite where the softmax would round to zero.
Dense log_softmax(Dense logits, SourceLocation where = {});

using lacuna::logistic_loss;
using lacuna::LossOptions;
using lacuna::Reduction;
using lacuna::softmax_cross_entropy;
using lacuna::squared_loss;

}  // namespace lacuna::nn

// Layers, activations, losses and retrieval. A function that is also in `lacuna` is the same function here.
#pragma once

#include <lacuna/ops/layers.h>
#include <lacuna/ops/losses.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/sampling.h>

#include <vector>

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

/// In training, adds normal noise of this standard deviation, which may be a Dense that broadcasts to x. In evaluation,
/// the noise is zero.
[[nodiscard]] Dense gaussian_noise(Dense x, const Operand& deviation, SourceLocation where = {});

struct PerceptronOptions {
  Activation activation = Activation::RELU;
  /// The activation of the last layer, in place of the one above.
  Activation last_activation = Activation::NONE;
  /// The rate of the dropout after each layer but the last.
  double dropout = 0;
};

/// A dense layer for each of `units`, named "name/layer_1" and so on.
Dense perceptron(std::string_view name, Dense x, const std::vector<int64_t>& units, PerceptronOptions options = {},
                 SourceLocation where = {});

/// The dot product of each pair of fields, from [..., fields, width] to [..., fields (fields - 1) / 2]. The pairs are
/// in the order (1, 0), (2, 0), (2, 1), (3, 0)...
Dense field_pairs(Dense fields, SourceLocation where = {});
/// The same for a list of values that are each [batch, width].
Dense field_pairs(const std::vector<Dense>& fields, SourceLocation where = {});

// The next layers take sequences with no padding: values of the shape [ids, width], whose first axis is ragged. See
// ops/ragged.h.

struct AttentionOptions {
  /// It must divide the width.
  int64_t heads = 1;
  /// If true, a position attends only to itself and to those before it.
  bool causal = false;
  /// The rate of the dropout on the attention weights.
  double dropout = 0;
};

/// softmax(queries keys^T / sqrt(width / heads)) values, for each head and within each sequence. The three inputs have
/// one shape. The weights are never stored, so memory grows only with the number of ids.
Dense attention(Dense queries, Dense keys, Dense values, AttentionOptions options = {}, SourceLocation where = {});
/// Multi-head self-attention. The dense layer "name/in" makes the queries, the keys and the values side by side, and
/// the dense layer "name/out" follows the attention.
Dense self_attention(std::string_view name, Dense x, AttentionOptions options = {}, SourceLocation where = {});

struct TargetAttentionOptions {
  /// The hidden layers of the perceptron that scores each position.
  std::vector<int64_t> hidden{32};
};

/// A weighted mean of each sequence, as in the Deep Interest Network. `target` is [batch, width], and so is the result.
/// A perceptron scores each row x from x, the target and their product, and the weights are the softmax of the scores.
Dense target_attention(std::string_view name, Dense target, Dense x, const TargetAttentionOptions& options = {},
                       SourceLocation where = {});

/// The state of a gated recurrent unit after each position, as [ids, units]. Each sequence starts from zeros. The gates
/// are PyTorch's, in its order: "name/input" and "name/hidden" each have weights [width, 3 units] and a bias.
Dense gru(std::string_view name, Dense x, int64_t units, SourceLocation where = {});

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

/// Bayesian personalised ranking: -log(sigmoid(positive - negative)), from the scores of both. If `negatives` has one
/// more axis than `positives`, each loss is the mean along it.
Dense bpr_loss(Dense positives, Dense negatives, const LossOptions& options = {}, SourceLocation where = {});

struct RetrievalLossOptions {
  /// An optional number for each item, [items], which is added to its logits.
  Dense bias{};
  // These three are as in LossOptions.
  Dense weights{};
  Reduction reduction = Reduction::MEAN;
  std::optional<int64_t> ignored_label{};
};

/// softmax_cross_entropy(queries items^T, labels), for queries [n, width] and labels [n] that are rows of `items`. The
/// logits are never stored. The gradient of a table is dense.
Dense full_softmax_loss(Dense queries, Table items, Ids labels, const RetrievalLossOptions& options = {},
                        SourceLocation where = {});
Dense full_softmax_loss(Dense queries, Dense items, Ids labels, const RetrievalLossOptions& options = {},
                        SourceLocation where = {});

/// Estimates that loss from `count` items that `sampler` draws for the whole batch. A drawn item's logit is less the
/// log of how often it is expected among the draws, and is left out for a query whose label it is. The sum of the
/// exponentials is then an unbiased estimate of the sum over all items. The gradient of the table is sparse.
Dense sampled_softmax_loss(Dense queries, Table items, Ids labels, const NegativeSampler& sampler, int64_t count,
                           const RetrievalLossOptions& options = {}, SourceLocation where = {});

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
/// sparse. For a keyed table the indices and `exclude` are keys, and the key -1 is never found.
TopK top_k(Dense queries, Table items, int64_t k, const TopKOptions& options = {}, SourceLocation where = {});
TopK top_k(Dense queries, Dense items, int64_t k, const TopKOptions& options = {}, SourceLocation where = {});

}  // namespace lacuna::nn

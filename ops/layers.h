// The layers of a neural network. Each works along the last axis.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <string_view>

namespace lacuna {

enum class Activation { NONE, RELU, SIGMOID, TANH };

struct DenseOptions {
  Activation activation = Activation::NONE;
};

/// activation(x weights + bias) as one node, with weights [inputs, units] and bias [units].
Dense dense(Dense x, Dense weights, Dense bias, DenseOptions options = {}, SourceLocation where = {});
/// A dense layer that creates its own parameters: "name/weights" (Glorot uniform) and "name/bias" (zeros).
Dense dense(std::string_view name, Dense x, int64_t units, DenseOptions options = {}, SourceLocation where = {});

struct SoftmaxOptions {
  /// An optional mask, which must broadcast to the logits. Where the mask is zero, the result is zero whatever the
  /// logit is. A row that is masked everywhere gives all zeros.
  Dense mask{};
};

Dense softmax(Dense logits, const SoftmaxOptions& options = {}, SourceLocation where = {});

struct L2NormalizeOptions {
  double epsilon = 1e-12;
};

/// x / sqrt(sum of squares + epsilon).
Dense l2_normalize(Dense x, L2NormalizeOptions options = {}, SourceLocation where = {});

struct LayerNormOptions {
  double epsilon = 1e-5;
};

/// (x - mean) / sqrt(variance + epsilon) * gain + bias, with gain and bias as long as the last axis.
Dense layer_norm(Dense x, Dense gain, Dense bias, LayerNormOptions options = {}, SourceLocation where = {});
/// A layer norm that creates its own parameters: "name/gain" (ones) and "name/bias" (zeros).
Dense layer_norm(std::string_view name, Dense x, LayerNormOptions options = {}, SourceLocation where = {});

/// In training, zeroes each element with probability `rate` and divides the others by 1 - rate. In evaluation, returns
/// `x` unchanged.
[[nodiscard]] Dense dropout(Dense x, double rate, SourceLocation where = {});

}  // namespace lacuna

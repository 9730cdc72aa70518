// Loss functions. The losses and their gradients stay accurate at extreme logits.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <optional>

namespace lacuna {

enum class Reduction {
  /// The sum of the weighted losses, divided by the sum of the weights. The result is zero if the weights sum to zero.
  MEAN,
  SUM,
  /// The weighted losses, one for each label.
  NONE
};

struct LossOptions {
  /// Optional weights, whose shape is the labels' shape or its first few axes. For labels of shape [batch, 5],
  /// [batch, 5] weights each label and [batch] weights each example. A negative or non-finite weight fails the step.
  Dense weights{};
  Reduction reduction = Reduction::MEAN;
  /// A label, such as -1, that stands for none. Its weight is 0.
  std::optional<int64_t> ignored_label{};
};

/// Cross-entropy between sigmoid(logits) and labels of the same shape. A label outside [0, 1] fails the step.
Dense logistic_loss(Dense logits, Dense labels, const LossOptions& options = {}, SourceLocation where = {});

/// -log softmax(logits)[label]. `labels` has the shape of `logits` without its last axis.
Dense softmax_cross_entropy(Dense logits, Ids labels, const LossOptions& options = {}, SourceLocation where = {});

/// (predictions - labels)^2, for two values of the same shape.
Dense squared_loss(Dense predictions, Dense labels, const LossOptions& options = {}, SourceLocation where = {});

}  // namespace lacuna

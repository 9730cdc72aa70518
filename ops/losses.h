// Losses. They and their gradients stay accurate at extreme logits.
#pragma once

#include <lacuna/graph/graph.h>

namespace lacuna {

enum class Reduction {
  /// The sum of the weighted losses over the sum of the weights; zero if that is zero.
  MEAN,
  SUM,
  /// The weighted losses, one for each label.
  NONE
};

struct LossOptions {
  /// One for each label, or one for each example: the labels' shape, or a leading part of it. A negative or
  /// non-finite one fails the step.
  Dense weights{};
  Reduction reduction = Reduction::MEAN;
};

/// Cross-entropy between sigmoid(logits) and labels of the same shape. A label outside [0, 1] fails the step.
Dense logistic_loss(Dense logits, Dense labels, const LossOptions& options = {}, SourceLocation where = {});

/// -log softmax(logits)[label]. `labels` has the shape of `logits` without its last axis.
Dense softmax_cross_entropy(Dense logits, Ids labels, const LossOptions& options = {}, SourceLocation where = {});

/// (predictions - labels)^2, for two values of the same shape.
Dense squared_loss(Dense predictions, Dense labels, const LossOptions& options = {}, SourceLocation where = {});

}  // namespace lacuna

// From a model's outputs to predictions and to Scores.
#pragma once

#include <lacuna/models/model.h>
#include <lacuna/models/scores.h>

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/runtime/kept_calls.h"
#include "graph/system/ranks.h"
#include "io/rows/spool.h"
#include "io/schema/vocabulary.h"
#include "optim/auc.h"

namespace lacuna::models {

bool are_finite(std::span<const float> outputs);
/// Throws NonFiniteError unless every output is finite.
void require_finite_outputs(std::span<const float> outputs);

/// Converts a model's output to a probability or, for a regression, to a label. A ranking's score stays as it is. The
/// result is a double because a float would round a confident prediction to 1.
double prediction_from(float output, io::Task task, double scale);

/// log(sum(exp(logits))), without the one at `skipped`.
double log_of_total(std::span<const float> logits, size_t skipped = SIZE_MAX);
/// Appends the softmax of one example's outputs in a multiclass task.
void append_probabilities(std::span<const float> logits, std::vector<double>& probabilities);

/// Adds up Scores over any number of batches. An exact AUC needs every output, so those go to a temporary file.
class ScoreKeeper {
 public:
  ScoreKeeper(io::Task task, double scale) : scale_(scale), scores_{.task = task} {}

  /// `weights` and `groups` may be empty. A row whose group is an empty text belongs to no group. A row whose
  /// label is NaN is skipped.
  void add(std::span<const float> outputs, std::span<const float> labels, std::span<const float> weights,
           std::span<const std::string_view> groups = {});
  double total_weight() const { return sums_[WEIGHT]; }
  /// Call it once, after the last `add`. With `ranks`, it is collective, and scores all their examples but no groups.
  Scores finish(const detail::Ranks* ranks = nullptr);

 private:
  struct GroupedExample {
    int32_t group;
    detail::ScoredExample example;
  };
  /// Weighted sums over the rows. BELOW_ZERO is the weight of the negative labels.
  enum Sum : uint8_t { WEIGHT, LOSS, RIGHT, ABSOLUTE_ERROR, PREDICTION, LABEL, BELOW_ZERO, SUM_COUNT };

  void add_labelled(std::span<const float> outputs, std::span<const float> labels, std::span<const float> weights,
                    std::span<const std::string_view> groups);
  void add_classes(std::span<const float> outputs, std::span<const float> labels, std::span<const float> weights);
  void score_groups();
  std::optional<detail::CurveAreas> areas_of_all(const detail::Ranks& ranks) const;

  double scale_;
  Scores scores_;
  std::array<double, SUM_COUNT> sums_{};
  io::Spool<detail::ScoredExample> ranked_;
  io::Vocabulary group_names_;
  io::Spool<GroupedExample> grouped_;
};

}  // namespace lacuna::models

/// Lets a group hand Scores to a late member.
template <>
struct lacuna::detail::Kept<lacuna::models::Scores> {
  static int64_t bytes(const models::Scores& scores) { return sizeof(scores) * (1 + scores.more_labels.size()); }
  static void put(const models::Scores& scores, Message& message);
  static models::Scores take(Reader& message);
};

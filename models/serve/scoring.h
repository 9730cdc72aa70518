// From a model's outputs to predictions and to Scores.
#pragma once

#include <lacuna/models/model.h>
#include <lacuna/models/scores.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/system/ranks.h"
#include "io/rows/spool.h"
#include "io/schema/vocabulary.h"
#include "optim/auc.h"

namespace lacuna::models {

/// How many examples to run through a model at once, so that their values stay in the cache.
int64_t scoring_batch_size(const ModelSpec& spec, const io::Schema& schema);

bool are_finite(std::span<const float> outputs);
/// Throws NonFiniteError unless every output is finite.
void require_finite_outputs(std::span<const float> outputs);

/// Converts a model's output to a probability or, for a regression, to a label. A ranking's score stays as it is. The
/// result is a double because a float would round a confident prediction to 1.
double prediction_from(float output, io::Task task, double scale);

/// Appends the softmax of one example's outputs in a multiclass task.
void append_probabilities(std::span<const float> logits, std::vector<double>& probabilities);

/// Adds up Scores over any number of batches. An exact AUC needs every output, so those go to a temporary file.
class ScoreKeeper {
 public:
  ScoreKeeper(io::Task task, double scale) : scale_(scale), scores_{.task = task} {}

  /// `weights` and `groups` may be empty. A row whose group is an empty text belongs to no group.
  void add(std::span<const float> outputs, std::span<const float> labels, std::span<const float> weights,
           std::span<const std::string_view> groups = {});
  double total_weight() const { return total_weight_; }
  /// Call it once, after the last `add`. With `ranks`, it is collective, and scores all their examples but no groups.
  Scores finish(const detail::Ranks* ranks = nullptr);

 private:
  struct GroupedExample {
    int32_t group;
    detail::ScoredExample example;
  };
  void add_classes(std::span<const float> outputs, std::span<const float> labels, std::span<const float> weights);
  void score_groups();
  std::optional<double> auc_of_all(const detail::Ranks& ranks) const;

  double scale_;
  Scores scores_;
  double total_weight_ = 0;
  double right_weight_ = 0;
  io::Spool<detail::ScoredExample> ranked_;
  io::Vocabulary group_names_;
  io::Spool<GroupedExample> grouped_;
};

}  // namespace lacuna::models

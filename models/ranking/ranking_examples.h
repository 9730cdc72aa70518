// What the examples of all rankings have in common. Each example asks for some items, out of all the items.
#pragma once

#include <memory>

#include "models/ranking/candidate_sampler.h"
#include "models/ranking/ranking_input.h"
#include "models/ranking/ranking_scores.h"

namespace lacuna::models {

class RankingExamples : public Examples {
 public:
  const io::Schema& schema() const override { return catalog_.schema(); }
  const Catalog* catalog() const override { return &catalog_; }
  bool has_test() const override { return has_test_; }
  uint64_t validation_fingerprint() const override { return validation_fingerprint_; }
  Scores score(Part part, Trainer& trainer) override;
  double trial_loss(const Scores& scores) const override {
    return 1 / scores.ranking.value_or(RankingScores()).ndcg_at_100;
  }
  /// NDCG moves in jumps, where a loss moves smoothly.
  int64_t patience() const override { return 5; }
  std::string doubt(Part part, const Scores& scores) const override;

 protected:
  /// One example of a batch.
  struct Lesson {
    int64_t user;
    History history;
    /// One item, or one for each position of the history.
    History wanted;
    float weight;
    /// See `SoftmaxFeeds::earlier_weights`.
    float earlier_weight = 0;
  };
  /// The right answers of some scores, and what is known when those are asked for.
  struct Exam {
    ItemsByUser wanted;
    ItemsByUser excluded;
    std::vector<int64_t> popularity;
    /// If true, each user's history ends before its last item.
    bool hides_last = false;
  };

  RankingExamples(RankingInput& input, const TrainOptions& options, const Cluster& cluster);

  /// Reads the validation rows and the test rows.
  void read_exams(const TrainOptions& options, const Messenger& messenger);
  Recipe recipe_for(const TrainOptions& options) const;
  /// The feeds of this rank's share of the lessons. The items of the first `from_batch` lessons are candidates.
  std::vector<Feed> feeds_of(const Model& model, const Recipe& recipe, std::span<const Lesson> lessons,
                             int64_t from_batch, uint64_t seed);

  Catalog catalog_;
  /// True if the log has all the pairs of those that the model was trained on before.
  bool is_whole_log_;
  /// True if `own_items` has those of all the model's logs.
  bool knows_all_logs_ = true;
  Exam trial_;
  CandidateSampler sampler_;

 private:
  /// The items that are not ranked for their users.
  virtual ItemsByUser own_items() const = 0;
  virtual Exam exam_of_training_rows() const = 0;

  const Cluster& cluster_;
  const ModelSpec spec_;
  bool has_test_ = false;
  ItemsByUser test_;
  ItemsByUser validation_;
  uint64_t validation_fingerprint_ = 0;
  TowerFeeds towers_;
  /// The items of a step, and each item's place among them, or -1.
  std::vector<int64_t> items_;
  std::vector<int32_t> places_;
  io::Batch history_bags_;
};

std::unique_ptr<Examples> pair_examples(RankingInput input, const TrainOptions& options, const Cluster& cluster,
                                        const Messenger& messenger);
std::unique_ptr<Examples> sequence_examples(RankingInput input, const TrainOptions& options, const Cluster& cluster,
                                            const Messenger& messenger);

}  // namespace lacuna::models

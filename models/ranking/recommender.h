// The part of a Predictor that serves a ranking model.
#pragma once

#include <lacuna/models/predictor.h>

#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "models/kinds/serving.h"
#include "models/ranking/fold_in.h"
#include "models/ranking/interactions.h"

namespace lacuna::models {

/// A query is a user, for whom items are scored, or an item, for which the items nearest by cosine are found.
class Recommender final : public OwnServing {
 public:
  Recommender(Catalog saved, const ModelSpec& spec, const FeatureFiles& features, const FileOptions& options,
              const Model& model, Runtime& runtime);

  io::Schema request_schema() const override { return catalog_.pair_schema(); }
  void score(io::ParsedBlock& block) const override;
  std::vector<float> vector(Side side, std::string_view id) const;

  std::vector<Recommendation> answer(Side side, std::string_view id, const RecommendOptions& options) const;
  void answer_each(const Queries& queries, const Predictor::UseRecommendations& use, const FileOptions& options) const;
  Scores evaluate(const std::vector<std::string>& paths, const FileOptions& options) const override;

 private:
  struct LazyIndex {
    std::once_flag once;
    std::shared_ptr<const ItemIndex> index;
  };

  /// The items that a request lists, less those that the model lacks.
  struct Listed {
    std::vector<int32_t> excluded;
    std::vector<int32_t> history;
  };

  /// The scores of pairs that the request schema has encoded.
  std::vector<float> score_pairs(std::span<const int32_t> pairs) const;
  /// The items that queries of this side are matched against: those of `among` that the model has, or else all.
  std::shared_ptr<const ItemIndex> candidates_for(Side queried, const io::Vocabulary* among = nullptr) const;
  /// An unknown user gives kUnseen, and an unknown item throws.
  int64_t query_of(Side side, std::string_view id) const;
  int64_t checked_top(int64_t top) const;
  /// The vectors of users, who have the catalog's histories unless one is `given`. Without `threads`, it runs on the
  /// calling thread.
  std::vector<float> user_vectors(std::span<const int64_t> users, const detail::Threads* threads = nullptr,
                                  History given = {}) const;
  void put_user_vectors(std::span<const int64_t> members, History given, std::span<float> vectors) const;
  /// True if the user's tower has nothing to go by.
  bool is_stranger(int64_t user, History history) const;
  /// Throws if it was loaded with a history that names no user, which a request for some user would silently miss.
  void refuse_nameless_visitor() const;
  const FoldIn& fold_in() const;
  Listed listed_items(Side side, const std::vector<std::string>& exclude, const std::vector<std::string>& history,
                      const FileOptions& options) const;
  /// `excluded(i)` gives further items that the member at position i must not get.
  std::vector<std::vector<Recommendation>> best(const ItemIndex& index, Side side, std::span<const int64_t> members,
                                                const Listed& listed,
                                                const std::function<std::span<const int64_t>(size_t)>& excluded,
                                                int64_t top, const detail::Threads* threads) const;

  Catalog catalog_;
  Towers towers_;
  /// A ready-made FM has a bias, which is a stranger's vector.
  bool knows_strangers_;
  /// The users of the histories that it was loaded with, and their items of no weight.
  io::Vocabulary visitors_;
  std::vector<Interaction> dislikes_;
  ItemsByUser disliked_;
  mutable std::array<LazyIndex, 2> indexes_;
  mutable std::once_flag fold_in_once_, popular_once_;
  mutable std::optional<FoldIn> fold_in_;
  mutable std::vector<float> popular_;
};

/// Reads a file of features for a saved model. Throws if the side was trained with none.
io::Dataset read_more_features(const Catalog& catalog, Side side, const std::vector<std::string>& paths, int threads);

}  // namespace lacuna::models

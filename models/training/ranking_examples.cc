// The examples of a ranking: each row of a log asks for its item, out of all the items, given its user.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/random.h"
#include "io/features/block_pipeline.h"
#include "models/serving/ranking_scores.h"
#include "models/training/candidate_sampler.h"
#include "models/training/examples.h"
#include "models/training/ranking_input.h"

namespace lacuna::models {
namespace {

/// Scoring a user takes a product with every item, so only the test rows are scored for all their users.
constexpr int64_t kMostScoredUsers = 10'000;
/// A correction so large that the logit drops out of the softmax.
constexpr float kLeftOut = 1e30F;

class RankingExamples final : public Examples {
 public:
  RankingExamples(const TrainOptions& options, const ModelArchive* resumed, const Cluster& cluster,
                  const Messenger& messenger)
      : cluster_(cluster), input_(read_ranking_input(options, resumed, messenger)) {
    input_.catalog.popularity = popularity();
    double total = 0;
    for (int64_t row = 0; row < size(); ++row) total += log_.weight(row);
    if (total == 0) throw Error(io::name_of_files(options.data) + ": no row has a user, an item and a weight above 0");
    mean_weight_ = total / static_cast<double>(size());
    if (options.test.empty() || !cluster.evaluates()) return;
    std::vector<std::string> notes;
    test_ = wanted_items(Log(options.test, catalog_, true, options.threads), io::name_of_files(options.test), catalog_,
                         ItemsByUser(log_), notes);
    messenger.notes(notes);
  }

  const io::Schema& schema() const override { return catalog_.schema(); }
  const Catalog* catalog() const override { return &catalog_; }
  int64_t size() const override { return log_.size(); }
  uint64_t fingerprint() const override { return catalog_.fingerprint(log_.fingerprint()); }

  Recipe new_recipe(const TrainOptions& options) const override {
    Recipe recipe = default_recipe(options, 1, size());
    restart_decay(size(), 0, recipe.optimizer);
    // The penalty drops every pattern that is weaker than it. Chance alone makes patterns about as strong as `noise`.
    constexpr double kPenaltyToNoise = 0.16;
    constexpr double kLargestPenalty = 0.1;
    double noise = 0;
    for (const Side side : kSides)
      noise += std::sqrt(static_cast<double>(log_.distinct(side)) / static_cast<double>(size()));
    recipe.l2 = options.l2.value_or(std::min(kLargestPenalty, kPenaltyToNoise * noise));
    return recipe;
  }

  /// The rows of one pair stay together. Otherwise a held-out row would often be excluded, as an item the user has.
  bool is_held_out(const HoldOut& split, int64_t row) const override {
    const uint64_t user = detail::mix(detail::mix(split.seed) + log_.member(USERS, row));
    return detail::mix(user + log_.member(ITEMS, row)) % split.one_in == 0;
  }

  bool can_hold_out(const HoldOut& split) const override {
    std::array<int64_t, 2> counts{};
    for (int64_t row = 0; row < size(); ++row) counts[is_held_out(split, row) ? 1 : 0] += log_.weight(row) > 0 ? 1 : 0;
    return std::ranges::min(counts) >= HoldOut::kFewestRows;
  }

  void begin(const std::optional<HoldOut>& split) override {
    Examples::begin(split);
    std::vector<int64_t> counts(catalog_.size(ITEMS));
    for (int64_t row = 0; row < size(); ++row) {
      if (log_.has_both(row) && is_trained_on(row)) ++counts[log_.member(ITEMS, row)];
    }
    sampler_ = CandidateSampler(std::move(counts));
    trial_.reset();
  }

  std::vector<Feed> feeds(const Objective& objective, const Recipe& recipe, std::span<const int64_t> rows) override {
    std::vector<int64_t> first_items;
    uint64_t seed = recipe.seed;
    for (const int64_t row : rows.first(std::min<size_t>(rows.size(), CandidateSampler::kMostFromBatch))) {
      seed = detail::mix(seed + 1 + row);
      if (log_.has_both(row)) first_items.push_back(log_.member(ITEMS, row));
    }
    const std::vector<int64_t> chosen = sampler_.choose(first_items, seed);
    const auto correction = [&](int64_t item) { return sampler_.correction(item, std::ssize(first_items)); };

    for (io::Batch& bags : bags_) bags = {.bag_offsets = {0}};
    std::vector<int64_t> classes;
    std::vector<float> weights, own_corrections;
    for (const int64_t row : cluster_.share_of(rows)) {
      for (const Side side : kSides) catalog_.append_bag(side, log_.member(side, row), bags_[side]);
      weights.push_back(static_cast<float>(log_.weight(row) / (mean_weight_ * static_cast<double>(rows.size()))));
      // An item that is among the candidates must not count twice.
      const int64_t item = log_.member(ITEMS, row);
      const auto place = std::ranges::lower_bound(chosen, item);
      const bool is_chosen = place != chosen.end() && *place == item;
      classes.push_back(is_chosen ? 1 + (place - chosen.begin()) : 0);
      own_corrections.push_back(is_chosen ? kLeftOut : log_.has_both(row) ? correction(item) : 0);
    }
    std::vector<float> corrections(chosen.size());
    std::ranges::transform(chosen, corrections.begin(), correction);

    const Candidates& candidates = objective.candidates;
    std::vector<Feed> all = padded_bags(candidates, chosen);
    all.insert(all.end(), {{objective.model.bags, bags_[USERS].bags()},
                           {candidates.own_items, bags_[ITEMS].bags()},
                           {objective.classes, std::move(classes)},
                           {objective.weights, std::move(weights)},
                           {candidates.own_corrections, std::move(own_corrections)},
                           {candidates.corrections, std::move(corrections)}});
    return all;
  }

  Scores score(Part part, Trainer& trainer) override {
    const Towers towers(trainer.model(), trainer.runtime(), catalog_);
    const ItemIndex index(towers, cluster_.ranks);
    const auto run = [&](const RankingTest& test) { return score_ranking(towers, index, test, trainer.threads()); };
    if (part == Part::TEST) return run({test_, ItemsByUser(log_), catalog_.popularity});
    const auto counts = [&](int64_t row) { return log_.weight(row) > 0; };
    if (part == Part::TRAINING) return run({ItemsByUser(log_, counts), {}, catalog_.popularity, kMostScoredUsers});
    if (!trial_) {
      const RowFilter trained = [&](int64_t row) { return is_trained_on(row); };
      trial_ = {ItemsByUser(log_, [&](int64_t row) { return counts(row) && !trained(row); }),
                ItemsByUser(log_, trained), popularity()};
    }
    return run({trial_->wanted, trial_->excluded, trial_->popularity, kMostScoredUsers});
  }

  std::string doubt(Part part, const Scores& scores) const override {
    const RankingScores ranking = scores.ranking.value_or(RankingScores());
    if (part == Part::HELD_OUT && ranking.ndcg_at_10 < 1.01 * ranking.popularity_ndcg_at_10)
      return "on the held-out rows the model does hardly better than popularity; most users may have too few rows";
    if (part == Part::TRAINING && ranking.ndcg_at_10 < 0.9 * ranking.popularity_ndcg_at_10)
      return "on the training rows the model does worse than popularity; try more {.epochs}, or a lower "
             "{.learning_rate}";
    return {};
  }

 private:
  struct Trial {
    ItemsByUser wanted;
    ItemsByUser excluded;
    std::vector<int64_t> popularity;
  };

  std::vector<int64_t> popularity() const {
    const ItemsByUser liked(log_, [&](int64_t row) { return log_.weight(row) > 0 && is_trained_on(row); });
    std::vector<int64_t> users(catalog_.size(ITEMS));
    for (int64_t user = 0; user < catalog_.size(USERS); ++user) {
      for (const int64_t item : liked[user]) ++users[item];
    }
    return users;
  }

  std::vector<Feed> padded_bags(const Candidates& candidates, std::span<const int64_t> items) const {
    io::Batch bags;
    int64_t longest = 0;
    for (const int64_t item : items) {
      catalog_.append_bag(ITEMS, item, bags);
      longest = std::max(longest, bags.bag_offsets.back() - bags.bag_offsets.end()[-2]);
    }
    std::vector<int64_t> rows(items.size() * longest, io::kUnseen);
    std::vector<float> weights(rows.size());
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      const int64_t first = bags.bag_offsets[i], count = bags.bag_offsets[i + 1] - first;
      std::copy_n(bags.bag_ids.begin() + first, count, rows.begin() + i * longest);
      std::copy_n(bags.bag_weights.begin() + first, count, weights.begin() + i * longest);
    }
    const std::vector shape{std::ssize(items), longest};
    return {{candidates.rows, std::move(rows), shape}, {candidates.row_weights, std::move(weights), shape}};
  }

  const Cluster& cluster_;
  RankingInput input_;
  const Catalog& catalog_ = input_.catalog;
  const Log& log_ = input_.log;
  double mean_weight_ = 1;
  ItemsByUser test_;
  std::optional<Trial> trial_;
  CandidateSampler sampler_;
  /// By side.
  std::array<io::Batch, 2> bags_;
};

}  // namespace

std::unique_ptr<Examples> read_interactions(const TrainOptions& options, const ModelArchive* resumed,
                                            const Cluster& cluster, const Messenger& messenger) {
  return std::make_unique<RankingExamples>(options, resumed, cluster, messenger);
}

}  // namespace lacuna::models

// The examples of a ranking: each pair of a log asks for its item, out of all the items, given its user.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "distributed/transport/digest.h"
#include "graph/random.h"
#include "io/parse/block_pipeline.h"
#include "models/ranking/candidate_sampler.h"
#include "models/ranking/ranking_input.h"
#include "models/ranking/ranking_scores.h"
#include "models/ranking/two_towers.h"
#include "models/run/examples.h"

namespace lacuna::models {
namespace {

/// Scoring a user takes a product with every item, so only the test rows are scored for all their users.
constexpr int64_t kMostScoredUsers = 10'000;
/// A correction so large that the logit drops out of the softmax.
constexpr float kLeftOut = 1e30F;
/// Without a falling rate, the best items keep changing with the latest batches.
constexpr int64_t kEpochsInHalfLife = 6;

class RankingExamples final : public Examples {
 public:
  RankingExamples(RankingInput input, const TrainOptions& options, const Cluster& cluster, const Messenger& messenger)
      : cluster_(cluster), catalog_(std::move(input.catalog)), pairs_(std::move(input.pairs)) {
    const bool is_new = options.resume.empty();
    is_whole_log_ = is_new || catalog_.has_only_pairs_of(pairs_);
    if (is_new) catalog_.add_log(pairs_, true);
    if (!cluster.evaluates()) return;
    const auto read_wanted = [&](const std::vector<std::string>& paths, ItemsByUser& wanted) {
      Log log(paths, catalog_, true, options.threads);
      wanted = wanted_items(log, io::name_of_files(paths), catalog_, ItemsByUser(pairs_));
      messenger.notes(log.notes);
      return detail::digest(std::as_bytes(std::span(log.rows)));
    };
    if (!options.validation.empty()) validation_fingerprint_ = read_wanted(options.validation, validation_);
    if (!options.validation.empty() && !is_whole_log_)
      messenger.warn(
          "the validation scores count the items of the model's earlier logs as mistakes, so they favour forgetting; "
          "train on all its logs if you can");
    if (options.test.empty()) return;
    if (!is_whole_log_) {
      messenger.warn(
          "there are no test scores, because these would count the items of the model's earlier logs as mistakes; "
          "evaluate the model with all its logs as {.exclude}");
      return;
    }
    has_test_ = true;
    read_wanted(options.test, test_);
  }

  const io::Schema& schema() const override { return catalog_.schema(); }
  const Catalog* catalog() const override { return &catalog_; }
  int64_t size() const override { return std::ssize(pairs_); }
  uint64_t fingerprint() const override { return detail::digest(std::as_bytes(std::span(pairs_))); }

  Recipe new_recipe(const TrainOptions& options) const override {
    Recipe recipe = default_recipe(options, 1, size());
    recipe.optimizer.half_life = half_life(recipe);
    // The penalty drops every pattern that is weaker than it. Chance alone makes patterns about as strong as `noise`.
    constexpr double kPenaltyToNoise = 0.16;
    constexpr double kLargestPenalty = 0.1;
    double noise = 0;
    for (const auto side : {&Interaction::user, &Interaction::item}) {
      const int32_t last = std::ranges::max(pairs_, {}, side).*side;
      noise += std::sqrt((last + 1.0) / static_cast<double>(size()));
    }
    recipe.l2 = options.l2.value_or(std::min(kLargestPenalty, kPenaltyToNoise * noise));
    return recipe;
  }

  /// The users and items that the model knows get the new pairs' share of their gradients. With all of them, a day's
  /// few pairs would make it forget the rest.
  void take_as_new_rows(Recipe& recipe, int64_t step) override {
    catalog_.add_log(pairs_, is_whole_log_);
    const double all = std::reduce(catalog_.popularity().begin(), catalog_.popularity().end(), 0.0);
    recipe.model.known_share = static_cast<double>(std::ranges::count_if(pairs_, is_positive)) / all;
    recipe.optimizer.half_life = half_life(recipe);
    recipe.optimizer.first_step = step;
  }

  bool has_test() const override { return has_test_; }
  uint64_t validation_fingerprint() const override { return validation_fingerprint_; }

  /// A pair has the time of its first row, and none if one of its rows has none.
  void find_times(const TrainOptions& options, const std::string& column, io::Spool<RowTime>& times) const override {
    const auto order = [](const Interaction& pair) { return static_cast<uint64_t>(pair.mark()); };
    std::vector<int64_t> places;
    io::Spool<RowTime> of_rows;
    read_times(options, catalog_.pair_schema(), column, of_rows, [&](const io::ParsedBlock& block) {
      for (size_t cell = 0; cell < block.ids.size(); cell += 2) {
        const int32_t user = block.ids[cell], item = block.ids[cell + 1];
        const Interaction pair{user, static_cast<int32_t>(item - catalog_.size(USERS)), 0};
        const bool is_pair = user != io::kUnseen && item != io::kUnseen;
        places.push_back(is_pair ? std::ranges::lower_bound(pairs_, order(pair), {}, order) - pairs_.begin() : size());
      }
    });
    std::vector<RowTime> firsts(size() + 1, std::numeric_limits<RowTime>::infinity());
    for (size_t row = 0; row < places.size(); ++row) {
      RowTime& first = firsts[places[row]];
      if (std::isnan(of_rows.values[row]) || of_rows.values[row] < first) first = of_rows.values[row];
    }
    times.append(std::span(firsts).first(size()));
    times.finish();
  }

  bool is_drawn(const HoldOut& split, int64_t row) const override {
    return detail::mix(detail::mix(split.seed) + row) % split.one_in == 0;
  }

  bool can_hold_out(const HoldOut& split) const override {
    std::array<int64_t, 2> counts{};
    for (int64_t row = 0; row < size(); ++row)
      counts[is_held_out(split, row) ? 1 : 0] += is_positive(pairs_[row]) ? 1 : 0;
    return std::ranges::min(counts) >= HoldOut::kFewestRows;
  }

  void begin(const std::optional<HoldOut>& split) override {
    Examples::begin(split);
    const auto is_trained = [this](const Interaction& pair) { return is_trained_on(&pair - pairs_.data()); };
    const auto positive_where = [&](bool trained) {
      return [=](const Interaction& pair) { return is_positive(pair) && is_trained(pair) == trained; };
    };
    trial_ = {};
    if (split)
      trial_ = {ItemsByUser(pairs_, positive_where(false)), ItemsByUser(pairs_, is_trained),
                popularity(positive_where(true))};
    sampler_ = CandidateSampler(popularity(is_trained), split ? trial_.popularity : catalog_.popularity());
  }

  std::vector<Feed> feeds(const Trainer& trainer, const Recipe& recipe, std::span<const int64_t> rows) override {
    const Objective& objective = trainer.objective();
    std::vector<int64_t> first_items;
    uint64_t seed = recipe.seed;
    for (const int64_t row : rows.first(std::min<size_t>(rows.size(), CandidateSampler::kMostFromBatch))) {
      seed = detail::mix(seed + 1 + row);
      first_items.push_back(pairs_[row].item);
    }
    const std::vector<int64_t> chosen = sampler_.choose(first_items, seed);
    const auto is_new = [&](Side side, int64_t member) {
      return recipe.known_values.size() > side && member >= recipe.known_values[side];
    };
    const auto share_of = [&](Side side, int64_t member) {
      return is_new(side, member) ? 1 : static_cast<float>(recipe.model.known_share);
    };
    const auto correction = [&](int64_t item) { return sampler_.correction(item, std::ssize(first_items)); };

    for (io::Batch* const bags : {&users_, &items_, &candidates_}) *bags = {.bag_offsets = {0}};
    std::vector<int64_t> classes, owners;
    std::vector<float> weights, own_corrections, corrections, user_shares, item_shares, shares, is_known;
    for (const int64_t row : cluster_.share_of(rows)) {
      const auto [user, item, weight] = pairs_[row];
      catalog_.append_bag(USERS, user, users_);
      catalog_.append_bag(ITEMS, item, items_);
      weights.push_back(weight / static_cast<float>(rows.size()));
      user_shares.push_back(share_of(USERS, user));
      item_shares.push_back(share_of(ITEMS, item));
      // An item that is among the candidates must not count twice.
      const auto place = std::ranges::lower_bound(chosen, item);
      const bool is_chosen = place != chosen.end() && *place == item;
      classes.push_back(is_chosen ? 1 + (place - chosen.begin()) : 0);
      own_corrections.push_back(is_chosen ? kLeftOut : correction(item));
    }
    // The earlier logs are not here to show that the new items are rare. Their users, drawn at random, do that.
    std::vector<float> earlier_weights(weights.size());
    const bool has_new_items = recipe.model.known_share < 1 && is_new(ITEMS, catalog_.size(ITEMS) - 1);
    for (const int64_t row : has_new_items ? cluster_.share_of(rows) : std::span<const int64_t>()) {
      catalog_.append_bag(USERS, earlier_user(recipe.known_values[USERS], detail::mix(seed - row)), users_);
      items_.bag_offsets.push_back(items_.bag_offsets.back());
      for (std::vector<float>* const nothing : {&weights, &user_shares, &item_shares}) nothing->push_back(0);
      classes.push_back(1);
      own_corrections.push_back(kLeftOut);
      earlier_weights.push_back(
          static_cast<float>((1 / recipe.model.known_share - 1) / static_cast<double>(rows.size())));
    }
    for (const int64_t item : chosen) {
      is_known.push_back(is_new(ITEMS, item) ? 0 : 1);
      catalog_.append_bag(ITEMS, item, candidates_);
      owners.resize(candidates_.bag_ids.size(), std::ssize(corrections));
      corrections.push_back(correction(item));
      shares.push_back(share_of(ITEMS, item));
    }
    const Candidates fed(objective.model);
    std::vector<Feed> all{{objective.model.find<Bags>("bags"), users_.bags()},
                          {fed.own_items, items_.bags()},
                          {objective.model.find<Ids>("classes"), std::move(classes)},
                          {objective.model.find<Dense>("example_weights"), std::move(weights)},
                          {fed.own_corrections, std::move(own_corrections)},
                          {fed.rows, candidates_.bag_ids},
                          {fed.row_weights, candidates_.bag_weights},
                          {fed.row_owners, std::move(owners)},
                          {fed.corrections, std::move(corrections)}};
    if (!fed.shares) return all;
    all.emplace_back(fed.user_shares, std::move(user_shares));
    all.emplace_back(fed.item_shares, std::move(item_shares));
    all.emplace_back(fed.shares, std::move(shares));
    all.emplace_back(fed.earlier_weights, std::move(earlier_weights));
    all.emplace_back(fed.is_known, std::move(is_known));
    return all;
  }

  Scores score(Part part, Trainer& trainer) override {
    const Towers towers(trainer.model(), trainer.runtime(), catalog_);
    const ItemIndex index(towers, {.ranks = cluster_.ranks});
    const auto run = [&](const RankingTest& test) { return score_ranking(towers, index, test, trainer.threads()); };
    if (part == Part::TEST) return run({test_, ItemsByUser(pairs_), catalog_.popularity()});
    if (part == Part::VALIDATION) return run({validation_, ItemsByUser(pairs_), catalog_.popularity()});
    if (part == Part::HELD_OUT) return run({trial_.wanted, trial_.excluded, trial_.popularity, kMostScoredUsers});
    return run({ItemsByUser(pairs_, is_positive), {}, catalog_.popularity(), kMostScoredUsers});
  }

  double trial_loss(const Scores& scores) const override {
    return 1 / scores.ranking.value_or(RankingScores()).ndcg_at_100;
  }
  /// NDCG moves in jumps, where a loss moves smoothly.
  int64_t patience() const override { return 5; }

  std::string doubt(Part part, const Scores& scores) const override {
    const RankingScores ranking = scores.ranking.value_or(RankingScores());
    if (part == Part::HELD_OUT && ranking.ndcg_at_10 < 1.01 * ranking.popularity_ndcg_at_10)
      return "on the held-out rows the model does hardly better than popularity; most users may have too few rows";
    if (part == Part::TRAINING && is_whole_log_ && ranking.ndcg_at_10 < 0.9 * ranking.popularity_ndcg_at_10)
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

  int64_t half_life(const Recipe& recipe) const {
    return kEpochsInHalfLife * detail::ceil_div(size(), recipe.optimizer.batch_size);
  }

  /// Draws one of the `known` users. The more of them this log has, the better it shows how active each of them is.
  int64_t earlier_user(int64_t known, uint64_t draw) {
    if (!known_in_log_) {
      std::vector<bool> is_in_log(catalog_.size(USERS));
      for (const Interaction& pair : pairs_) is_in_log[pair.user] = pair.user < known;
      known_in_log_ = std::ranges::count(is_in_log, true);
    }
    const int64_t active = pairs_[detail::mix(draw) % pairs_.size()].user;
    const double coverage = static_cast<double>(*known_in_log_) / static_cast<double>(known);
    const bool takes_active = active < known && static_cast<double>(draw >> 40) * 0x1p-24 < coverage * coverage;
    return takes_active ? active : static_cast<int64_t>(draw % known);
  }

  /// Each item's number of pairs, among those that `keep` is true of.
  std::vector<int64_t> popularity(const ItemsByUser::Filter& keep) const {
    std::vector<int64_t> counts(catalog_.size(ITEMS));
    for (const Interaction& pair : pairs_) counts[pair.item] += keep(pair) ? 1 : 0;
    return counts;
  }

  const Cluster& cluster_;
  Catalog catalog_;
  const std::vector<Interaction> pairs_;
  /// True if the log has all the pairs of those that the model was trained on before.
  bool is_whole_log_ = true;
  bool has_test_ = false;
  std::optional<int64_t> known_in_log_;
  ItemsByUser test_;
  ItemsByUser validation_;
  uint64_t validation_fingerprint_ = 0;
  Trial trial_;
  CandidateSampler sampler_;
  io::Batch users_;
  io::Batch items_;
  io::Batch candidates_;
};

}  // namespace

std::unique_ptr<Examples> read_interactions(const TrainOptions& options, const ModelArchive* resumed,
                                            const Cluster& cluster, const Messenger& messenger) {
  return std::make_unique<RankingExamples>(read_ranking_input(options, resumed, messenger), options, cluster,
                                           messenger);
}

}  // namespace lacuna::models

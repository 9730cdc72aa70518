#include "models/ranking/ranking_examples.h"

#include <algorithm>
#include <numeric>

#include "graph/system/digest.h"
#include "io/parse/block_pipeline.h"
#include "models/ranking/ranking_loss.h"

namespace lacuna::models {

RankingExamples::RankingExamples(RankingInput& input, const TrainOptions& options, const Cluster& cluster)
    : catalog_(std::move(input.catalog)),
      is_whole_log_(options.resume.empty() || catalog_.has_only_pairs_of(input.pairs)),
      cluster_(cluster),
      spec_(input.spec),
      places_(catalog_.size(ITEMS), -1) {
  if (options.resume.empty()) catalog_.add_log(input.pairs, true);
}

void RankingExamples::read_exams(const TrainOptions& options, const Messenger& messenger) {
  if (!cluster_.evaluates()) return;
  const auto read_wanted = [&](const std::vector<std::string>& paths, ItemsByUser& wanted) {
    Log log(paths, catalog_, true, options.threads);
    wanted = wanted_items(log, io::name_of_files(paths), catalog_, own_items());
    messenger.notes(log.notes);
    return detail::digest(std::as_bytes(std::span(log.rows)));
  };
  if (!options.validation.empty()) validation_fingerprint_ = read_wanted(options.validation, validation_);
  if (!options.validation.empty() && !knows_all_logs_)
    messenger.warn(
        "the validation scores count the items of the model's earlier logs as mistakes, so they favour forgetting; "
        "train on all its logs if you can");
  if (options.test.empty()) return;
  if (!knows_all_logs_) {
    messenger.warn(
        "there are no test scores, because these would count the items of the model's earlier logs as mistakes; "
        "evaluate the model with all its logs as {.exclude}");
    return;
  }
  has_test_ = true;
  read_wanted(options.test, test_);
}

Recipe RankingExamples::recipe_for(const TrainOptions& options) const {
  Recipe recipe = default_recipe(options, 1, size());
  recipe.model.network = spec_.network;
  return recipe;
}

std::vector<Feed> RankingExamples::feeds_of(const Model& model, const Recipe& recipe, std::span<const Lesson> lessons,
                                            int64_t from_batch, uint64_t seed) {
  std::vector<int64_t> first_items;
  for (const Lesson& lesson : lessons.first(from_batch)) first_items.push_back(lesson.wanted[0]);
  // The candidates come first among the items. Every rank has the items of the whole batch.
  for (const int64_t item : items_) places_[item] = -1;
  items_ = sampler_.choose(first_items, seed);
  std::vector<int64_t> candidates(items_.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  std::vector<float> corrections;
  for (const int64_t item : items_) {
    places_[item] = static_cast<int32_t>(corrections.size());
    corrections.push_back(sampler_.correction(item, from_batch));
  }
  for (const Lesson& lesson : lessons) {
    for (const History some : {lesson.history, lesson.wanted}) {
      for (const int32_t item : some) {
        if (places_[item] >= 0) continue;
        places_[item] = static_cast<int32_t>(items_.size());
        items_.push_back(item);
      }
    }
  }

  const auto share_of = [&](Side side, int64_t member) {
    return recipe.is_new_value(side, member) ? 1 : static_cast<float>(recipe.model.known_share);
  };
  history_bags_ = {.bag_offsets = {0}};
  std::vector<int64_t> users, wanted, classes;
  std::vector<float> weights, wanted_corrections, user_shares, earlier_weights;
  for (const Lesson& lesson : cluster_.share_of(lessons)) {
    users.push_back(lesson.user);
    weights.push_back(lesson.weight);
    earlier_weights.push_back(lesson.earlier_weight);
    user_shares.push_back(lesson.earlier_weight > 0 ? 0 : share_of(USERS, lesson.user));
    for (const int32_t item : lesson.history) history_bags_.bag_ids.push_back(places_[item]);
    history_bags_.bag_offsets.push_back(std::ssize(history_bags_.bag_ids));
    for (const int32_t item : lesson.wanted) {
      wanted.push_back(places_[item]);
      // An item that is among the candidates must not count twice, so its own logit drops out of the softmax.
      constexpr float kLeftOut = 1e30F;
      const bool is_candidate = places_[item] < std::ssize(candidates);
      wanted_corrections.push_back(is_candidate ? kLeftOut : sampler_.correction(item, from_batch));
      classes.push_back(is_candidate ? 1 + places_[item] : 0);
    }
  }

  const SoftmaxFeeds fed(model);
  std::vector<Feed> all{{model.input(Model::Input::WEIGHTS)->feed.as<Dense>(), std::move(weights)},
                        {fed.wanted, std::move(wanted)},
                        {fed.wanted_corrections, std::move(wanted_corrections)},
                        {fed.classes, std::move(classes)},
                        {fed.corrections, std::move(corrections)}};
  towers_.add_members(model, catalog_, USERS, users, all);
  towers_.add_members(model, catalog_, ITEMS, items_, all);
  if (const Model::Input* const history = model.input(Model::Input::HISTORY))
    all.emplace_back(history->feed.as<Bags>(), history_bags_.bags());
  if (fed.is_known) {
    std::vector<float> item_shares, is_known;
    for (const int64_t item : items_) item_shares.push_back(share_of(ITEMS, item));
    for (const int64_t place : candidates) is_known.push_back(recipe.is_new_value(ITEMS, items_[place]) ? 0 : 1);
    all.emplace_back(fed.user_shares, std::move(user_shares));
    all.emplace_back(fed.item_shares, std::move(item_shares));
    all.emplace_back(fed.earlier_weights, std::move(earlier_weights));
    all.emplace_back(fed.is_known, std::move(is_known));
  }
  all.emplace_back(fed.candidates, std::move(candidates));
  return all;
}

Scores RankingExamples::score(Part part, Trainer& trainer) {
  // Scoring a user takes a product with every item, so only the test and validation rows are scored for all their
  // users.
  constexpr int64_t kMostScoredUsers = 10'000;
  const Towers towers(trainer.model(), trainer.runtime(), catalog_);
  const ItemIndex index(towers, {.ranks = cluster_.ranks});
  const auto run = [&](const RankingTest& test, bool hides_last) {
    const auto vectors = [&](std::span<const int64_t> users) {
      std::vector<History> histories;
      for (const int64_t user : users) {
        const History all = catalog_.histories[user];
        histories.push_back(all.first(all.size() - (hides_last ? 1 : 0)));
      }
      return towers.vectors(USERS, users, histories);
    };
    return score_ranking(catalog_, vectors, index, test, trainer.threads());
  };
  const auto take = [&](const Exam& exam) {
    return run({exam.wanted, exam.excluded, exam.popularity, kMostScoredUsers}, exam.hides_last);
  };
  if (part == Part::HELD_OUT) return take(trial_);
  if (part == Part::TRAINING) return take(exam_of_training_rows());
  return run({part == Part::TEST ? test_ : validation_, own_items(), catalog_.popularity()}, false);
}

std::string RankingExamples::doubt(Part part, const Scores& scores) const {
  const RankingScores ranking = scores.ranking.value_or(RankingScores());
  if (part == Part::HELD_OUT && ranking.ndcg_at_10 < 1.01 * ranking.popularity_ndcg_at_10)
    return "on the held-out rows the model does hardly better than popularity; most users may have too few rows";
  if (part == Part::TRAINING && is_whole_log_ && ranking.ndcg_at_10 < 0.9 * ranking.popularity_ndcg_at_10)
    return "on the training rows the model does worse than popularity; try more {.epochs}, or a lower "
           "{.learning_rate}";
  return {};
}

std::unique_ptr<Examples> read_interactions(const TrainOptions& options, const ModelArchive* resumed,
                                            const Cluster& cluster, const Messenger& messenger) {
  RankingInput input = read_ranking_input(options, resumed, messenger);
  const auto make = input.history_length > 0 ? sequence_examples : pair_examples;
  return make(std::move(input), options, cluster, messenger);
}

}  // namespace lacuna::models

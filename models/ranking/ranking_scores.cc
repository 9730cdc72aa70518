#include "models/ranking/ranking_scores.h"

#include <fmt/format.h>
#include <lacuna/optim/metrics.h>

#include <algorithm>
#include <numeric>

#include "io/text/text.h"

namespace lacuna::models {
namespace {

constexpr int64_t kRankedItems = 10;

std::vector<int64_t> users_to_score(const RankingTest& test, int64_t count) {
  std::vector<int64_t> users;
  for (int64_t user = 0; user < count; ++user) {
    if (!test.wanted[user].empty()) users.push_back(user);
  }
  const int64_t all = std::ssize(users);
  const int64_t kept = std::min(all, test.most_users);
  for (int64_t i = 0; i < kept; ++i) users[i] = users[i * all / kept];
  users.resize(kept);
  return users;
}

std::vector<int64_t> first_allowed(std::span<const int64_t> items, std::span<const int64_t> excluded) {
  std::vector<int64_t> allowed;
  for (auto item = items.begin(); item != items.end() && std::ssize(allowed) < kRankedItems; ++item) {
    if (!std::ranges::binary_search(excluded, *item)) allowed.push_back(*item);
  }
  return allowed;
}

}  // namespace

Scores score_ranking(const Catalog& catalog, const UserVectors& vectors, const ItemIndex& index,
                     const RankingTest& test, const detail::Threads& threads) {
  constexpr size_t kUsersAtOnce = 1024;
  constexpr int64_t kDepth = 100;
  std::vector<int64_t> popular(test.popularity.size());
  std::iota(popular.begin(), popular.end(), 0);
  std::ranges::stable_sort(popular, std::greater(), [&](int64_t item) { return test.popularity[item]; });

  const std::vector<int64_t> users = users_to_score(test, catalog.size(USERS));
  Scores scores{.task = io::Task::RANKING};
  RankingScores& means = scores.ranking.emplace(RankingScores{.users = std::ssize(users)});
  for (size_t first = 0; first < users.size(); first += kUsersAtOnce) {
    const std::span some = std::span(users).subspan(first, std::min(kUsersAtOnce, users.size() - first));
    Exclusions excluded;
    for (const int64_t user : some) excluded.add_query(test.excluded[user]);
    const detail::ScoredRows top = index.best(vectors(some), std::move(excluded), kDepth, &threads);
    for (size_t i = 0; i < some.size(); ++i) {
      const auto add = [&](std::span<const int64_t> ranked, double& recall, double& ndcg) {
        recall += metrics::recall_at_k(ranked, test.wanted[some[i]], kRankedItems) / static_cast<double>(means.users);
        ndcg += metrics::ndcg_at_k(ranked, test.wanted[some[i]], kRankedItems) / static_cast<double>(means.users);
      };
      const std::span ranked = std::span(top.rows).subspan(i * kDepth, kDepth);
      add(ranked, means.recall_at_10, means.ndcg_at_10);
      means.ndcg_at_100 += metrics::ndcg_at_k(ranked, test.wanted[some[i]], kDepth) / static_cast<double>(means.users);
      add(first_allowed(popular, test.excluded[some[i]]), means.popularity_recall_at_10, means.popularity_ndcg_at_10);
      scores.examples += test.wanted.rows_of(some[i]);
    }
  }
  return scores;
}

ItemsByUser wanted_items(Log& test, const std::string& name, const Catalog& catalog, const ItemsByUser& excluded) {
  int64_t scored = 0, of_new_users = 0, of_new_items = 0, repeats = 0;
  for (const auto [user, item, weight] : test.rows) {
    if (weight <= 0) continue;
    if (user >= catalog.size(USERS)) {
      ++of_new_users;
      continue;
    }
    ++scored;
    if (item >= catalog.size(ITEMS)) {
      ++of_new_items;
    } else if (std::ranges::binary_search(excluded[user], item)) {
      ++repeats;
    }
  }
  if (scored == 0) throw Error(name + ": none of its users is in the model, so there is nothing to score");
  for (const auto& [count, what] : {std::pair{of_new_users, "left out {} whose user is not in the model"},
                                    {of_new_items, "counted a miss for {} whose item is not in the model"},
                                    {repeats, "counted a miss for {} whose item the user already has"}}) {
    if (count > 0) test.notes.push_back(name + ": " + fmt::format(fmt::runtime(what), io::counted(count, "row")));
  }
  return ItemsByUser(test.rows, is_positive);
}

}  // namespace lacuna::models

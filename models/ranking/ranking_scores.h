// Measuring a ranking model, and plain popularity beside it.
#pragma once

#include <lacuna/models/scores.h>

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "models/ranking/interactions.h"
#include "models/ranking/ranker.h"

namespace lacuna::models {

struct RankingTest {
  /// The right answers.
  const ItemsByUser& wanted;
  /// The items that are not ranked for a user.
  const ItemsByUser& excluded;
  /// One number for each item.
  std::span<const int64_t> popularity;
  /// With more users than this, only some evenly spaced ones are scored.
  int64_t most_users = std::numeric_limits<int64_t>::max();
};

using UserVectors = std::function<std::vector<float>(std::span<const int64_t> users)>;

/// Scores the catalog's users that want any item. If ranks share the index, all get the same scores.
Scores score_ranking(const Catalog& catalog, const UserVectors& vectors, const ItemIndex& index,
                     const RankingTest& test, const detail::Threads& threads);

/// The right answers in a test log, which are its rows of some weight. Throws if the catalog has none of its users.
/// Adds a note to the log for each kind of row that cannot be a hit.
ItemsByUser wanted_items(Log& test, const std::string& name, const Catalog& catalog, const ItemsByUser& excluded);

}  // namespace lacuna::models

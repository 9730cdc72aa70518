// The rows of a matrix that have the largest dot products with each of some queries.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/store/row_view.h"

namespace lacuna {
class Kernel;
}

namespace lacuna::detail {

class Threads;
struct Slot;

/// The number of queries is `rows.size() / k`, and k must be at least 1.
struct TopRows {
  /// Row-major, with rows as wide as those of `items`.
  std::span<const float> queries{};
  /// They are only read.
  RowView items{};
  /// Query i never gets the rows `excluded[offsets[i]]` to `excluded[offsets[i + 1] - 1]`. Those may be in any order
  /// and may repeat, and an id that is no row is ignored. With no offsets, nothing is excluded.
  std::span<const int64_t> offsets{};
  std::span<const int64_t> excluded{};
  int64_t k = 1;
  /// The outputs, with k elements for each query. `scores` may be empty.
  std::span<int64_t> rows{};
  std::span<float> scores{};
  /// If it is not empty, the id of each row, which the results then have in place of its number. A row whose id is -1
  /// is left out.
  std::span<const int64_t> ids{};
};

struct ScoredRows {
  explicit ScoredRows(size_t count = 0) : rows(count), scores(count) {}

  std::vector<int64_t> rows;
  std::vector<float> scores;
};

/// Gives each query its k best rows, best first. Ties go to the lower row, and NaN counts as largest. If fewer than k
/// rows remain, the rest are -1 with a score of -infinity. A query's result does not depend on the other queries or on
/// the threads, in any bit.
///
/// The work runs on `threads`, or on the calling thread alone if that is null. A thread holds about 200 KiB of scores,
/// and up to 2 k candidates and the excluded ids for each of 384 queries.
void top_rows(const TopRows& problem, const Threads* threads = nullptr);
/// The same on the threads of an op's kernel, with the items in a slot. Those may be a keyed table, whose excluded rows
/// are then keys, or a shard. The results are keys, or rows of the whole table.
void top_rows_of(TopRows problem, const Slot& items, const Kernel& kernel);

/// `parts` has the results of several searches for the same queries, one after another. Returns the best of them.
ScoredRows merge_top_rows(const ScoredRows& parts, int64_t queries, int64_t k);

/// Sets `scores[i]` to the score that `top_rows` gives to `rows[i]`, which may be -1.
void score_rows(std::span<const float> query, const RowView& items, std::span<const int64_t> rows,
                std::span<float> scores);

}  // namespace lacuna::detail

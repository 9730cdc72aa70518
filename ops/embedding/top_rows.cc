// A block of queries passes over the items, 128 at a time. Their scores stay in the cache, and only those
// that beat a query's k-th best so far are looked at one by one.
#include "ops/embedding/top_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "graph/runtime/frame.h"
#include "graph/store/keyed_rows.h"
#include "graph/system/buffer.h"
#include "graph/system/float_mode.h"
#include "graph/system/threads.h"
#include "ops/simd/product.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

/// Enough queries that rearranging the items for the product costs little.
constexpr int64_t kQueriesInBlock = 64 * kProductRowUnit;
constexpr int64_t kItemsInBlock = 2 * kProductColumnUnit;
/// The fewest multiplications that are worth a thread.
constexpr int64_t kLeastSearchWork = 1 << 18;
constexpr float kScoreOfNoRow = -std::numeric_limits<float>::infinity();

/// The best k of the rows that it is offered. It collects 2 k rows and then drops the worse half, so an offer takes
/// constant time on average, whatever k is.
class BestRows {
 public:
  BestRows(int64_t k, std::span<const int64_t> excluded, std::span<const int64_t> ids)
      : k_(k), ids_(ids), excluded_(excluded.begin(), excluded.end()) {
    std::ranges::sort(excluded_, std::greater());
  }

  /// A row whose score is at most this cannot be among the best. At first it is NaN, which refuses no score.
  float threshold() const { return threshold_; }

  /// The rows must come in increasing order.
  void offer(float score, int64_t row) {
    if (score <= threshold_) return;
    while (!excluded_.empty() && excluded_.back() < row) excluded_.pop_back();
    if (!excluded_.empty() && excluded_.back() == row) return;
    add(score, ids_.empty() ? row : ids_[row]);
    if (std::ssize(kept_) / 2 >= k_) drop_worse();
  }

  void add(float score, int64_t id) {
    if (id != -1) kept_.push_back({score, id});
  }
  void merge(const BestRows& other) { kept_.insert(kept_.end(), other.kept_.begin(), other.kept_.end()); }

  void write(const TopRows& problem, int64_t query) {
    drop_worse();
    std::ranges::sort(kept_, kBeats);
    kept_.resize(k_, {kScoreOfNoRow, -1});
    std::ranges::transform(kept_, &problem.rows[query * k_], &Candidate::row);
    if (!problem.scores.empty()) std::ranges::transform(kept_, &problem.scores[query * k_], &Candidate::score);
  }

 private:
  struct Candidate {
    float score;
    int64_t row;
  };

  static constexpr auto kBeats = [](const Candidate& a, const Candidate& b) {
    if (std::islessgreater(a.score, b.score)) return a.score > b.score;
    return std::isnan(a.score) == std::isnan(b.score) ? a.row < b.row : std::isnan(a.score);
  };

  void drop_worse() {
    if (std::ssize(kept_) <= k_) return;
    std::ranges::nth_element(kept_, kept_.begin() + (k_ - 1), kBeats);
    kept_.resize(k_);
    threshold_ = kept_.back().score;
    if (ids_.empty()) return;
    // A later row may have a lower id, and so win a tie. The step is no denormal, since those count as zero.
    const float step = std::max(std::abs(threshold_) * 0x1p-22F, 4 * std::numeric_limits<float>::min());
    threshold_ = std::isfinite(threshold_ - step) ? threshold_ - step : std::numeric_limits<float>::quiet_NaN();
  }

  int64_t k_;
  std::span<const int64_t> ids_;
  float threshold_ = std::numeric_limits<float>::quiet_NaN();
  std::vector<Candidate> kept_;
  /// Those that the offers have not passed yet, with the lowest last.
  std::vector<int64_t> excluded_;
};

/// Row i of `scores` gets the dot products of query i with all of `items`, which are float32.
void score_block(const float* queries, int64_t count, const RowView& items, float* scores) {
  multiply_matrices_in_order({.rows = count,
                              .columns = items.rows,
                              .depth = items.width,
                              .a = {queries, items.width, 1},
                              .b = {items.row(0), 1, items.stride},
                              .out = scores,
                              .out_step = items.rows});
}

/// The best of the rows [begin, end), for `count` queries from `first` on.
std::vector<BestRows> search_rows(const TopRows& problem, int64_t first, int64_t count, int64_t begin, int64_t end) {
  const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
  std::vector<BestRows> best;
  for (int64_t query = first; query < first + count; ++query) {
    const std::span<const int64_t> at = problem.offsets;
    best.emplace_back(problem.k, at.empty() ? at : problem.excluded.subspan(at[query], at[query + 1] - at[query]),
                      problem.ids);
  }
  const RowView& items = problem.items;
  const Buffer buffer(count * kItemsInBlock * int64_t{sizeof(float)}, "the scores of top_k");
  auto* const scores = reinterpret_cast<float*>(buffer.data());
  std::array<int32_t, kItemsInBlock> positions{};
  std::vector<float> widened;
  for (; begin < end; begin += kItemsInBlock) {
    const int64_t rows = std::min(kItemsInBlock, end - begin);
    score_block(problem.queries.data() + first * items.width, count,
                as_float32(items.sub(begin, begin + rows), widened), scores);
    for (int64_t query = 0; query < count; ++query) {
      const std::span<const float> own(scores + query * rows, rows);
      const int64_t found = find_above(own, best[query].threshold(), positions.data());
      for (const int32_t at : std::span(positions).first(found)) best[query].offer(own[at], begin + at);
    }
  }
  return best;
}

/// `for_each(count, body)` calls `body` with each of 0 .. count - 1, on `threads` threads.
template <class ForEach>
void search_on_threads(const TopRows& problem, int64_t threads, const ForEach& for_each) {
  const int64_t queries = std::ssize(problem.rows) / problem.k, items = problem.items.rows;
  if (queries == 0) return;
  int64_t blocks = ceil_div(queries, kQueriesInBlock);
  if (blocks > threads) blocks = std::min(queries, round_up(blocks, threads));
  const int64_t block = ceil_div(queries, blocks);
  blocks = ceil_div(queries, block);
  // With too few blocks for the threads, the items are cut into parts too.
  const int64_t worthwhile = items * problem.items.width / ceil_div(kLeastSearchWork, block);
  const int64_t parts = std::max<int64_t>(1, std::min(threads / blocks, worthwhile));
  const int64_t part = round_up(ceil_div(items, parts), kProductColumnUnit);

  std::vector<std::vector<BestRows>> found(blocks * parts);
  const auto write_block = [&](int64_t index) {
    std::vector<BestRows> best = std::move(found[index * parts]);
    for (int64_t query = 0; query < std::ssize(best); ++query) {
      for (int64_t other = 1; other < parts; ++other) best[query].merge(found[index * parts + other][query]);
      best[query].write(problem, index * block + query);
    }
  };
  for_each(blocks * parts, [&](int64_t task) {
    const int64_t first = task / parts * block, begin = task % parts * part;
    found[task] = search_rows(problem, first, std::min(block, queries - first), begin, std::min(items, begin + part));
    if (parts == 1) write_block(task);
  });
  if (parts > 1) for_each(blocks, write_block);
}

}  // namespace

void top_rows(const TopRows& problem, const Threads* threads) {
  search_on_threads(problem, threads != nullptr ? threads->count() : 1, [&](int64_t count, const auto& body) {
    if (threads != nullptr && count > 1) return threads->for_each(count, std::cref(body));
    for (int64_t i = 0; i < count; ++i) body(i);
  });
}

void top_rows_of(TopRows problem, const Slot& items, const Kernel& kernel) {
  std::vector<int64_t> ids, slots;
  if (items.keys != nullptr) {
    ids = items.keys->keys_by_slot();
    slots.resize(problem.excluded.size());
    items.keys->resolve(problem.excluded, -1, false, slots.data());
    problem.excluded = slots;
  } else if (items.shard.is_part()) {
    const int64_t all_rows = items.node->op_as<Variable>()->shape[0];
    for (int64_t slot = 0; slot < items.shard.slots(all_rows); ++slot)
      ids.push_back(items.shard.row_at(slot) < all_rows ? items.shard.row_at(slot) : -1);
  }
  problem.ids = ids;
  problem.items = ids.empty() ? items.row_view() : items.row_view().sub(0, std::ssize(ids));
  search_on_threads(problem, frame_of(kernel).threads(), [&](int64_t count, const auto& body) {
    kernel.parallel_for(count, 1, [&](int64_t i, int64_t /*end*/) { body(i); });
  });
}

ScoredRows merge_top_rows(const ScoredRows& parts, int64_t queries, int64_t k) {
  ScoredRows merged(queries * k);
  for (int64_t query = 0; query < queries; ++query) {
    BestRows best(k, {}, {});
    for (int64_t first = query * k; first < std::ssize(parts.rows); first += queries * k) {
      for (int64_t i = first; i < first + k; ++i) best.add(parts.scores[i], parts.rows[i]);
    }
    best.write({.k = k, .rows = merged.rows, .scores = merged.scores}, query);
  }
  return merged;
}

void score_rows(std::span<const float> query, const RowView& items, std::span<const int64_t> rows,
                std::span<float> scores) {
  const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
  const int64_t count = std::ssize(rows);
  std::vector<float> gathered(std::min(count, kProductColumnUnit) * items.width);
  for (int64_t begin = 0; begin < count; begin += kProductColumnUnit) {
    const int64_t length = std::min(kProductColumnUnit, count - begin);
    gather_rows(PickedRows(items, rows.subspan(begin, length), nullptr, -1), gathered.data());
    score_block(query.data(), 1, {gathered.data(), length, items.width, items.width}, &scores[begin]);
  }
  for (int64_t i = 0; i < count; ++i) scores[i] = rows[i] < 0 ? kScoreOfNoRow : scores[i];
}

}  // namespace lacuna::detail

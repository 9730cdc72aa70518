#include "models/serving/ranker.h"

#include <lacuna/ops/math.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/serving/scoring.h"
#include "ops/embedding/top_rows.h"

namespace lacuna::models {
namespace {

/// The best k of the candidates that all the ranks found for each query.
TopItems merge_top_items(const detail::Ranks& ranks, const TopItems& own, int64_t k) {
  const std::vector<int64_t> items = ranks.joined<int64_t>("best items", own.items);
  const std::vector<float> scores = ranks.joined<float>("best scores", own.scores);
  TopItems merged;
  std::vector<int64_t> places;
  for (int64_t first = 0; first < std::ssize(own.items); first += k, places.clear()) {
    for (int rank = 0; rank < ranks.size(); ++rank) {
      for (int64_t i = 0; i < k; ++i) places.push_back(rank * std::ssize(own.items) + first + i);
    }
    // A lower rank holds lower items, so a stable sort keeps the rule for ties.
    std::ranges::stable_sort(places, std::greater(), [&](int64_t place) { return scores[place]; });
    for (const int64_t place : std::span(places).first(k)) {
      merged.items.push_back(items[place]);
      merged.scores.push_back(scores[place]);
    }
  }
  return merged;
}

}  // namespace

Towers::Towers(const Model& model, Runtime& runtime, const Catalog& of)
    : catalog(of),
      width(model.factors.row_width()),
      model_(model),
      outputs_{model.outputs + model.bias, model.outputs},
      steps_{runtime.compile({outputs_[USERS]}), runtime.compile({outputs_[ITEMS]})} {}

std::vector<float> Towers::vectors(Side side, std::span<const int64_t> members) const {
  io::Batch batch{.bag_offsets = {0}};
  for (const int64_t member : members) catalog.append_bag(side, member, batch);
  return steps_[side](model_.feeds(batch)).tensor(outputs_[side]).values;
}

void normalize_rows(std::span<float> matrix, int64_t width) {
  for (; !matrix.empty(); matrix = matrix.subspan(width)) {
    double squares = 0;
    for (const double number : matrix.first(width)) squares += number * number;
    for (float& number : matrix.first(width))
      number = squares > 0 ? static_cast<float>(number / std::sqrt(squares)) : 0;
  }
}

ItemIndex::ItemIndex(const Towers& towers, const detail::Ranks* ranks, Length length)
    : ranks_(ranks), width_(towers.width) {
  constexpr int64_t kItemsAtOnce = 4096;
  const int64_t items = towers.catalog.size(ITEMS);
  const int64_t part = ranks == nullptr ? items : (items + ranks->size() - 1) / ranks->size();
  first_ = ranks == nullptr ? 0 : part * ranks->rank();
  const int64_t count = std::clamp<int64_t>(items - first_, 0, part);
  vectors_.reserve(count * width_);
  for (int64_t done = 0; done < part; done += kItemsAtOnce) {
    std::vector<int64_t> members(std::clamp<int64_t>(count - done, 0, kItemsAtOnce));
    std::iota(members.begin(), members.end(), first_ + done);
    std::ranges::copy(towers.vectors(ITEMS, members), std::back_inserter(vectors_));
  }
  agree(ranks, "item vectors", [&] { require_finite_outputs(vectors_); });
  if (length == Length::ONE) normalize_rows(vectors_, width_);
}

TopItems ItemIndex::best(std::span<const float> queries, Exclusions excluded, int64_t k,
                         const detail::Threads* threads) const {
  require_finite_outputs(queries);
  const size_t places = queries.size() / width_ * k;
  TopItems top{std::vector<int64_t>(places), std::vector<float>(places)};
  for (int64_t& item : excluded.items) item -= first_;
  detail::top_rows({.queries = queries,
                    .items = {vectors_.data(), std::ssize(vectors_) / width_, width_, width_},
                    .offsets = excluded.offsets,
                    .excluded = excluded.items,
                    .k = k,
                    .rows = top.items,
                    .scores = top.scores},
                   threads);
  for (int64_t& item : top.items) item += item >= 0 ? first_ : 0;
  return ranks_ != nullptr ? merge_top_items(*ranks_, top, k) : top;
}

}  // namespace lacuna::models

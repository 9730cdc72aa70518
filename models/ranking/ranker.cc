#include "models/ranking/ranker.h"

#include <lacuna/ops/math.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/network/builder.h"
#include "models/serve/scoring.h"

namespace lacuna::models {

void TowerFeeds::add_members(const Model& model, const Catalog& catalog, Side side, std::span<const int64_t> members,
                             std::vector<Feed>& feeds) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(catalog.schema());
  bags_.resize(model.inputs.size());
  for (size_t i = 0; i < bags_.size(); ++i) {
    const Model::Input& input = model.inputs[i];
    const bool is_column = input.source == Model::Input::MEMBERS;
    if (!is_column && input.source != Model::Input::JOINT_LIST) continue;
    if ((is_column ? describes_items(data, input.position) : input.position == ITEMS) != (side == ITEMS)) continue;
    bags_[i].bag_ids.clear();
    bags_[i].bag_weights.clear();
    bags_[i].bag_offsets.assign(1, 0);
    for (const int64_t member : members)
      catalog.append_bag(side, member, is_column ? std::optional(input.position) : std::nullopt, bags_[i]);
    feeds.emplace_back(input.feed.as<Bags>(), bags_[i].bags());
  }
}

Towers::Towers(const Model& of_model, Runtime& runtime, const Catalog& of)
    : model(of_model),
      catalog(of),
      width(model.outputs[ITEMS].width()),
      history(model.input(Model::Input::HISTORY)),
      steps_{runtime.compile({model.outputs[USERS].value}), runtime.compile({model.outputs[ITEMS].value})} {}

std::vector<float> Towers::vectors(Side side, std::span<const int64_t> members,
                                   std::span<const History> histories) const {
  TowerFeeds towers;
  std::vector<Feed> feeds;
  towers.add_members(model, catalog, side, members, feeds);
  std::vector<int64_t> items, places, offsets{0};
  if (side == USERS && history != nullptr) {
    for (const History all : histories) {
      std::ranges::copy(all.last(std::min<size_t>(all.size(), history->last)), std::back_inserter(items));
      offsets.push_back(std::ssize(items));
    }
    places.resize(items.size());
    std::iota(places.begin(), places.end(), 0);
    feeds.emplace_back(history->feed.as<Bags>(), BagsView{places, offsets});
  }
  if (side == USERS) towers.add_members(model, catalog, ITEMS, items, feeds);
  return steps_[side](feeds).tensor(model.outputs[side].value).values;
}

void normalize_rows(std::span<float> matrix, int64_t width) {
  for (; !matrix.empty(); matrix = matrix.subspan(width)) {
    double squares = 0;
    for (const double number : matrix.first(width)) squares += number * number;
    for (float& number : matrix.first(width))
      number = squares > 0 ? static_cast<float>(number / std::sqrt(squares)) : 0;
  }
}

ItemIndex::ItemIndex(const Towers& towers, IndexOptions options) : ranks_(options.ranks), width_(towers.width) {
  constexpr int64_t kItemsAtOnce = 4096;
  const int64_t all = options.items ? std::ssize(*options.items) : towers.catalog.size(ITEMS);
  const int64_t part = ranks_ == nullptr ? all : (all + ranks_->size() - 1) / ranks_->size();
  const int64_t first = ranks_ == nullptr ? 0 : part * ranks_->rank();
  for (int64_t i = first; i < std::min(all, first + part); ++i)
    items_.push_back(options.items ? (*options.items)[i] : i);
  vectors_.reserve(items_.size() * width_);
  std::span<const int64_t> left = items_;
  for (int64_t done = 0; done < part; done += kItemsAtOnce) {
    const std::span<const int64_t> some = left.first(std::min(kItemsAtOnce, std::ssize(left)));
    std::ranges::copy(towers.vectors(ITEMS, some), std::back_inserter(vectors_));
    left = left.subspan(some.size());
  }
  agree(ranks_, "item vectors", [&] { require_finite_outputs(vectors_); });
  if (options.normalizes) normalize_rows(vectors_, width_);
}

detail::ScoredRows ItemIndex::best(std::span<const float> queries, Exclusions excluded, int64_t k,
                                   const detail::Threads* threads) const {
  require_finite_outputs(queries);
  const size_t places = queries.size() / width_ * k;
  detail::ScoredRows top(places);
  for (int64_t& item : excluded.items) {
    const auto place = std::ranges::lower_bound(items_, item);
    item = place != items_.end() && *place == item ? place - items_.begin() : -1;
  }
  detail::top_rows({.queries = queries,
                    .items = {const_cast<float*>(vectors_.data()), std::ssize(items_), width_, width_},
                    .offsets = excluded.offsets,
                    .excluded = excluded.items,
                    .k = k,
                    .rows = top.rows,
                    .scores = top.scores,
                    .ids = items_},
                   threads);
  if (ranks_ == nullptr) return top;
  top.rows = ranks_->joined<int64_t>("best items", top.rows);
  top.scores = ranks_->joined<float>("best scores", top.scores);
  return detail::merge_top_rows(top, std::ssize(queries) / width_, k);
}

}  // namespace lacuna::models

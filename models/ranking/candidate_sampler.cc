#include "models/ranking/candidate_sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "graph/random.h"

namespace lacuna::models {

CandidateSampler::CandidateSampler(std::vector<int64_t> counts, std::span<const int64_t> popularity, int64_t drawn)
    : counts_(std::move(counts)), drawn_(drawn), rows_(std::reduce(counts_.begin(), counts_.end(), 0.0)), bounds_{0} {
  for (const int64_t count : popularity) bounds_.push_back(bounds_.back() + std::sqrt(count));
  const double total = bounds_.back();
  for (double& bound : bounds_) bound = bound / total * static_cast<double>(drawn_);
  for (int64_t i = 0; i <= drawn_; ++i)
    bounds_up_to_.push_back(std::ranges::upper_bound(bounds_, static_cast<double>(i)) - bounds_.begin());
}

std::vector<int64_t> CandidateSampler::choose(std::span<const int64_t> batch, uint64_t seed) const {
  std::vector<int64_t> items(batch.begin(), batch.end());
  // The points are 1 apart, so an item's chance to be drawn is exactly the length of its interval, or 1.
  const double start = static_cast<double>(detail::mix(seed) >> 24) * 0x1p-40;
  std::ranges::sort(items);
  for (int64_t i = 0; i < drawn_; ++i) {
    // A binary search without branches, which would be mispredicted half the time.
    int64_t item = bounds_up_to_[i] - 1;
    for (int64_t left = bounds_up_to_[i + 1] - item; left > 1; left -= left / 2)
      item += bounds_[item + left / 2] <= start + static_cast<double>(i) ? left / 2 : 0;
    items.push_back(item);
  }
  std::ranges::inplace_merge(items, items.end() - drawn_);
  items.erase(std::unique(items.begin(), items.end()), items.end());
  return items;
}

float CandidateSampler::correction(int64_t item, int64_t from_batch) {
  float& known =
      corrections_.try_emplace(from_batch, counts_.size(), std::numeric_limits<float>::quiet_NaN()).first->second[item];
  if (!std::isnan(known)) return known;
  const double not_drawn = std::max(0.0, 1 - (bounds_[item + 1] - bounds_[item]));
  const double not_in_batch = std::pow(1 - static_cast<double>(counts_[item]) / rows_, from_batch);
  return known = static_cast<float>(std::log1p(-not_drawn * not_in_batch));
}

}  // namespace lacuna::models

#include "models/tabular/hiding.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "graph/random.h"

namespace lacuna::models {

void hide_values(const Arrivals* arrivals, uint64_t salt, io::Batch& batch) {
  // A value is hidden for this share of one of its arrivals, so the hidden values are like those that are yet to come.
  constexpr double kShareOfArrival = 0.25;
  // A column of common values would otherwise never be hidden.
  constexpr double kLeastShare = 0.005, kMostInExample = 0.05;
  const size_t rows = batch.labels.size();
  if (rows == 0) return;
  const size_t width = batch.ids.size() / rows;
  const double least = std::min(kLeastShare, kMostInExample / static_cast<double>(width + 1));
  for (size_t row = 0; row < rows; ++row) {
    const std::span ids = std::span(batch.ids).subspan(row * width, width);
    const uint64_t key =
        detail::mix(std::accumulate(ids.begin(), ids.end(), salt) + std::bit_cast<uint32_t>(batch.labels[row]));
    const auto hide = [&](std::span<int64_t> some) {
      for (int64_t& id : some) {
        const double draw = static_cast<double>(detail::mix(key + id) >> 11) * 0x1p-53;
        if (draw < least ||
            (arrivals != nullptr && draw < kShareOfArrival && draw * arrivals->of(id) < kShareOfArrival))
          id = io::kUnseen;
      }
    };
    const auto hide_in_bag = [&](std::vector<int64_t>& items, const std::vector<int64_t>& offsets) {
      if (!items.empty()) hide({items.begin() + offsets[row], items.begin() + offsets[row + 1]});
    };
    hide(ids);
    hide_in_bag(batch.bag_ids, batch.bag_offsets);
    for (io::Batch::NamedBags& bags : batch.separate_bags) hide_in_bag(bags.ids, bags.offsets);
  }
}

}  // namespace lacuna::models

#include "models/tabular/hiding.h"

#include <algorithm>
#include <bit>

#include "graph/random.h"

namespace lacuna::models {

// A value is hidden in a quarter of one of its arrivals, so the hidden values are like those that are yet to come.
Hider::Hider(std::optional<Arrivals> arrivals)
    : arrivals_(std::move(arrivals)), chances_(arrivals_ ? arrivals_->size() : 0) {
  for (size_t place = 0; arrivals_ && place < chances_.size(); ++place)
    chances_[place] = 255 / std::max(1, arrivals_->at(place));
}

void Hider::hide(uint64_t salt, io::Batch& batch, const detail::Threads& threads) const {
  const size_t rows = batch.labels.size();
  if (rows == 0) return;
  const size_t width = batch.ids.size() / rows;
  // A column of common values would otherwise never be hidden. With many columns, each is hidden less often.
  const uint64_t least = std::clamp<uint64_t>(50 / (width + 1), 1, 5);
  const Arrivals* const arrivals = arrivals_ ? &*arrivals_ : nullptr;
  const uint8_t* const chances = chances_.data();
  const auto hide_in_row = [&](size_t row) {
    const std::span ids = std::span(batch.ids).subspan(row * width, width);
    // Multiplying by a random odd number gives each id a draw of its own.
    uint64_t sum = salt + std::bit_cast<uint32_t>(batch.labels[row]);
    for (const int64_t id : ids) sum += static_cast<uint64_t>(id);
    const uint64_t factor = 1 | detail::mix(sum);
    const auto hide_some = [&](std::span<int64_t> some) {
      for (int64_t& id : some) {
        const uint64_t chance = arrivals == nullptr || id == io::kUnseen ? 0 : chances[arrivals->place_of(id)];
        id = (2 * static_cast<uint64_t>(id) + 1) * factor >> 54 < std::max(chance, least) ? io::kUnseen : id;
      }
    };
    const auto hide_in_bag = [&](std::vector<int64_t>& items, const std::vector<int64_t>& offsets) {
      if (!items.empty()) hide_some({items.begin() + offsets[row], items.begin() + offsets[row + 1]});
    };
    hide_some(ids);
    hide_in_bag(batch.bag_ids, batch.bag_offsets);
    for (io::Batch::NamedBags& bags : batch.separate_bags) hide_in_bag(bags.ids, bags.offsets);
  };
  const size_t at_once = 1 + 8192 / (width + 1);
  threads.for_each(static_cast<int64_t>((rows + at_once - 1) / at_once), [&](size_t piece) {
    for (size_t row = piece * at_once; row < std::min(rows, (piece + 1) * at_once); ++row) hide_in_row(row);
  });
}

}  // namespace lacuna::models

#include "models/tabular/zooms.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "io/rows/stored_rows.h"

namespace lacuna::models {
namespace {

using io::Buckets;

/// True if the two halves of the amounts differ, as when they come from one user after another.
bool has_runs(std::span<const float> amounts) {
  const auto is_below = [pivot = amounts[amounts.size() / 2]](float amount) { return amount < pivot; };
  const size_t half = amounts.size() / 2;
  const int64_t lead =
      std::ranges::count_if(amounts.first(half), is_below) - std::ranges::count_if(amounts.last(half), is_below);
  return static_cast<double>(std::abs(lead)) > 2 * std::sqrt(amounts.size());
}

/// The sorted amounts of the fullest bucket that has over a quarter of the rows, and many different amounts.
std::vector<float> crowd_in(const Buckets& buckets, const io::Batch& batch, size_t place) {
  const size_t rows = batch.labels.size(), width = batch.amounts.size() / rows;
  std::map<int32_t, std::vector<float>> by_bucket;
  for (size_t row = 0; row < rows; ++row) {
    if (const float amount = batch.amounts[row * width + place]; std::isfinite(amount))
      by_bucket[buckets.of(amount)].push_back(amount);
  }
  std::vector<float> crowd;
  for (auto& [bucket, amounts] : by_bucket) {
    if (amounts.size() <= std::max(rows / 4, crowd.size()) || has_runs(amounts)) continue;
    std::ranges::sort(amounts);
    std::vector<float> distinct;
    std::ranges::unique_copy(amounts, std::back_inserter(distinct));
    if (distinct.size() >= Buckets::kFineInZoom && amounts[amounts.size() / 4] < amounts[amounts.size() * 3 / 4])
      crowd = std::move(amounts);
  }
  return crowd;
}

}  // namespace

void apply_zooms(const io::Schema& schema, io::Batch& batch) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  if (std::ranges::all_of(data.columns, [](const auto& column) { return column.buckets.zooms.empty(); })) return;
  const std::vector<int64_t> slots = data.ranged_slots();
  const io::KeyLayout layout = data.key_layout();
  for (size_t place = 0, width = data.ids_per_example(); place < slots.size(); ++place) {
    const Buckets& buckets = data.columns[slots[place]].buckets;
    for (size_t row = 0; row < batch.labels.size() && !buckets.zooms.empty(); ++row)
      batch.ids[row * width + slots[place]] =
          layout.key_of_bucket(slots[place], buckets.of(batch.amounts[row * slots.size() + place]));
  }
  data.set_keys_of_pairs(batch.ids);
}

std::optional<io::Schema> with_more_zooms(const io::Schema& schema, const io::Batch& batch,
                                          std::vector<int64_t>& medians) {
  constexpr auto kNone = std::bit_cast<uint32_t>(std::numeric_limits<float>::quiet_NaN());
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const std::vector<int64_t> slots = data.ranged_slots();
  medians.resize(slots.size(), kNone);
  std::shared_ptr<detail::SchemaData> grown;
  for (size_t place = 0; place < slots.size(); ++place) {
    const Buckets& buckets = data.columns[slots[place]].buckets;
    const std::vector<float> crowd = crowd_in(buckets, batch, place);
    const auto part = [&](size_t some, size_t of) { return crowd[(crowd.size() - 1) * some / of]; };
    const auto before = std::bit_cast<float>(static_cast<uint32_t>(medians[place]));
    medians[place] = crowd.empty() ? kNone : std::bit_cast<uint32_t>(part(1, 2));
    const bool has_stayed = !crowd.empty() && before >= part(1, 4) && before <= part(3, 4);
    if (!has_stayed || std::ssize(buckets.zooms) == Buckets::kMostZooms) continue;
    if (!grown) grown = std::make_shared<detail::SchemaData>(data);
    Buckets::Zoom& zoom = grown->columns[slots[place]].buckets.zooms.emplace_back();
    for (size_t i = 0; i < zoom.size(); ++i) zoom[i] = part(i, Buckets::kFineInZoom);
  }
  return grown ? std::optional(detail::DatasetAccess::schema(std::move(grown))) : std::nullopt;
}

}  // namespace lacuna::models

#include "io/schema/buckets.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "io/text/cell_values.h"

namespace lacuna::io {
namespace {

constexpr int kOuterInDoubling = 16;
constexpr int kMostDoublings = 128;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

}  // namespace

double Buckets::first_doubling() const {
  const auto [low, high] = range.value();
  if (high > low) return kOuterInDoubling * (high - low) / static_cast<double>(edges.size() + 1);
  // The first rows had a single number, which says little of the others.
  return low != 0 ? std::abs(low) / kOuterInDoubling : 0x1p-16;
}

int32_t Buckets::outer_bucket(float amount) const {
  const auto [low, high] = range.value();
  const double distance = amount > high ? amount - high : low - amount;
  const double stretched = std::min(1 + distance / first_doubling(), std::ldexp(1.0, kMostDoublings));
  const int doublings = std::ilogb(stretched);
  const auto part = static_cast<int>((std::ldexp(stretched, -doublings) - 1) * kOuterInDoubling);
  return kFirstOuter + 2 * (doublings * kOuterInDoubling + part) + (amount > high ? 0 : 1);
}

int32_t Buckets::with_zooms(float amount, size_t count) const {
  while (count-- > 0) {
    const Zoom& zoom = zooms[count];
    if (!(amount >= zoom.front() && amount <= zoom.back())) continue;
    const auto position = std::upper_bound(zoom.begin() + 1, zoom.end() - 1, amount) - zoom.begin() - 1;
    return static_cast<int32_t>(kFirstFine + count * kFineInZoom + position);
  }
  return coarse_bucket(amount);
}

int32_t Buckets::inward_of(int32_t outer) const {
  if (const int32_t fine = outer - kFirstFine; fine >= 0)
    return with_zooms(zooms[fine / kFineInZoom][fine % kFineInZoom], fine / kFineInZoom);
  return outer >= kFirstOuter + 2 ? outer - 2 : number_at(outer == kFirstOuter ? edges.size() : 0);
}

std::optional<std::string> Buckets::describe(int64_t number) const {
  const auto interval = [](double from, double to) { return fmt::format("[{},{})", to_float(from), to_float(to)); };
  if (const int64_t fine = number - kFirstFine; fine >= 0 && fine / kFineInZoom < std::ssize(zooms)) {
    const Zoom& zoom = zooms[fine / kFineInZoom];
    return interval(zoom[fine % kFineInZoom], zoom[fine % kFineInZoom + 1]);
  }
  if (const int64_t steps = (number - kFirstOuter) / 2; range && number >= kFirstOuter) {
    if (steps > int64_t{kMostDoublings} * kOuterInDoubling) return std::nullopt;
    const auto distance = [&](int64_t step) {
      const double part = static_cast<double>(step % kOuterInDoubling) / kOuterInDoubling;
      return (std::ldexp(1 + part, static_cast<int>(step / kOuterInDoubling)) - 1) * first_doubling();
    };
    return number % 2 == 0 ? interval(range->high + distance(steps), range->high + distance(steps + 1))
                           : interval(range->low - distance(steps + 1), range->low - distance(steps));
  }
  if (number >= size()) return std::nullopt;
  const size_t position = numbers.empty() ? number : std::ranges::find(numbers, number) - numbers.begin();
  if (position > edges.size()) return "missing";
  return interval(position == 0 ? -kInfinity : edges[position - 1],
                  position == edges.size() ? kInfinity : edges[position]);
}

void Buckets::split_crowded(const Buckets& finer, std::span<const float> amounts) {
  constexpr int64_t kSharesInCrowd = 3, kFewestInCrowd = 30;
  const auto position_of = [&](double amount) { return std::ranges::upper_bound(edges, amount) - edges.begin(); };
  std::vector<int64_t> counts(edges.size() + 1);
  for (const float amount : amounts) ++counts[position_of(amount)];
  const int64_t shares = std::max(kSharesInCrowd, std::ssize(finer.edges) + 1);
  const int64_t crowd = kSharesInCrowd * std::ssize(amounts) / shares;
  Buckets split{.has_missing_row = has_missing_row || finer.has_missing_row};
  auto next = static_cast<int32_t>(size());
  for (size_t position = 0; position < counts.size(); ++position) {
    if (position > 0) split.edges.push_back(edges[position - 1]);
    const size_t first = split.numbers.size();
    split.numbers.push_back(number_at(position));
    for (const double edge : finer.edges) {
      if (counts[position] < std::max(kFewestInCrowd, crowd) || std::cmp_not_equal(position_of(edge), position) ||
          (position > 0 && edge == edges[position - 1]))
        continue;
      split.edges.push_back(edge);
      split.numbers.push_back(next++);
    }
    // The old row stays with the part that is next to the old amounts.
    if (position == 0) std::swap(split.numbers[first], split.numbers.back());
  }
  if (split.has_missing_row) split.numbers.push_back(has_missing_row ? number_at(edges.size() + 1) : next++);
  if (next > size()) *this = std::move(split);
}

std::vector<std::pair<int32_t, int32_t>> Buckets::parts_of(const Buckets& older) const {
  std::vector<std::pair<int32_t, int32_t>> parts;
  for (size_t position = 0; position <= edges.size(); ++position) {
    if (number_at(position) >= older.size())
      parts.emplace_back(number_at(position), older.of(to_float(position == 0 ? -kInfinity : edges[position - 1])));
  }
  return parts;
}

bool Buckets::extends(const Buckets& older) const {
  if (range != older.range || zooms != older.zooms || !std::ranges::includes(edges, older.edges)) return false;
  if (older.has_missing_row && (!has_missing_row || number_at(edges.size() + 1) != older.of(NAN))) return false;
  for (size_t position = 0; position <= edges.size(); ++position) {
    const int32_t number = number_at(position);
    if (number < older.size() && number != older.of(to_float(position == 0 ? -kInfinity : edges[position - 1])))
      return false;
  }
  return true;
}

bool Buckets::is_consistent() const {
  std::vector<int32_t> sorted = numbers, all(numbers.empty() ? 0 : size());
  std::ranges::sort(sorted);
  std::iota(all.begin(), all.end(), 0);
  const auto ascends = [](const Zoom& zoom) {
    return std::ranges::all_of(zoom, [](float edge) { return std::isfinite(edge); }) && std::ranges::is_sorted(zoom);
  };
  if (std::ssize(zooms) > (range ? kMostZooms : 0) || !std::ranges::all_of(zooms, ascends)) return false;
  return std::ranges::none_of(edges, [](double edge) { return std::isnan(edge); }) && std::ranges::is_sorted(edges) &&
         sorted == all &&
         (!range || (std::isfinite(range->high - range->low) && range->low <= range->high && size() <= kFirstOuter &&
                     first_doubling() > 0));
}

}  // namespace lacuna::io

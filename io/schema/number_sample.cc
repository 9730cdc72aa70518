#include "io/schema/number_sample.h"

#include <algorithm>
#include <cmath>

#include "graph/system/sorting.h"

namespace lacuna::io {
namespace {

/// A weighted mean, and the weighted sum of the squared distances from it.
struct Spread {
  void add(double value, double more_weight) {
    weight += more_weight;
    const double distance = value - mean;
    mean += distance * more_weight / weight;
    squares += more_weight * distance * (value - mean);
  }

  double weight = 0;
  double mean = 0;
  double squares = 0;
};

}  // namespace

NumberSample::NumberSample(std::vector<LabelledNumber> rows) : count_(std::ssize(rows)) {
  detail::sort_pairs<LabelledNumber>(rows);
  for (auto row = rows.begin(); row != rows.end();) {
    const auto first = row;
    Spread labels;
    for (; row != rows.end() && row->number == first->number; ++row) labels.add(row->label, 1);
    // Adding 0 turns -0 into 0.
    distinct_.push_back({first->number + 0.0F, row - first, labels.mean});
    noise_ += labels.squares;
  }
}

std::vector<double> NumberSample::edges(int64_t rows) const {
  // As in a histogram, the cube root balances the buckets' width against the noise in each.
  const int64_t buckets = std::clamp<int64_t>(std::llround(std::cbrt(rows)), 4, 256);
  std::vector<double> all;
  int64_t filled = 0;
  for (const Distinct& value : distinct_) {
    // A number common enough to fill a bucket gets its own, or the rare ones before it would be lost in it.
    if (filled > 0 && std::max(filled, value.count) * buckets >= count_) {
      all.push_back(value.number);
      filled = 0;
    }
    filled += value.count;
  }
  return all;
}

Buckets::Range NumberSample::range(std::span<const double> edges) const {
  constexpr int64_t kOutsideOneIn = 200;
  const auto past_the_few = [&](auto&& in_order) {
    int64_t passed = 0;
    for (const Distinct& value : in_order) {
      passed += std::isfinite(value.number) ? value.count : 0;
      if (passed > count_ / kOutsideOneIn) return double{value.number};
    }
    return 0.0;
  };
  Buckets::Range found{past_the_few(distinct_), past_the_few(std::vector(distinct_.rbegin(), distinct_.rend()))};
  for (const double edge : edges) {
    if (std::isfinite(edge)) found = {std::min(found.low, edge), std::max(found.high, edge)};
  }
  return {std::min(found.low, found.high), std::max(found.low, found.high)};
}

bool NumberSample::has_fractions() const {
  return std::ranges::any_of(distinct_, [](const Distinct& value) { return value.number != std::floor(value.number); });
}

// Each distinct number counts as one observation, so that one common id with an unusual label does not pass for a
// pattern. There are two tests: for a steady trend, and for any difference among runs of neighbouring numbers.
bool NumberSample::follows_order(bool has_own_effects) const {
  constexpr int64_t kMostRuns = 8, kFewestInRun = 3;
  // A number weighs as much as its rows, up to a limit. The limit is low if numbers have effects of their own, because
  // more rows of one number then say little more about its neighbours.
  const double most_weight = has_own_effects ? 10 : 200;
  // Chance reaches each of these ratios about once in 1,000 columns of many numbers.
  constexpr double kSignificantTrend = 11, kSignificantRuns = 3.5;
  const int64_t values = std::ssize(distinct_), runs = std::min(kMostRuns, values / kFewestInRun);
  if (runs < 2) return false;
  Spread labels, ranks;
  std::vector<Spread> each(runs);
  double products = 0;
  for (int64_t i = 0, rows_below = 0; i < values; rows_below += distinct_[i++].count) {
    const double weight = std::min(static_cast<double>(distinct_[i].count), most_weight);
    const double rank = static_cast<double>(rows_below) + static_cast<double>(distinct_[i].count) / 2;
    const double label_distance = distinct_[i].mean_label - labels.mean;
    labels.add(distinct_[i].mean_label, weight);
    ranks.add(rank, weight);
    products += weight * label_distance * (rank - ranks.mean);
    each[i * runs / values].add(distinct_[i].mean_label, weight);
  }
  double among_runs = labels.squares;
  for (const Spread& run : each) among_runs -= run.squares;
  // The squares that a model with some parameters explains, against those that it leaves.
  const auto beats_chance = [&](double explained, int64_t parameters, double significant) {
    return explained * static_cast<double>(values - 1 - parameters) >
           significant * (labels.squares - explained) * static_cast<double>(parameters);
  };
  return beats_chance(products * products / ranks.squares, 1, kSignificantTrend) ||
         beats_chance(among_runs, runs - 1, kSignificantRuns);
}

NumberSample::Variation NumberSample::variation(std::span<const double> edges) const {
  constexpr double kSignificantDeviations = 3;
  std::vector<Spread> buckets(edges.size() + 1);
  for (const Distinct& value : distinct_)
    buckets[std::ranges::upper_bound(edges, value.number) - edges.begin()].add(value.mean_label,
                                                                               static_cast<double>(value.count));
  double squares = 0;
  Spread among;
  for (const Spread& bucket : buckets) {
    squares += bucket.squares;
    if (bucket.weight > 0) among.add(bucket.mean, bucket.weight);
  }
  const auto freedom = static_cast<double>(std::ssize(distinct_) - std::ssize(buckets));
  const auto noise_freedom = static_cast<double>(count_ - std::ssize(distinct_));
  if (freedom <= 0 || noise_freedom <= 0) return {};
  const double noise = noise_ / noise_freedom;
  if (squares / freedom <= noise * (1 + kSignificantDeviations * std::sqrt(2 / freedom + 2 / noise_freedom))) return {};
  // Noise alone would add this much to the squares, for each degree of freedom.
  const double of_buckets = std::max(0.0, among.squares - noise * static_cast<double>(edges.size()));
  return {true, of_buckets / (of_buckets + squares - noise * freedom)};
}

}  // namespace lacuna::io

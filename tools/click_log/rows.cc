#include "tools/click_log/rows.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <iterator>
#include <string_view>

#include "graph/random.h"

namespace lacuna::click_log {
namespace {

struct LogColumn {
  std::string_view name;
  int64_t values;
  /// Each value adds its own amount, within this far of zero, to the log-odds of a click.
  double effect;
};

constexpr std::array<LogColumn, 5> kLogColumns{
    {{"user", 5000, 1.0}, {"ad", 500, 2.5}, {"site", 100, 2.0}, {"country", 20, 1.0}, {"device", 4, 0.5}}};
constexpr double kBaseLogOdds = -1.5;
/// Some ads suit some devices: a part of the signal that only --cross or --model fm can learn.
constexpr size_t kAd = 1;
constexpr size_t kDevice = 4;
constexpr double kPairEffect = 1.5;

/// From -1 to 1, and the same for every seed.
double planted(std::string_view name, int64_t value) { return 2.0 * detail::RandomStream(0, name).uniform(value) - 1; }

/// The value that has taken the place of one from 1 to `values`, by this row.
int64_t successor(int64_t value, int64_t values, int64_t row, int64_t lifetime) {
  if (lifetime == 0) return value;
  return value + values * static_cast<int64_t>((row + detail::mix(value) % lifetime) / lifetime);
}

}  // namespace

std::string header() {
  std::string line = "clicked";
  for (const LogColumn& column : kLogColumns) line += fmt::format(",{}", column.name);
  return line + '\n';
}

void append_row(std::string& out, uint64_t seed, int64_t row, int64_t lifetime) {
  const detail::RandomStream random(seed, "row", row);
  std::array<int64_t, kLogColumns.size()> values{};
  double log_odds = kBaseLogOdds;
  for (size_t i = 0; i < values.size(); ++i) {
    // Value k, from 1, comes with a chance of about 1/k: Zipf's law.
    values[i] = static_cast<int64_t>(std::pow(kLogColumns[i].values + 1, random.uniform(i)));
    if (i <= kAd) values[i] = successor(values[i], kLogColumns[i].values, row, lifetime);
    log_odds += kLogColumns[i].effect * planted(kLogColumns[i].name, values[i]);
  }
  log_odds += kPairEffect * planted("ad by device", values[kAd]) * (values[kDevice] % 2 == 0 ? 1 : -1);
  out += random.uniform(values.size()) < 1 / (1 + std::exp(-log_odds)) ? '1' : '0';
  for (size_t i = 0; i < values.size(); ++i)
    fmt::format_to(std::back_inserter(out), ",{}{}", kLogColumns[i].name, values[i]);
  out += '\n';
}

void append_criteo_row(std::string& out, uint64_t seed, int64_t row, int64_t lifetime) {
  constexpr int kCounts = 13;
  constexpr int kCategories = 26;
  constexpr std::array<double, 7> kValues{10, 100, 1000, 1e4, 1e5, 1e6, 30};
  const detail::RandomStream random(seed, "criteo row", row);
  const size_t label = out.size();
  out += '0';
  double log_odds = kBaseLogOdds;
  for (int i = 0; i < kCounts + kCategories; ++i) {
    out += '\t';
    if (random.uniform(100 + i) < (i % 4 == 0 ? 0.3 : 0)) continue;
    const double values = i < kCounts ? kValues[i % 4] : kValues[i % kValues.size()];
    auto value = static_cast<int64_t>(std::pow(values, random.uniform(i)));
    if (i >= kCounts && values >= 1000) value = successor(value, static_cast<int64_t>(values), row, lifetime);
    const uint64_t hash = detail::mix(value * 64 + i);
    log_odds += 0.4 * (static_cast<double>(hash >> 40) * 0x1p-23 - 1);
    i < kCounts ? fmt::format_to(std::back_inserter(out), "{}", value - 1)
                : fmt::format_to(std::back_inserter(out), "{:08x}", hash & 0xFFFFFFFF);
  }
  if (random.uniform(200) < 1 / (1 + std::exp(-log_odds))) out[label] = '1';
  out += '\n';
}

}  // namespace lacuna::click_log

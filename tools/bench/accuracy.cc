#include <fmt/format.h>
#include <lacuna/distributed/code.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "tools/bench/benchmarks.h"

namespace lacuna::bench {
namespace {

using distributed::Code;
using distributed::Scheme;

/// The largest relative error, in the 2-norm, over every set of stragglers.
double worst_error(const Code& code) {
  constexpr int64_t kLength = 60;
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  std::vector<std::vector<float>> gradients(code.workers(), std::vector<float>(kLength));
  std::vector<double> sum(kLength);
  for (std::vector<float>& gradient : gradients) {
    for (int64_t i = 0; i < kLength; ++i) sum[i] += gradient[i] = normal(random);
  }
  std::map<int, std::vector<float>> messages;
  for (int worker = 0; worker < code.workers(); ++worker) {
    std::vector<std::vector<float>> held;
    for (const int subset : code.subsets(worker)) held.push_back(gradients[subset]);
    messages[worker] = code.encode(worker, held);
  }
  std::vector<char> is_lost(code.workers());
  std::fill_n(is_lost.begin(), code.stragglers(), 1);
  double worst = 0;
  do {
    std::map<int, std::vector<float>> arrived = messages;
    std::erase_if(arrived, [&](const auto& message) { return is_lost[message.first] != 0; });
    const std::vector<float> decoded = code.decode(arrived, kLength);
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < kLength; ++i) {
      error = std::hypot(error, decoded[i] - sum[i]);
      norm = std::hypot(norm, sum[i]);
    }
    worst = std::max(worst, error / norm);
  } while (std::prev_permutation(is_lost.begin(), is_lost.end()));
  return worst;
}

std::string accuracy_of(int workers, distributed::CodeOptions options) {
  const double tolerance = std::exchange(options.tolerance, std::numeric_limits<double>::infinity());
  const Code code(workers, options);
  return fmt::format("{:.0e}{}", worst_error(code), code.error_bound() > tolerance ? " *" : "");
}

}  // namespace

std::vector<Line> accuracy(const Settings& /*settings*/) {
  std::vector<Line> lines;
  for (const auto& [s, m] : {std::pair(1, 2), {2, 2}, {1, 3}, {3, 3}}) {
    Line& line = lines.emplace_back(Line{{"s", int64_t{s}}, {"m", int64_t{m}}});
    for (const auto& [name, scheme] : {std::pair("polynomial", Scheme::POLYNOMIAL), {"grouped", Scheme::GROUPED}}) {
      for (const int n : {10, 20, 28})
        line.push_back(
            {fmt::format("{}_{}", name, n), accuracy_of(n, {.stragglers = s, .reduction = m, .scheme = scheme})});
    }
  }
  return lines;
}

}  // namespace lacuna::bench

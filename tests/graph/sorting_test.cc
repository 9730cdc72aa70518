#include "graph/system/sorting.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <random>
#include <utility>
#include <vector>

namespace lacuna::detail {
namespace {

struct alignas(8) Pair {
  float first;
  float second;
};

TEST(SortPairs, GivesTheStandardLibrarysOrderForEverySignAndSize) {
  using Limits = std::numeric_limits<float>;
  const std::array edges{0.0F, Limits::denorm_min(), 1.0F, Limits::max(), Limits::infinity()};
  for (const unsigned count : {0U, 1U, 2U, 17U, 5000U}) {
    std::mt19937 random(count);
    const auto draw = [&] {
      const float size = random() % 2 == 0 ? edges.at(random() % edges.size()) : static_cast<float>(random()) / 1e9F;
      return size != 0 && random() % 2 == 0 ? -size : size;
    };
    std::vector<Pair> pairs(count);
    std::vector<std::pair<float, float>> expected;
    for (Pair& pair : pairs) {
      pair = {draw(), draw()};
      expected.emplace_back(pair.first, pair.second);
    }
    std::ranges::sort(expected);

    sort_pairs<Pair>(pairs);
    for (unsigned i = 0; i < count; ++i) ASSERT_EQ(std::pair(pairs[i].first, pairs[i].second), expected[i]) << i;
  }
}

}  // namespace
}  // namespace lacuna::detail

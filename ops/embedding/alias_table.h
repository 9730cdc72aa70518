// The distribution of a NegativeSampler.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/random.h"
#include "ops/embedding/ids.h"

namespace lacuna::detail {

/// Walker's alias method: a draw picks a column evenly, and then either its own id or its alias.
struct AliasTable {
  struct Column {
    float own_chance;
    float log_probability;
    int64_t alias;
  };

  /// Draw number i of a stream uses its elements 2 i and 2 i + 1.
  int64_t draw(const RandomStream& random, int64_t number) const {
    const auto id = static_cast<int64_t>(random.bits(2 * number) % columns.size());
    return random.uniform(2 * number + 1) < columns[id].own_chance ? id : columns[id].alias;
  }

  void check(const Kernel& kernel, const Slot& ids, std::optional<int64_t> padding) const {
    check_ids(kernel, ids, std::ssize(columns), padding,
              [&](int64_t) { return fmt::format("the sampler's {} ids", columns.size()); });
  }

  std::vector<Column> columns;
  /// Includes a digest of the counts and the power, so that ranks and passes can tell two samplers apart.
  std::string description;
};

}  // namespace lacuna::detail

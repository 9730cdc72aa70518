// The distribution of a NegativeSampler.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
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

  /// Makes the columns from the counts and the power. Throws if those give no distribution.
  void build();

  std::vector<int64_t> counts{};
  double power = 0;
  std::vector<Column> columns{};
};

/// The base of the ops that use a sampler.
struct WithSampler : Builtin {
  explicit WithSampler(std::shared_ptr<AliasTable> sampler) : table(std::move(sampler)) {}
  OpSettings settings() override { return {{"power", &table->power}, {"counts", &table->counts}}; }
  void restore(Inference& /*in*/) override { table->build(); }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }

  /// Several ops may share a table. An op that is being loaded has one of its own.
  std::shared_ptr<AliasTable> table;
};

}  // namespace lacuna::detail

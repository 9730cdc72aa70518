// The lookup op, which fusion patterns and the shard pass look for.
#pragma once

#include <string_view>

#include "graph/sources.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/sum_by_id.h"

namespace lacuna::detail {

/// The padding id of an op that reads `table`. For a keyed table it is -1 unless another was asked for. That is what
/// `last_ids` pads with, and `io::kUnseen`. A fixed table refuses it as a row, but a keyed one would learn it.
inline std::optional<int64_t> padding_for(const Node& table, std::optional<int64_t> asked) {
  return is_keyed(table) ? asked.value_or(-1) : asked;
}

/// Reads the rows that ids name. Input 0 is a Table or a Dense matrix, and input 1 is the Ids.
struct Lookup final : Padded {
  using Padded::Padded;
  std::string_view name() const override { return "lookup"; }
  void restore(Inference& in) override { padding = padding_for(Access::input(in, 0), padding); }
  Type infer(Inference& in) const override;
  bool separates_examples(Inference& in) const override;
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override {
    return TileRule{{false, true}};
  }
  std::optional<SlotReader> on_slots() const override;
  void run(Kernel& kernel) const override;
  void gradient(Backward& back) const override;
};

/// The gradient for a Table or a Dense matrix whose rows `ids` were read, given the gradient of the rows that were
/// read.
Value gradient_of_rows(const Value& source, Ids ids, std::optional<int64_t> padding, Dense gradient);

/// The slices themselves for a Table, and their matrix for a Dense.
Value gradient_from_slices(const Value& source, IndexedSlices slices);

/// If the node pairs ids with rows, as a lookup's gradient does, returns where those rows come from. The rows must have
/// a constant width above 0.
std::optional<SlicesRecipe> recipe_of_indexed_slices(const Nodes& nodes, const Node& node);

}  // namespace lacuna::detail

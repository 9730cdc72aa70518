// What the ways of reaching a sharded table's rows have in common.
#pragma once

#include <optional>

#include "distributed/collectives/rows.h"
#include "distributed/placement/parcel.h"
#include "graph/sources.h"
#include "graph/store/shard.h"
#include "ops/embedding/ids.h"

namespace lacuna::detail {

/// The rows of a sharded table, as one node of the user's graph reads or updates them.
class ShardedRows {
 public:
  ShardedRows(Shard own, Node table, Node user, distributed::WireFormat wire_format)
      : shard{own.rank, own.ranks, is_keyed(table)},
        wire_format_(wire_format),
        table_(std::move(table)),
        user_(std::move(user)) {}

  int64_t count() const { return shape()[0]; }
  int64_t width() const { return shape()[1]; }
  /// How slots and rows are written in messages.
  RowFormat format(bool slots_repeat = false) const {
    return {.width = width(),
            .id_limit = shard.is_keyed ? RowFormat::kNoLimit : shard.slots(count()),
            .wire_format = wire_format_,
            .ids_repeat = slots_repeat};
  }

  /// Fails for an id that is outside the table, as the user's node does in one process.
  void check(const Kernel& kernel, const Slot& ids, std::optional<int64_t> padding) const {
    if (shard.is_keyed) return;
    Slot output{.node = &user_};
    check_rows(Kernel({.output = &output, .environment = frame_of(kernel).environment}), ids,
               {.node = &table_, .shape = shape()}, padding);
  }

  const Shard shard;

 private:
  std::span<const int64_t> shape() const { return table_.op_as<Variable>()->shape; }

  distributed::WireFormat wire_format_;
  Node table_;
  Node user_;
};

/// The base of the ops that sort a rank's ids by their owners. The input is Ids or Bags, and so is the output. Such an
/// op keeps what it found for the Parcels that follow it.
struct Router : Builtin {
  Type infer(Inference& in) const override { return in.type(0); }
  bool is_view() const override { return true; }
  bool is_random() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }
};

/// Fails if the other ranks sent more than the step has memory for.
inline void require_expected(const Kernel& kernel, int64_t received, int64_t most) {
  if (received > most)
    kernel.fail("the other ranks sent what this batch cannot have made; was every rank fed the same one?");
}

}  // namespace lacuna::detail

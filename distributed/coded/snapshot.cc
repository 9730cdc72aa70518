#include "distributed/coded/snapshot.h"

#include <algorithm>

#include "distributed/coded/star/protocol.h"
#include "distributed/placement/agreement.h"
#include "graph/dim_algebra.h"
#include "graph/random.h"

namespace lacuna::detail {
namespace {

struct SnapshotHead {
  uint64_t layout;
  uint64_t origin;
  uint64_t seed;
  int64_t step_count;
};

}  // namespace

uint64_t origin_of(State& state, int64_t call) {
  Lineage& lineage = state.lineage;
  if (lineage.is_behind) return kNoOrigin;
  if (lineage.edits != state.edits) {
    // With the call, or going back to an earlier origin would pass for having gone on from it.
    lineage.origin = mix(mix(state.seed) + state.step_count) + call;
    for (const Storage& variable : state.all_storage()) lineage.origin = digest(variable.bytes, lineage.origin);
    // So that it is never kNoOrigin.
    lineage.origin |= 1;
    lineage.edits = state.edits;
  }
  return lineage.origin;
}

void write_snapshot(State& state, Message& message) {
  const std::vector<Storage> variables = state.all_storage();
  int64_t bytes = sizeof(SnapshotHead);
  for (const Storage& variable : variables) bytes += round_up(std::ssize(variable.bytes), Message::kAlignment);
  message.reserve(std::ssize(message.bytes()) + bytes);
  message.put(SnapshotHead{digest_of_layout(variables), state.lineage.origin, state.seed, state.step_count});
  for (const Storage& variable : variables) message.put_all<std::byte>(variable.bytes);
}

void load_snapshot(Reader snapshot, State& state) {
  const std::vector<Storage> variables = state.all_storage();
  const auto head = snapshot.get<SnapshotHead>();
  if (head.layout != digest_of_layout(variables))
    throw Error("rank 0 has other variables than this one; compare their graphs");
  snapshot.require(is_possible_count(head.step_count), "it has an impossible step count");
  std::vector<std::span<const std::byte>> values(variables.size());
  std::ranges::transform(variables, values.begin(), [&](const Storage& variable) {
    if (!variable.is_integer) return snapshot.take<std::byte>(std::ssize(variable.bytes));
    const std::span<const int64_t> counts = snapshot.take<int64_t>(element_count(variable.shape));
    snapshot.require(std::ranges::all_of(counts, is_possible_count), "it has an impossible count of updates");
    return std::as_bytes(counts);
  });
  snapshot.finish();
  for (size_t i = 0; i < variables.size(); ++i) std::ranges::copy(values[i], variables[i].bytes.begin());
  state.seed = head.seed;
  state.step_count = head.step_count;
  state.lineage = {state.lineage.replica, head.origin, state.edits};
}

}  // namespace lacuna::detail

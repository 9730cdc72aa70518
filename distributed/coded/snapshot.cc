#include "distributed/coded/snapshot.h"

#include <algorithm>

#include "distributed/coded/protocol/messages.h"
#include "distributed/placement/agreement.h"
#include "graph/dim_algebra.h"
#include "graph/random.h"

namespace lacuna::detail {
namespace {

struct SnapshotHeader {
  uint64_t layout;
  uint64_t origin;
  uint64_t seed;
  int64_t step_count;
};

}  // namespace

uint64_t origin_of(Store::Updater& store, Lineage& lineage, int64_t call) {
  if (store.is_stale()) return kNoOrigin;
  if (lineage.edits == store.edits()) return lineage.origin;
  // The call counts too. Otherwise a rank that went back to earlier weights would pass for one that trained on from
  // them.
  lineage.origin = mix(mix(mix(lineage.origin) + store.seed()) + store.step_count()) + call;
  for (const Change& change : changes_to_compare(store, lineage.edits))
    lineage.origin = mix(lineage.origin) + digest_of_change(store, change);
  // So that it is never kNoOrigin.
  lineage.origin |= 1;
  lineage.edits = store.edits();
  return lineage.origin;
}

void write_snapshot(Store::Updater& store, const Lineage& lineage, Message& message) {
  const std::vector<VariableInfo> variables = store.initialise_all();
  int64_t bytes = sizeof(SnapshotHeader);
  for (const VariableInfo& variable : variables) bytes += round_up(variable.bytes(), Message::kAlignment);
  message.reserve(std::ssize(message.bytes()) + bytes);
  message.put(SnapshotHeader{digest_of_layout(variables), lineage.origin, store.seed(), store.step_count()});
  for (const VariableInfo& variable : variables) {
    auto out = message.add<std::byte>(variable.bytes()).begin();
    store.read(variable.id, [&](std::span<const std::byte> chunk) { out = std::ranges::copy(chunk, out).out; });
  }
}

void load_snapshot(Reader snapshot, Store::Updater& store, Lineage& lineage) {
  const std::vector<VariableInfo> variables = store.initialise_all();
  const auto header = snapshot.get<SnapshotHeader>();
  if (header.layout != digest_of_layout(variables))
    throw Error("rank 0 has other variables than this one; compare their graphs");
  snapshot.require(is_possible_count(header.step_count), "it has an impossible step count");
  std::vector<std::span<const std::byte>> values(variables.size());
  std::ranges::transform(variables, values.begin(), [&](const VariableInfo& variable) {
    if (!variable.is_counter) return snapshot.take<std::byte>(variable.bytes());
    const std::span<const int64_t> counts = snapshot.take<int64_t>(element_count(variable.shape));
    snapshot.require(std::ranges::all_of(counts, is_possible_count), "it has an impossible count of updates");
    return std::as_bytes(counts);
  });
  snapshot.finish();
  Store::Writer writer(store);
  for (size_t i = 0; i < variables.size(); ++i) writer.copy_in(variables[i].id, source_of(values[i]));
  writer.set_seed(header.seed);
  writer.set_step_count(header.step_count);
  writer.set_stale(false);
  lineage = {lineage.replica, header.origin, store.edits()};
}

}  // namespace lacuna::detail

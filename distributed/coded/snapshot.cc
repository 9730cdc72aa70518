#include "distributed/coded/snapshot.h"

#include <lacuna/graph/error.h>

#include <algorithm>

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
  /// All zero if the snapshot holds every variable in full.
  EditDigests edits;
};

/// What a snapshot holds of one variable.
struct SnapshotPart {
  /// Empty in a whole snapshot.
  std::span<const int64_t> rows{};
  std::span<const std::byte> values{};
};

/// The keys of a keyed table, which come before its rows.
struct KeysPart {
  int64_t idle_steps = 0;
  std::span<const KeyRecord> rows{};
  std::span<const KeyRecord> waiting{};
};

bool has_keys(const VariableInfo& variable) { return variable.is_keyed() && variable.role != Role::OPTIMIZER_STATE; }

void put_keyed(const Store::Reader& store, const VariableInfo& variable, Message& message) {
  const KeyedRows& table = store.keys(variable.id);
  const std::vector<KeyRecord> records = table.rows();
  if (has_keys(variable)) {
    message.put(table.idle_steps());
    message.put_list<KeyRecord>(records);
    message.put_list<KeyRecord>(table.waiting());
  }
  std::vector<int64_t> keys(records.size());
  std::ranges::transform(records, keys.begin(), &KeyRecord::key);
  message.put_list<int64_t>(keys);
  store.read_rows(variable.id, keys, message.add<std::byte>(std::ssize(keys) * variable.row_bytes()));
}

SnapshotPart take_keyed(Reader& snapshot, const VariableInfo& variable, KeysPart& keys) {
  if (has_keys(variable))
    keys = {snapshot.get<int64_t>(), snapshot.take_list<KeyRecord>(), snapshot.take_list<KeyRecord>()};
  const std::span<const int64_t> rows = snapshot.take_list<int64_t>();
  return {rows, snapshot.take<std::byte>(std::ssize(rows) * variable.row_bytes())};
}

void replace_keys(const KeysPart& keys, KeyedRows& table) {
  table.clear();
  table.set_idle_steps(keys.idle_steps);
  for (const std::span<const KeyRecord> records : {keys.rows, keys.waiting}) {
    for (const KeyRecord& record : records) table.put(record);
  }
}

void put_whole(const Store::Reader& store, const VariableInfo& variable, Message& message) {
  auto out = message.add<std::byte>(variable.bytes()).begin();
  store.read(variable.id, [&](std::span<const std::byte> chunk) { out = std::ranges::copy(chunk, out).out; });
}

SnapshotPart take_whole(Reader& snapshot, const VariableInfo& variable) {
  if (!variable.is_counter) return {.values = snapshot.take<std::byte>(variable.bytes())};
  const std::span<const int64_t> counts = snapshot.take<int64_t>(element_count(variable.shape));
  snapshot.require(std::ranges::all_of(counts, is_possible_count), "it has an impossible count of updates");
  return {.values = std::as_bytes(counts)};
}

void put_edited_rows(const Store::Reader& store, const VariableInfo& variable, const RecentEdits& edits,
                     Message& message) {
  std::span<const int64_t> rows;
  for (const Change& change : edits.changes) {
    if (change.variable.id == variable.id) rows = *change.rows;
  }
  message.put(std::ssize(rows));
  message.put_all(rows);
  store.read_rows(variable.id, rows, message.add<std::byte>(std::ssize(rows) * variable.row_bytes()));
}

SnapshotPart take_edited_rows(Reader& snapshot, const VariableInfo& variable) {
  const std::span<const int64_t> rows = snapshot.take<int64_t>(snapshot.get<int64_t>());
  const auto is_editable = [&](int64_t row) { return row >= 0 && row < variable.rows() && !variable.is_counter; };
  snapshot.require(std::ranges::all_of(rows, is_editable), "it has a row that cannot have been written");
  return {rows, snapshot.take<std::byte>(std::ssize(rows) * variable.row_bytes())};
}

}  // namespace

RecentEdits recent_edits(const Store::Reader& store, const Lineage& lineage) {
  if (store.is_stale() || !lineage.edits) return {};
  // The lowest bit of each digest is set, because 0 has a meaning of its own.
  RecentEdits edits{{.before = mix(mix(mix(lineage.origin) + store.seed()) + store.step_count()) | 1}};
  if (lineage.edits != store.edits()) edits.changes = store.changes_since(*lineage.edits);
  for (const Change& change : edits.changes) {
    if (!change.rows) return {};
    const uint64_t with_name = digest(change.variable.name, edits.digests.rows);
    edits.digests.rows = digest(std::as_bytes(std::span(*change.rows)), with_name) | 1;
  }
  return edits;
}

uint64_t origin_of(Store::Updater& store, Lineage& lineage, int64_t call) {
  if (store.is_stale()) return kNoOrigin;
  if (lineage.edits == store.edits()) return lineage.origin;
  // The call counts too. Otherwise a rank that went back to earlier weights would pass for one that trained on from
  // them.
  lineage.origin = mix(mix(mix(lineage.origin) + store.seed()) + store.step_count()) + call;
  for (const Change& change : changes_to_compare(store, lineage.edits))
    lineage.origin =
        mix(lineage.origin) + (has_keys(change.variable)
                                   ? digest_of_keyed(store, store.with_states(change.variable, store.initialise_all()))
                                   : digest_of_change(store, change));
  // So that it is never kNoOrigin.
  lineage.origin |= 1;
  lineage.edits = store.edits();
  return lineage.origin;
}

void write_snapshot(Store::Updater& store, const Lineage& lineage, Message& message, const RecentEdits* only) {
  const std::vector<VariableInfo> variables = store.initialise_all();
  message.put(SnapshotHeader{digest_of_layout(variables), lineage.origin, store.seed(), store.step_count(),
                             only != nullptr ? only->digests : EditDigests{}});
  if (only != nullptr) {
    for (const VariableInfo& variable : variables) put_edited_rows(store, variable, *only, message);
    return;
  }
  int64_t bytes = std::ssize(message.bytes());
  for (const VariableInfo& variable : variables) bytes += round_up(variable.bytes(), Message::kAlignment);
  message.reserve(bytes);
  for (const VariableInfo& variable : variables)
    (variable.is_keyed() ? put_keyed : put_whole)(store, variable, message);
}

void load_snapshot(Reader snapshot, Store::Updater& store, Lineage& lineage, const EditDigests& own) {
  const std::vector<VariableInfo> variables = store.initialise_all();
  const auto header = snapshot.get<SnapshotHeader>();
  if (header.layout != digest_of_layout(variables))
    throw Error("rank 0 has other variables than this one; compare their graphs");
  snapshot.require(is_possible_count(header.step_count), "it has an impossible step count");
  const bool is_whole = header.edits.before == 0;
  snapshot.require(is_whole || edited_rows_suffice(header.edits, own),
                   "it has only some rows, and this rank needs all");
  std::vector<SnapshotPart> parts;
  std::vector<KeysPart> keys(variables.size());
  for (const VariableInfo& variable : variables) {
    parts.push_back(!is_whole             ? take_edited_rows(snapshot, variable)
                    : variable.is_keyed() ? take_keyed(snapshot, variable, keys[parts.size()])
                                          : take_whole(snapshot, variable));
  }
  snapshot.finish();
  Store::Writer writer(store);
  for (size_t i = 0; i < variables.size(); ++i) {
    if (is_whole && has_keys(variables[i])) replace_keys(keys[i], store.keys(variables[i].id));
    if (is_whole && !variables[i].is_keyed()) {
      writer.copy_in(variables[i].id, source_of(parts[i].values));
    } else {
      writer.copy_in_rows(variables[i].id, parts[i].rows, parts[i].values);
    }
  }
  writer.set_seed(header.seed);
  writer.set_step_count(header.step_count);
  writer.set_stale(false);
  lineage = {lineage.replica, header.origin, store.edits()};
}

}  // namespace lacuna::detail

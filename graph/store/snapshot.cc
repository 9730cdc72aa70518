#include "graph/store/snapshot.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "graph/system/fork.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kPieceBytes = 1 << 18;

SlotSet changed_slots(const ChangedRows& changed, const VariableInfo& table) {
  const int64_t slots = table.held_rows();
  SlotSet listed = changed.slots_below(slots);
  if (slots > 0 && table.shard.row_at(slots - 1) >= table.rows()) listed.erase(slots - 1);
  return listed;
}

}  // namespace

Snapshot::Snapshot(Store::Updater& store, Rows which)
    : rows(which), seed(store.seed()), step_count(store.step_count()), updater_(&store), store_(store.owner_) {
  store.require_current();
  variables_ = store.initialise_all();
  for (const VariableInfo& variable : variables_) places_[variable.id].memory = store_.values_.at(variable.id).memory;
  for (const VariableInfo& variable : variables_) {
    if (variable.is_table && variable.role != Role::OPTIMIZER_STATE) add_table(store.with_states(variable, variables_));
  }
}

void Snapshot::add_table(const std::vector<VariableInfo>& group) {
  const Store::Values& values = store_.values_.at(group[0].id);
  const std::shared_ptr<Table>& table = tables_.emplace_back(std::make_shared<Table>(Table{group[0].id}));
  std::vector<RowMemory> members;
  for (const VariableInfo& variable : group) {
    Place& place = places_.at(variable.id);
    place.table = table;
    place.member = members.size();
    members.push_back(place.memory);
    table_bytes_ += values.slots_in_use() * variable.stored_row_bytes();
  }
  if (values.keys != nullptr) table->keys = values.keys->keys_now(rows == Rows::CHANGED, step_count);
  SlotSet slots = table->keys             ? table->keys->slots
                  : rows == Rows::CHANGED ? changed_slots(*values.changed, group[0])
                                          : SlotSet::below(group[0].held_rows());
  table->rows = std::make_shared<KeptRows>(std::move(members), std::move(slots), store_.copy_room_);
}

int64_t Snapshot::bytes(Store::Updater& store, Rows rows, bool only_sharded) {
  int64_t total = 0;
  for (const VariableInfo& variable : store.initialise_all()) {
    if (only_sharded && !variable.shard.is_part()) continue;
    const Store::Values& values = store.owner_.values_.at(variable.id);
    const bool is_delta = rows == Rows::CHANGED && variable.is_table;
    const bool is_named = (is_delta || variable.is_keyed()) && variable.role != Role::OPTIMIZER_STATE;
    const int64_t count = is_delta ? values.changed->count_below(values.slots_in_use()) : values.slots_in_use();
    total += count * (variable.stored_row_bytes() + (!is_named ? 0 : variable.is_keyed() ? 16 : 8));
  }
  return total;
}

void Snapshot::detach() {
  for (const VariableInfo& variable : variables_) {
    if (variable.is_table) continue;
    RowMemory& memory = places_.at(variable.id).memory;
    const auto copy = std::make_shared<Buffer>(variable.bytes(), "the parameters of a save");
    if (variable.bytes() > 0) std::memcpy(copy->data(), memory.row(0), variable.bytes());
    memory = {.fixed = {copy, copy->data()}};
  }
  store_.copy_room_.enter();
  for (const std::shared_ptr<Table>& table : tables_) {
    const Store::Values& values = store_.values_.at(table->id);
    values.changed->keep_for(table->rows);
    if (table->keys) values.keys->keep_for(table->keys);
  }
  updater_ = nullptr;
}

Snapshot::~Snapshot() {
  if (updater_ != nullptr) return;
  // The rows go first, since a step that waits for room holds the Writer.
  for (const std::shared_ptr<Table>& table : tables_) table->rows->release();
  for (const std::shared_ptr<Table>& table : tables_) {
    if (!table->keys) continue;
    const NoFork no_fork;
    const Store::Reader lock(store_);
    table->keys->abandon();
  }
  store_.copy_room_.leave();
}

void Snapshot::collect_keys() {
  constexpr int64_t kLeastRoom = 32 << 20;
  for (const std::shared_ptr<Table>& table : tables_) {
    if (!table->keys) continue;
    for (bool has_more = true; has_more;) {
      const NoFork no_fork;
      const Store::Reader lock(store_);
      has_more = table->keys->collect();
    }
    table->lists = table->keys->take_lists();
    if (updater_ != nullptr) sort_by_key(*table);
  }
  // Until now, a step that waited would have kept the Reader out for ever.
  if (updater_ == nullptr) store_.copy_room_.set_limit(std::max(kLeastRoom, table_bytes_ / 6));
}

void Snapshot::sort_by_key(Table& table) {
  struct Row {
    int64_t key;
    int64_t last_step;
    uint32_t slot;
  };
  const KeyLists& lists = table.lists;
  std::vector<Row> all;
  all.reserve(lists.keys.size());
  table.keys->slots.for_each(0, table.keys->slots.end(), [&](int64_t slot) {
    all.push_back({lists.keys[all.size()], lists.last_steps[all.size()], static_cast<uint32_t>(slot)});
  });
  std::ranges::sort(all, {}, &Row::key);
  table.order.resize(all.size());
  std::ranges::transform(all, table.order.begin(), &Row::slot);
  std::ranges::transform(all, lists.keys.begin(), &Row::key);
  std::ranges::transform(all, lists.last_steps.begin(), &Row::last_step);
}

int64_t Snapshot::listed_rows(const VariableInfo& table) const {
  return places_.at(table.id).table->rows->slots().count();
}

void Snapshot::read(const VariableInfo& variable, const ChunkSink& sink) const {
  const auto& [table, member, memory] = places_.at(variable.id);
  if (!table) return sink(std::span(memory.row(0), variable.bytes()));
  if (table->order.empty()) return table->rows->read(member, sink);
  const int64_t size = variable.row_bytes(), at_once = ceil_div(kPieceBytes, size);
  std::vector<std::byte> piece;
  for (int64_t first = 0; first < std::ssize(table->order); first += at_once) {
    const int64_t count = std::min(at_once, std::ssize(table->order) - first);
    piece.resize(count * size);
    for (int64_t i = 0; i < count; ++i) memory.read_row(table->order[first + i], &piece[i * size]);
    sink(piece);
  }
}

void Snapshot::read_names(const VariableInfo& table, const ChunkSink& sink) const {
  if (table.is_keyed()) return sink(std::as_bytes(keys(table).keys));
  constexpr int64_t kAtOnce = kPieceBytes / sizeof(int64_t);
  const SlotSet& slots = places_.at(table.id).table->rows->slots();
  std::vector<int64_t> numbers;
  for (int64_t first = 0; first < slots.end(); first += kAtOnce) {
    numbers.clear();
    slots.for_each(first, first + kAtOnce, [&](int64_t slot) { numbers.push_back(table.shard.row_at(slot)); });
    sink(std::as_bytes(std::span(numbers)));
  }
}

}  // namespace lacuna::detail

// The functions of a Runtime that copy weights in and out.
#include <fmt/format.h>
#include <lacuna/graph/runtime/runtime.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "graph/runtime/state.h"
#include "graph/store/sharded_rows.h"
#include "graph/system/digest.h"

namespace lacuna {
namespace detail {
namespace {

/// Gives the variable its first values if it has none, and returns its node.
NodeId ready_node(State& state, const Value& variable) {
  const NodeId id = state.node_of(variable);
  if (!Store::Reader(state.store).has_values(id)) Store::Updater(state.store).initialise({&id, 1});
  return id;
}

std::span<std::byte> bytes_of(Tensor<float>& tensor) { return std::as_writable_bytes(std::span(tensor.values)); }

Tensor<float> room_for_rows(const Table& table, int64_t rows) {
  return {{rows, table.row_width()}, std::vector<float>(rows * table.row_width())};
}

Tensor<float> read_held(const Store::Reader& store, NodeId id, const Value& variable) {
  store.require_current();
  Tensor<float> copy{.shape = as_variable(variable)->shape};
  copy.values.reserve(element_count(copy.shape));
  store.read(id, [&](std::span<const std::byte> chunk) {
    const std::span floats(reinterpret_cast<const float*>(chunk.data()), chunk.size() / sizeof(float));
    copy.values.insert(copy.values.end(), floats.begin(), floats.end());
  });
  return copy;
}

Tensor<float> read_held_rows(const Store::Reader& store, NodeId id, const Table& table, std::span<const int64_t> rows) {
  store.require_current();
  Tensor<float> copy = room_for_rows(table, std::ssize(rows));
  store.read_rows(id, rows, bytes_of(copy));
  return copy;
}

void require_size(const Value& variable, std::span<const float> given, int64_t wanted) {
  if (std::ssize(given) != wanted)
    throw Error(fmt::format("{} values were given for \"{}\", not {}", given.size(), variable.name(), wanted));
}

/// Each owner takes its rows from its own arguments, so the ranks' arguments must be the same.
void require_same_write(const Ranks& owners, const Value& table, std::span<const int64_t> rows,
                        std::span<const float> values) {
  owners.require_same("write_rows " + table.name(), digest(std::as_bytes(values), digest(std::as_bytes(rows))),
                      fmt::format("writes other rows or values to \"{}\" than rank 0; with sharded tables, every rank "
                                  "passes the same arguments to write_rows",
                                  table.name()));
}

void write_variable(State& state, const Value& variable, std::span<const float> values) {
  const NodeId id = state.node_of(variable);
  Store::Updater store(state.store);
  if (state.owners() != nullptr && variable.is<Table>()) require_same_write(*state.owners(), variable, {}, values);
  require_size(variable, values, element_count(as_variable(variable)->shape));
  store.require_restored(id);
  const VariableInfo info = store.place(id);
  const std::span<const std::byte> bytes = std::as_bytes(values);
  require_encodable(info.precision, info.row_bytes() / int64_t{sizeof(float)}, bytes, info.name, std::identity());
  store.load({.fills = {info.shard.is_part() ? own_rows_of(info, bytes) : Fill{id, source_of(bytes)}}});
}

std::vector<int64_t> read_keys(State& state, const Table& table) {
  const NodeId id = ready_node(state, table);
  const Ranks* const owners = state.owners();
  Store::Updater store(state.store);
  std::vector<int64_t> own;
  for (const KeyRecord& record : store.keys(id).rows()) own.push_back(record.key);
  if (!store.place(id).shard.is_part()) return own;
  std::vector<int64_t> all = owners->joined<int64_t>("keys of " + table.name(), own);
  std::ranges::sort(all);
  return all;
}

int64_t count_keys(State& state, const Table& table) {
  const NodeId id = ready_node(state, table);
  const Ranks* const owners = state.owners();
  Store::Updater store(state.store);
  int64_t count = store.keys(id).size();
  if (store.place(id).shard.is_part()) owners->add_up<int64_t>("rows of " + table.name(), {&count, 1});
  return count;
}

Tensor<float> read_all_rows(State& state, const Table& table) {
  const NodeId id = ready_node(state, table);
  const Ranks* const owners = state.owners();
  if (owners == nullptr) return read_held(Store::Reader(state.store), id, table);
  Store::Updater store(state.store);
  const VariableInfo info = store.place(id);
  owners->agree("read all of " + info.name, [] {});
  if (!info.shard.is_part()) return read_held(store, id, table);
  Tensor<float> copy = room_for_rows(table, info.rows());
  const int64_t at_once = ceil_div(4 << 20, info.row_bytes());
  for (int64_t first = 0; first < info.rows(); first += at_once) {
    std::vector<int64_t> rows(std::min(at_once, info.rows() - first));
    std::iota(rows.begin(), rows.end(), first);
    read_from_owners(*owners, store, info, rows, bytes_of(copy).subspan(first * info.row_bytes()));
  }
  return copy;
}

Tensor<float> read_some_rows(State& state, const Table& table, std::span<const int64_t> rows) {
  const NodeId id = ready_node(state, table);
  const Ranks* const owners = state.owners();
  if (owners == nullptr) return read_held_rows(Store::Reader(state.store), id, table, rows);
  Store::Updater store(state.store);
  const VariableInfo info = store.place(id);
  owners->agree("read_rows " + info.name, [&] { info.require_rows(rows); });
  if (!info.shard.is_part()) return read_held_rows(store, id, table, rows);
  Tensor<float> copy = room_for_rows(table, std::ssize(rows));
  read_from_owners(*owners, store, info, rows, bytes_of(copy));
  return copy;
}

uint64_t key_of(const State& state, std::string_view function, const Value& variable) {
  return key_with<char>(state.node_of(variable), function);
}

}  // namespace
}  // namespace detail

Tensor<float> Runtime::read(const Parameter& parameter) const {
  return kept_call(state_->replica, detail::KeptCall::Kind::LOCAL, detail::key_of(*state_, "read", parameter), [&] {
    const detail::NodeId id = detail::ready_node(*state_, parameter);
    return detail::read_held(detail::Store::Reader(state_->store), id, parameter);
  });
}

void Runtime::write(const Parameter& parameter, std::span<const float> values) {
  detail::write_variable(*state_, parameter, values);
}

std::vector<char> detail::have_rows(const Runtime& runtime, const Table& table, std::span<const int64_t> keys) {
  State& state = state_of(runtime);
  return state.reading(key_with(key_of(state, "have_rows", table), keys), [&] {
    const NodeId id = ready_node(state, table);
    const Ranks* const owners = state.owners();
    std::vector<int64_t> slots(keys.size());
    const Store::Reader store(state.store);
    store.keys(id).resolve(keys, std::nullopt, false, slots.data());
    std::vector<char> have(keys.size());
    std::ranges::transform(slots, have.begin(), [](int64_t slot) { return slot != KeyedRows::kNoRow; });
    if (store.shard(id).is_part()) owners->add_up<char>("keys of " + table.name(), have);
    return have;
  });
}

std::vector<int64_t> Runtime::keys(const Table& table) const {
  if (!table.is_keyed()) throw Error(fmt::format("table \"{}\" is not keyed", table.name()));
  return state_->reading(detail::key_of(*state_, "keys", table), [&] { return detail::read_keys(*state_, table); });
}

int64_t Runtime::row_count(const Table& table) const {
  if (!table.is_keyed()) return table.rows();
  return state_->reading(detail::key_of(*state_, "row_count", table),
                         [&] { return detail::count_keys(*state_, table); });
}

Tensor<float> Runtime::read_rows(const Table& table) const {
  if (table.is_keyed()) return read_rows(table, keys(table));
  return state_->reading(detail::key_of(*state_, "read", table), [&] { return detail::read_all_rows(*state_, table); });
}

Tensor<float> Runtime::read_rows(const Table& table, const std::vector<int64_t>& rows) const {
  const uint64_t key =
      state_->replica ? detail::key_with<int64_t>(detail::key_of(*state_, "read_rows", table), rows) : 0;
  return state_->reading(key, [&] { return detail::read_some_rows(*state_, table, rows); });
}

void Runtime::write_rows(const Table& table, std::span<const float> values) {
  if (table.is_keyed()) throw Error(fmt::format("table \"{}\" is keyed, so write_rows needs the keys", table.name()));
  detail::write_variable(*state_, table, values);
}

void Runtime::write_rows(const Table& table, const std::vector<int64_t>& rows, std::span<const float> values) {
  const detail::NodeId id = detail::ready_node(*state_, table);
  detail::Store::Updater store(state_->store);
  if (state_->owners() != nullptr) detail::require_same_write(*state_->owners(), table, rows, values);
  detail::require_size(table, values, std::ssize(rows) * table.row_width());
  const detail::VariableInfo info = store.place(id);
  info.require_rows(rows);
  detail::require_encodable(info.precision, table.row_width(), std::as_bytes(values), info.name,
                            [&](int64_t i) { return rows[i]; });
  detail::Store::Writer writer(store);
  if (info.shard.is_part()) return detail::edit_own_rows(writer, info, rows, std::as_bytes(values));
  writer.edit_rows(id, rows, std::as_bytes(values));
}

}  // namespace lacuna

#include "graph/store/store.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <thread>
#include <tuple>

#include "graph/dim_algebra.h"
#include "graph/system/buffer.h"
#include "graph/system/limits.h"

namespace lacuna::detail {
namespace {

/// Ranks send a variable chunk by chunk, so this size is the same for reading and for writing.
constexpr int64_t kChunkBytes = 16 << 20;

/// Calls `visit(offset, chunk)` on the chunks of some rows. A chunk of a table holds whole rows.
template <class Visit>
void for_each_chunk(const VariableInfo& info, const RowMemory& memory, RowInterval rows, const Visit& visit) {
  const int64_t end = (rows.first + rows.count) * info.row_bytes();
  const int64_t length = info.is_table ? round_up(kChunkBytes, info.row_bytes()) : kChunkBytes;
  std::vector<std::byte> spare;
  for (int64_t offset = rows.first * info.row_bytes(); offset < end; offset += length)
    visit(offset, memory.borrow(offset, std::min(length, end - offset), spare));
}

void fill_chunks(const VariableInfo& info, const RowMemory& memory, RowInterval rows, const ChunkSource& source) {
  for_each_chunk(info, memory, rows, [&](int64_t offset, std::span<std::byte> chunk) {
    source(offset, chunk);
    memory.give_back(offset, chunk);
  });
}

std::vector<RowInterval> rows_of(const Fill& fill, const VariableInfo& info) {
  return fill.rows.value_or(std::vector<RowInterval>{{0, info.held_rows()}});
}

std::shared_ptr<std::byte> new_rows(int64_t bytes, std::string_view purpose) {
  const auto buffer = std::make_shared<Buffer>(bytes, purpose);
  return {buffer, buffer->data()};
}

void require_held(VariableInfo info, std::span<const int64_t> rows) {
  info.shape = info.held_shape();
  info.require_rows(rows);
}

}  // namespace

int64_t VariableInfo::row_bytes() const {
  return element_count(std::span(shape).subspan(shape.empty() ? 0 : 1)) * (is_counter ? 8 : 4);
}

std::vector<int64_t> VariableInfo::held_shape() const {
  std::vector<int64_t> held = shape;
  if (!held.empty()) held[0] = held_rows();
  return held;
}

void VariableInfo::require_rows(std::span<const int64_t> numbers) const {
  for (const int64_t row : is_keyed() ? std::span<const int64_t>() : numbers) {
    if (row < 0 || row >= rows())
      throw Error(fmt::format("row {} is outside table \"{}\" ({} rows)", row, name, rows()));
  }
}

ChunkSource source_of(std::span<const std::byte> values) {
  return [values](int64_t offset, std::span<std::byte> chunk) {
    std::ranges::copy(values.subspan(offset, chunk.size()), chunk.begin());
  };
}

std::unordered_map<const Variable*, Store::Listed>& Store::listed() {
  for (const Nodes& nodes = Access::nodes(graph_); nodes_listed_ < nodes.size(); ++nodes_listed_) {
    const Node& node = nodes[nodes_listed_];
    const auto* const variable = node.op_as<Variable>();
    if (variable == nullptr) continue;
    listed_[variable].id = nodes_listed_;
    if (variable->state_of != nullptr && node.type.kind == Kind::TABLE)
      listed_.at(variable->state_of).states.push_back(nodes_listed_);
  }
  return listed_;
}

VariableInfo Store::place(NodeId variable) {
  const Nodes& nodes = Access::nodes(graph_);
  const Node& node = nodes[variable];
  const Variable& op = *node.op_as<Variable>();
  VariableInfo info{variable, node.name, op.shape, op.role, node.type.kind == Kind::TABLE, node.type.kind == Kind::IDS};
  if (info.is_table) info.shard = shard_of(op);
  info.precision = op.precision;
  return info;
}

Shard Store::shard_of(const Variable& variable) {
  const Variable* const table = variable.state_of != nullptr ? variable.state_of : &variable;
  if (const auto placed = shards_.find(table); placed != shards_.end()) return placed->second;
  Shard shard = placer_ ? placer_(listed().at(table).id) : Shard{};
  shard.is_keyed = table->keys.has_value();
  return shards_[table] = shard;
}

std::vector<VariableInfo> Store::Updater::place_all() {
  const Nodes& nodes = Access::nodes(owner_.graph_);
  std::vector<VariableInfo> all;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].op_as<Variable>() != nullptr) all.push_back(place(id));
  }
  return all;
}

std::vector<VariableInfo> Store::Updater::with_states(const VariableInfo& table,
                                                      std::span<const VariableInfo> variables) const {
  std::vector<VariableInfo> group{table};
  for (const NodeId state : owner_.listed().at(Access::nodes(owner_.graph_)[table.id].op_as<Variable>()).states) {
    const auto found = std::ranges::lower_bound(variables, state, {}, &VariableInfo::id);
    if (found != variables.end() && found->id == state) group.push_back(*found);
  }
  return group;
}

KeyedRows& Store::keyed_rows(NodeId variable) {
  const Nodes& nodes = Access::nodes(graph_);
  const Variable& op = *nodes[variable].op_as<Variable>();
  KeyedRows*& keys = listed().at(op.state_of != nullptr ? op.state_of : &op).keys;
  if (keys != nullptr) return *keys;
  const std::string& name = nodes[variable].name;
  KeyedTable made{
      std::make_unique<KeyedRows>(op, name, changed_rows_[&op], KeyedRows::Home{values_lock_, moves_, processes_}),
      shard_of(op).is_part()};
  // Every rank must go through the tables in the same order, whichever it used first.
  const auto place =
      std::ranges::upper_bound(keyed_tables_, name, {}, [](const KeyedTable& table) { return table.rows->name(); });
  keys = keyed_tables_.insert(place, std::move(made))->rows.get();
  return *keys;
}

std::vector<int64_t> Store::slots_of(const Values& values, std::span<const int64_t> rows) {
  require_held(values.info, rows);
  std::vector<int64_t> slots(rows.begin(), rows.end());
  if (values.keys != nullptr) values.keys->resolve(rows, {}, false, slots.data());
  return slots;
}

void Store::require_room_for(std::span<const NodeId> variables) {
  // Less than this is not worth asking the kernel about.
  constexpr int64_t kLeastChecked = 1 << 20;
  const auto bytes = [this](NodeId variable) { return place(variable).stored_bytes(); };
  int64_t total = 0;
  for (const NodeId variable : variables) total += bytes(variable);
  if (total < kLeastChecked) return;
  const std::string largest = place(*std::ranges::max_element(variables, {}, bytes)).name;
  const size_t others = variables.size() - 1;
  require_room(total,
               others == 0 ? fmt::format("\"{}\"", largest)
                           : fmt::format("\"{}\" and {} more of the model's weights and state", largest, others),
               processes_);
}

Store::Values Store::values_in(NodeId variable, RowMemory memory) {
  const VariableInfo info = place(variable);
  memory.row_bytes = info.row_bytes();
  memory.precision = info.precision;
  Values values{info, std::move(memory), EditLog(info.stored_bytes())};
  const auto* const op = Access::nodes(graph_)[variable].op_as<Variable>();
  values.changed = &changed_rows_[info.is_table && op->state_of != nullptr ? op->state_of : op];
  return values;
}

std::map<NodeId, Store::Values> Store::allocate(std::span<const NodeId> variables) {
  require_room_for(variables);
  std::map<NodeId, Values> all;
  for (const std::vector<NodeId>& group : group_by_memory(Access::nodes(graph_), variables)) {
    const VariableInfo first = place(group.front());
    RowMemory memory;
    for (const NodeId id : group) memory.stride += place(id).stored_row_bytes();
    const std::string purpose = fmt::format("\"{}\"", first.name);
    KeyedRows* const keys = first.is_keyed() ? &keyed_rows(first.id) : nullptr;
    if (keys != nullptr) {
      memory.growing = std::make_shared<GrowingBuffer>(keys->capacity() * memory.stride, purpose);
    } else {
      memory.fixed = new_rows(first.held_rows() * memory.stride, purpose);
    }
    for (const NodeId id : group) {
      all.emplace(id, values_in(id, memory)).first->second.keys = keys;
      memory.start += place(id).stored_row_bytes();
    }
  }
  return all;
}

void Store::run_initializer(const Values& values, RowInterval rows) const {
  const VariableInfo& info = values.info;
  if (info.is_counter) {
    std::fill_n(values.memory.row(rows.first), rows.count * info.row_bytes(), std::byte{0});
    return;
  }
  constexpr int64_t kPiece = 1 << 19, kFloatBytes = sizeof(float);
  const int64_t width = info.row_bytes() / kFloatBytes;
  if (rows.count * width == 0) return;
  const InitialValues& initial = *Access::nodes(graph_)[info.id].op_as<Variable>()->initial;
  const RandomStream random(seed_, info.name);
  const auto fill = [&](int64_t first, std::span<float> piece) {
    if (!info.shard.is_part()) return initial.fill(random, info.shape, first, piece);
    // A row gets the values that it has in the whole table, so they do not depend on the number of ranks.
    for (int64_t at = 0; at < std::ssize(piece); at += width) {
      if (const int64_t row = info.shard.row_at((first + at) / width); row < info.rows()) {
        initial.fill(random, info.shape, row * width, piece.subspan(at, width));
      } else {
        std::ranges::fill(piece.subspan(at, width), 0.0F);
      }
    }
  };
  const int64_t length = info.is_table ? round_up(kPiece, width) : kPiece;
  threads_.for_each(ceil_div(rows.count * width, length), [&](int64_t index) {
    const int64_t first = rows.first * width + index * length;
    const int64_t count = std::min(length, rows.count * width - index * length);
    std::vector<std::byte> spare;
    const std::span<std::byte> piece = values.memory.borrow(first * kFloatBytes, count * kFloatBytes, spare);
    fill(first, std::span(reinterpret_cast<float*>(piece.data()), count));
    require_encodable(info.precision, width, piece, info.name,
                      [&](int64_t i) { return info.shard.row_at(first / width + i); });
    values.memory.give_back(first * kFloatBytes, piece);
  });
}

void Store::set_first_values(const Values& values, const Fill& fill) const {
  // The kernel takes about as long to zero new pages as the source takes to fill them, so another core does that.
  std::jthread pages;
  if (threads_.count() > 1 && values.info.bytes() > kChunkBytes && values.memory.is_plain())
    pages = std::jthread(touch_pages, std::span(values.memory.row(0), values.info.bytes()));
  if (fill.skips_rows) run_initializer(values, {0, values.info.held_rows()});
  int64_t next_row = 0;
  for (const RowInterval rows : rows_of(fill, values.info)) {
    run_initializer(values, {next_row, rows.first - next_row});
    fill_chunks(values.info, values.memory, rows, fill.source);
    next_row = rows.first + rows.count;
  }
  run_initializer(values, {next_row, values.info.held_rows() - next_row});
}

void Store::Reader::require_current() const {
  if (!is_stale()) return;
  throw Error(
      "this worker has skipped steps, so its weights are out of date; in a coded run, read, evaluate and save on rank "
      "0");
}

RowView Store::Reader::view(NodeId variable) const {
  const Values& values = store_.values_.at(variable);
  return values.memory.view(values.capacity());
}

int64_t* Store::Reader::counter(NodeId variable) const {
  return reinterpret_cast<int64_t*>(store_.values_.at(variable).memory.row(0));
}

void Store::Reader::read(NodeId variable, const ChunkSink& sink) const {
  const Values& values = store_.values_.at(variable);
  for_each_chunk(values.info, values.memory, {0, values.info.held_rows()},
                 [&](int64_t /*offset*/, std::span<const std::byte> chunk) { sink(chunk); });
}

void Store::Reader::read_rows(NodeId variable, std::span<const int64_t> rows, std::span<std::byte> out) const {
  const Values& values = store_.values_.at(variable);
  const std::vector<int64_t> slots = slots_of(values, rows);
  const int64_t size = values.info.row_bytes();
  for (int64_t i = 0; i < std::ssize(rows); ++i) values.memory.read_row(slots[i], out.data() + i * size);
}

std::vector<Change> Store::Reader::changes_since(int64_t edit) const {
  std::vector<Change> changes;
  for (const auto& [id, values] : store_.values_) {
    std::optional<std::vector<int64_t>> rows = values.edits.rows_since(edit);
    if (!rows || !rows->empty()) changes.push_back({values.info, std::move(rows)});
  }
  return changes;
}

void Store::Updater::set_save_point(std::optional<SavePoint> point) {
  if (point)
    std::tie(point->step_count, point->edits, point->variables) = std::tuple(step_count(), edits(), variable_count());
  const bool can_save_delta = point && !point->has_weights_only;
  owner_.save_point_ = std::move(point);
  for (const auto& [id, values] : owner_.values_) {
    if (!values.info.is_table || values.info.role == Role::OPTIMIZER_STATE) continue;
    can_save_delta ? values.changed->restart(values.capacity()) : values.changed->count_all();
    if (values.keys != nullptr) values.keys->restart_changes(step_count());
  }
}

void Store::Updater::require_restored(NodeId variable) const {
  const std::string& name = Access::nodes(owner_.graph_)[variable].name;
  if (has_values(variable) || !owner_.not_restored_.contains(name)) return;
  throw Error(
      fmt::format("\"{}\" was made after the checkpoint that holds it was loaded; load once the graph is whole, "
                  "optimizers included",
                  name));
}

void Store::Updater::initialise(std::span<const NodeId> variables) {
  for (const NodeId id : variables) require_restored(id);
  reserve(variables);
}

void Store::Updater::reserve(std::span<const NodeId> variables) {
  std::vector<NodeId> missing;
  std::ranges::copy_if(variables, std::back_inserter(missing), [this](NodeId id) { return !has_values(id); });
  for (auto& [id, values] : owner_.allocate(missing)) {
    owner_.run_initializer(values, {0, values.info.held_rows()});
    const Writer writer(*this);
    if (values.keys != nullptr)
      values.keys->add_memory(*Access::nodes(owner_.graph_)[id].op_as<Variable>(), values.memory);
    owner_.values_.emplace(id, std::move(values));
  }
}

std::vector<VariableInfo> Store::Updater::initialise_all() {
  std::vector<VariableInfo> all = place_all();
  std::vector<NodeId> ids(all.size());
  std::ranges::transform(all, ids.begin(), &VariableInfo::id);
  initialise(ids);
  return all;
}

void Store::Updater::load(const Load& load) {
  std::vector<NodeId> to_allocate;
  for (const Fill& fill : load.fills) {
    if (!has_values(fill.variable) && !fill.memory) to_allocate.push_back(fill.variable);
  }
  std::map<NodeId, Values> fresh = owner_.allocate(to_allocate);
  for (const Fill& fill : load.fills) {
    if (has_values(fill.variable)) continue;
    if (fill.memory) {
      fresh.emplace(
          fill.variable,
          owner_.values_in(fill.variable, {.fixed = fill.memory, .stride = place(fill.variable).stored_row_bytes()}));
    } else {
      owner_.set_first_values(fresh.at(fill.variable), fill);
    }
  }
  if (load.verify) load.verify();

  Writer writer(*this);
  ++owner_.edits_;
  for (const Fill& fill : load.fills) {
    const bool is_fresh = owner_.values_.insert(fresh.extract(fill.variable)).inserted;
    Values& values = owner_.values_.at(fill.variable);
    values.edits.add_whole(owner_.edits_);
    values.changed->add_all();
    if (is_fresh) continue;
    for (const RowInterval rows : rows_of(fill, values.info))
      fill_chunks(values.info, values.memory, rows, fill.source);
  }
  if (load.finish) load.finish(writer);
  owner_.seed_ = load.seed.value_or(seed());
  owner_.step_count_ = load.step_count.value_or(step_count());
}

KeyedRows& Store::Writer::edit_keys(NodeId table) {
  Values& values = store_.values_.at(table);
  values.edits.add_whole(++store_.edits_);
  // A replica that is out of date gives the keys other slots.
  values.changed->add_all_to_recent();
  return *values.keys;
}

void Store::Writer::edit_rows(NodeId variable, std::span<const int64_t> rows, std::span<const std::byte> values) {
  if (store_.values_.at(variable).keys != nullptr) {
    KeyedRows& keys = *store_.values_.at(variable).keys;
    keys.make_room(std::ssize(rows) - keys.count_present(rows));
    edit_keys(variable);
    for (const int64_t key : rows) keys.put({key, store_.step_count_ - keys.idle_steps()});
    return copy_in_rows(variable, rows, values);
  }
  copy_in_rows(variable, rows, values);
  store_.values_.at(variable).edits.add_rows(++store_.edits_, rows);
}

void Store::Writer::copy_in(NodeId variable, const ChunkSource& source) {
  const Values& values = store_.values_.at(variable);
  values.changed->add_all();
  fill_chunks(values.info, values.memory, {0, values.info.held_rows()}, source);
}

void Store::Writer::copy_in_rows(NodeId variable, std::span<const int64_t> rows, std::span<const std::byte> values) {
  const Values& stored = store_.values_.at(variable);
  const std::vector<int64_t> slots = slots_of(stored, rows);
  const int64_t size = stored.info.row_bytes();
  stored.changed->add(slots);
  for (int64_t i = 0; i < std::ssize(rows); ++i) stored.memory.write_row(slots[i], values.data() + i * size);
}

}  // namespace lacuna::detail

#include "graph/store/store.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <thread>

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
  for (const int64_t row : numbers) {
    if (row < 0 || row >= rows())
      throw Error(fmt::format("row {} is outside table \"{}\" ({} rows)", row, name, rows()));
  }
}

ChunkSource source_of(std::span<const std::byte> values) {
  return [values](int64_t offset, std::span<std::byte> chunk) {
    std::ranges::copy(values.subspan(offset, chunk.size()), chunk.begin());
  };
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
  NodeId id = 0;
  while (placer_ && Access::nodes(graph_)[id].op.get() != table) ++id;
  return shards_[table] = placer_ ? placer_(id) : Shard{};
}

std::vector<VariableInfo> Store::Updater::place_all() {
  const Nodes& nodes = Access::nodes(owner_.graph_);
  std::vector<VariableInfo> all;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].op_as<Variable>() != nullptr) all.push_back(place(id));
  }
  return all;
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

Store::Values Store::values_in(NodeId variable, std::shared_ptr<std::byte> first_row, int64_t stride) {
  const VariableInfo info = place(variable);
  return {info, {std::move(first_row), info.row_bytes(), stride, info.precision}, EditLog(info.stored_bytes())};
}

std::map<NodeId, Store::Values> Store::allocate(std::span<const NodeId> variables) {
  require_room_for(variables);
  std::map<NodeId, Values> all;
  for (const std::vector<NodeId>& group : group_by_memory(Access::nodes(graph_), variables)) {
    const VariableInfo first = place(group.front());
    int64_t stride = 0, offset = 0;
    for (const NodeId id : group) stride += place(id).stored_row_bytes();
    const auto buffer = std::make_shared<Buffer>(first.held_rows() * stride, fmt::format("\"{}\"", first.name));
    for (const NodeId id : group) {
      all.emplace(id, values_in(id, {buffer, buffer->data() + offset}, stride));
      offset += place(id).stored_row_bytes();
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
  return values.memory.view(values.info.held_rows());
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
  require_held(values.info, rows);
  const int64_t size = values.info.row_bytes();
  for (int64_t i = 0; i < std::ssize(rows); ++i) values.memory.read_row(rows[i], out.data() + i * size);
}

std::vector<Change> Store::Reader::changes_since(int64_t edit) const {
  std::vector<Change> changes;
  for (const auto& [id, values] : store_.values_) {
    std::optional<std::vector<int64_t>> rows = values.edits.rows_since(edit);
    if (!rows || !rows->empty()) changes.push_back({values.info, std::move(rows)});
  }
  return changes;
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
  std::vector<NodeId> missing;
  std::ranges::copy_if(variables, std::back_inserter(missing), [this](NodeId id) { return !has_values(id); });
  for (const NodeId id : missing) require_restored(id);
  for (auto& [id, values] : owner_.allocate(missing)) {
    owner_.run_initializer(values, {0, values.info.held_rows()});
    const Writer writer(*this);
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
      fresh.emplace(fill.variable,
                    owner_.values_in(fill.variable, fill.memory, place(fill.variable).stored_row_bytes()));
    } else {
      owner_.set_first_values(fresh.at(fill.variable), fill);
    }
  }
  if (load.verify) load.verify();

  const Writer writer(*this);
  ++owner_.edits_;
  for (const Fill& fill : load.fills) {
    const bool is_fresh = owner_.values_.insert(fresh.extract(fill.variable)).inserted;
    Values& values = owner_.values_.at(fill.variable);
    values.edits.add_whole(owner_.edits_);
    if (is_fresh) continue;
    for (const RowInterval rows : rows_of(fill, values.info))
      fill_chunks(values.info, values.memory, rows, fill.source);
  }
  owner_.seed_ = load.seed.value_or(seed());
  owner_.step_count_ = load.step_count.value_or(step_count());
}

void Store::Writer::edit_rows(NodeId variable, std::span<const int64_t> rows, std::span<const std::byte> values) {
  copy_in_rows(variable, rows, values);
  store_.values_.at(variable).edits.add_rows(++store_.edits_, rows);
}

void Store::Writer::copy_in(NodeId variable, const ChunkSource& source) {
  const Values& values = store_.values_.at(variable);
  fill_chunks(values.info, values.memory, {0, values.info.held_rows()}, source);
}

void Store::Writer::copy_in_rows(NodeId variable, std::span<const int64_t> rows, std::span<const std::byte> values) {
  const Values& stored = store_.values_.at(variable);
  require_held(stored.info, rows);
  const int64_t size = stored.info.row_bytes();
  for (int64_t i = 0; i < std::ssize(rows); ++i) stored.memory.write_row(rows[i], values.data() + i * size);
}

}  // namespace lacuna::detail

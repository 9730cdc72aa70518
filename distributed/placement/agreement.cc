#include "distributed/placement/agreement.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>

#include "distributed/collectives/collectives.h"
#include "graph/random.h"
#include "graph/runtime/feeds.h"

namespace lacuna::detail {
namespace {

struct Replica {
  uint64_t step;
  uint64_t variables;
  uint64_t seed;
  int64_t step_count;
};

void require_alike(const std::vector<Replica>& replicas) {
  for (size_t rank = 1; rank < replicas.size(); ++rank) {
    if (replicas[rank].step != replicas[0].step || replicas[rank].variables != replicas[0].variables) {
      throw Error(fmt::format(
          "rank {} has another graph, or other options, than rank 0; compare their to_text(step.graph())", rank));
    }
  }
}

template <class T>
uint64_t digest_of_values(std::span<const T> values, bool sampled) {
  if (!sampled) return digest(std::as_bytes(values));
  constexpr size_t kSampled = 64;
  uint64_t result = values.size();
  for (size_t i = 0; i < values.size(); i += values.size() / kSampled + 1) {
    result = digest(std::as_bytes(values.subspan(i, 1)), result);
  }
  return result;
}

std::vector<std::byte> changed_rows(const Store::Reader& store, const VariableInfo& variable,
                                    std::span<const int64_t> rows) {
  std::vector<std::byte> values(rows.size() * variable.row_bytes());
  store.read_rows(variable.id, rows, values);
  return values;
}

/// What any rank has changed. Every rank has the same `variables`.
std::vector<Change> changes_of_all(Link& link, const std::vector<VariableInfo>& variables,
                                   const std::vector<Change>& own) {
  constexpr int64_t kEveryRow = -1;
  Message& message = link.write();
  message.put(std::ssize(own));
  for (const Change& change : own) {
    const auto variable = std::ranges::lower_bound(variables, change.variable.id, {}, &VariableInfo::id);
    message.put(variable - variables.begin());
    message.put(change.rows ? std::ssize(*change.rows) : kEveryRow);
    if (change.rows) message.put_all<int64_t>(*change.rows);
  }
  link.allgather();

  std::map<int64_t, std::optional<std::set<int64_t>>> changed;
  for (Reader& other : link.read_all()) {
    for (auto left = other.get<int64_t>(); left > 0; --left) {
      const auto variable = other.get<int64_t>();
      other.require(variable >= 0 && variable < std::ssize(variables) && !variables[variable].shard.is_part(),
                    "it names no variable");
      std::optional<std::set<int64_t>>& rows = changed.try_emplace(variable, std::in_place).first->second;
      const auto count = other.get<int64_t>();
      if (count == kEveryRow) rows.reset();
      for (const int64_t row : other.take<int64_t>(count == kEveryRow ? 0 : count)) {
        if (rows) rows->insert(rows->end(), row);
      }
    }
    other.finish();
  }
  std::vector<Change> all;
  for (const auto& [variable, rows] : changed) {
    all.push_back({variables[variable]});
    if (rows) all.back().rows.emplace(rows->begin(), rows->end());
  }
  return all;
}

/// The changes whose values are not the same on every rank.
std::vector<Change> that_differ(Link& link, const Store::Reader& store, const std::vector<Change>& changes) {
  std::vector<uint64_t> digests(changes.size());
  std::ranges::transform(changes, digests.begin(), [&](const Change& one) { return digest_of_change(store, one); });
  link.write().put_all<uint64_t>(digests);
  link.allgather();
  std::vector<bool> differs(changes.size());
  for (Reader& message : link.read_all()) {
    for (size_t i = 0; i < changes.size(); ++i) differs[i] = message.get<uint64_t>() != digests[i] || differs[i];
    message.finish();
  }
  std::vector<Change> different;
  for (size_t i = 0; i < changes.size(); ++i) {
    if (differs[i]) different.push_back(changes[i]);
  }
  return different;
}

void take_from_rank_0(Link& link, const Store::Reader& store, Store::Writer& writer, const Change& change) {
  const NodeId variable = change.variable.id;
  if (change.rows) {
    std::vector<std::byte> values = changed_rows(store, change.variable, *change.rows);
    broadcast(link, values);
    writer.copy_in_rows(variable, *change.rows, values);
  } else if (link.rank() == 0) {
    // A broadcast does not write to rank 0's bytes.
    store.read(variable, [&](std::span<const std::byte> chunk) {
      broadcast(link, {const_cast<std::byte*>(chunk.data()), chunk.size()});
    });
  } else {
    writer.copy_in(variable, [&](int64_t /*offset*/, std::span<std::byte> chunk) { broadcast(link, chunk); });
  }
}

/// Calls `visit(variable, keys, rows)` on the rows of a keyed table and of its states, some at a time.
template <class Visit>
void for_each_piece(const Store::Reader& store, std::span<const VariableInfo> group, std::span<const KeyRecord> records,
                    const Visit& visit) {
  const size_t at_once = ceil_div(4 << 20, group[0].row_bytes());
  std::vector<int64_t> keys;
  for (size_t first = 0; first < records.size(); first += keys.size()) {
    keys.resize(std::min(at_once, records.size() - first));
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = records[first + i].key;
    for (const VariableInfo& variable : group) visit(variable.id, keys, changed_rows(store, variable, keys));
  }
}

/// Makes a keyed table and its optimizer state the same as rank 0's, unless they are already.
void agree_on_keys(Link& link, const Store::Reader& store, Store::Writer& writer, std::span<const VariableInfo> group) {
  KeyedRows& table = store.keys(group[0].id);
  table.set_idle_steps(all_gather(link, table.idle_steps()).front());
  const uint64_t own = digest_of_keyed(store, group);
  if (std::ranges::count(all_gather(link, own), own) == link.size()) return;

  std::array<std::vector<KeyRecord>, 2> records{table.rows(), table.waiting()};
  if (link.rank() != 0) table.clear();
  for (std::vector<KeyRecord>& list : records) {
    list.resize(all_gather(link, list.size()).front());
    broadcast(link, std::as_writable_bytes(std::span(list)));
    for (const KeyRecord& record : list) table.put(record);
  }
  for_each_piece(store, group, records[0], [&](NodeId variable, const auto& keys, std::vector<std::byte> rows) {
    broadcast(link, rows);
    writer.copy_in_rows(variable, keys, rows);
  });
}

}  // namespace

uint64_t digest_of_keyed(const Store::Reader& store, std::span<const VariableInfo> group) {
  const KeyedRows& table = store.keys(group[0].id);
  const std::vector<KeyRecord> records = table.rows(), waiting = table.waiting();
  uint64_t result =
      digest(std::as_bytes(std::span(records)), digest(std::as_bytes(std::span(waiting)), table.idle_steps()));
  for_each_piece(store, group, records,
                 [&](NodeId /*variable*/, const auto& /*keys*/, const auto& rows) { result = digest(rows, result); });
  return result;
}

uint64_t digest_of_step(const Program& program, const RuntimeOptions& options, uint64_t strategy) {
  return digest(to_text(program.graph) + (options.bfloat16_products ? "bfloat16" : ""), strategy);
}

// A shared feed counts in full, since a difference in it would make the replicas drift. Of the examples a sample will
// do: it catches ranks that shuffle differently without reading a batch that may be a thousand times this rank's
// share.
uint64_t digest_of_batch(std::span<const Feed> feeds) {
  uint64_t sum = 0;
  for (const Feed& feed : feeds) {
    const BagsView& data = FeedAccess::data(feed);
    const bool sampled = depends_on_batch(FeedAccess::handle(feed).shape());
    const std::array parts{digest_of_values(data.ids, sampled), digest_of_values(data.offsets, sampled),
                           digest_of_values(data.weights, sampled)};
    sum += digest(std::as_bytes(std::span(parts)), digest(FeedAccess::handle(feed).name()));
  }
  return sum;
}

LearningRates::LearningRates(const Program& program) {
  for (const NodeId write : program.writes)
    updates_.push_back(std::static_pointer_cast<const Builtin>(program.nodes()[write].op));
}

uint32_t LearningRates::digest_at(int64_t step) const {
  uint64_t rates = 0;
  for (const auto& update : updates_) rates = mix(rates + std::bit_cast<uint32_t>(update->rate_at(step)));
  return static_cast<uint32_t>(rates);
}

uint64_t digest_of_layout(const std::vector<VariableInfo>& variables) {
  uint64_t layout = 0;
  for (const VariableInfo& variable : variables) {
    layout = digest(variable.name, layout + variable.shard.ranks - 1) + static_cast<uint64_t>(variable.precision);
    layout = digest(std::as_bytes(std::span(variable.shape)), layout);
  }
  return layout;
}

std::vector<Change> changes_to_compare(Store::Updater& store, std::optional<int64_t> edit) {
  if (edit) return store.changes_since(*edit);
  std::vector<Change> all;
  for (VariableInfo& variable : store.initialise_all()) all.push_back({std::move(variable)});
  return all;
}

uint64_t digest_of_change(const Store::Reader& store, const Change& change) {
  uint64_t result = digest(change.variable.name);
  if (change.rows) {
    result = digest(std::as_bytes(std::span(*change.rows)), result);
    return digest(changed_rows(store, change.variable, *change.rows), result);
  }
  store.read(change.variable.id, [&](std::span<const std::byte> chunk) { result = digest(chunk, result); });
  return result;
}

void agree_on_replicas(GuardedLink& guarded, Store::Updater& store, uint64_t step, std::optional<int64_t> agreed_edit) {
  const std::vector<VariableInfo> variables = store.initialise_all();
  std::vector<Change> own = changes_to_compare(store, agreed_edit);
  std::erase_if(own, [](const Change& change) { return change.variable.shard.is_part(); });
  guarded.run({digest("replicas")}, [&](Link& link) {
    const std::vector<Replica> replicas =
        all_gather(link, Replica{step, digest_of_layout(variables), store.seed(), store.step_count()});
    require_alike(replicas);
    const std::vector<Change> changes = changes_of_all(link, variables, own);
    const std::vector<Change> different = that_differ(link, store, changes);
    Store::Writer writer(store);
    writer.set_seed(replicas[0].seed);
    writer.set_step_count(replicas[0].step_count);
    for (const Change& change : different) take_from_rank_0(link, store, writer, change);
    for (const Change& change : changes) {
      if (change.variable.is_keyed() && change.variable.role != Role::OPTIMIZER_STATE)
        agree_on_keys(link, store, writer, store.with_states(change.variable, variables));
    }
  });
}

}  // namespace lacuna::detail

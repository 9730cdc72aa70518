#include "models/serve/trained_rows.h"

#include <algorithm>
#include <memory>
#include <tuple>
#include <utility>

#include "graph/runtime/state.h"
#include "graph/sources.h"
#include "graph/system/fork.h"

namespace lacuna::models {

void find_untrained(const Model& model, const Runtime& runtime, const io::Schema& schema, io::ParsedBlock& block) {
  if ((!schema.is_keyed() && !schema.is_hashed()) || model.tables.empty()) return;
  // A row that is still zero has had no value. In a hashed table that starts otherwise, nothing shows that.
  if (schema.is_hashed() && (model.inputs[0].source > Model::Input::JOINT_BAGS ||
                             detail::as_variable(model.tables[0].table)->initial->description != "0"))
    return;
  // A model with joint feeds looks every value up in each of its tables.
  const std::span tables =
      std::span(model.tables).first(model.inputs[0].source <= Model::Input::JOINT_BAGS ? 1 : model.tables.size());
  const detail::State& state = detail::state_of(runtime);
  const auto has_keys = [&](std::span<const int64_t> keys, std::span<char> has_learnt) {
    std::ranges::fill(has_learnt, 0);
    for (const Model::ValueTable& one : tables) {
      if (state.replica != nullptr || state.owners() != nullptr) {
        std::ranges::transform(detail::have_rows(runtime, one.table, keys), has_learnt, has_learnt.begin(),
                               std::bit_or());
        continue;
      }
      // A request allocates nothing.
      thread_local std::vector<int64_t> slots;
      slots.resize(keys.size());
      const detail::Store::Reader store(state.store);
      store.keys(detail::Access::id(one.table)).resolve(keys, io::kUnseen, false, slots.data());
      for (size_t i = 0; i < keys.size(); ++i) has_learnt[i] |= slots[i] > detail::KeyedRows::kNoRow ? 1 : 0;
    }
  };
  const auto has_weights = [&](std::span<const int64_t> rows, std::span<char> has_learnt) {
    const detail::Store::Reader store(state.store);
    const detail::RowView weights = store.view(detail::Access::id(model.tables[0].table));
    for (size_t i = 0; i < rows.size(); ++i) {
      has_learnt[i] = 0;
      for (int64_t j = 0; rows[i] != io::kUnseen && j < weights.width && has_learnt[i] == 0; ++j)
        has_learnt[i] = weights.at(rows[i], j) != 0 ? 1 : 0;
    }
  };
  schema.is_keyed() ? block.find_untrained(schema, has_keys) : block.find_untrained(schema, has_weights);
}

SharedTally::SharedTally(const detail::SchemaData& schema)
    : singles_(schema.single_columns()), has_example_(schema.columns.size()), examples_(schema.columns.size()) {}

SharedTally::~SharedTally() {
  for (const std::atomic<Counts*>& part : parts_) delete part.load();
}

void SharedTally::add(const io::ParsedBlock& block) {
  std::atomic<Counts*>& part = parts_[detail::thread_slot()];
  if (Counts* none = nullptr; part.load() == nullptr) {
    auto made = std::make_unique<Counts>(examples_.size() + 1);
    if (part.compare_exchange_strong(none, made.get())) std::ignore = made.release();
  }
  Counts& counts = *part.load();
  // Every single-valued column has so many values at least.
  const int64_t rows = std::ranges::count(block.in_context, 1) > 0 ? 1 : block.size();
  counts.back().values += rows;
  for (size_t i = 0; i < examples_.size(); ++i) {
    const io::UnknownTally::Count& more = block.unknown[i];
    if (const int64_t values = more.values - (i < singles_ ? rows : 0); values > 0) counts[i].values += values;
    if (more.unknown > 0) counts[i].unknown += more.unknown;
    if (more.unreadable > 0) counts[i].unreadable += more.unreadable;
    if (more.example.empty() || has_example_[i]) continue;
    const detail::NoFork no_fork;
    const std::lock_guard lock(mutex_);
    examples_[i] = more.example;
    has_example_[i] = true;
  }
}

io::UnknownTally SharedTally::take() {
  const detail::NoFork no_fork;
  const std::lock_guard lock(mutex_);
  io::UnknownTally sum;
  sum.reset(examples_.size());
  int64_t rows = 0;
  for (const std::atomic<Counts*>& part : parts_) {
    if (Counts* const counts = part.load()) rows += counts->back().values.exchange(0);
  }
  for (size_t i = 0; i < examples_.size(); ++i) {
    for (const std::atomic<Counts*>& part : parts_) {
      Counts* const counts = part.load();
      if (counts == nullptr) continue;
      sum[i].values += (*counts)[i].values.exchange(0);
      sum[i].unknown += (*counts)[i].unknown.exchange(0);
      sum[i].unreadable += (*counts)[i].unreadable.exchange(0);
    }
    if (i < singles_) sum[i].values += rows;
    sum[i].example = std::exchange(examples_[i], {});
    has_example_[i] = false;
  }
  return sum;
}

}  // namespace lacuna::models

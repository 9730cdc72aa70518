#include "models/tabular/carry_over.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "graph/dim_algebra.h"
#include "io/checkpoint/stored_variables.h"
#include "models/network/amounts.h"
#include "models/tabular/label_shape.h"
#include "models/tabular/ready_made.h"

namespace lacuna::models {
namespace {

using detail::Store;

/// Calls `use` with the rows, or the keys, of a table, some at a time.
void for_some_rows(const Runtime& runtime, const Table& table,
                   const std::function<void(const std::vector<int64_t>&)>& use) {
  const std::vector<int64_t> keys = table.is_keyed() ? runtime.keys(table) : std::vector<int64_t>();
  const int64_t count = runtime.row_count(table), at_once = detail::ceil_div(1 << 20, table.row_width());
  for (int64_t first = 0; first < count; first += at_once) {
    std::vector<int64_t> rows(std::min(at_once, count - first));
    table.is_keyed() ? void(std::copy_n(keys.begin() + first, rows.size(), rows.begin()))
                     : std::iota(rows.begin(), rows.end(), first);
    use(rows);
  }
}

/// Like a Runtime's own readings, it works on a member of a group that has skipped steps.
template <class Read>
auto read_in_group(const Runtime& runtime, const Value& variable, const Read& read) {
  detail::State& state = detail::state_of(runtime);
  return state.reading(detail::key_with<char>(0, variable.name()), [&] {
    Store::Updater store(state.store);
    store.initialise(std::array{detail::Access::id(variable)});
    return read(store, detail::Access::id(variable));
  });
}

std::vector<std::byte> bytes_of(const Runtime& runtime, const Value& variable) {
  return read_in_group(runtime, variable, [](const Store::Reader& store, detail::NodeId id) {
    std::vector<std::byte> bytes;
    store.read(id, [&](std::span<const std::byte> chunk) { bytes.insert(bytes.end(), chunk.begin(), chunk.end()); });
    return bytes;
  });
}

/// Sets `to` from `from`, which may be the same variable. `change` gets some of the old rows, and the rows that take
/// their place. The keys of a keyed table keep their ages.
void transfer(const Runtime& source, const Value& from, Runtime& target, const Value& to,
              const std::function<void(std::span<const float>, std::span<float>)>& change) {
  Store& store = detail::state_of(target).store;
  if (!from.is<Table>()) {
    const std::vector<std::byte> old = bytes_of(source, from);
    std::vector<std::byte> now = bytes_of(target, to);
    // An optimizer's count of updates is no float.
    from.is<Ids>() ? void(now = old)
                   : change({reinterpret_cast<const float*>(old.data()), old.size() / sizeof(float)},
                            {reinterpret_cast<float*>(now.data()), now.size() / sizeof(float)});
    return Store::Updater(store).load({.fills = {{detail::Access::id(to), detail::source_of(now)}}});
  }
  const auto table = from.as<Table>();
  std::vector<detail::KeyRecord> records;
  if (table.is_keyed()) {
    records = read_in_group(source, from, [](const Store::Reader& reader, detail::NodeId id) {
      std::vector<detail::KeyRecord> all = reader.keys(id).rows();
      std::ranges::copy(reader.keys(id).waiting(), std::back_inserter(all));
      return all;
    });
  }
  for_some_rows(source, table, [&](const std::vector<int64_t>& rows) {
    std::vector<float> now = target.read_rows(to.as<Table>(), rows).values;
    change(source.read_rows(table, rows).values, now);
    target.write_rows(to.as<Table>(), rows, now);
  });
  if (!table.is_keyed()) return;
  Store::Updater updater(store);
  updater.initialise(std::array{detail::Access::id(to)});
  Store::Writer writer(updater);
  // This counts as one edit, however many keys this rank has.
  detail::KeyedRows& keys = writer.edit_keys(detail::Access::id(to));
  for (const detail::KeyRecord& record : records) keys.put(record);
}

/// A variable is multiplied by this power of the ratio of the scales. A ReLU passes a factor on unchanged.
double power_of(std::string_view variable) {
  for (const std::string_view linear : {"weights", "bias", "unknown/weights", "output/bias"}) {
    if (variable == linear) return 1;
  }
  if (variable == "unknown/evidence" || variable == floor_switch_name(0)) return 0;
  return variable.starts_with("hidden") && variable.ends_with("weights") ? 0 : 0.5;
}

}  // namespace

double scale_for(double deviation) { return std::pow(4, std::round(std::log2(deviation) / 2)); }

void rescale(Trainer& trainer, Recipe& recipe, double scale) {
  const double ratio = recipe.model.scale / scale;
  for (const Value& variable : trainer.model().graph.variables()) {
    const std::string_view name = variable.name();
    double factor = std::pow(ratio, power_of(name)), least = 0;
    if (detail::as_variable(variable)->role == detail::Role::OPTIMIZER_STATE) {
      // The name is VARIABLE/OPTIMIZER/STATE.
      const std::string_view state = name.substr(name.rfind('/') + 1);
      const double of_weights = std::pow(ratio, power_of(io::owner_of_state(name)));
      // If the errors have become small, the large ones of the past must not hold the steps back.
      const double of_gradients = std::min(ratio * ratio / of_weights, of_weights / ratio / ratio);
      const bool holds_squares = state == "accumulator" || state == "second_moment";
      factor = of_gradients * (holds_squares ? of_gradients : state == "linear" ? of_weights : 1);
      if (state == "accumulator") least = recipe.optimizer.initial_accumulator();
    }
    transfer(trainer.runtime(), variable, trainer.runtime(), variable,
             [&](std::span<const float> old, std::span<float> now) {
               std::ranges::transform(old, now.begin(), [&](float value) {
                 return static_cast<float>(least > 0 ? std::max(least, value * factor) : value * factor);
               });
             });
  }
  recipe.model.initial_bias *= ratio;
  trainer.set_scale(recipe.model.scale = scale);
}

void follow_sign(Trainer& trainer, int64_t label, std::span<const float> labels) {
  if (std::ranges::none_of(labels, [](float one) { return one < 0; })) return;
  if (label == 0) check_labels(labels, trainer.model().loss_type.value_or(Loss::SQUARED));
  const auto is_off = trainer.model().find<Parameter>(floor_switch_name(label));
  if (is_off && trainer.runtime().read(is_off).values[0] == 0) trainer.runtime().write(is_off, std::vector{1.0F});
}

void copy_into_more_classes(const Runtime& narrow, Trainer& wide) {
  constexpr float kBelowOtherLogits = 2;
  {
    Store::Updater store(detail::state_of(wide.runtime()).store);
    Store::Writer(store).set_step_count(narrow.step_count());
  }
  std::map<std::string, Value> old_variables;
  for (const Value& variable : detail::state_of(narrow).graph.variables()) old_variables[variable.name()] = variable;
  for (const Value& to : wide.model().graph.variables()) {
    const Value& from = old_variables.at(to.name());
    const auto width_of = [](const Value& variable) {
      const std::vector<int64_t>& shape = detail::as_variable(variable)->shape;
      return shape.empty() ? 1 : shape.back();
    };
    const size_t old_width = width_of(from), width = width_of(to);
    transfer(narrow, from, wide.runtime(), to, [&](std::span<const float> old, std::span<float> now) {
      if (to.name() == "bias" || (to.name() == "output/bias" && wide.spec().network))
        std::ranges::fill(now, std::ranges::min(old) - kBelowOtherLogits);
      for (size_t row = 0; row < old.size() / old_width; ++row)
        std::ranges::copy(old.subspan(row * old_width, old_width), now.subspan(row * width).begin());
    });
  }
}

void start_new_rows(Trainer& trainer, const io::Schema& saved, const io::Schema& grown) {
  const Model& model = trainer.model();
  if (grown.is_hashed()) return;
  const detail::SchemaData& old = *detail::DatasetAccess::data(saved);
  const detail::SchemaData& now = *detail::DatasetAccess::data(grown);
  const std::span<const int64_t> firsts = detail::DatasetAccess::first_rows(grown);
  const std::span<const int64_t> old_firsts = detail::DatasetAccess::first_rows(saved);
  const int64_t singles = now.single_columns(), columns = std::ssize(now.columns);
  std::vector<int64_t> values, slots;
  for (int64_t slot = 0; slot < now.ids_per_example(); ++slot) {
    const int64_t feature = slot < singles ? slot : slot - singles + columns;
    const int64_t first_new = firsts[feature] + old_firsts[feature + 1] - old_firsts[feature];
    for (int64_t row = first_new; row < firsts[feature + 1]; ++row) values.push_back(row);
    slots.resize(values.size(), slot);
  }
  Runtime& runtime = trainer.runtime();
  const ReadyMade parts(model, trainer.spec());
  for (const auto& [table, unknown] :
       {std::pair{parts.weights, parts.unknown_weights}, {parts.factors, parts.unknown_factors}}) {
    if (!unknown || values.empty()) continue;
    const std::vector<float> strangers = runtime.read(unknown).values;
    std::vector<float> rows = runtime.read_rows(table, values).values;
    const size_t width = table.row_width();
    for (size_t i = 0; i < rows.size(); ++i) rows[i] += strangers[slots[i / width] * width + i % width];
    runtime.write_rows(table, values, rows);
  }
  for (const auto& [table, feature] : model.tables) {
    std::vector<int64_t> pieces, wholes;
    if (feature) {
      pieces.resize(now.columns[*feature].size() - old.columns[*feature].size());
      std::iota(pieces.begin(), pieces.end(), old.columns[*feature].size() + 1);
      if (!pieces.empty())
        runtime.write_rows(table, pieces, runtime.read_rows(table, std::vector<int64_t>(pieces.size())).values);
      pieces.clear();
    }
    for (int64_t slot = 0; slot < singles; ++slot) {
      if (now.columns[slot].encoding != io::Encoding::BUCKETS || feature.value_or(slot) != slot) continue;
      for (const auto& [piece, whole] : now.columns[slot].buckets.parts_of(old.columns[slot].buckets)) {
        pieces.push_back((feature ? 1 : firsts[slot]) + piece);
        wholes.push_back((feature ? 1 : firsts[slot]) + whole);
      }
    }
    if (!pieces.empty()) runtime.write_rows(table, pieces, runtime.read_rows(table, wholes).values);
  }
}

void start_outer_buckets(Trainer& trainer, const io::Schema& schema, const io::Batch& batch) {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const Model& model = trainer.model();
  Runtime& runtime = trainer.runtime();
  const io::KeyLayout layout = data.key_layout();
  std::vector<int64_t> outer;
  for (int64_t slot = 0, width = data.ids_per_example(), singles = data.single_columns(); slot < singles; ++slot) {
    if (!data.columns[slot].buckets.range) continue;
    const int64_t first_outer = layout.key(slot, io::Buckets::kFirstOuter);
    for (size_t cell = slot; cell < batch.ids.size(); cell += width) {
      if (batch.ids[cell] >= first_outer && (outer.empty() || outer.back() != batch.ids[cell]))
        outer.push_back(batch.ids[cell]);
    }
  }
  if (outer.empty() || runtime.step_count() == 0) return;

  for (const Model::ValueTable& one : model.tables) {
    // For each new key, itself and then the buckets on its way back to the range.
    const std::vector<char> is_known = detail::have_rows(runtime, one.table, outer);
    std::map<int64_t, std::vector<int64_t>> ways;
    for (size_t i = 0; i < outer.size(); ++i) {
      if (is_known[i] != 0 || ways.contains(outer[i])) continue;
      const int64_t slot = outer[i] / layout.keys_per_feature();
      std::vector<int64_t>& way = ways[outer[i]];
      const int32_t inner = data.columns[slot].buckets.nearest_with_row(
          static_cast<int32_t>(outer[i] % layout.keys_per_feature()), [&](int32_t bucket) {
            way.push_back(layout.key(slot, bucket));
            return false;
          });
      way.push_back(layout.key(slot, inner));
    }
    std::map<int64_t, int64_t> sources;
    for (const auto& [key, way] : ways) {
      const std::vector<char> have = detail::have_rows(runtime, one.table, way);
      if (const auto first = std::ranges::find(have, 1); first != have.end()) sources[key] = way[first - have.begin()];
    }
    for (const auto& [key, source] : sources)
      runtime.write_rows(one.table, {key}, runtime.read_rows(one.table, {source}).values);
  }
}

}  // namespace lacuna::models

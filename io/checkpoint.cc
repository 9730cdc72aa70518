#include <lacuna/io/checkpoint.h>

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "graph/runtime/state.h"
#include "io/text.h"
#include "io/variables.h"

namespace lacuna::io {
namespace {

constexpr const char* kStepKey = "lacuna.step";
constexpr const char* kSeedKey = "lacuna.seed";

TensorType stored_type(const detail::Storage& storage) { return {storage.is_integer ? "I64" : "F32", storage.shape}; }

}  // namespace

void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras) {
  detail::State& state = detail::state_of(runtime);
  const std::lock_guard lock(state.mutex);
  state.require_current();
  for (const detail::Storage& storage : state.all_storage()) {
    extras.tensors[variable_tensor_name(storage.name)] = {stored_type(storage), storage.bytes};
  }
  extras.metadata[kStepKey] = std::to_string(state.step_count);
  extras.metadata[kSeedKey] = std::to_string(state.seed);
  write_archive(path, std::move(extras));
}

void load_variables(Runtime& runtime, const Archive& archive, const LoadOptions& options, const TableGrowth& growth) {
  detail::State& state = detail::state_of(runtime);
  const std::lock_guard lock(state.mutex);
  const int64_t step_count = options.weights_only ? state.step_count : archive.count_field(kStepKey);
  const std::optional<uint64_t> seed = options.weights_only ? state.seed : parse<uint64_t>(archive.field(kSeedKey));
  if (!seed) archive.refuse_unknown(kSeedKey);
  const auto wanted = [&](std::vector<detail::Storage> variables) {
    if (options.weights_only) std::erase_if(variables, std::mem_fn(&detail::Storage::is_optimizer_state));
    return variables;
  };
  const auto has_grown = [&](const detail::Storage& storage) {
    return growth.new_rows > growth.old_rows && storage.shape.size() == 2 && storage.shape[0] == growth.new_rows &&
           archive.type_of(variable_tensor_name(storage.name)) ==
               TensorType{"F32", {growth.old_rows, storage.shape[1]}};
  };
  std::set<std::string> stored = archive.tensor_names();
  for (const detail::Storage& storage : wanted(state.layout())) {
    const std::string name = variable_tensor_name(storage.name);
    if (storage.is_optimizer_state && !stored.contains(name)) {
      archive.fail("it has no optimizer state " + quote(name) +
                   "; to go on with another optimizer, load with {.weights_only = true}");
    }
    if (!has_grown(storage)) archive.expect(name, stored_type(storage));
  }
  state.not_restored.clear();
  for (const detail::Storage& storage : wanted(state.all_storage())) {
    const std::string name = variable_tensor_name(storage.name);
    if (!has_grown(storage)) {
      archive.read(name, storage.bytes);
      continue;
    }
    const int64_t row_bytes = storage.shape[1] * int64_t{sizeof(float)};
    for (const auto& [from, to, count] : growth.moves)
      archive.read(name, storage.bytes.subspan(to * row_bytes, count * row_bytes), from * row_bytes);
  }
  ++state.edits;
  state.seed = *seed;
  state.step_count = step_count;
  if (!options.weights_only) state.not_restored = std::move(stored);
}

void save_checkpoint(const Runtime& runtime, const std::string& path) { save_variables(runtime, path, {}); }

void load_checkpoint(Runtime& runtime, const std::string& path, LoadOptions options) {
  load_variables(runtime, Archive(path), options);
}

}  // namespace lacuna::io

#include <lacuna/io/checkpoint.h>

#include <mutex>
#include <utility>
#include <vector>

#include "graph/runtime/state.h"
#include "io/variables.h"

namespace lacuna::io {
namespace {

constexpr const char* kStepKey = "lacuna.step";

TensorType stored_type(const detail::Storage& storage) { return {storage.is_integer ? "I64" : "F32", storage.shape}; }

}  // namespace

void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras) {
  detail::State& state = detail::state_of(runtime);
  const std::lock_guard lock(state.mutex);
  for (const detail::Storage& storage : state.all_storage()) {
    extras.tensors[variable_tensor_name(storage.name)] = {stored_type(storage), storage.bytes};
  }
  extras.metadata[kStepKey] = std::to_string(state.step_count);
  write_archive(path, std::move(extras));
}

void load_variables(Runtime& runtime, const Archive& archive) {
  const int64_t step_count = archive.count_field(kStepKey);
  detail::State& state = detail::state_of(runtime);
  const std::lock_guard lock(state.mutex);
  const std::vector<detail::Storage> variables = state.all_storage();
  for (const detail::Storage& storage : variables)
    archive.expect(variable_tensor_name(storage.name), stored_type(storage));
  for (const detail::Storage& storage : variables) archive.read(variable_tensor_name(storage.name), storage.bytes);
  state.step_count = step_count;
}

void save_checkpoint(const Runtime& runtime, const std::string& path) { save_variables(runtime, path, {}); }

void load_checkpoint(Runtime& runtime, const std::string& path) { load_variables(runtime, Archive(path)); }

}  // namespace lacuna::io

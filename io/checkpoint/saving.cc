// From a Runtime's variables to a file.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <limits>
#include <utility>

#include "graph/runtime/state.h"
#include "io/checkpoint/user_data.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

/// A frozen variable may be a mask, so it may hold infinities.
void require_finite(const detail::Store::Reader& store, const detail::VariableInfo& variable, const std::string& path) {
  constexpr int32_t kInfinity = 0x7F800000;
  if (variable.is_counter) return;
  // As integers, magnitudes keep their order and NaN is above infinity, whatever flags this was compiled with.
  int32_t largest = 0;
  store.read(variable.id, [&](std::span<const std::byte> chunk) {
    int32_t in_chunk = 0;
    for (const float value : std::span(reinterpret_cast<const float*>(chunk.data()), chunk.size() / sizeof(float)))
      in_chunk = std::max(in_chunk, std::bit_cast<int32_t>(value) & std::numeric_limits<int32_t>::max());
    largest = std::max(largest, in_chunk);
  });
  if (largest < kInfinity || (largest == kInfinity && variable.role == detail::Role::FROZEN)) return;
  throw NonFiniteError(fmt::format("{}: {} holds {}, so nothing was saved", path, quote(variable.name),
                                   largest == kInfinity ? "an infinity" : "NaN"));
}

/// Holds the store's Updater, so training waits and evaluation goes on.
void write_variables(detail::Store& all, AtomicFile& file, SafetensorsContents contents, bool must_be_finite) {
  detail::Store::Updater store(all);
  store.require_current();
  for (const detail::VariableInfo& variable : store.initialise_all()) {
    if (must_be_finite) require_finite(store, variable, file.path());
    contents.tensors[variable_tensor_name(variable.name)] = {
        stored_type(variable), [&store, id = variable.id](const TensorBytes::Sink& sink) { store.read(id, sink); }};
  }
  contents.metadata[kStepKey] = std::to_string(store.step_count());
  contents.metadata[kSeedKey] = std::to_string(store.seed());
  write_archive(file, std::move(contents));
}

}  // namespace

void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras, NonFinite non_finite) {
  std::error_code unknown;
  const bool must_be_finite = non_finite == NonFinite::REFUSED || std::filesystem::is_regular_file(path, unknown);
  AtomicFile file(path);
  write_variables(detail::state_of(runtime).store, file, std::move(extras), must_be_finite);
  // No lock is held while the file goes to the disk.
  file.commit();
}

void save_checkpoint(const Runtime& runtime, const std::string& path) { save_variables(runtime, path, {}); }

void save_checkpoint(const Runtime& runtime, const std::string& path, const UserData& user_data) {
  SafetensorsContents extras;
  store_user_data(user_data, extras);
  save_variables(runtime, path, std::move(extras));
}

}  // namespace lacuna::io

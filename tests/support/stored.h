// Looking into a Runtime's store, and putting there what no public function would.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "graph/runtime/state.h"

namespace lacuna::test {

/// The bytes of the variables whose names start with `prefix`, one after another.
inline std::vector<std::byte> stored_bytes(const Runtime& runtime, const std::string& prefix = "") {
  std::vector<std::byte> bytes;
  detail::Store::Updater store(detail::state_of(runtime).store);
  for (const detail::VariableInfo& variable : store.initialise_all()) {
    if (!variable.name.starts_with(prefix)) continue;
    store.read(variable.id, [&](auto chunk) { bytes.insert(bytes.end(), chunk.begin(), chunk.end()); });
  }
  return bytes;
}

inline void set_counts(const Runtime& runtime, int64_t steps, int64_t updates) {
  detail::Store::Updater store(detail::state_of(runtime).store);
  const std::vector<detail::VariableInfo> variables = store.initialise_all();
  detail::Store::Writer writer(store);
  writer.set_step_count(steps);
  for (const detail::VariableInfo& variable : variables) {
    if (variable.is_counter) writer.copy_in(variable.id, detail::source_of(std::as_bytes(std::span(&updates, 1))));
  }
}

}  // namespace lacuna::test

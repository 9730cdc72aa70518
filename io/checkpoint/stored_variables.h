// What a file's tensors are to a graph: trained variables, frozen ones, or optimizer state.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>

#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// Optimizer state is named VARIABLE/OPTIMIZER/STATE. Returns the first part, or an empty text for a name of fewer
/// parts.
std::string_view owner_of_state(std::string_view name);

/// It borrows the archive.
struct StoredVariables {
  explicit StoredVariables(const Archive& of);

  bool is_state(const std::string& tensor) const { return names.contains(std::string(owner_of_state(tensor))); }
  /// Throws if any of these tensors, which a load would leave unused, is a trained variable.
  void refuse_trained(std::span<const std::string> unused) const;

  const Archive& archive;
  /// Those that only shard files have are among them.
  std::set<std::string> names;
};

}  // namespace lacuna::io

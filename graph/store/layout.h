// How variables lie in memory. A narrow table's rows lie beside their optimizer state, so that an update finds both
// with one cache miss, which the lookup has taken already.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "graph/node.h"

namespace lacuna::detail {

/// Divides variables into groups that share their memory. A group of several is a table and then its state.
std::vector<std::vector<NodeId>> group_by_memory(const Nodes& nodes, std::span<const NodeId> variables);

/// The memory of one variable. Offsets count the bytes of its plain form, which has no gaps.
struct RowMemory {
  bool has_gaps() const { return stride != row_bytes; }
  std::byte* row(int64_t index) const { return first_row.get() + index * stride; }

  /// Returns some bytes of the plain form: the memory itself or, if that has gaps, a copy in `spare`.
  std::span<std::byte> borrow(int64_t offset, int64_t length, std::vector<std::byte>& spare) const;
  /// Keeps the changes to bytes that `borrow` returned.
  void give_back(int64_t offset, std::span<const std::byte> bytes) const;

  std::shared_ptr<std::byte> first_row;
  int64_t row_bytes = 0;
  int64_t stride = 0;
};

}  // namespace lacuna::detail

// How variables lie in memory. A narrow table's rows lie beside their optimizer state, so that an update finds both
// with one cache miss, which the lookup has taken already.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "graph/node.h"
#include "graph/store/row_view.h"
#include "graph/system/buffer.h"

namespace lacuna::detail {

/// Divides variables into groups that share their memory. A group of several is a table and then its state.
///
/// A table is joined with its state if a row and its state take at most 128 bytes. It stays apart if `as_dense` has
/// been called on it, or if a row fills a cache line exactly and would come to straddle two. It also stays apart if it
/// gets its values before its state does, as when it is evaluated first.
std::vector<std::vector<NodeId>> group_by_memory(const Nodes& nodes, std::span<const NodeId> variables);

/// The memory of one variable. Offsets count the bytes of its plain form, which is float32 with no gaps.
struct RowMemory {
  bool is_plain() const { return stride == row_bytes && precision == Precision::FLOAT32; }
  int64_t width() const { return row_bytes / int64_t{sizeof(float)}; }
  /// The row as it is stored.
  std::byte* row(int64_t index) const { return (growing ? growing->data() : fixed.get()) + start + index * stride; }
  RowView view(int64_t rows) const { return {row(0), rows, width(), stride / element_bytes(precision), precision}; }

  // These two copy a row out of the memory, and into it, in the plain form.
  void read_row(int64_t index, std::byte* plain) const { decode_row(precision, width(), row(index), plain); }
  void write_row(int64_t index, const std::byte* plain) const { encode_row(precision, width(), plain, row(index)); }

  /// Returns some bytes of the plain form: the memory itself if that is plain, and otherwise a copy in `spare`. Unless
  /// the precision is float32, the bytes must be whole rows.
  std::span<std::byte> borrow(int64_t offset, int64_t length, std::vector<std::byte>& spare) const;
  /// Keeps the changes to bytes that `borrow` returned.
  void give_back(int64_t offset, std::span<const std::byte> bytes) const;

  /// Null for a keyed table, which has `growing` instead.
  std::shared_ptr<std::byte> fixed;
  /// In the plain form.
  int64_t row_bytes = 0;
  int64_t stride = 0;
  Precision precision = Precision::FLOAT32;
  std::shared_ptr<GrowingBuffer> growing{};
  /// Where the first row is in the memory, which a table may share with its state.
  int64_t start = 0;
};

}  // namespace lacuna::detail

// Tables in an ONNX graph, and reading rows by id.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "interop/onnx/onnx_graph.h"

namespace lacuna::interop {

/// Prepares ids for a Gather. The padding id becomes -1, and any other id outside [0, count) becomes count + 1. Gather
/// refuses that number, whereas it would take a negative id to count from the end.
Name checked_ids(OnnxGraph& onnx, const Name& ids, const Name& count, std::optional<int64_t> padding = {});

/// A table in its own precision. It has one more row, of zeros, which the padding id and unknown keys read.
class OnnxTable {
 public:
  /// The Runtime must last until the file is written.
  OnnxTable(OnnxGraph& onnx, const Runtime& runtime, const Table& table);

  /// The float32 row of each id.
  Name rows(const Name& ids, std::optional<int64_t> padding) const;
  /// Each id's row in `matrix`. It is -1 for the padding id and for a key that has no row.
  Name places(const Name& ids, std::optional<int64_t> padding) const;
  /// The reverse, in which -1 stays -1.
  Name ids_at(const Name& places) const;
  /// All the rows, as a float32 matrix.
  Name matrix() const;

 private:
  /// `pick` takes some rows of an initializer.
  Name decoded(const std::function<Name(const Name&)>& pick) const;

  OnnxGraph& onnx_;
  Table::Precision precision_;
  int64_t count_;
  /// Null unless the table is keyed.
  std::shared_ptr<const Integers> keys_;
  Name values_;
  /// For INT8, a column of each.
  Name scales_;
  Name offsets_;
};

}  // namespace lacuna::interop

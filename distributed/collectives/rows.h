// Sparse rows in messages, and summing them.
#pragma once

#include <lacuna/distributed/allreduce.h>
#include <lacuna/graph/tensor.h>

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "graph/system/message.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {

struct RowsView {
  static RowsView of(const SlicesTensor& slices) {
    return {slices.indices, slices.values.values.data(), slices.values.shape[1]};
  }

  std::span<const int64_t> ids{};
  const float* values = nullptr;
  int64_t width = 0;
};

/// How one table's rows are written: a count, then the ids, then the values. Each id takes the fewest bytes that can
/// hold the highest id.
struct RowFormat {
  /// The `id_limit` of keys, which may be any int64.
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

  int64_t id_bytes() const;
  int64_t value_bytes() const { return wire_format == distributed::WireFormat::FLOAT32 ? 4 : 2; }

  /// These write the rows to the message. The overload with `positions` writes only the rows at those positions.
  void write(const RowsView& rows, Message& message) const;
  void write(const RowsView& rows, std::span<const int64_t> positions, Message& message) const;

  /// Writes only the count and the ids.
  void write_ids(std::span<const int64_t> ids, Message& message) const;
  /// Reads the count and the ids, which are added to `ids`. Returns the count.
  int64_t read_ids(Reader& reader, std::vector<int64_t>& ids) const;

  /// Writes only the values, as one field of the message.
  void write_values(std::span<const float> values, Message& message) const;
  void write_values(const PickedRows& rows, Message& message) const;
  /// Reads as many values as `out` has.
  void read_values(Reader& reader, std::span<float> out) const;
  /// Reads the values of `count` rows. The result points into the message or, if the values had to be widened to
  /// float32, into `scratch`.
  std::span<const float> read_values(Reader& reader, int64_t count, std::vector<float>& scratch) const;

  int64_t width = 0;
  /// One more than the highest id of any rank.
  int64_t id_limit = 0;
  distributed::WireFormat wire_format = distributed::WireFormat::FLOAT32;
  /// True if a message may hold an id more than once.
  bool ids_repeat = false;
};

/// Numbers ids in the order they first appear. Its memory is kept from call to call.
class IdNumbering {
 public:
  void number(std::span<const int64_t> ids, std::vector<int64_t>& distinct);

  /// For each id that the last call of `number` was given, the id's position in `distinct`.
  std::vector<int64_t> numbers;

 private:
  std::vector<int32_t> buckets_;
};

/// Sums rows by id. Its memory is kept from call to call.
class RowMerger {
 public:
  /// Reads the next rows from each message, and sets `sum` to their sum. Rows and terms keep their order, so ranks that
  /// merge the same messages get the same bytes.
  void merge(const RowFormat& format, std::span<Reader> messages, SlicesTensor& sum);

  /// Like `merge`, for messages that have no id in common.
  void concatenate(const RowFormat& format, std::span<Reader> messages, SlicesTensor& all);

  /// Sums the rows that have the same id. The result is valid until the next call of `coalesce`.
  RowsView coalesce(const RowsView& rows);

  std::vector<float> scratch;

 private:
  /// Gives each of `ids` its row of `sum` in `targets_`, and makes room for those rows.
  void number(std::span<const int64_t> ids, int64_t width, SlicesTensor& sum);

  std::vector<int64_t> ids_;
  IdNumbering targets_;
  SlicesTensor coalesced_;
};

}  // namespace lacuna::detail

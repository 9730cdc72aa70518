// Sparse rows in messages, and summing them.
#pragma once

#include <lacuna/distributed/allreduce.h>
#include <lacuna/graph/tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "distributed/transport/message.h"

namespace lacuna::detail {

struct RowsView {
  static RowsView of(const SlicesTensor& slices) {
    return {slices.indices, slices.values.values.data(), slices.values.shape[1]};
  }

  std::span<const int64_t> ids{};
  const float* values = nullptr;
  int64_t width = 0;
};

/// How one table's rows are written: a count, then ids in as few bytes each as hold the highest, then values.
struct RowFormat {
  int64_t id_bytes() const;
  int64_t value_bytes() const { return wire_format == distributed::WireFormat::FLOAT32 ? 4 : 2; }

  /// With `positions`, only those of the rows.
  void write(const RowsView& rows, Message& message) const;
  void write(const RowsView& rows, std::span<const int64_t> positions, Message& message) const;

  /// The count and the ids alone.
  void write_ids(std::span<const int64_t> ids, Message& message) const;
  /// Reads the count and the ids, which are added to `ids`. Returns the count.
  int64_t read_ids(Reader& reader, std::vector<int64_t>& ids) const;

  /// Values alone, as a field.
  void write_values(std::span<const float> values, Message& message) const;
  /// The values of `count` rows: in the message itself or, if they had to be widened, in `scratch`.
  std::span<const float> read_values(Reader& reader, int64_t count, std::vector<float>& scratch) const;

  int64_t width = 0;
  /// One more than the highest id of any rank.
  int64_t id_limit = 0;
  distributed::WireFormat wire_format = distributed::WireFormat::FLOAT32;
};

/// Numbers ids in the order they first appear. Its memory is kept from call to call.
class IdNumbering {
 public:
  void number(std::span<const int64_t> ids, std::vector<int64_t>& distinct);

  /// For each id of the last call, its place in `distinct`.
  std::vector<int64_t> numbers;

 private:
  std::vector<int32_t> buckets_;
};

/// Sums rows by id. Its memory is kept from call to call.
class RowMerger {
 public:
  /// Sets `sum` to the sum of the next rows of each message. Rows and terms keep their order, so all who merge the
  /// same messages get the same bytes.
  void merge(const RowFormat& format, std::span<Reader> messages, SlicesTensor& sum);

  /// The same for messages that have no id in common.
  void concatenate(const RowFormat& format, std::span<Reader> messages, SlicesTensor& all);

  /// The rows with each id once. They last until the next call of this.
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

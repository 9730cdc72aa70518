// Kernels on rows of floats, used by several ops. Each kernel runs on the calling thread.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/store/row_view.h"

namespace lacuna::detail {

/// The number of elements in one piece of a simple kernel's work. A piece takes several microseconds.
inline constexpr int64_t kGrain = 16384;

/// The number of rows in one piece of work.
constexpr int64_t row_grain(int64_t width) { return width >= kGrain ? 1 : kGrain / (width > 0 ? width : 1); }

/// The number of rows in one piece of work that picks rows from a table. Even a narrow row costs a cache miss, so each
/// row counts as one cache line wider than it is.
constexpr int64_t picked_grain(int64_t width) { return 2 * row_grain(width + 16); }

/// Whether each id is `padding` or from 0 to `limit` - 1.
bool ids_fit(std::span<const int64_t> ids, int64_t limit, std::optional<int64_t> padding);

/// Some rows of a matrix, or of a table in any precision, chosen by row number. Kernels only read them.
struct PickedRows {
  PickedRows(const RowView& source, std::span<const int64_t> numbers, const float* factors = nullptr,
             std::optional<int64_t> padding_id = {})
      : matrix(source), rows(numbers), scales(factors), padding(padding_id) {}
  /// Picks from a plain array whose rows are adjacent, such as a gradient or a message. Never use it for a table.
  PickedRows(const float* values, int64_t row_width, std::span<const int64_t> numbers, const float* factors = nullptr)
      : PickedRows(RowView{.data = const_cast<float*>(values), .width = row_width, .stride = row_width}, numbers,
                   factors) {}

  int64_t width() const { return matrix.width; }
  /// The picks [begin, end).
  PickedRows sub(int64_t begin, int64_t end) const {
    return {matrix, rows.subspan(begin, end - begin), scales != nullptr ? scales + begin : nullptr, padding};
  }

  /// Kernels do not read `matrix.rows`: the caller checks the row numbers.
  RowView matrix;
  std::span<const int64_t> rows;
  /// A factor for each of `rows`, or null if all the factors are 1.
  const float* scales;
  /// A row number that stands for zeros.
  std::optional<int64_t> padding;
};

/// Copies the picked rows, times their scales, to `out`, one after another.
void gather_rows(const PickedRows& picked, float* out);

/// Gathers a few of the picked rows at a time, into memory that stays in cache. Calls `body(the first's position,
/// them)`.
template <class Body>
void for_each_gathered(const PickedRows& picked, const Body& body) {
  const int64_t at_once = row_grain(2 * picked.width()), count = std::ssize(picked.rows);
  std::vector<float> values(std::min(at_once, count) * picked.width());
  for (int64_t first = 0; first < count; first += at_once) {
    const int64_t end = std::min(count, first + at_once);
    gather_rows(picked.sub(first, end), values.data());
    body(first, std::span<const float>(values).first((end - first) * picked.width()));
  }
}

/// Copies each row of `from` to that row of `to`. `to` must be float32.
void copy_rows(const RowView& from, const RowView& to);

/// Returns `rows` if they are float32, and otherwise a float32 copy of them in `spare`.
inline RowView as_float32(const RowView& rows, std::vector<float>& spare) {
  if (rows.precision == Precision::FLOAT32) return rows;
  spare.resize(rows.rows * rows.width);
  const RowView copy{spare.data(), rows.rows, rows.width, rows.width};
  copy_rows(rows, copy);
  return copy;
}

/// Sets row i of `out` to the sum of the picked rows [offsets[i], offsets[i + 1]).
void sum_bags(const PickedRows& picked, std::span<const int64_t> offsets, float* out);

/// Divides numbers below 2^31 by multiplying.
class Divider {
 public:
  explicit Divider(int64_t divisor = 1) : reciprocal_((uint64_t{1} << 63) / (divisor > 1 ? divisor : 1) + 1) {}
  int64_t operator()(uint64_t number) const {
    const uint64_t doubled = 2 * number;
    return static_cast<int64_t>(static_cast<__uint128_t>(reciprocal_) * doubled >> 64);
  }

 private:
  uint64_t reciprocal_;
};

struct ScaledRow {
  const float* row;
  float scale;
};

/// Describes a row for each position, without storing each row separately. There are fewer than 2^31 positions. They
/// come in runs of `run`, so position p is in run r = p / run. The row of position p starts at
///   values + r * run_step + (p - r * run) * step
/// and is multiplied by `scales[p / scale_run]`. For example, the gradient of a sum over 5 ids has `run` = 5 and `step`
/// = 0, so five positions read the same row.
struct SpreadRows {
  ScaledRow at(int64_t position) const {
    const int64_t r = runs != nullptr ? runs[position] : by_run(position);
    return {values + r * skip + position * step, scales != nullptr ? scales[by_scale_run(position)] : 1};
  }

  const float* values = nullptr;
  int64_t width = 0;
  int64_t run = 1;
  int64_t run_step = 0;
  int64_t step = 0;
  /// If set, position p is in run `runs[p]` instead of p / run. `step` must then be 0.
  const int32_t* runs = nullptr;
  /// Null if all the scales are 1.
  const float* scales = nullptr;
  Divider by_scale_run{};
  /// If the rows are those of one lookup among several, the number of positions that the earlier lookups have.
  int64_t positions_before = 0;

  Divider by_run{run};
  int64_t skip = run_step - run * step;
};

/// Groups of positions. Group i holds the entries of `positions` from index `ends[i - 1]` up to `ends[i]`. Group 0
/// starts at index `begin`. No group is empty.
struct PositionGroups {
  /// A flag that is set in the last position of each group.
  static constexpr uint32_t kLastOfGroup = 1U << 31;

  const uint32_t* positions = nullptr;
  int32_t begin = 0;
  const int32_t* ends = nullptr;
  int64_t count = 0;
};

/// Sets row i of `out` to the sum of group i's rows. Position p belongs to `lookups[lookup_of[p]]`. If there is one
/// lookup, `lookup_of` is not read.
void sum_groups(std::span<const SpreadRows> lookups, const int32_t* lookup_of, const PositionGroups& groups,
                float* out);

/// True if `row` belongs to `partition`. A parallel scatter divides the target rows into partitions, one for each task.
/// Eight neighbouring rows go to the same partition, so that two threads do not write to one cache line.
constexpr bool is_in_partition(int64_t row, int partition, int partitions) {
  return partitions == 1 || static_cast<uint32_t>(row >> 3) % partitions == static_cast<uint32_t>(partition);
}

/// Like `scatter_add_rows`, but reads SpreadRows and skips targets that are `padding`. It stops and returns false at a
/// target that is outside the matrix.
bool scatter_spread_rows(const SpreadRows& rows, std::span<const int64_t> targets, std::optional<int64_t> padding,
                         int partition, int partitions, int64_t matrix_rows, float* matrix);

/// Adds row i of `values` to row `targets[i]` of `matrix`, in order, for the targets that belong to `partition`. Calls
/// for different partitions may run in parallel.
void scatter_add_rows(const float* values, int64_t width, std::span<const int64_t> targets, int partition,
                      int partitions, float* matrix);

/// Like `scatter_add_rows` with one partition. The targets must be numbered in the order in which they first appear, as
/// in {0, 1, 0, 2}. The first term of each row is copied instead of added, so `matrix` need not be zeroed. `started` is
/// the number of rows that earlier calls have written. Returns the number of rows written so far.
int64_t accumulate_rows(const float* values, int64_t width, std::span<const int64_t> targets, int64_t started,
                        float* matrix);

// In these two, `out` may be the same array as an input.
void add_floats(const float* a, const float* b, int64_t count, float* out);
void scale_floats(const float* x, float factor, int64_t count, float* out);

/// Lists, in order, the positions of the elements that are above `threshold`, and returns how many there are. A
/// comparison with NaN counts as above. `positions` must be as long as `x`.
int64_t find_above(std::span<const float> x, float threshold, int32_t* positions);

/// The largest absolute value, or NaN if any element is NaN.
float largest_magnitude(const float* x, int64_t count);
double sum_of_squares(const float* x, int64_t count);

}  // namespace lacuna::detail

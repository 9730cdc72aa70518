// Kernels on rows of floats, shared by several ops. Each runs on the calling thread.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "graph/store/row_view.h"

namespace lacuna::detail {

/// The elements in one task's share of a simple kernel: several microseconds of work.
inline constexpr int64_t kGrain = 16384;

/// The rows in one task's share.
constexpr int64_t row_grain(int64_t width) { return width >= kGrain ? 1 : kGrain / (width > 0 ? width : 1); }

/// The rows that one task picks from a table. A narrow row costs a cache miss all the same.
constexpr int64_t picked_grain(int64_t width) { return 2 * row_grain(width + 16); }

/// Whether each id is `padding` or from 0 to `limit` - 1.
bool ids_fit(std::span<const int64_t> ids, int64_t limit, std::optional<int64_t> padding);

/// Some rows of a table or a matrix, chosen by row number. Kernels only read them.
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
  /// One for each of `rows`, or null for ones.
  const float* scales;
  /// A row number that stands for zeros.
  std::optional<int64_t> padding;
};

/// Copies the rows, one after another, to `out`, leaving `gap` floats after each `run` of them.
void gather_rows(const PickedRows& picked, float* out, int64_t run = 1, int64_t gap = 0);

/// Sets row i of `out` to the sum of the picked rows [offsets[i], offsets[i + 1]).
void sum_bags(const PickedRows& picked, std::span<const int64_t> offsets, float* out);

/// A row for each of fewer than 2^31 positions, which come in runs. That of position p, in run r, is at
/// `values + r * run_step + (p - r * run) * step`, times `scales[p / scale_run]`.
struct SpreadRows {
  const float* values = nullptr;
  int64_t width = 0;
  int64_t run = 1;
  int64_t run_step = 0;
  int64_t step = 0;
  /// If set, the run of each position, in place of p / run. `step` is then 0.
  const int32_t* runs = nullptr;
  /// Null for ones.
  const float* scales = nullptr;
  int64_t scale_run = 1;
};

/// Group i is `positions` from `ends[i - 1]`, or from `begin` for the first, to `ends[i]`. None is empty.
struct PositionGroups {
  /// Set in each group's last position.
  static constexpr uint32_t kLastOfGroup = 1U << 31;

  const uint32_t* positions = nullptr;
  int32_t begin = 0;
  const int32_t* ends = nullptr;
  int64_t count = 0;
};

/// Sets row i of `out` to the sum of group i's rows.
void sum_groups(const SpreadRows& rows, const PositionGroups& groups, float* out);

/// Neighbouring rows stay in one share, so that two threads do not write to one cache line.
constexpr bool falls_to_share(int64_t row, int share, int shares) {
  return shares == 1 || static_cast<uint32_t>(row >> 3) % shares == static_cast<uint32_t>(share);
}

/// As `scatter_add_rows`. It stops, and returns false, at a target that is neither `padding` nor a row of the matrix.
bool scatter_spread_rows(const SpreadRows& rows, std::span<const int64_t> targets, std::optional<int64_t> padding,
                         int share, int shares, int64_t matrix_rows, float* matrix);

/// Adds row i of `values` to row `targets[i]` of `matrix`, in order, for the targets that fall to `share` out of
/// `shares`. Different shares may run side by side.
void scatter_add_rows(const float* values, int64_t width, std::span<const int64_t> targets, int share, int shares,
                      float* matrix);

/// The same on one thread, for targets that are numbered as they first appear, of which `started` have appeared before:
/// a row's first term is copied, so `matrix` need not be zeroed. Returns how many have appeared now.
int64_t accumulate_rows(const float* values, int64_t width, std::span<const int64_t> targets, int64_t started,
                        float* matrix);

// `out` may be an input.
void add_floats(const float* a, const float* b, int64_t count, float* out);
void scale_floats(const float* x, float factor, int64_t count, float* out);

/// The largest absolute value, or NaN if there is one.
float largest_magnitude(const float* x, int64_t count);
double sum_of_squares(const float* x, int64_t count);

}  // namespace lacuna::detail

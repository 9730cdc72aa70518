// Kernels on rows of floats, shared by several ops. Each runs on the calling thread.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace lacuna::detail {

/// The elements in one task's share of a simple kernel: several microseconds of work.
inline constexpr int64_t kGrain = 16384;

/// The rows in one task's share.
constexpr int64_t row_grain(int64_t width) { return width >= kGrain ? 1 : kGrain / (width > 0 ? width : 1); }

/// Rows picked from a row-major matrix.
struct PickedRows {
  const float* matrix = nullptr;
  int64_t width = 0;
  std::span<const int64_t> rows{};
  /// One for each of `rows`, or null for ones.
  const float* scales = nullptr;
  /// A row number that stands for zeros.
  std::optional<int64_t> padding{};
};

/// Copies the rows, one after another, to `out`.
void gather_rows(const PickedRows& picked, float* out);

/// Sets `out` to the sum of rows [begin, end) of those picked, times `factor`.
void sum_rows(const PickedRows& picked, int64_t begin, int64_t end, float factor, float* out);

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

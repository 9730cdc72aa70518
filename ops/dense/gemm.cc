#include "ops/dense/gemm.h"

#include <algorithm>

#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "graph/system/float_mode.h"
#include "ops/simd/product.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kMostPartRows = 256;
constexpr int64_t kFewestPartRows = 48;
constexpr int64_t kMostPartColumns = 256;
constexpr int64_t kMultiplicationsInTask = 1 << 19;
/// A narrower product spends its time on reading the first operand, which rounding would not shorten.
constexpr int64_t kLeastRoundedColumns = 16;

/// A length, cut into about equal parts that each start on a multiple of `unit`.
struct Cut {
  int64_t start(int64_t part) const {
    return part == 0 ? 0 : part == parts ? length : ceil_div(length, unit) * part / parts * unit;
  }
  int64_t size(int64_t part) const { return start(part + 1) - start(part); }

  int64_t length;
  int64_t parts;
  int64_t unit;
};

/// Taller parts copy the second operand less often, but there must be enough parts for all the threads. The cut does
/// not change any bit of the result.
Cut cut_rows(int64_t rows, int64_t other_parts, int threads) {
  const int64_t parts_for_threads =
      std::min(rows / kFewestPartRows, ceil_div(threads == 1 ? 1 : 2 * threads, other_parts));
  return {rows, std::max(ceil_div(rows, kMostPartRows), parts_for_threads), kProductRowUnit};
}

/// The matrices of both operands in one product after another.
class BatchCursor {
 public:
  BatchCursor(const Gemm& gemm, int64_t batch) : a(gemm.a.matrix), b(gemm.b.matrix), gemm_(gemm) {
    for (size_t axis = gemm.batch_axes.size(); batch > 0; batch /= gemm.batch_axes[axis]) {
      --axis;
      move(axis, batch % gemm.batch_axes[axis]);
    }
  }

  /// There must be a next product.
  void advance() {
    size_t axis = gemm_.batch_axes.size() - 1;
    for (; position_[axis] + 1 == gemm_.batch_axes[axis]; --axis) move(axis, -position_[axis]);
    move(axis, 1);
  }

  MatrixView a;
  MatrixView b;

 private:
  void move(size_t axis, int64_t distance) {
    position_[axis] += distance;
    a.data += distance * gemm_.a.steps[axis];
    b.data += distance * gemm_.b.steps[axis];
  }

  const Gemm& gemm_;
  Steps position_{};
};

void activate(const UnaryFunction& activation, const Product& part) {
  const UnaryFunction::Map map = activation.kernel();
  if (part.columns == part.out_step) return map(part.out, part.rows * part.columns, part.out);
  for (int64_t row = 0; row < part.rows; ++row)
    map(part.out + row * part.out_step, part.columns, part.out + row * part.out_step);
}

}  // namespace

void run_gemm(const Kernel& kernel, const Gemm& gemm) {
  const int64_t batches = element_count(gemm.batch_axes);
  if (batches == 0 || gemm.rows == 0 || gemm.columns == 0) return;
  const Cut across{gemm.columns, ceil_div(gemm.columns, kMostPartColumns), kProductColumnUnit};
  const Cut down = cut_rows(gemm.rows, batches * across.parts, frame_of(kernel).threads());
  const int64_t parts = down.parts * across.parts;
  // A part costs about as much as a few thousand multiplications, however small it is.
  const int64_t grain = ceil_div(kMultiplicationsInTask, down.size(0) * across.size(0) * gemm.depth + 4096);
  const bool rounds =
      frame_of(kernel).environment->bfloat16_products && gemm.columns >= kLeastRoundedColumns && gemm.depth > 0;
  kernel.parallel_for(batches * parts, grain, [&](int64_t begin, int64_t end) {
    const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
    int64_t batch = begin / parts;
    BatchCursor cursor(gemm, batch);
    for (int64_t index = begin; index < end; ++index) {
      if (index == (batch + 1) * parts) {
        cursor.advance();
        ++batch;
      }
      const int64_t part = index - batch * parts;
      const int64_t row_part = part == 0 ? 0 : part / across.parts, column_part = part - row_part * across.parts;
      const int64_t row = down.start(row_part), column = across.start(column_part);
      const Product product{.rows = down.start(row_part + 1) - row,
                            .columns = across.start(column_part + 1) - column,
                            .depth = gemm.depth,
                            .a = cursor.a.from(row, 0),
                            .b = cursor.b.from(0, column),
                            .bias = gemm.bias != nullptr ? gemm.bias + column : nullptr,
                            .out = gemm.out + (batch * gemm.rows + row) * gemm.columns + column,
                            .out_step = gemm.columns};
      (rounds ? multiply_rounded_matrices : multiply_matrices)(product);
      if (gemm.activation != nullptr) activate(*gemm.activation, product);
    }
  });
}

}  // namespace lacuna::detail

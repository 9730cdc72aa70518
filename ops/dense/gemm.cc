#include "ops/dense/gemm.h"

#include <algorithm>

#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "graph/system/float_mode.h"
#include "ops/simd/onednn.h"
#include "ops/simd/product.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kMostPartColumns = 256;
constexpr int64_t kLeastOnednnLength = 512;
constexpr int64_t kMultiplicationsInTask = 1 << 18;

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

struct Cuts {
  Cut down;
  Cut across;
};

/// Larger parts copy the second operand less often, but there must be enough parts for all the threads. With Lacuna's
/// kernel, the cut does not change any bit of the result.
Cuts cut_for_threads(const Gemm& gemm, int64_t batches, int threads) {
  constexpr int64_t kMostRows = 256;
  const int64_t fewest_rows = gemm.depth < 4096 ? 48 : 24;
  const int64_t wanted = std::min(ceil_div(threads == 1 ? 1 : 2 * int64_t{threads}, batches),
                                  ceil_div(gemm.rows * gemm.columns * gemm.depth, kMultiplicationsInTask));
  Cut down{gemm.rows, ceil_div(gemm.rows, kMostRows), kProductRowUnit};
  Cut across{gemm.columns, ceil_div(gemm.columns, kMostPartColumns), kProductColumnUnit};
  if (down.parts * across.parts >= wanted) return {down, across};
  down.parts = std::max(down.parts, std::min(ceil_div(wanted, across.parts), gemm.rows / fewest_rows));
  // A part of only a few columns would be multiplied in another way.
  across.parts = std::max(across.parts, std::min(ceil_div(wanted, down.parts), gemm.columns / kProductColumnUnit));
  return {down, across};
}

/// With oneDNN's kernel, any cut may change the last bits. A part that has to round b for itself is taller.
Cuts cut_by_shape(const Gemm& gemm) {
  const int64_t most_rows = gemm.packed.data == nullptr ? 128 : 64;
  const int64_t most_columns = 4 * kMostPartColumns;
  return {{gemm.rows, ceil_div(gemm.rows, most_rows), 16},
          {gemm.columns, ceil_div(gemm.columns, most_columns), kProductColumnUnit}};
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
  const bool is_packed = gemm.packed.data != nullptr;
  const bool rounds =
      is_packed ? gemm.packed.is_rounded
                : gemm.may_round && pays_to_round(gemm.rows, gemm.columns, gemm.depth) && uses_bfloat16_products();
  const Frame& frame = frame_of(kernel);
  // In float32, oneDNN is quicker only with a packed b that is wide and deep. An evaluation does without that gain, so
  // that the size of a request does not change its predictions.
  const bool is_large =
      is_packed && std::min(gemm.columns, gemm.depth) >= kLeastOnednnLength && gemm.a.matrix.column_step == 1;
  const bool by_onednn = rounds || (is_large && frame.environment->training && uses_onednn());
  const Cuts cuts = by_onednn ? cut_by_shape(gemm) : cut_for_threads(gemm, batches, frame.threads_to_cut_for());
  const Cut &down = cuts.down, &across = cuts.across;
  const int64_t parts = down.parts * across.parts;
  // A part costs about as much as a few thousand multiplications, however small it is.
  const int64_t grain = ceil_div(kMultiplicationsInTask, down.size(0) * across.size(0) * gemm.depth + 4096);
  kernel.parallel_for(batches * parts, grain, [&](int64_t begin, int64_t end) {
    const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
    int64_t batch = begin / parts;
    BatchCursor cursor(gemm, batch);
    Product product{.rows = gemm.rows,
                    .columns = gemm.columns,
                    .depth = gemm.depth,
                    .scale = gemm.scale,
                    .addend_step = gemm.addend_is_row ? 0 : gemm.columns,
                    .out_step = gemm.columns};
    for (int64_t index = begin; index < end; ++index) {
      if (index == (batch + 1) * parts) {
        cursor.advance();
        ++batch;
      }
      int64_t row = 0, column = 0;
      if (parts > 1) {
        const int64_t part = index - batch * parts, row_part = part / across.parts, column_part = part % across.parts;
        row = down.start(row_part);
        column = across.start(column_part);
        product.rows = down.start(row_part + 1) - row;
        product.columns = across.start(column_part + 1) - column;
      }
      product.a = cursor.a.from(row, 0);
      product.b = cursor.b.from(0, column);
      if (is_packed) product.packed = gemm.packed.from(column, gemm.depth);
      if (gemm.addend != nullptr)
        product.addend = gemm.addend + (batch * gemm.rows + row) * product.addend_step + column;
      product.out = gemm.out + (batch * gemm.rows + row) * gemm.columns + column;
      by_onednn ? multiply_by_onednn(product, rounds) : multiply_matrices(product);
      if (gemm.activation != nullptr) activate(*gemm.activation, product);
    }
  });
}

}  // namespace lacuna::detail

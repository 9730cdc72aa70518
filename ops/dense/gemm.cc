#include "ops/dense/gemm.h"

#include <algorithm>

#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "graph/system/float_mode.h"
#include "ops/simd/product.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kMostTileRows = 256;
constexpr int64_t kFewestTileRows = 48;
constexpr int64_t kMostTileColumns = 256;
constexpr int64_t kMultiplicationsInTask = 1 << 19;

/// A length, cut into about equal tiles that each start on a multiple of `unit`.
struct Cut {
  int64_t start(int64_t tile) const { return std::min(length, ceil_div(length, unit) * tile / tiles * unit); }
  int64_t size(int64_t tile) const { return start(tile + 1) - start(tile); }

  int64_t length;
  int64_t tiles;
  int64_t unit;
};

/// Taller tiles copy the second operand less often, but there must be enough tiles for all the threads. The cut does
/// not change any bit of the result.
Cut cut_rows(int64_t rows, int64_t other_tiles, int threads) {
  const int64_t tiles_for_threads =
      std::min(rows / kFewestTileRows, ceil_div(threads == 1 ? 1 : 2 * threads, other_tiles));
  return {rows, std::max(ceil_div(rows, kMostTileRows), tiles_for_threads), kProductRowUnit};
}

MatrixView view_of(const Gemm::Operand& operand, int64_t batch, int64_t rows, int64_t columns) {
  const float* const data = operand.data + (operand.batched ? batch * rows * columns : 0);
  if (rows == 0 || columns == 0) return {data};
  // A single row or column is contiguous whichever way it is stored.
  if (rows == 1 || columns == 1) return {data, 1, 1};
  return operand.transposed ? MatrixView{data, 1, rows} : MatrixView{data, columns, 1};
}

void activate(const UnaryFunction& activation, const Product& tile) {
  const UnaryFunction::Map map = activation.kernel();
  if (tile.columns == tile.out_step) return map(tile.out, tile.rows * tile.columns, tile.out);
  for (int64_t row = 0; row < tile.rows; ++row)
    map(tile.out + row * tile.out_step, tile.columns, tile.out + row * tile.out_step);
}

}  // namespace

void run_gemm(const Kernel& kernel, const Gemm& gemm) {
  if (gemm.batches == 0 || gemm.rows == 0 || gemm.columns == 0) return;
  const Cut across{gemm.columns, ceil_div(gemm.columns, kMostTileColumns), kProductColumnUnit};
  const Cut down = cut_rows(gemm.rows, gemm.batches * across.tiles, frame_of(kernel).environment->threads);
  // A tile costs about as much as a few thousand multiplications, however small it is.
  const int64_t grain = ceil_div(kMultiplicationsInTask, down.size(0) * across.size(0) * gemm.depth + 4096);
  kernel.parallel_for(gemm.batches * down.tiles * across.tiles, grain, [&](int64_t begin, int64_t end) {
    const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t batch = index / across.tiles / down.tiles;
      const int64_t row_tile = index / across.tiles % down.tiles;
      const int64_t column_tile = index % across.tiles;
      const int64_t row = down.start(row_tile);
      const int64_t column = across.start(column_tile);
      const Product tile{.rows = down.size(row_tile),
                         .columns = across.size(column_tile),
                         .depth = gemm.depth,
                         .a = view_of(gemm.a, batch, gemm.rows, gemm.depth).from(row, 0),
                         .b = view_of(gemm.b, batch, gemm.depth, gemm.columns).from(0, column),
                         .bias = gemm.bias != nullptr ? gemm.bias + column : nullptr,
                         .out = gemm.out + (batch * gemm.rows + row) * gemm.columns + column,
                         .out_step = gemm.columns};
      multiply_matrices(tile);
      if (gemm.activation != nullptr) activate(*gemm.activation, tile);
    }
  });
}

}  // namespace lacuna::detail

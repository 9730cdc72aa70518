// It calls dnnl_sgemm and not the matmul primitive: that needs no object for each batch size, is the same call in
// oneDNN 2 and 3, and does not slow down tenfold when the output has one column, as every model's last layer does.
#include "ops/gemm.h"

#include <dnnl.h>
#include <omp.h>

#include <algorithm>
#include <string>

#include "graph/runtime/buffer.h"
#include "ops/simd/denormals.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kMostTileRows = 128;
constexpr int64_t kMostTileColumns = 256;
constexpr int64_t kMultiplicationsInTask = 1 << 19;

/// Packaged oneDNN runs on OpenMP, and would start threads of its own inside a TBB task. The setting belongs to the
/// calling thread, which may be the user's, so it is put back.
class WithoutOpenMp {
 public:
  WithoutOpenMp() { omp_set_num_threads(1); }
  WithoutOpenMp(const WithoutOpenMp&) = delete;
  WithoutOpenMp& operator=(const WithoutOpenMp&) = delete;
  ~WithoutOpenMp() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

/// Cuts `length` into about equal tiles that start on a cache line.
int64_t tile_length(int64_t length, int64_t most) { return round_up(ceil_div(length, ceil_div(length, most)), 16); }

struct Tile {
  int64_t batch;
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;
};

void run_tile(const Kernel& kernel, const Gemm& gemm, const Tile& tile) {
  float* out = gemm.out + (tile.batch * gemm.rows + tile.row) * gemm.columns + tile.column;
  const bool starts_filled = gemm.bias != nullptr || gemm.depth == 0;
  for (int64_t row = 0; starts_filled && row < tile.rows; ++row) {
    if (gemm.bias != nullptr) {
      std::copy_n(gemm.bias + tile.column, tile.columns, out + row * gemm.columns);
    } else {
      std::fill_n(out + row * gemm.columns, tile.columns, 0.0F);
    }
  }
  if (gemm.depth > 0) {
    const float* a = gemm.a.data + (gemm.a.batched ? tile.batch * gemm.rows * gemm.depth : 0) +
                     tile.row * (gemm.a.transposed ? 1 : gemm.depth);
    const float* b = gemm.b.data + (gemm.b.batched ? tile.batch * gemm.depth * gemm.columns : 0) +
                     tile.column * (gemm.b.transposed ? gemm.depth : 1);
    const dnnl_status_t status =
        dnnl_sgemm(gemm.a.transposed ? 'T' : 'N', gemm.b.transposed ? 'T' : 'N', tile.rows, tile.columns, gemm.depth, 1,
                   a, gemm.a.transposed ? gemm.rows : gemm.depth, b, gemm.b.transposed ? gemm.depth : gemm.columns,
                   starts_filled ? 1 : 0, out, gemm.columns);
    if (status != dnnl_success) kernel.fail("dnnl_sgemm failed with status " + std::to_string(status));
  }
  if (gemm.activation == nullptr) return;
  if (tile.columns == gemm.columns) return gemm.activation->kernel()(out, tile.rows * tile.columns, out);
  for (int64_t row = 0; row < tile.rows; ++row, out += gemm.columns) gemm.activation->kernel()(out, tile.columns, out);
}

}  // namespace

void run_gemm(const Kernel& kernel, const Gemm& gemm) {
  if (gemm.rows == 0 || gemm.columns == 0) return;
  const int64_t rows = std::min(gemm.rows, tile_length(gemm.rows, kMostTileRows));
  const int64_t columns = std::min(gemm.columns, tile_length(gemm.columns, kMostTileColumns));
  const int64_t down = ceil_div(gemm.rows, rows);
  const int64_t across = ceil_div(gemm.columns, columns);
  // A call costs about as much as a few thousand multiplications, however small its matrices.
  const int64_t grain = ceil_div(kMultiplicationsInTask, rows * columns * gemm.depth + 4096);
  kernel.parallel_for(gemm.batches * down * across, grain, [&](int64_t begin, int64_t end) {
    const WithoutOpenMp single_threaded;
    const WithoutDenormals flushing;
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index / across % down * rows;
      const int64_t column = index % across * columns;
      run_tile(kernel, gemm,
               {index / across / down, row, column, std::min(rows, gemm.rows - row),
                std::min(columns, gemm.columns - column)});
    }
  });
}

}  // namespace lacuna::detail

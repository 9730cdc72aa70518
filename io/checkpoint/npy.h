// A matrix of floats in NumPy's .npy format.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "io/file.h"

namespace lacuna::io {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

class NpyMatrix {
 public:
  /// The file must start with kNpyMagic. Throws unless it holds one matrix of float16, float32 or float64.
  explicit NpyMatrix(const std::string& path);

  int64_t rows() const { return rows_; }
  int64_t width() const { return width_; }
  /// Fills `out` with whole rows, from row `first` on.
  void read(int64_t first, std::span<float> out) const;

 private:
  /// Sets every `stride`th element of `out` to the file's elements from `first` on.
  void read_run(int64_t first, std::span<float> out, int64_t stride) const;

  InputFile file_;
  uint64_t start_ = 0;
  int64_t element_bytes_ = 0;
  bool is_by_column_ = false;
  int64_t rows_ = 0;
  int64_t width_ = 0;
};

}  // namespace lacuna::io

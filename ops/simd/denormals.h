#pragma once

#include <pmmintrin.h>

namespace lacuna::detail {

/// While it lives, this thread takes floats below 1.2e-38 for zero. The thread may be the user's, so its setting is put
/// back.
class WithoutDenormals {
 public:
  WithoutDenormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  WithoutDenormals(const WithoutDenormals&) = delete;
  WithoutDenormals& operator=(const WithoutDenormals&) = delete;
  ~WithoutDenormals() { _mm_setcsr(before_); }

 private:
  unsigned before_ = _mm_getcsr();
};

}  // namespace lacuna::detail

// The processor's settings for floating-point arithmetic, which each thread has for itself.
#pragma once

#include <xmmintrin.h>

namespace lacuna::detail {

/// Sets the calling thread's mode until the FloatMode is destroyed. A program may have set any mode, by hand or by
/// linking with -ffast-math. A result must not depend on the program's mode, or on which thread computes the result.
class [[nodiscard]] FloatMode {
 public:
  /// Values of the MXCSR register. Both round to nearest and trap on nothing.
  enum Mode : unsigned {
    STANDARD = 0x1F80,
    /// Floats below 1.2e-38 count as zero, both going in and coming out.
    WITHOUT_DENORMALS = STANDARD | 0x8040
  };

  explicit FloatMode(Mode mode = STANDARD) : is_changed_((before_ & ~_MM_EXCEPT_MASK) != mode) {
    if (is_changed_) _mm_setcsr(mode);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() {
    if (is_changed_) _mm_setcsr(before_);
  }

 private:
  unsigned before_ = _mm_getcsr();
  bool is_changed_;
};

}  // namespace lacuna::detail

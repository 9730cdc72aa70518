// The product of operands that are rounded to bfloat16.
//
// Two numbers from different depths are packed into each 32-bit word. That halves the depth, and the float32 loops then
// run on the words. AVX512-BF16 adds both of a word's products in one instruction. Other processors take the words
// apart, and do the same arithmetic in the same order.
#include <vector>

#include "ops/simd/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/simd/rounded_product.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

using Words = hn::RebindToUnsigned<Full>;

struct PortablePairs {
  static HWY_INLINE Vector pack(Vector low, Vector high) {
    return hn::Or(upper(rounded(high)), hn::BitCast(Full(), hn::ShiftRight<16>(hn::BitCast(Words(), rounded(low)))));
  }
  static HWY_INLINE Vector add(Vector a, Vector b, Vector sums) {
    return hn::MulAdd(lower(a), lower(b), hn::MulAdd(upper(a), upper(b), sums));
  }

 private:
  /// Leaves the nearest bfloat16 in the upper half of each word. A tie goes to the even one.
  static HWY_INLINE Vector rounded(Vector x) {
    const auto bits = hn::BitCast(Words(), x);
    const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
    return hn::IfThenElse(hn::IsNaN(x), hn::Set(Full(), std::numeric_limits<float>::quiet_NaN()),
                          hn::BitCast(Full(), hn::Add(bits, hn::Add(is_odd, hn::Set(Words(), 0x7FFF)))));
  }
  static HWY_INLINE Vector upper(Vector words) {
    return hn::And(words, hn::BitCast(Full(), hn::Set(Words(), 0xFFFF0000)));
  }
  static HWY_INLINE Vector lower(Vector words) {
    return hn::BitCast(Full(), hn::ShiftLeft<16>(hn::BitCast(Words(), words)));
  }
};

#if HWY_TARGET <= HWY_AVX3
/// Highway 1.0 has no target with these instructions, so they are written as assembly.
struct NativePairs {
  static HWY_INLINE Vector pack(Vector low, Vector high) {
    __m512i halves;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(low.raw), "v"(high.raw));
    // Word i takes the 16-bit elements i and 16 + i.
    const auto lanes = hn::Iota(Words(), 0);
    const auto sources = hn::Or(lanes, hn::ShiftLeft<16>(hn::Add(lanes, hn::Set(Words(), kLanes))));
    return Vector{_mm512_castsi512_ps(_mm512_permutexvar_epi16(sources.raw, halves))};
  }
  static HWY_INLINE Vector add(Vector a, Vector b, Vector sums) {
    __m512 result = sums.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(a.raw), "v"(b.raw));
    return Vector{result};
  }
};
#endif

/// The most words along the depth that are packed at once. It is the same on every target, so their results are too.
constexpr int64_t kMostPairs = 128;
static_assert(kMostPairs <= kPanelDepth);

/// Packs `count` words. Only the first `high_count` have an upper number, and the others get zero.
template <class Pairs>
HWY_INLINE void pack_line(const float* low, const float* high, int64_t count, int64_t high_count, float* words) {
  int64_t i = 0;
  for (; i + kLanes <= high_count; i += kLanes)
    hn::StoreU(Pairs::pack(hn::LoadU(Full(), low + i), hn::LoadU(Full(), high + i)), Full(), words + i);
  for (; i < count; i += kLanes) {
    const Vector upper = i < high_count ? load_first(high + i, high_count - i) : hn::Zero(Full());
    hn::StoreU(Pairs::pack(load_first(low + i, count - i), upper), Full(), words + i);
  }
}

/// Packs a matrix [rows, depth] into one of half the depth, which is contiguous along the same axis. `gap` is the
/// number of words to leave free after each line.
template <class Pairs>
HWY_NOINLINE MatrixView pack_matrix(const MatrixView from, int64_t rows, int64_t depth, int64_t gap, float* words) {
  const int64_t half = ceil_div(depth, 2);
  if (from.column_step == 1) {
    const int64_t step = round_up(half, kLanes) + gap;
    for (int64_t i = 0; i < rows; ++i)
      pack_line<Pairs>(from.from(i, 0).data, from.from(i, half).data, half, depth - half, words + i * step);
    return {words, step, 1};
  }
  const int64_t step = round_up(rows, kLanes) + gap;
  for (int64_t k = 0; k < half; ++k) {
    const bool has_high = half + k < depth;
    pack_line<Pairs>(from.from(0, k).data, has_high ? from.from(0, half + k).data : nullptr, rows, has_high ? rows : 0,
                     words + k * step);
  }
  return {words, 1, step};
}

template <class Pairs>
void multiply_pairs(const Product& product) {
  // With the gap, the lines of a do not all fall into a few of the cache's sets.
  constexpr int64_t kGap = kFloatsInLine;
  thread_local std::vector<float> a_words;
  a_words.resize(std::max<size_t>(a_words.size(), (round_up(product.rows, kLanes) + kGap) * (kMostPairs + kGap)));
  HWY_ALIGN float b_words[kPanelWidth * kMostPairs];
  const int64_t at_once = round_up(ceil_div(product.depth, ceil_div(product.depth, 2 * kMostPairs)), 8);
  for (int64_t k = 0; k < product.depth; k += at_once) {
    const int64_t depth = std::min(at_once, product.depth - k);
    Product part = product;
    part.depth = ceil_div(depth, 2);
    part.a = pack_matrix<Pairs>(product.a.from(0, k), product.rows, depth, kGap, a_words.data());
    for (int64_t column = 0; column < product.columns; column += kPanelWidth) {
      part.columns = std::min(kPanelWidth, product.columns - column);
      part.b = pack_matrix<Pairs>(product.b.from(k, column).transposed(), part.columns, depth, 0, b_words).transposed();
      part.bias = product.bias != nullptr ? product.bias + column : nullptr;
      part.out = product.out + column;
      multiply_by_panels<Pairs>(part, k > 0);
    }
  }
}

void multiply_in_bfloat16(const Product& product) {
#if HWY_TARGET <= HWY_AVX3
  if ((simd_targets() & kBfloat16Instructions) != 0) return multiply_pairs<NativePairs>(product);
#endif
  multiply_pairs<PortablePairs>(product);
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(multiply_in_bfloat16);

}  // namespace

void multiply_rounded_matrices(const Product& product) { LACUNA_DISPATCH(multiply_in_bfloat16)(product); }

}  // namespace lacuna::detail
#endif

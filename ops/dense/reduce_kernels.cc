#include "ops/dense/reduce_kernels.h"

#include "graph/system/buffer.h"
#include "ops/dense/strides.h"

#ifndef LACUNA_OPS_DENSE_REDUCE_KERNELS_CC
#define LACUNA_OPS_DENSE_REDUCE_KERNELS_CC
namespace lacuna::detail {
namespace {

/// The terms of a Block of the output. Each element has `length` terms, which are `steps` apart in each operand.
struct ReducedTerms {
  /// The second is read only if the terms are products.
  std::array<const float*, 2> operands{};
  std::array<int64_t, 2> steps{};
  int64_t length = 0;
  /// True if no axis comes after the reduced ones, so that the steps are 0 or 1.
  bool is_innermost = false;
};

}  // namespace
}  // namespace lacuna::detail
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/reduce_kernels.cc"
#include <hwy/foreach_target.h>

#include "ops/dense/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Sets each element of the block to the sum of the vectors `term(tag, its terms in each operand, position)`.
template <class Term>
HWY_FLATTEN void sum_innermost(const Block block, const ReducedTerms terms, float* out, const Term& term) {
  with_widest(terms.length, [&](auto d) HWY_ATTR {
    int64_t rows_begun = 0, left_in_row = 0;
    const float *a = nullptr, *b = nullptr;
    const auto next_element = [&](int64_t /*index*/) HWY_ATTR {
      if (left_in_row-- > 0) {
        a += block.operands[0].column_step;
        b += block.operands[1].column_step;
      } else {
        const int64_t plane = block.planes > 1 ? rows_begun / block.rows : 0, row = rows_begun++ - plane * block.rows;
        a = terms.operands[0] + block.operands[0].at(plane, row);
        b = terms.operands[1] + block.operands[1].at(plane, row);
        left_in_row = block.columns - 1;
      }
      return partial_sums(d, terms.length, [&](int64_t i) HWY_ATTR { return term(d, a, b, i); });
    };
    fold_rows(d, block.size(), out + block.offset, next_element, [](auto x, auto y) HWY_ATTR { return hn::Add(x, y); });
  });
}

/// Keeps a few vectors of a row of the output in registers, and calls `add(tag, total, a, b, column)` on each term.
template <class Add>
HWY_INLINE void reduce_outer(const Block block, const ReducedTerms terms, float start, float* out, const Add& add) {
  for_each_row_of(block, [&](int64_t plane, int64_t row) HWY_ATTR {
    // Vectors that would pass the end of the row are moved back to end with it.
    const auto reduce = [&](auto d, int64_t first, auto vectors) HWY_ATTR {
      constexpr int64_t kStep = hn::MaxLanes(decltype(d)());
      constexpr int kVectors = decltype(vectors)::value;
      const auto column = [&](int j) { return std::min(first + j * kStep, block.columns - kStep); };
      const float* a = terms.operands[0] + block.operands[0].at(plane, row);
      const float* b = terms.operands[1] + block.operands[1].at(plane, row);
      decltype(hn::Zero(d)) totals[kVectors];
      for (auto& total : totals) total = hn::Set(d, start);
      for (int64_t k = 0; k < terms.length; ++k) {
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j)
          totals[j] = add(d, totals[j], a + k * terms.steps[0], b + k * terms.steps[1], column(j));
      }
      for (int j = 0; j < kVectors; ++j) hn::StoreU(totals[j], d, out + block.at(plane, row) + column(j));
    };
    int64_t done = 0;
    for (; done + 2 * kLanes < block.columns; done += 4 * kLanes)
      reduce(Full(), done, std::integral_constant<int, 4>());
    with_widest(block.columns, [&](auto d) HWY_ATTR {
      for (; done < block.columns; done += 2 * static_cast<int64_t>(hn::MaxLanes(d)))
        reduce(d, done, std::integral_constant<int, 2>());
    });
  });
}

void sum_block(const Block& block, const ReducedTerms& terms, float* out) {
  if (terms.is_innermost) {
    return sum_innermost(block, terms, out,
                         [adjacent = terms.steps[0] != 0](auto d, const float* a, const float*, int64_t i)
                             HWY_ATTR { return load_or_repeat(d, a, i, adjacent); });
  }
  const bool adjacent = block.operands[0].column_step != 0;
  reduce_outer(block, terms, 0, out, [=](auto d, auto total, const float* a, const float*, int64_t i) HWY_ATTR {
    return hn::Add(total, load_or_repeat(d, a, i, adjacent));
  });
}

void sum_products_block(const Block& block, const ReducedTerms& terms, float* out) {
  if (terms.is_innermost) {
    return with_adjacency(terms.steps[0], terms.steps[1], [&](auto first, auto second) HWY_ATTR {
      sum_innermost(block, terms, out, [=](auto d, const float* a, const float* b, int64_t i) HWY_ATTR {
        return hn::Mul(load_or_repeat(d, a, i, first), load_or_repeat(d, b, i, second));
      });
    });
  }
  with_adjacency(block.operands[0].column_step, block.operands[1].column_step, [&](auto first, auto second) HWY_ATTR {
    reduce_outer(block, terms, 0, out, [=](auto d, auto total, const float* a, const float* b, int64_t i) HWY_ATTR {
      return hn::MulAdd(load_or_repeat(d, a, i, first), load_or_repeat(d, b, i, second), total);
    });
  });
}

/// The operand is never a broadcast.
void max_block(const Block& block, const ReducedTerms& terms, float* out) {
  if (terms.is_innermost) {
    return for_each_row_of(block, [&](int64_t plane, int64_t row) HWY_ATTR {
      for (int64_t column = 0; column < block.columns; ++column) {
        const float* const x =
            terms.operands[0] + block.operands[0].at(plane, row) + column * block.operands[0].column_step;
        const float nan_or_zero = sum_lanes(terms.length, [&](auto d, int64_t i) HWY_ATTR {
          return hn::IfThenElseZero(hn::IsNaN(hn::LoadU(d, x + i)), hn::LoadU(d, x + i));
        });
        out[block.at(plane, row) + column] = row_maximum(x, terms.length) + nan_or_zero;
      }
    });
  }
  reduce_outer(block, terms, -kInfinity, out, [](auto d, auto most, const float* a, const float*, int64_t i) HWY_ATTR {
    const auto next = hn::LoadU(d, a + i);
    return hn::IfThenElse(hn::Or(hn::Gt(next, most), hn::IsNaN(next)), next, most);
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(sum_block);
HWY_EXPORT(sum_products_block);
HWY_EXPORT(max_block);

using ReduceKernel = void (*)(const Block&, const ReducedTerms&, float*);

constexpr int64_t kRowsInChunk = 64;
constexpr int64_t kElementsInChunk = 2048;

/// The length of an axis of the shape that two shapes broadcast to.
int64_t broadcast_length(std::span<const int64_t> a, std::span<const int64_t> b, size_t axis) {
  const size_t from_end = std::max(a.size(), b.size()) - axis;
  const int64_t length = from_end <= a.size() ? a[a.size() - from_end] : 1;
  return length != 1 || from_end > b.size() ? length : b[b.size() - from_end];
}

/// Reduces each chunk of the terms to `size` elements of `out`.
void reduce_chunks(const Kernel& kernel, ReduceKernel reduce, const Walk& walk, const ReducedTerms& terms,
                   int64_t chunk, int64_t size, float* out) {
  const auto run = [&](int64_t index, int64_t begin, int64_t end) {
    ReducedTerms part = terms;
    part.length = std::min(chunk, terms.length - index * chunk);
    for (size_t i = 0; i < 2; ++i) part.operands[i] += index * chunk * terms.steps[i];
    const auto body = [&](const Block& block) { reduce(block, part, out + index * size); };
    walk.visit(begin, end, std::cref(body));
  };
  if (frame_of(kernel).is_alone() || size * terms.length <= kGrain) {
    for (int64_t index = 0; index * chunk < terms.length; ++index) run(index, 0, size);
    return;
  }
  const int64_t wanted = row_grain(std::min(chunk, terms.length));
  const int64_t grain = walk.grain_near(wanted);
  const int64_t pieces = ceil_div(size, grain);
  kernel.parallel_for(ceil_div(terms.length, chunk) * pieces, ceil_div(wanted, size), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) run(i / pieces, i % pieces * grain, std::min(size, (i % pieces + 1) * grain));
  });
}

}  // namespace

int64_t reduction_scratch_bytes(const Extents& extents, size_t begin, size_t end) {
  int64_t length = 1, chunks = 0;
  for (size_t axis = begin; axis < end; ++axis)
    length *= broadcast_length(extents.inputs.front(), extents.inputs.back(), axis);
  while (length > kRowsInChunk) {
    length = ceil_div(length, kRowsInChunk);
    chunks += length;
  }
  return chunks * element_count(extents.output) * int64_t{sizeof(float)};
}

void reduce_axes(const Kernel& kernel, Reducer reducer, size_t begin, size_t end) {
  const Frame& frame = frame_of(kernel);
  const Slot& a = *frame.inputs.front();
  const Slot& b = *frame.inputs.back();
  const Slot& out = *frame.output;
  if (a.size == 0 || b.size == 0) {
    std::fill_n(out.floats, out.size, reducer == Reducer::SUM ? 0 : -std::numeric_limits<float>::infinity());
    return;
  }
  const size_t rank = out.shape.size() + end - begin;
  std::array steps{steps_of(a, rank), steps_of(b, rank)};
  ReducedTerms terms{{a.floats, b.floats}, {}, 1, true};
  // The reduced axes act as one axis, with the steps of the last that is longer than 1.
  for (size_t axis = begin; axis < end; ++axis) {
    const int64_t length = broadcast_length(a.shape, b.shape, axis);
    terms.length *= length;
    if (length > 1) terms.steps = {steps[0][axis], steps[1][axis]};
  }
  // The later axes take their place.
  for (size_t axis = end; axis < rank; ++axis) {
    terms.is_innermost = terms.is_innermost && broadcast_length(a.shape, b.shape, axis) == 1;
    for (Steps& kept : steps) kept[axis - (end - begin)] = kept[axis];
  }

  const ReduceKernel plain = reducer == Reducer::SUM ? LACUNA_DISPATCH(sum_block) : LACUNA_DISPATCH(max_block);
  ReduceKernel reduce = frame.inputs.size() > 1 ? LACUNA_DISPATCH(sum_products_block) : plain;
  Walk walk(out.shape, steps);
  for (auto* partial = reinterpret_cast<float*>(frame.scratch);; partial += terms.length * out.size) {
    const int64_t chunk = terms.is_innermost ? kElementsInChunk : kRowsInChunk;
    reduce_chunks(kernel, reduce, walk, terms, chunk, out.size, terms.length <= chunk ? out.floats : partial);
    if (terms.length <= chunk) return;
    terms = {{partial, partial}, {out.size, out.size}, ceil_div(terms.length, chunk), out.size == 1};
    reduce = plain;
    walk = Walk(std::span(&out.size, 1), std::array{Steps{1}, Steps{1}});
  }
}

}  // namespace lacuna::detail
#endif

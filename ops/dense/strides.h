// Reading a value through steps. One loop serves broadcasts, slices, transposes and concatenations, whether they are
// copied or read where they lie.
#pragma once

#include <lacuna/graph/op.h>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "graph/builtin.h"
#include "graph/runtime/frame.h"

namespace lacuna::detail {

/// The steps of a slot that is broadcast to `rank` axes. An axis that the slot lacks, or that has length 1, gets 0.
Steps steps_of(const Slot& slot, size_t rank);

inline constexpr size_t kMostOperands = 3;

/// A contiguous part of a row-major value, seen as [planes, rows, columns]. For each operand, the block also says where
/// the matching elements are.
struct Block {
  struct Operand {
    int64_t at(int64_t plane, int64_t row) const { return offset + plane * plane_step + row * row_step; }

    int64_t offset = 0;
    int64_t plane_step = 0;
    int64_t row_step = 0;
    /// In an elementwise op it is 1, or 0 if one element is repeated.
    int64_t column_step = 0;
  };

  int64_t size() const { return planes * rows * columns; }
  int64_t at(int64_t plane, int64_t row) const { return offset + (plane * rows + row) * columns; }
  /// Calls `body(element, where it is in operand 0, where it is in operand 1)`, for a kernel that has no vectors.
  template <class Body>
  void for_each(const Body& body) const {
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t first = at(plane, row), a = operands[0].at(plane, row), b = operands[1].at(plane, row);
        for (int64_t i = 0; i < columns; ++i)
          body(first + i, a + i * operands[0].column_step, b + i * operands[1].column_step);
      }
    }
  }

  int64_t offset = 0;
  int64_t planes = 1;
  int64_t rows = 1;
  int64_t columns = 0;
  std::array<Operand, kMostOperands> operands{};
};

/// Copies from operand 0, whose column step is 0 or 1, to operand 1, whose column step is 1.
void copy_rows_of(const Block& block, const float* from, float* to);

using BlockBody = std::function<void(const Block&)>;

/// A loop over a shape and some operands, with as few axes as possible. Axes of length 1 are dropped. Neighbouring axes
/// are joined if every operand can step through them as one axis.
class Walk {
 public:
  Walk(std::span<const int64_t> shape, std::span<const Steps> operands);

  /// Calls `body` on blocks that cover the elements [begin, end), in order.
  void visit(int64_t begin, int64_t end, const BlockBody& body) const;
  /// Covers all `size` elements.
  void visit_in_parallel(const Kernel& kernel, int64_t size, const BlockBody& body) const;
  /// A number of elements near `wanted` that cuts no row or plane in two, unless that is longer than `wanted`.
  int64_t grain_near(int64_t wanted) const;

 private:
  size_t operands_;
  size_t rank_ = 0;
  /// The innermost axis is first.
  Steps lengths_{1, 1, 1};
  std::array<Steps, kMostOperands> steps_{};
};

/// Divides the output into blocks, and calls `body` on each block, in parallel. The operands are the node's inputs,
/// broadcast to the output's shape.
void for_each_block(const Kernel& kernel, const BlockBody& body);

/// Where the elements of one value lie in a slot's memory.
struct Located {
  const Slot& slot;
  int64_t offset = 0;
  Steps steps{};
};

/// Copies a value of this shape, in parallel. Both slots are Dense, or both are Ids.
void copy_elements(const Kernel& kernel, std::span<const int64_t> shape, const Located& from, const Located& to);

/// An op whose output is some of the elements of input 0, in another arrangement.
class Rearrangement {
 public:
  virtual ~Rearrangement() = default;
  /// Where the output's elements are in the input.
  virtual Located locate(const Kernel& kernel) const = 0;
  /// The output axis that runs along the input's last axis. Nothing if elements may be repeated.
  virtual std::optional<size_t> adjacent_axis(size_t rank) const = 0;
};

/// The kernel of a Rearrangement that is not a view.
void copy_to_output(const Kernel& kernel, const Located& elements);

/// Which strided views a kernel can read.
enum class Views {
  /// The elements along the last axis are adjacent.
  ROWS,
  /// As ROWS, or a broadcast.
  ROWS_OR_REPEATS,
  /// The elements along one of the last two axes are adjacent.
  MATRICES
};

/// In the STRIDES stage, replaces the node's inputs that are Rearrangements by views, so that nothing is copied. The
/// node's kernel must find its inputs' elements with `steps_of`.
Node read_through_views(Fusion& fusion, Node node, Views readable);

}  // namespace lacuna::detail

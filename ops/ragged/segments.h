// What the ops on sequences have in common.
#pragma once

#include <cstdint>

#include "graph/builtin.h"
#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {

/// The bags whose ids the first axis of `x` runs along, or a null handle if that axis is not ragged.
Bags find_bags(const Value& x);
/// The same, but it fails if the axis is not ragged.
Bags bags_of(const Composite& call, const Value& x);
/// It also fails unless `x` is [ids, a constant width].
Bags bags_of_rows(const Composite& call, const Value& x);

/// The base of the ops whose last input is Bags, and that work within each bag.
struct WithinBags : Builtin {
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }

  static const Type& bags_type(Inference& in) { return input_of_kind(in, in.input_count() - 1, {Kind::BAGS}); }
  /// The type of an input that must have a row for each id.
  static const Type& along_bags(Inference& in, size_t input, std::initializer_list<Kind> kinds = {Kind::DENSE});
  /// The type with its first axis replaced.
  static Type with_rows(Type type, const Dim& rows) {
    type.shape[0] = rows;
    return type;
  }
};

/// Runs of consecutive rows: the bags of a ragged axis, or runs of equal length.
struct Segments {
  explicit Segments(const Slot& bags) : count(bags.shape[0]), offsets(bags.offsets) {}
  Segments(int64_t segments, int64_t rows_in_each) : count(segments), even_length(rows_in_each) {}

  int64_t start(int64_t segment) const { return offsets != nullptr ? offsets[segment] : segment * even_length; }
  int64_t length(int64_t segment) const { return start(segment + 1) - start(segment); }

  /// Calls `body(begin, end)` on ranges of the segments, in parallel. A row costs as much as `width` plain elements.
  template <class Body>
  void for_each_range(const Kernel& kernel, int64_t width, const Body& body) const {
    kernel.parallel_for(count, ceil_div(row_grain(width), 1 + start(count) / (count + 1)), body);
  }

  int64_t count;
  const int64_t* offsets = nullptr;
  int64_t even_length = 0;
};

/// The number of elements at each position of the first `axes` axes.
inline int64_t row_size(const Slot& slot, size_t axes = 1) { return element_count(slot.shape.subspan(axes)); }

}  // namespace lacuna::detail

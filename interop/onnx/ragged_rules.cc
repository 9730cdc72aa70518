// The rules for the ops of ops/ragged/. ONNX has no ragged axis, so a rule that works along whole sequences pads them.
#include <cmath>
#include <limits>

#include "graph/dim_algebra.h"
#include "graph/settings.h"
#include "interop/onnx/translation.h"

namespace lacuna::interop {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();

/// The sequences of a node whose last input is Bags.
class Sequences {
 public:
  explicit Sequences(const Site& at) : at_(at), onnx_(at.onnx), bags_(at.inputs.back()) {}

  Name starts() const { return onnx_.slice(bags_.offsets, 0, 0, -1); }
  Name lengths() const { return onnx_.add("Sub", {onnx_.slice(bags_.offsets, 0, 1), starts()}); }
  /// Each example's row, once for each of its ids.
  Name repeat(const Name& rows) const { return onnx_.add("Gather", {rows, bags_.bag_numbers}); }
  Name row_numbers() const { return onnx_.range(onnx_.length(bags_.main, 0)); }
  Name positions() const { return onnx_.add("Sub", {row_numbers(), repeat(starts())}); }

  // Some operators refuse an empty batch or an empty sequence. So the padded sequences are at least 1 long, and are
  // followed by a spare one.

  Name padded_lengths() const { return onnx_.concat({lengths(), onnx_.integers({1})}, 0); }
  Name longest() const { return onnx_.add("ReduceMax", {padded_lengths()}); }
  /// [batch + 1, longest]
  Name is_real() const { return onnx_.add("Less", {onnx_.range(longest()), onnx_.unsqueeze(padded_lengths(), 1)}); }
  /// Input 0 as [batch + 1, longest, the elements of a row].
  Name padded(float fill) const {
    const Name rows = onnx_.add("Add", {onnx_.unsqueeze(bags_.offsets, 1), onnx_.range(longest())});
    return rows_or_fill(at_, 1, onnx_.where(is_real(), rows, onnx_.integer(-1)), onnx_.number(fill));
  }
  /// The node's output, from its padded form.
  Name unpadded(const Name& x) const {
    const Shape& shape = at_.node.type.shape;
    const Name matrix = onnx_.add("Flatten", {x}, {{"axis", 2}});
    const Name rows = onnx_.add("Add", {onnx_.add("Mul", {bags_.bag_numbers, longest()}), positions()});
    return at_.reshape(onnx_.add("Gather", {matrix, rows}), shape);
  }

  /// Rows of input 0, whose first `axes` axes count as one. The row -1 is all `fill`.
  static Name rows_or_fill(const Site& at, int64_t axes, const Name& rows, const Name& fill) {
    const std::span<const Dim> shape = at.type(0).shape;
    const Name matrix =
        at.reshape(at[0], {detail::element_count(shape.first(axes)), detail::element_count(shape.subspan(axes))});
    return at.onnx.add("Gather", {at.onnx.add("Pad", {matrix, at.onnx.integers({0, 0, 1, 0}), fill}), rows});
  }

 private:
  const Site& at_;
  OnnxGraph& onnx_;
  const Parts& bags_;
};

/// The output, from rows of input 0. The row -1 gives zeros, or the id -1.
Name rows_or_none(const Site& at, int64_t axes, const Name& rows) {
  const Name none = at.node.type.kind == Kind::IDS ? at.onnx.integer(-1) : at.onnx.number(0);
  return at.reshape(Sequences::rows_or_fill(at, axes, rows, none), at.node.type.shape);
}

Name is_within(OnnxGraph& onnx, const Name& positions, const Name& lengths) {
  return onnx.add("And",
                  {onnx.add("GreaterOrEqual", {positions, onnx.integer(0)}), onnx.add("Less", {positions, lengths})});
}

Parts positions_rule(const Site& at) {
  const Sequences all(at);
  if (!detail::setting<bool>(*at.node.op, "from_end")) return all.positions();
  return at.onnx.add("Sub", {at.onnx.add("Sub", {all.repeat(all.lengths()), at.onnx.integer(1)}), all.positions()});
}

Parts shift_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Sequences all(at);
  const Name by = onnx.integer(detail::setting<int64_t>(*at.node.op, "by"));
  const Name has_row = is_within(onnx, onnx.add("Sub", {all.positions(), by}), all.repeat(all.lengths()));
  return rows_or_none(at, 1, onnx.where(has_row, onnx.add("Sub", {all.row_numbers(), by}), onnx.integer(-1)));
}

Parts gather_at_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const bool is_ragged = at.inputs.size() > 2;
  const Shape& shape = at.type(0).shape;
  const Name lengths = is_ragged ? Sequences(at).lengths() : at.lengths({shape[1]});
  const Name starts =
      is_ragged ? Sequences(at).starts() : onnx.add("Mul", {onnx.range(at.lengths({shape[0]})), lengths});
  const Name positions =
      onnx.where(onnx.add("Less", {at[1], onnx.integer(0)}), onnx.add("Add", {at[1], lengths}), at[1]);
  // A position outside its sequence becomes a row that Gather refuses.
  const Name others =
      onnx.where(onnx.cast(lengths, Element::BOOL), onnx.integer(detail::kMaxElements + 1), onnx.integer(-1));
  return rows_or_none(at, is_ragged ? 1 : 2,
                      onnx.where(is_within(onnx, positions, lengths), onnx.add("Add", {starts, positions}), others));
}

Parts sum_rule(const Site& at) {
  const Shape& shape = at.node.type.shape;
  const Dim width = detail::element_count(std::span(shape).subspan(1));
  return at.reshape(at.onnx.add_rows(at.onnx.zeros(at.lengths({shape[0], width})), at.inputs[1].bag_numbers,
                                     at.reshape(at[0], {at.type(0).shape[0], width})),
                    shape);
}

Parts max_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Sequences all(at);
  const Name largest = onnx.add("ReduceMax", {all.padded(kLowest)}, {{"axes", Integers{1}}, {"keepdims", 0}});
  const Name has_rows = onnx.unsqueeze(onnx.cast(all.lengths(), Element::BOOL), 1);
  return at.reshape(onnx.where(has_rows, onnx.slice(largest, 0, 0, -1), onnx.number(0)), at.node.type.shape);
}

Parts cumsum_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const auto running = [&](const Name& x, size_t axis) {
    const Name sums = onnx.add("CumSum", {onnx.cast(x, Element::FLOAT64), onnx.integer(static_cast<int64_t>(axis))},
                               {{"reverse", detail::setting<bool>(*at.node.op, "reverse") ? 1 : 0}});
    return onnx.cast(sums, Element::FLOAT32);
  };
  if (at.inputs.size() == 1) return running(at[0], detail::setting<size_t>(*at.node.op, "axis"));
  const Sequences all(at);
  return all.unpadded(running(all.padded(0), 1));
}

Parts attention_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Sequences all(at);
  const int64_t heads = detail::setting<int64_t>(*at.node.op, "heads"), width = at.node.type.shape[1].value();
  const int64_t depth = width / heads;
  const Name padded = all.padded(0);
  const auto part = [&](int64_t number, const Integers& order) {
    const Name own = onnx.slice(padded, 2, number * width, (number + 1) * width);
    return onnx.add("Transpose", {onnx.add("Reshape", {own, onnx.integers({0, 0, heads, depth})})}, {{"perm", order}});
  };
  const Integers by_head{0, 2, 1, 3};
  const Name scores = onnx.add("Mul", {onnx.add("MatMul", {part(0, by_head), part(1, {0, 2, 3, 1})}),
                                       onnx.number(1 / std::sqrt(static_cast<float>(depth)))});
  const Name places = onnx.range(all.longest());
  const Name is_seen = detail::setting<bool>(*at.node.op, "causal")
                           ? onnx.add("LessOrEqual", {places, onnx.unsqueeze(places, 1)})
                           : onnx.add("Unsqueeze", {all.is_real(), onnx.integers({1, 2})});
  const Name results =
      onnx.add("MatMul", {onnx.add("Softmax", {onnx.where(is_seen, scores, onnx.number(kLowest))}), part(2, by_head)});
  return all.unpadded(onnx.add("Transpose", {results}, {{"perm", by_head}}));
}

/// ONNX's GRU has the update gate before the reset gate. It multiplies its input by weights, which here only reorder.
Parts gru_rule(const Site& at) {
  OnnxGraph& onnx = at.onnx;
  const Sequences all(at);
  const int64_t units = at.node.type.shape[1].value();
  Integers order;
  for (const int64_t gate : {1, 0, 2}) {
    for (int64_t unit = 0; unit < units; ++unit) order.push_back(gate * units + unit);
  }
  const auto reordered = [&](const Name& x) { return onnx.add("Gather", {x, onnx.integers(order)}); };
  const Name identity = onnx.add("EyeLike", {onnx.zeros(onnx.integers({3 * units, 3 * units}))});
  const Name weights = reordered(onnx.add("Transpose", {at[1]}, {{"perm", Integers{1, 0}}}));
  const Name biases = onnx.concat({onnx.zeros(onnx.integers({3 * units})), reordered(at[2])}, 0);
  const auto swapped = [&](const Name& x) { return onnx.add("Transpose", {x}, {{"perm", Integers{1, 0, 2}}}); };
  const Name states = onnx.add("GRU",
                               {swapped(all.padded(0)), onnx.unsqueeze(reordered(identity), 0),
                                onnx.unsqueeze(weights, 0), onnx.unsqueeze(biases, 0)},
                               {{"hidden_size", units}, {"linear_before_reset", 1}});
  return all.unpadded(swapped(onnx.add("Squeeze", {states, onnx.integers({1})})));
}

}  // namespace

Rules ragged_rules() {
  using At = const Site&;
  // clang-format off
  return {
      {"ragged_ids", [](At at) { return at[0]; }},
      {"ragged_weights", [](At at) { return at.inputs[0].floats; }},
      {"ragged_lengths", [](At at) { return Sequences(at).lengths(); }},
      {"ragged_positions", positions_rule},
      {"ragged_repeat", [](At at) { return Sequences(at).repeat(at[0]); }},
      {"ragged_shift", shift_rule},
      {"gather_at", gather_at_rule},
      {"ragged_sum", sum_rule},
      {"ragged_max", max_rule},
      {"cumsum", cumsum_rule},
      {"attention", attention_rule},
      {"gru", gru_rule},
  };
  // clang-format on
}

}  // namespace lacuna::interop

// A gated recurrent unit. Only what passes from one position to the next is in these kernels. The rest is ordinary ops.
#include <lacuna/ops/nn.h>
#include <lacuna/ops/ragged.h>
#include <lacuna/ops/shape.h>

#include "ops/ragged/segments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/ragged/gru.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Advances `state` by one position, and copies it to `out`. `x` and `h` are the input's and the state's terms of the
/// three gates.
void next_state(const float* x, const float* h, int64_t units, float* state, float* out) {
  for_lanes(units, [&](auto d, int64_t i) HWY_ATTR {
    const auto gate = [&](int64_t at)
                          HWY_ATTR { return vector_sigmoid(d, hn::Add(hn::LoadU(d, x + at), hn::LoadU(d, h + at))); };
    const auto fresh =
        vector_tanh(d, hn::MulAdd(gate(i), hn::LoadU(d, h + 2 * units + i), hn::LoadU(d, x + 2 * units + i)));
    const auto next = hn::MulAdd(gate(units + i), hn::Sub(hn::LoadU(d, state + i), fresh), fresh);
    hn::StoreU(next, d, state + i);
    hn::StoreU(next, d, out + i);
  });
}

/// Sets `out` to a state's whole gradient, which is `g` plus `carried`. Multiplies that by each of the four `slopes`:
/// the first three go to `of_gates`, and the last to `carried`.
void carry_back(const float* g, const float* slopes, int64_t units, float* carried, float* of_gates, float* out) {
  for_lanes(units, [&](auto d, int64_t i) HWY_ATTR {
    const auto whole = hn::Add(hn::LoadU(d, g + i), hn::LoadU(d, carried + i));
    hn::StoreU(whole, d, out + i);
    for (int64_t at = i; at < 3 * units; at += units)
      hn::StoreU(hn::Mul(whole, hn::LoadU(d, slopes + at)), d, of_gates + at);
    hn::StoreU(hn::Mul(whole, hn::LoadU(d, slopes + 3 * units + i)), d, carried + i);
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <algorithm>
#include <numeric>
#include <vector>

#include "graph/system/float_mode.h"
#include "ops/simd/product.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(next_state);
HWY_EXPORT(carry_back);

/// Sequences of about equal length, longest first, that go through their positions together. Each has a row of `states`
/// and of `gates`.
struct SequenceGroup {
  int64_t longest() const { return bags.length(members[0]); }
  /// The sequences that have this position are the first so many.
  int64_t count_at(int64_t position) const {
    return std::ranges::partition_point(members, [&](int64_t bag) { return bags.length(bag) > position; }) -
           members.begin();
  }
  int64_t row_of(int64_t member, int64_t position) const { return bags.start(members[member]) + position; }

  const Segments& bags;
  std::span<const int64_t> members;
  int64_t units;
  std::vector<float> states = std::vector<float>(members.size() * units);
  std::vector<float> gates = std::vector<float>(members.size() * 3 * units);
};

struct Recurrent : WithinBags {
  /// A tile of long sequences would have too few of them for a product.
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override { return std::nullopt; }
  virtual void run_group(const Frame& frame, SequenceGroup& group) const = 0;

  void run(Kernel& kernel) const final {
    const Frame& frame = frame_of(kernel);
    const Segments bags(*frame.inputs.back());
    std::vector<int64_t> order(bags.count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t bag) { return bags.length(bag); });
    kernel.parallel_for(bags.count, frame.finer(4) * kProductRowUnit, [&](int64_t begin, int64_t end) {
      const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
      SequenceGroup group{bags, std::span(order).subspan(begin, end - begin), frame.output->width()};
      run_group(frame, group);
    });
  }
};

/// The inputs are the gradient of each state by itself, the slopes of `carry_back`, the transposed weights and the
/// bags. The output adds what reaches each state from the later ones.
struct GruGradient final : Recurrent {
  std::string_view name() const override { return "gru_gradient"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  void run_group(const Frame& frame, SequenceGroup& group) const override {
    const int64_t units = group.units;
    float* const carried = group.states.data();
    for (int64_t position = group.longest() - 1; position >= 0; --position) {
      const int64_t count = group.count_at(position);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t first = group.row_of(i, position) * units;
        LACUNA_DISPATCH(carry_back)
        (frame.input(0).floats + first, frame.input(1).floats + 4 * first, units, carried + i * units,
         &group.gates[3 * i * units], frame.output->floats + first);
      }
      multiply_matrices_in_order({.rows = position > 0 ? count : 0,
                                  .columns = units,
                                  .depth = 3 * units,
                                  .a = {group.gates.data(), 3 * units, 1},
                                  .b = {frame.input(2).floats, units, 1},
                                  .addend = carried,
                                  .addend_step = units,
                                  .out = carried,
                                  .out_step = units});
    }
  }
};

/// The inputs are the input's terms of the gates, the state's weights and bias, and the bags.
struct Gru final : Recurrent {
  std::string_view name() const override { return "gru"; }
  Type infer(Inference& in) const override {
    const Shape &x = along_bags(in, 0).shape, &weights = in.dense(1).shape;
    if (weights.size() != 2 || !is_constant(weights) || weights[0] == 0 || weights[1] != 3 * weights[0] ||
        in.dense(2).shape != Shape{weights[1]} || x != Shape{x[0], weights[1]})
      in.fail("there must be at least 1 unit, and three gates for each");
    return Type::dense({x[0], weights[0]});
  }

  void run_group(const Frame& frame, SequenceGroup& group) const override {
    const int64_t units = group.units;
    for (int64_t position = 0; position < group.longest(); ++position) {
      const int64_t count = group.count_at(position);
      multiply_matrices_in_order({.rows = count,
                                  .columns = 3 * units,
                                  .depth = units,
                                  .a = {group.states.data(), units, 1},
                                  .b = {frame.input(1).floats, 3 * units, 1},
                                  .addend = frame.input(2).floats,
                                  .out = group.gates.data(),
                                  .out_step = 3 * units});
      for (int64_t i = 0; i < count; ++i) {
        const int64_t first = group.row_of(i, position) * units;
        LACUNA_DISPATCH(next_state)
        (frame.input(0).floats + 3 * first, &group.gates[3 * i * units], units, &group.states[i * units],
         frame.output->floats + first);
      }
    }
  }

  void gradient(Backward& back) const override {
    const Dense x = back.input(0), weights = back.input(1), before = ragged::shift(back.output(), 1);
    const Dense h = dense(before, weights, back.input(2));
    const Dim units = weights.shape()[0];
    const auto part = [&](const Dense& all, int64_t gate) { return slice(all, 1, gate * units, units); };
    const Dense reset = sigmoid(part(x, 0) + part(h, 0)), update = sigmoid(part(x, 1) + part(h, 1));
    const Dense fresh = tanh(part(x, 2) + reset * part(h, 2));
    // How a state changes with the sum inside each of the three, and with the state's term of the last.
    const Dense by_fresh = (1 - update) * (1 - square(fresh)), by_its_term = by_fresh * reset;
    const Dense by_reset = by_its_term * part(h, 2) * (1 - reset), by_update = (before - fresh) * update * (1 - update);
    const Dense slopes = concat({by_reset, by_update, by_its_term, update}, 1);
    const Dense g = make_node(GruGradient(), {back.output_gradient(), slopes, transpose(weights), back.input<Bags>(3)});
    const Dense of_reset = g * part(slopes, 0), of_update = g * part(slopes, 1);
    const Dense of_h = concat({of_reset, of_update, g * part(slopes, 2)}, 1);
    back.add(0, concat({of_reset, of_update, g * by_fresh}, 1));
    back.add(1, matmul(before, of_h, {.transpose_a = true}));
    back.add(2, sum(of_h, 0));
  }
};

}  // namespace

StoredOps gru_ops() { return {stored(Gru(), 4)}; }

}  // namespace detail

Dense nn::gru(std::string_view name, Dense x, int64_t units, SourceLocation where) {
  const detail::Composite call("gru", {x}, where);
  const Bags bags = detail::bags_of_rows(call, x);
  if (units < 1 || units > detail::kMaxElements) call.fail("there must be at least 1 unit");
  Graph graph = x.graph();
  const NameScope scope(graph, name);
  const Dense gates = dense("input", x, 3 * units);
  const NameScope hidden(graph, "hidden");
  const Parameter weights = graph.parameter("weights", {units, 3 * units}, init::glorot_uniform());
  return make_node(detail::Gru(), {gates, weights, graph.parameter("bias", {3 * units}, init::zeros()), bags});
}

}  // namespace lacuna
#endif

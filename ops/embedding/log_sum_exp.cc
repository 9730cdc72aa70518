// A task takes a block of one operand's rows, and passes over those of the other a block at a time. Its own rows are
// the columns of the logits, so that their sums need no work across a vector's lanes, and so that only they are
// transposed.
#include "ops/embedding/log_sum_exp.h"

#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include "ops/simd/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/embedding/log_sum_exp.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

// In both kernels the logits have rows of kProductColumnUnit floats, of which the first `columns` matter.

/// Adds each row's bias, raises each column's `largest` logit, and replaces the logits by exp(logit - largest). Adds
/// those to `totals`, and sets `shrinks` to the factors by which the earlier terms have shrunk.
void add_powers(float* logits, int64_t rows, int64_t columns, const float* bias, float* largest, float* totals,
                float* shrinks) {
  const Full d;
  for (int64_t column = 0; column < columns; column += kLanes) {
    const auto logit = [&](int64_t row) HWY_ATTR {
      return hn::Add(hn::LoadU(d, logits + row * kProductColumnUnit + column), hn::Set(d, bias[row]));
    };
    const auto before = hn::LoadU(d, largest + column);
    auto most = before, also = before;
    for (int64_t row = 0; row < rows; row += 2) {
      most = hn::Max(most, logit(row));
      also = hn::Max(also, logit(std::min(row + 1, rows - 1)));
    }
    most = hn::Max(most, also);
    auto total = hn::Zero(d);
    for (int64_t row = 0; row < rows; ++row) {
      const auto power = exp_below_one(d, hn::Sub(logit(row), most));
      hn::StoreU(power, d, logits + row * kProductColumnUnit + column);
      total = hn::Add(total, power);
    }
    const auto shrink = exp_below_one(d, hn::Sub(before, most));
    hn::StoreU(most, d, largest + column);
    hn::StoreU(shrink, d, shrinks + column);
    hn::StoreU(hn::MulAdd(hn::LoadU(d, totals + column), shrink, total), d, totals + column);
  }
}

/// Replaces each logit by exp(logit + its column's bias - its row's `log_total`) times its row's factor, and adds those
/// to the columns' `totals`.
void weigh_logits(float* logits, int64_t rows, int64_t columns, const float* bias, const float* log_totals,
                  const float* factors, float* totals) {
  const Full d;
  for (int64_t column = 0; column < columns; column += kLanes) {
    const auto own_bias = hn::LoadU(d, bias + column);
    auto total = hn::Zero(d);
    for (int64_t row = 0; row < rows; ++row) {
      float* const at = logits + row * kProductColumnUnit + column;
      const auto exponent = hn::Sub(hn::Add(hn::LoadU(d, at), own_bias), hn::Set(d, log_totals[row]));
      const auto weight = hn::Mul(exp_below_one(d, exponent), hn::Set(d, factors[row]));
      hn::StoreU(weight, d, at);
      total = hn::Add(total, weight);
    }
    hn::StoreU(hn::Add(hn::LoadU(d, totals + column), total), d, totals + column);
  }
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <array>
#include <cmath>
#include <vector>

#include "graph/passes/fusion.h"
#include "graph/runtime/frame.h"
#include "graph/system/buffer.h"
#include "graph/system/float_mode.h"
#include "ops/dense/reshape.h"
#include "ops/dense/window.h"
#include "ops/stored/registry.h"

namespace lacuna::detail {
namespace {

HWY_EXPORT(add_powers);
HWY_EXPORT(weigh_logits);

/// One task's rows of an operand, and their logits with some rows of the other.
class OwnRows {
 public:
  static constexpr int64_t kMost = kProductColumnUnit, kOthersAtOnce = 12 * kProductRowUnit;
  using Numbers = std::array<float, kMost>;

  OwnRows(const Slot& own, int64_t begin, int64_t end, const Slot& others)
      : others_(others),
        count_(end - begin),
        width_(own.width()),
        memory_((2 * width_ + kOthersAtOnce) * kMost * int64_t{sizeof(float)}, "a block of a softmax") {
    std::fill_n(transposed(), 2 * width_ * kMost, 0.0F);
    for (int64_t row = 0; row < count_; ++row) {
      for (int64_t k = 0; k < width_; ++k) transposed()[k * kMost + row] = own.floats[(begin + row) * width_ + k];
    }
  }

  /// Calls `weigh(first other row, their number, logits)` for each block of the others. It must turn the logits into
  /// weights. If `sums_others`, each own row's `sum` then gains the others' rows, times those weights.
  template <class Weigh>
  void pass_over_others(bool sums_others, const Weigh& weigh) {
    const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
    float* const logits = sum(kMost);
    for (int64_t first = 0; first < others_.shape[0]; first += kOthersAtOnce) {
      const int64_t rows = std::min(kOthersAtOnce, others_.shape[0] - first);
      const MatrixView block{others_.floats + first * width_, width_, 1};
      multiply_matrices_in_order({.rows = rows,
                                  .columns = round_up(count_, 16),
                                  .depth = width_,
                                  .a = block,
                                  .b = {transposed(), kMost, 1},
                                  .out = logits,
                                  .out_step = kMost});
      weigh(first, rows, logits);
      if (!sums_others) continue;
      multiply_matrices_in_order({.rows = count_,
                                  .columns = width_,
                                  .depth = rows,
                                  .a = {logits, 1, kMost},
                                  .b = block,
                                  .addend = sum(0),
                                  .addend_step = width_,
                                  .out = sum(0),
                                  .out_step = width_});
    }
  }

  float* sum(int64_t row) const { return transposed() + (kMost + row) * width_; }

 private:
  float* transposed() const { return reinterpret_cast<float*>(memory_.data()); }

  const Slot& others_;
  int64_t count_;
  int64_t width_;
  Buffer memory_;
};

/// The inputs are the queries, the items, their biases, and each query's log of its total and the gradient of that. The
/// output has each item's gradient, followed by that of its bias.
struct ItemGradients final : Builtin {
  std::string_view name() const override { return "log_sum_exp_gradient"; }
  Type infer(Inference& in) const override { return Type::dense({in.type(1).shape[0], in.type(1).shape[1] + 1}); }
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override {
    return TileRule{{true, false, false, true, true}, true};
  }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const int64_t width = frame.input(1).width();
    kernel.parallel_for(frame.output->shape[0], OwnRows::kMost, [&](int64_t begin, int64_t end) {
      OwnRows items(frame.input(1), begin, end, frame.input(0));
      OwnRows::Numbers bias{}, totals{};
      std::copy(frame.input(2).floats + begin, frame.input(2).floats + end, bias.begin());
      items.pass_over_others(true, [&](int64_t first, int64_t rows, float* logits) {
        LACUNA_DISPATCH(weigh_logits)
        (logits, rows, end - begin, bias.data(), frame.input(3).floats + first, frame.input(4).floats + first,
         totals.data());
      });
      for (int64_t i = 0; i < end - begin; ++i)
        *std::copy_n(items.sum(i), width, frame.output->floats + (begin + i) * (width + 1)) = totals[i];
    });
  }
};

/// The inputs are the queries, the items and their biases. With `means`, each query's result is followed by its
/// gradient, which is the mean of the items under its softmax.
struct LogSumExp final : Builtin {
  explicit LogSumExp(bool with_means) : means(with_means) {}
  std::string_view name() const override { return means ? "log_sum_exp_with_means" : "log_sum_exp"; }
  Type infer(Inference& in) const override {
    const Shape &queries = in.dense(0).shape, &items = in.dense(1).shape;
    if (queries.size() != 2 || items.size() != 2) in.fail("the queries and the items must be matrices");
    if (queries[1] != items[1] || !items[1].is_constant())
      in.fail("the queries and the items must have one constant width");
    if (in.dense(2).shape != Shape{items[0]}) in.fail("there must be one bias for each item");
    return Type::dense({queries[0], means ? items[1] + 1 : 1});
  }
  bool separates_examples(Inference& in) const override { return !depends_on_batch(in.type(1).shape); }
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override {
    return TileRule{{true, false, false}};
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const int64_t width = frame.output->width() - 1;
    kernel.parallel_for(frame.output->shape[0], OwnRows::kMost, [&](int64_t begin, int64_t end) {
      OwnRows queries(frame.input(0), begin, end, frame.input(1));
      OwnRows::Numbers largest{}, totals{}, shrinks{};
      largest.fill(std::numeric_limits<float>::lowest());
      queries.pass_over_others(means, [&](int64_t first, int64_t rows, float* logits) {
        LACUNA_DISPATCH(add_powers)
        (logits, rows, end - begin, frame.input(2).floats + first, largest.data(), totals.data(), shrinks.data());
        for (int64_t i = 0; means && i < end - begin; ++i) {
          if (shrinks[i] != 1) scale_floats(queries.sum(i), shrinks[i], width, queries.sum(i));
        }
      });
      for (int64_t i = 0; i < end - begin; ++i) {
        float* const out = frame.output->floats + (begin + i) * (width + 1);
        out[0] = largest[i] + std::log(totals[i]);
        scale_floats(queries.sum(i), 1 / totals[i], width, out + 1);
      }
    });
  }

  /// A step that needs the means takes the sums from the same pass.
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    const auto has_means = [](const Node* reader) {
      return reader != nullptr && reader->op_as<LogSumExp>() != nullptr && reader->op_as<LogSumExp>()->means;
    };
    if (fusion.stage != Fusion::Stage::BROADCASTS || std::ranges::none_of(fusion.readers_of(node.inputs[0]), has_means))
      return std::nullopt;
    const NodeId both = fusion.add(node, std::make_shared<LogSumExp>(true), node.inputs);
    return means ? fusion.replaced(node, std::make_shared<Reshape>(node.type.shape), {both})
                 : fusion.replaced(node, std::make_shared<Slice>(1, 0, 1), {both});
  }

  void gradient(Backward& back) const override {
    if (means) return Op::gradient(back);
    const Dense queries = back.input(0), items = back.input(1), bias = back.input(2), g = back.output_gradient();
    const Dim width = items.shape()[1];
    if (back.needs(0)) back.add(0, g * slice(make_node(LogSumExp(true), {queries, items, bias}), 1, 1, width));
    const Dense both = make_node(ItemGradients(), {queries, items, bias, back.output(), g});
    if (back.needs(1)) back.add(1, slice(both, 1, 0, width));
    if (back.needs(2)) back.add(2, reshape(slice(both, 1, width, 1), bias.shape()));
  }

  bool means;
};

}  // namespace

Dense log_sum_exp(Dense queries, Dense items, Dense bias) {
  return squeeze(make_node(LogSumExp(false), {queries, items, bias}), 1);
}

StoredOps log_sum_exp_ops() { return {stored(LogSumExp(false), 3)}; }

}  // namespace lacuna::detail
#endif

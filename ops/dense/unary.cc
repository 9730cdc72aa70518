// Functions of one element.
#include "ops/dense/unary.h"

#include <lacuna/ops/nn.h>

#include <cmath>

#include "ops/dense/broadcast.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/unary.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_INLINE void map(const float* x, int64_t count, float* y, const Function& function) {
  for_lanes(count, [&](auto d, int64_t i) HWY_ATTR { hn::StoreU(function(d, hn::LoadU(d, x + i)), d, y + i); });
}

void map_negate(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto, auto v) HWY_ATTR { return hn::Neg(v); });
}
void map_square(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto, auto v) HWY_ATTR { return hn::Mul(v, v); });
}
void map_sqrt(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto, auto v) HWY_ATTR { return hn::Sqrt(v); });
}
void map_exp(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR { return vector_exp(d, v); });
}
void map_log(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR { return vector_log(d, v); });
}
void map_relu(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR { return vector_relu(d, v); });
}
void map_sigmoid(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR { return vector_sigmoid(d, v); });
}
void map_tanh(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR { return vector_tanh(d, v); });
}
void map_softplus(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR { return hn::Add(vector_relu(d, v), softplus_excess(d, v)); });
}
void map_abs(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto, auto v) HWY_ATTR { return hn::Abs(v); });
}

/// Highway's sine and cosine are accurate only up to this size, which a time in seconds passes.
constexpr float kLargestQuickAngle = 39000;

template <class Quick>
HWY_INLINE void map_angles(const float* x, int64_t count, float* y, const Quick& quick, float (*slow)(float)) {
  for_lanes(count, [&](auto d, int64_t i) HWY_ATTR {
    const auto angles = hn::LoadU(d, x + i);
    const auto is_small = hn::Le(hn::Abs(angles), hn::Set(d, kLargestQuickAngle));
    hn::StoreU(hn::IfThenElse(is_small, quick(d, hn::IfThenElseZero(is_small, angles)), angles), d, y + i);
    if (hn::AllTrue(d, is_small)) return;
    for (float& large : std::span(y + i, hn::Lanes(d)))
      large = std::abs(large) <= kLargestQuickAngle ? large : slow(large);
  });
}
void map_sin(const float* x, int64_t count, float* y) {
  map_angles(
      x, count, y, [](auto d, auto v) HWY_ATTR { return hn::Sin(d, v); }, [](float v) { return std::sin(v); });
}
void map_cos(const float* x, int64_t count, float* y) {
  map_angles(
      x, count, y, [](auto d, auto v) HWY_ATTR { return hn::Cos(d, v); }, [](float v) { return std::cos(v); });
}

/// x times a factor. The result is zero where the factor is, even for an infinite x.
template <class D, class V>
HWY_INLINE V gated(D d, V x, V factor) {
  return hn::IfThenZeroElse(hn::Eq(factor, hn::Zero(d)), hn::Mul(x, factor));
}

void map_silu(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR { return gated(d, v, vector_sigmoid(d, v)); });
}
void map_gelu(const float* x, int64_t count, float* y) {
  map(x, count, y,
      [](auto d, auto v) HWY_ATTR { return gated(d, v, normal_distribution(d, v, normal_density(d, v))); });
}
void map_gelu_slope(const float* x, int64_t count, float* y) {
  map(x, count, y, [](auto d, auto v) HWY_ATTR {
    const auto density = normal_density(d, v);
    return hn::Add(normal_distribution(d, v, density), gated(d, v, density));
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <fmt/format.h>

namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(map_negate);
HWY_EXPORT(map_square);
HWY_EXPORT(map_sqrt);
HWY_EXPORT(map_exp);
HWY_EXPORT(map_log);
HWY_EXPORT(map_relu);
HWY_EXPORT(map_sigmoid);
HWY_EXPORT(map_tanh);
HWY_EXPORT(map_softplus);
HWY_EXPORT(map_abs);
HWY_EXPORT(map_sin);
HWY_EXPORT(map_cos);
HWY_EXPORT(map_silu);
HWY_EXPORT(map_gelu);
HWY_EXPORT(map_gelu_slope);

constexpr UnaryFunction kNegate{"negate", [] { return LACUNA_DISPATCH(map_negate); },
                                [](Dense g, Dense, Dense) { return -g; }};
constexpr UnaryFunction kSquare{"square", [] { return LACUNA_DISPATCH(map_square); },
                                [](Dense g, Dense x, Dense) { return 2 * g * x; }};
constexpr UnaryFunction kSqrt{"sqrt", [] { return LACUNA_DISPATCH(map_sqrt); },
                              [](Dense g, Dense, Dense y) { return 0.5 * g / y; },
                              "keep its input above 0 by adding a small number, or use nn::norm for a length"};
constexpr UnaryFunction kExp{
    "exp", [] { return LACUNA_DISPATCH(map_exp); }, [](Dense g, Dense, Dense y) { return g * y; },
    "keep its input below 88, as softmax, softplus and the losses do for theirs, or lower the learning rate"};
constexpr UnaryFunction kLog{"log", [] { return LACUNA_DISPATCH(map_log); },
                             [](Dense g, Dense x, Dense) { return g / x; },
                             "keep its input above 0, even in a branch that `where` drops: write log(where(mask, x, "
                             "1)); for log(sigmoid(x)), use nn::log_sigmoid"};
constexpr UnaryFunction kRelu{"relu", [] { return LACUNA_DISPATCH(map_relu); },
                              [](Dense g, Dense, Dense y) { return where(y, g, 0); }};
constexpr UnaryFunction kSigmoid{"sigmoid", [] { return LACUNA_DISPATCH(map_sigmoid); },
                                 [](Dense g, Dense, Dense y) { return (1 - y) * y * g; }};
constexpr UnaryFunction kTanh{"tanh", [] { return LACUNA_DISPATCH(map_tanh); },
                              [](Dense g, Dense, Dense y) { return (1 - square(y)) * g; }};
constexpr UnaryFunction kSoftplus{"softplus", [] { return LACUNA_DISPATCH(map_softplus); },
                                  [](Dense g, Dense x, Dense) { return g * sigmoid(x); }};
constexpr UnaryFunction kAbs{"abs", [] { return LACUNA_DISPATCH(map_abs); },
                             [](Dense g, Dense x, Dense) { return (greater(x, 0) - less(x, 0)) * g; }};
constexpr UnaryFunction kSin{"sin", [] { return LACUNA_DISPATCH(map_sin); },
                             [](Dense g, Dense x, Dense) { return g * cos(x); }};
constexpr UnaryFunction kCos{"cos", [] { return LACUNA_DISPATCH(map_cos); },
                             [](Dense g, Dense x, Dense) { return -g * sin(x); }};
constexpr UnaryFunction kSilu{"silu", [] { return LACUNA_DISPATCH(map_silu); },
                              [](Dense g, Dense x, Dense y) { return (sigmoid(x) + y * sigmoid(-x)) * g; }};

struct Unary final : Pointwise {
  explicit Unary(const UnaryFunction& applied) : function(applied) {}
  std::string_view name() const override { return function.name; }
  std::string_view remedy() const override { return function.remedy; }
  bool is_additive() const override { return &function == &kNegate; }

  void run(Kernel& kernel) const override {
    const float* const x = frame_of(kernel).input(0).floats;
    float* const y = frame_of(kernel).output->floats;
    const auto body = [x, y, map = function.kernel()](const Block& block) {
      if (block.size() == block.columns) return map(x + block.operands[0].offset, block.columns, y + block.offset);
      // Short rows would each waste a call and part of a vector, so they are first put side by side.
      Block adjacent = block;
      adjacent.operands[1] = {block.offset, block.rows * block.columns, block.columns, 1};
      copy_rows_of(adjacent, x, y);
      map(y + block.offset, block.size(), y + block.offset);
    };
    for_each_block(kernel, std::cref(body));
  }

  void gradient(Backward& back) const override {
    back.add(0, function.gradient(back.output_gradient(), back.input(0), back.output()));
  }

  const UnaryFunction& function;
};

constexpr UnaryFunction kGeluSlope{"gelu_slope", [] { return LACUNA_DISPATCH(map_gelu_slope); },
                                   [](Dense g, Dense x, Dense) {
                                     const double height = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
                                     return (2 - square(x)) * exp(-0.5 * square(x)) * height * g;
                                   }};
constexpr UnaryFunction kGelu{"gelu", [] { return LACUNA_DISPATCH(map_gelu); },
                              [](Dense g, Dense x, Dense) { return make_node(Unary(kGeluSlope), {x}) * g; }};

struct StopGradient final : Identity {
  std::string_view name() const override { return "stop_gradient"; }
  Type infer(Inference& in) const override { return in.dense(0); }
  bool separates_examples(Inference& /*in*/) const override { return true; }
  void gradient(Backward& /*back*/) const override {}
};

}  // namespace

bool is_square(const Node& node) {
  return node.op_as<Unary>() != nullptr && &node.op_as<Unary>()->function == &kSquare;
}

const UnaryFunction* activation_function(Activation activation) {
  switch (activation) {
    case Activation::RELU: return &kRelu;
    case Activation::SIGMOID: return &kSigmoid;
    case Activation::TANH: return &kTanh;
    case Activation::NONE: break;
  }
  return nullptr;
}

StoredOps unary_ops() {
  StoredOps ops{stored(StopGradient(), 1)};
  for (const UnaryFunction* function : {&kNegate, &kSquare, &kSqrt, &kExp, &kLog, &kRelu, &kSigmoid, &kTanh, &kSoftplus,
                                        &kAbs, &kSin, &kCos, &kSilu, &kGelu, &kGeluSlope})
    ops.push_back(stored(Unary(*function), 1));
  return ops;
}

}  // namespace detail

Dense operator-(const Operand& x) { return make_node(detail::Unary(detail::kNegate), {x.value_}, x.where_); }
Dense square(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kSquare), {x}, where); }
Dense sqrt(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kSqrt), {x}, where); }
Dense exp(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kExp), {x}, where); }
Dense log(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kLog), {x}, where); }
Dense relu(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kRelu), {x}, where); }
Dense sigmoid(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kSigmoid), {x}, where); }
Dense tanh(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kTanh), {x}, where); }
Dense softplus(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kSoftplus), {x}, where); }
Dense sin(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kSin), {x}, where); }
Dense cos(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kCos), {x}, where); }
Dense stop_gradient(Dense x, SourceLocation where) { return make_node(detail::StopGradient(), {x}, where); }

Dense nn::abs(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kAbs), {x}, where); }
Dense nn::silu(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kSilu), {x}, where); }
Dense nn::gelu(Dense x, SourceLocation where) { return make_node(detail::Unary(detail::kGelu), {x}, where); }

Dense nn::clip(Dense x, double low, double high, SourceLocation where) {
  const detail::Composite call("clip", {x}, where);
  if (!(low <= high)) call.fail(fmt::format("low must be at most high, but they are {} and {}", low, high));
  return minimum(high, maximum(low, x));
}

Dense nn::log_sigmoid(Dense x, SourceLocation where) {
  const detail::Composite call("log_sigmoid", {x}, where);
  return -softplus(-x);
}

}  // namespace lacuna
#endif

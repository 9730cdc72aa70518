// Arithmetic on ids, and conversions between ids and floats.
#include <fmt/format.h>
#include <lacuna/ops/math.h>

#include <array>
#include <cmath>
#include <limits>

#include "graph/sources.h"
#include "ops/dense/arithmetic.h"
#include "ops/embedding/ids.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

// Each function sets `out`, and returns false if there is no such int64.

bool add_ids(int64_t a, int64_t b, int64_t& out) { return !__builtin_add_overflow(a, b, &out); }
bool subtract_ids(int64_t a, int64_t b, int64_t& out) { return !__builtin_sub_overflow(a, b, &out); }
bool multiply_ids(int64_t a, int64_t b, int64_t& out) { return !__builtin_mul_overflow(a, b, &out); }
bool larger_id(int64_t a, int64_t b, int64_t& out) { return out = std::max(a, b), true; }
bool smaller_id(int64_t a, int64_t b, int64_t& out) { return out = std::min(a, b), true; }

bool remainder_of_ids(int64_t a, int64_t b, int64_t& out) {
  // The processor faults on the least int64 divided by -1.
  out = b == 0 || b == -1 ? 0 : a % b;
  out += out != 0 && (out < 0) != (b < 0) ? b : 0;
  return b != 0;
}

bool divide_ids(int64_t a, int64_t b, int64_t& out) {
  if (b == 0 || b == -1) return b != 0 && subtract_ids(0, a, out);
  out = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return true;
}

struct IdFunction {
  std::string_view name;
  std::string_view sign;
  void (*apply)(const Kernel& kernel, const IdFunction& function, const Block& block);
};

template <bool (*kFunction)(int64_t, int64_t, int64_t&)>
void apply_to_block(const Kernel& kernel, const IdFunction& function, const Block& block) {
  const Frame& frame = frame_of(kernel);
  const int64_t *const a = frame.input(0).ints, *const b = frame.input(1).ints;
  int64_t* const out = frame.output->ints;
  block.for_each([&](int64_t at, int64_t first, int64_t second) {
    if (kFunction(a[first], b[second], out[at])) return;
    kernel.fail(fmt::format("{} {} {} at {} {}", a[first], function.sign, b[second],
                            element_name(kernel, *frame.output, at),
                            b[second] == 0 ? "divides by zero" : "overflows 64 bits"));
  });
}

constexpr IdFunction kAddIds{"add_ids", "+", apply_to_block<add_ids>};
constexpr IdFunction kSubtractIds{"subtract_ids", "-", apply_to_block<subtract_ids>};
constexpr IdFunction kMultiplyIds{"multiply_ids", "*", apply_to_block<multiply_ids>};
constexpr IdFunction kDivideIds{"divide_ids", "/", apply_to_block<divide_ids>};
constexpr IdFunction kRemainderOfIds{"remainder_of_ids", "%", apply_to_block<remainder_of_ids>};
constexpr IdFunction kLargerId{"maximum_of_ids", "", apply_to_block<larger_id>};
constexpr IdFunction kSmallerId{"minimum_of_ids", "", apply_to_block<smaller_id>};

struct OnIds : Elementwise {
  Overwrite overwrites(size_t /*input*/, const Type& /*input_type*/, const Type& /*output_type*/) const override {
    return Overwrite::NEVER;
  }
};

struct IdArithmetic final : OnIds {
  explicit IdArithmetic(const IdFunction& applied) : function(applied) {}
  std::string_view name() const override { return function.name; }
  Type infer(Inference& in) const override {
    in.ids(0);
    in.ids(1);
    return Type::ids(broadcast_shape(in));
  }
  void run(Kernel& kernel) const override {
    for_each_block(kernel, [&](const Block& block) { function.apply(kernel, function, block); });
  }

  const IdFunction& function;
};

struct ToFloats final : OnIds {
  std::string_view name() const override { return "to_floats"; }
  Type infer(Inference& in) const override { return Type::dense(in.ids(0).shape); }
  void run(Kernel& kernel) const override {
    std::ranges::transform(kernel.input_ids(0).values, kernel.output().values.begin(),
                           [](int64_t id) { return static_cast<float>(id); });
  }
};

struct ToIds final : OnIds {
  std::string_view name() const override { return "to_ids"; }
  Type infer(Inference& in) const override { return Type::ids(in.dense(0).shape); }
  void run(Kernel& kernel) const override {
    const Slot& x = frame_of(kernel).input(0);
    int64_t* const out = frame_of(kernel).output->ints;
    for (int64_t i = 0; i < x.size; ++i) {
      if (!(x.floats[i] >= -0x1p63F && x.floats[i] < 0x1p63F))
        kernel.fail(fmt::format("{} at {} cannot be an id", x.floats[i], element_name(kernel, x, i)));
      out[i] = static_cast<int64_t>(std::floor(x.floats[i]));
    }
  }
};

}  // namespace

struct IdOperandAccess {
  static Ids apply(const IdFunction& function, const IdOperand& a, const IdOperand& b) {
    const Graph graph = graph_of({a.number_ ? b.value_ : a.value_}, function.name, a.where_);
    const auto value = [&](const IdOperand& x) {
      return x.number_ ? constant_id(graph, *x.number_, a.where_) : x.value_;
    };
    return make_node<Ids>(IdArithmetic(function), {value(a), value(b)}, a.where_);
  }
};

Ids constant_id(Graph graph, int64_t id, SourceLocation where) {
  return graph.add(std::make_shared<Constant>(Type::ids({}), std::vector<float>{}, std::vector{id}), {}, where)
      .as<Ids>();
}

StoredOps id_arithmetic_ops() {
  StoredOps ops{stored(ToFloats(), 1), stored(ToIds(), 1)};
  for (const IdFunction* function :
       {&kAddIds, &kSubtractIds, &kMultiplyIds, &kDivideIds, &kRemainderOfIds, &kLargerId, &kSmallerId})
    ops.push_back(stored(IdArithmetic(*function), 2));
  return ops;
}

}  // namespace detail

using detail::IdOperandAccess;

Ids operator+(const IdOperand& a, const IdOperand& b) { return IdOperandAccess::apply(detail::kAddIds, a, b); }
Ids operator-(const IdOperand& a, const IdOperand& b) { return IdOperandAccess::apply(detail::kSubtractIds, a, b); }
Ids operator*(const IdOperand& a, const IdOperand& b) { return IdOperandAccess::apply(detail::kMultiplyIds, a, b); }
Ids operator/(const IdOperand& a, const IdOperand& b) { return IdOperandAccess::apply(detail::kDivideIds, a, b); }
Ids operator%(const IdOperand& a, const IdOperand& b) { return IdOperandAccess::apply(detail::kRemainderOfIds, a, b); }
Ids maximum(const IdOperand& a, const IdOperand& b) { return IdOperandAccess::apply(detail::kLargerId, a, b); }
Ids minimum(const IdOperand& a, const IdOperand& b) { return IdOperandAccess::apply(detail::kSmallerId, a, b); }

Dense to_floats(Ids ids, SourceLocation where) { return make_node(detail::ToFloats(), {ids}, where); }
Ids to_ids(Dense x, SourceLocation where) { return make_node<Ids>(detail::ToIds(), {x}, where); }

}  // namespace lacuna

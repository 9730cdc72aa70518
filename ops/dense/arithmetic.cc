// Broadcasting arithmetic, comparisons and where.
#include "ops/dense/arithmetic.h"

#include <lacuna/ops/math.h>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/arithmetic.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE auto load(D d, const float* row, const Block::Operand& operand, int64_t column) {
  return operand.column_step == 0 ? hn::Set(d, *row) : hn::LoadU(d, row + column);
}

template <class Function>
HWY_INLINE void combine(const Block& block, const float* a, const float* b, float* out, const Function& function) {
  const Block::Operand left = block.operands[0];
  const Block::Operand right = block.operands[1];
  for (int64_t row = 0; row < block.rows; ++row) {
    const float* x = a + left.at(row);
    const float* y = b + right.at(row);
    float* to = out + block.offset + row * block.columns;
    for_lanes(block.columns, [&](auto d, int64_t i) HWY_ATTR {
      hn::StoreU(function(d, load(d, x, left, i), load(d, y, right, i)), d, to + i);
    });
  }
}

void add_block(const Block& block, const float* a, const float* b, float* out) {
  combine(block, a, b, out, [](auto, auto x, auto y) HWY_ATTR { return hn::Add(x, y); });
}

void subtract_block(const Block& block, const float* a, const float* b, float* out) {
  combine(block, a, b, out, [](auto, auto x, auto y) HWY_ATTR { return hn::Sub(x, y); });
}

void multiply_block(const Block& block, const float* a, const float* b, float* out) {
  combine(block, a, b, out, [](auto, auto x, auto y) HWY_ATTR { return hn::Mul(x, y); });
}

void divide_block(const Block& block, const float* a, const float* b, float* out) {
  combine(block, a, b, out, [](auto, auto x, auto y) HWY_ATTR { return hn::Div(x, y); });
}

void less_block(const Block& block, const float* a, const float* b, float* out) {
  combine(block, a, b, out,
          [](auto d, auto x, auto y) HWY_ATTR { return hn::IfThenElseZero(hn::Lt(x, y), hn::Set(d, 1.0F)); });
}

void equal_block(const Block& block, const float* a, const float* b, float* out) {
  combine(block, a, b, out,
          [](auto d, auto x, auto y) HWY_ATTR { return hn::IfThenElseZero(hn::Eq(x, y), hn::Set(d, 1.0F)); });
}

void where_block(const Block& block, const std::array<const float*, 3>& inputs, float* out) {
  for (int64_t row = 0; row < block.rows; ++row) {
    float* to = out + block.offset + row * block.columns;
    for_lanes(block.columns, [&](auto d, int64_t i) HWY_ATTR {
      const auto input = [&](size_t k)
                             HWY_ATTR { return load(d, inputs[k] + block.operands[k].at(row), block.operands[k], i); };
      hn::StoreU(hn::IfThenElse(hn::Eq(input(0), hn::Zero(d)), input(2), input(1)), d, to + i);
    });
  }
}

void equal_ids_block(const Block& block, const int64_t* a, const int64_t* b, float* out) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const auto compare = [&](auto ids, int64_t i) HWY_ATTR {
      const auto input = [&](const int64_t* data, const Block::Operand& operand) HWY_ATTR {
        return operand.column_step == 0 ? hn::Set(ids, data[operand.at(row)])
                                        : hn::LoadU(ids, data + operand.at(row) + i);
      };
      const hn::RebindToFloat<decltype(ids)> doubles;
      const hn::Rebind<float, decltype(ids)> floats;
      const auto same = hn::RebindMask(doubles, hn::Eq(input(a, block.operands[0]), input(b, block.operands[1])));
      hn::StoreU(hn::DemoteTo(floats, hn::IfThenElseZero(same, hn::Set(doubles, 1.0))), floats,
                 out + block.offset + row * block.columns + i);
    };
    const hn::ScalableTag<int64_t> full;
    const auto lanes = static_cast<int64_t>(hn::Lanes(full));
    int64_t i = 0;
    for (; i + lanes <= block.columns; i += lanes) compare(full, i);
    for (; i < block.columns; ++i) compare(hn::CappedTag<int64_t, 1>(), i);
  }
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "graph/sources.h"

namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(add_block);
HWY_EXPORT(subtract_block);
HWY_EXPORT(multiply_block);
HWY_EXPORT(divide_block);
HWY_EXPORT(less_block);
HWY_EXPORT(equal_block);
HWY_EXPORT(where_block);
HWY_EXPORT(equal_ids_block);

/// Describes `count` elements of a chain's operands as a block of one row.
Block block_of(std::span<const LinkOperand> operands, int64_t count) {
  Block block{.rows = 1, .columns = count};
  for (size_t i = 0; i < operands.size(); ++i) block.operands[i].column_step = operands[i].step;
  return block;
}

/// Gives an input `term()`, summed over the axes that the input was broadcast along.
template <class Term>
void add_unbroadcast(Backward& back, size_t input, const Term& term) {
  if (back.needs(input)) back.add(input, sum_to(term(), back.input(input).shape()));
}

struct Add final : Binary {
  std::string_view name() const override { return "add"; }
  BinaryKernel function() const override { return LACUNA_DISPATCH(add_block); }
  void gradient(Backward& back) const override {
    for (const size_t input : {0, 1}) add_unbroadcast(back, input, [&] { return back.output_gradient(); });
  }
};

struct Subtract final : Binary {
  std::string_view name() const override { return "subtract"; }
  BinaryKernel function() const override { return LACUNA_DISPATCH(subtract_block); }
  void gradient(Backward& back) const override {
    add_unbroadcast(back, 0, [&] { return back.output_gradient(); });
    add_unbroadcast(back, 1, [&] { return -back.output_gradient(); });
  }
};

struct Divide final : Binary {
  std::string_view name() const override { return "divide"; }
  std::string_view remedy() const override {
    return "keep the divisor away from 0 with an epsilon or, in a branch that `where` drops, write a / where(mask, b, "
           "1)";
  }
  BinaryKernel function() const override { return LACUNA_DISPATCH(divide_block); }
  void gradient(Backward& back) const override {
    Dense scaled = back.output_gradient() / back.input(1);
    add_unbroadcast(back, 0, [&] { return scaled; });
    add_unbroadcast(back, 1, [&] { return -(scaled * back.output()); });
  }
};

struct Less final : Binary {
  std::string_view name() const override { return "less"; }
  BinaryKernel function() const override { return LACUNA_DISPATCH(less_block); }
  void gradient(Backward& /*back*/) const override {}
};

struct Equal final : Binary {
  std::string_view name() const override { return "equal"; }
  BinaryKernel function() const override { return LACUNA_DISPATCH(equal_block); }
  void gradient(Backward& /*back*/) const override {}
};

struct EqualIds final : Elementwise {
  std::string_view name() const override { return "equal"; }
  Type infer(Inference& in) const override { return Type::dense(broadcast_shape(in)); }
  void run(Kernel& kernel) const override {
    const int64_t* a = kernel.input_ids(0).values.data();
    const int64_t* b = kernel.input_ids(1).values.data();
    float* out = kernel.output().values.data();
    const auto body = [&](const Block& block) { LACUNA_DISPATCH(equal_ids_block)(block, a, b, out); };
    for_each_broadcast_block(kernel, std::cref(body));
  }
};

struct Where final : Chainable {
  std::string_view name() const override { return "where"; }
  bool is_selection() const override { return true; }
  void run(Kernel& kernel) const override {
    const std::array inputs{kernel.input(0).values.data(), kernel.input(1).values.data(),
                            kernel.input(2).values.data()};
    float* out = kernel.output().values.data();
    const auto body = [&](const Block& block) { LACUNA_DISPATCH(where_block)(block, inputs, out); };
    for_each_broadcast_block(kernel, std::cref(body));
  }
  void run_link(std::span<const LinkOperand> operands, int64_t count, float* out) const override {
    LACUNA_DISPATCH(where_block)
    (block_of(operands, count), {operands[0].values, operands[1].values, operands[2].values}, out);
  }
  void gradient(Backward& back) const override {
    add_unbroadcast(back, 1, [&] { return where(back.input(0), back.output_gradient(), 0); });
    add_unbroadcast(back, 2, [&] { return where(back.input(0), 0, back.output_gradient()); });
  }
};

}  // namespace

void Binary::run(Kernel& kernel) const {
  const float* a = frame_of(kernel).input(0).floats;
  const float* b = frame_of(kernel).input(1).floats;
  float* out = frame_of(kernel).output->floats;
  const auto body = [&, binary = function()](const Block& block) { binary(block, a, b, out); };
  for_each_broadcast_block(kernel, std::cref(body));
}

void Binary::run_link(std::span<const LinkOperand> operands, int64_t count, float* out) const {
  function()(block_of(operands, count), operands[0].values, operands[1].values, out);
}

BinaryKernel Multiply::function() const { return LACUNA_DISPATCH(multiply_block); }

void Multiply::gradient(Backward& back) const {
  for (const size_t input : {0, 1})
    add_unbroadcast(back, input, [&] { return back.output_gradient() * back.input(1 - input); });
}

struct OperandAccess {
  /// Adds the op's node, at the source line of the operand `placed`.
  template <class ConcreteOp>
  static Dense apply(ConcreteOp op, std::initializer_list<Operand> operands, const Operand& placed) {
    const SourceLocation where = placed.where_;
    std::vector<Value> inputs;
    for (const Operand& operand : operands) {
      if (!operand.number_) inputs.push_back(operand.value_);
    }
    Graph graph = graph_of(inputs, op.name(), where);
    inputs.clear();
    for (const Operand& operand : operands) {
      inputs.push_back(operand.number_ ? graph.constant(*operand.number_, where) : operand.value_);
    }
    return make_node(std::move(op), inputs, where);
  }

  /// `a` where it beats `b` or is NaN, and otherwise `b`.
  static Dense pick(std::string_view function, const Operand& a, const Operand& b,
                    Dense (*beats)(const Operand&, const Operand&)) {
    const Composite call(function, {a.number_ ? b.value_ : a.value_}, a.where_);
    return where(beats(a, b), a, a.number_ ? b : where(equal(a, a), b, a));
  }
};

}  // namespace detail

using detail::OperandAccess;

Dense operator+(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Add(), {a, b}, a); }
Dense operator-(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Subtract(), {a, b}, a); }
Dense operator*(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Multiply(), {a, b}, a); }
Dense operator/(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Divide(), {a, b}, a); }

Dense less(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Less(), {a, b}, a); }
Dense equal(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Equal(), {a, b}, a); }

Dense greater(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Less(), {b, a}, a); }

Dense maximum(const Operand& a, const Operand& b) { return OperandAccess::pick("maximum", a, b, greater); }
Dense minimum(const Operand& a, const Operand& b) { return OperandAccess::pick("minimum", a, b, less); }

Dense equal(Ids a, Ids b, SourceLocation where) { return make_node(detail::EqualIds(), {a, b}, where); }

Dense equal(Ids ids, int64_t id, SourceLocation where) {
  const detail::Composite call("equal", {ids}, where);
  const auto constant = std::make_shared<detail::Constant>(Type::ids({}), std::vector<float>{}, std::vector{id});
  return equal(ids, ids.graph().add(constant, {}).as<Ids>());
}

Dense not_equal(Ids ids, int64_t id, SourceLocation where) {
  const detail::Composite call("not_equal", {ids}, where);
  return 1 - equal(ids, id);
}

Dense where(Dense condition, const Operand& if_true, const Operand& if_false) {
  return OperandAccess::apply(detail::Where(), {condition, if_true, if_false}, if_true);
}

}  // namespace lacuna
#endif

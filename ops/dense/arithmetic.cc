// Broadcasting arithmetic, comparisons and where.
#include "ops/dense/arithmetic.h"

#include <lacuna/ops/math.h>

#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/stored/registry.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/dense/arithmetic.cc"
#include <hwy/foreach_target.h>

#include "ops/dense/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_FLATTEN void combine(const Block block, const float* a, const float* b, float* out, const Function& function) {
  with_adjacency(block.operands[0].column_step, block.operands[1].column_step, [&](auto first, auto second) HWY_ATTR {
    with_widest(block.columns, [&](auto d) HWY_ATTR {
      for_each_row_of(block, [&](int64_t plane, int64_t row) HWY_ATTR {
        const float* const x = a + block.operands[0].at(plane, row);
        const float* const y = b + block.operands[1].at(plane, row);
        set_row(d, block.columns, out + block.at(plane, row), [&](int64_t i) HWY_ATTR {
          return function(d, load_or_repeat(d, x, i, first), load_or_repeat(d, y, i, second));
        });
      });
    });
  });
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

HWY_FLATTEN void where_block(const Block block, const std::array<const float*, 3> inputs, float* out) {
  const bool varies = block.operands[0].column_step != 0;
  with_adjacency(block.operands[1].column_step, block.operands[2].column_step, [&](auto first, auto second) HWY_ATTR {
    with_widest(block.columns, [&](auto d) HWY_ATTR {
      for_each_row_of(block, [&](int64_t plane, int64_t row) HWY_ATTR {
        const auto start = [&](size_t k) { return inputs[k] + block.operands[k].at(plane, row); };
        const float *const condition = start(0), *const x = start(1), *const y = start(2);
        set_row(d, block.columns, out + block.at(plane, row), [&](int64_t i) HWY_ATTR {
          const auto fails = hn::Eq(load_or_repeat(d, condition, i, varies), hn::Zero(d));
          return hn::IfThenElse(fails, load_or_repeat(d, y, i, second), load_or_repeat(d, x, i, first));
        });
      });
    });
  });
}

HWY_FLATTEN void copy_block(const Block block, const float* from, float* to) {
  const auto copy = [&](auto adjacent) HWY_ATTR {
    with_widest(block.columns, [&](auto d) HWY_ATTR {
      for_each_row_of(block, [&](int64_t plane, int64_t row) HWY_ATTR {
        const float* const x = from + block.operands[0].at(plane, row);
        set_row(d, block.columns, to + block.operands[1].at(plane, row),
                [&](int64_t i) HWY_ATTR { return load_or_repeat(d, x, i, adjacent); });
      });
    });
  };
  block.operands[0].column_step != 0 ? copy(std::true_type()) : copy(std::false_type());
}

void equal_ids_block(const Block& block, const int64_t* a, const int64_t* b, float* out) {
  for_each_row_of(block, [&](int64_t plane, int64_t row) HWY_ATTR {
    const auto compare = [&](auto ids, int64_t i) HWY_ATTR {
      const auto input = [&](const int64_t* data, const Block::Operand& operand) HWY_ATTR {
        return operand.column_step == 0 ? hn::Set(ids, data[operand.at(plane, row)])
                                        : hn::LoadU(ids, data + operand.at(plane, row) + i);
      };
      const hn::RebindToFloat<decltype(ids)> doubles;
      const hn::Rebind<float, decltype(ids)> floats;
      const auto same = hn::RebindMask(doubles, hn::Eq(input(a, block.operands[0]), input(b, block.operands[1])));
      hn::StoreU(hn::DemoteTo(floats, hn::IfThenElseZero(same, hn::Set(doubles, 1.0))), floats,
                 out + block.at(plane, row) + i);
    };
    const hn::ScalableTag<int64_t> full;
    const auto lanes = static_cast<int64_t>(hn::Lanes(full));
    int64_t i = 0;
    for (; i + lanes <= block.columns; i += lanes) compare(full, i);
    for (; i < block.columns; ++i) compare(hn::CappedTag<int64_t, 1>(), i);
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <cmath>

#include "graph/sources.h"
#include "ops/dense/matmul.h"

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
HWY_EXPORT(copy_block);
HWY_EXPORT(equal_ids_block);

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
    if (back.needs(1)) back.add(1, -sum_to(back.output_gradient(), back.input(1).shape()));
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
    if (back.needs(1)) back.add(1, -sum_to(scaled * back.output(), back.input(1).shape()));
  }
};

void power_block(const Block& block, const float* a, const float* b, float* out) {
  block.for_each([&](int64_t at, int64_t first, int64_t second) { out[at] = std::pow(a[first], b[second]); });
}

struct Power final : Binary {
  std::string_view name() const override { return "pow"; }
  std::string_view remedy() const override { return "keep the base above 0, unless the exponent is whole"; }
  BinaryKernel function() const override { return power_block; }
  /// Where the base or the exponent is 0, the formulas would multiply 0 by infinity.
  void gradient(Backward& back) const override {
    const Dense a = back.input(0), b = back.input(1), g = back.output_gradient();
    add_unbroadcast(back, 0, [&] { return g * b * pow(a, where(b, b - 1, 0)); });
    add_unbroadcast(back, 1, [&] { return g * back.output() * log(where(a, a, 1)); });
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
  Type infer(Inference& in) const override {
    in.ids(0);
    in.ids(1);
    return Type::dense(broadcast_shape(in));
  }
  void run(Kernel& kernel) const override {
    const int64_t* a = kernel.input_ids(0).values.data();
    const int64_t* b = kernel.input_ids(1).values.data();
    float* out = kernel.output().values.data();
    const auto body = [&](const Block& block) { LACUNA_DISPATCH(equal_ids_block)(block, a, b, out); };
    for_each_block(kernel, std::cref(body));
  }
};

struct Where final : Pointwise {
  std::string_view name() const override { return "where"; }
  bool is_selection() const override { return true; }
  void run(Kernel& kernel) const override {
    const std::array inputs{kernel.input(0).values.data(), kernel.input(1).values.data(),
                            kernel.input(2).values.data()};
    float* out = kernel.output().values.data();
    const auto body = [&](const Block& block) { LACUNA_DISPATCH(where_block)(block, inputs, out); };
    for_each_block(kernel, std::cref(body));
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
  for_each_block(kernel, std::cref(body));
}

std::optional<Node> Binary::fused(Fusion& fusion, const Node& node) const {
  std::optional<Node> product =
      node.op_as<Add>() != nullptr ? fuse_summed_products(fusion, node) : fuse_scaled_product(fusion, node);
  return product ? product : Pointwise::fused(fusion, node);
}

std::optional<Scaling> as_scaling(const Nodes& nodes, const Node& node) {
  const bool divides = node.op_as<Divide>() != nullptr;
  if (!divides && node.op_as<Multiply>() == nullptr) return std::nullopt;
  for (size_t i = divides ? 1 : 0; i < 2; ++i) {
    const Node& operand = nodes[node.inputs[i]];
    if (const auto* constant = operand.op_as<Constant>(); constant != nullptr && operand.type.shape.empty())
      return Scaling{node.inputs[1 - i], divides ? 1 / constant->floats[0] : constant->floats[0]};
  }
  return std::nullopt;
}

void add_terms(const Kernel& kernel, std::span<const Slot* const> terms) {
  const Slot& out = *frame_of(kernel).output;
  const size_t rank = out.shape.size();
  // A piece of the sum stays in cache while the terms stream past it.
  kernel.parallel_for(out.size, kGrain, [&](int64_t begin, int64_t end) {
    for (size_t i = 1; i < terms.size(); ++i) {
      const Slot& sum = i == 1 ? *terms[0] : out;
      const auto add = [&](const Block& block) {
        LACUNA_DISPATCH(add_block)(block, sum.floats, terms[i]->floats, out.floats);
      };
      Walk(out.shape, std::array{steps_of(sum, rank), steps_of(*terms[i], rank)}).visit(begin, end, std::cref(add));
    }
  });
}

void copy_rows_of(const Block& block, const float* from, float* to) { LACUNA_DISPATCH(copy_block)(block, from, to); }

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

StoredOps arithmetic_ops() {
  return {stored(Add(), 2),   stored(Subtract(), 2), stored(Multiply(), 2), stored(Divide(), 2),
          stored(Power(), 2), stored(Less(), 2),     stored(Equal(), 2),    stored(EqualIds(), 2, "equal_ids"),
          stored(Where(), 3)};
}

}  // namespace detail

using detail::OperandAccess;

Dense operator+(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Add(), {a, b}, a); }
Dense operator-(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Subtract(), {a, b}, a); }
Dense operator*(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Multiply(), {a, b}, a); }
Dense operator/(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Divide(), {a, b}, a); }

Dense pow(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Power(), {a, b}, a); }

Dense less(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Less(), {a, b}, a); }
Dense equal(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Equal(), {a, b}, a); }

Dense greater(const Operand& a, const Operand& b) { return OperandAccess::apply(detail::Less(), {b, a}, a); }

Dense maximum(const Operand& a, const Operand& b) { return OperandAccess::pick("maximum", a, b, greater); }
Dense minimum(const Operand& a, const Operand& b) { return OperandAccess::pick("minimum", a, b, less); }

Dense equal(Ids a, Ids b, SourceLocation where) { return make_node(detail::EqualIds(), {a, b}, where); }

Dense equal(Ids ids, int64_t id, SourceLocation where) {
  const detail::Composite call("equal", {ids}, where);
  return equal(ids, detail::constant_id(ids.graph(), id));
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

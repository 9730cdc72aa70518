// Arithmetic, comparisons, reductions and products. A negative axis counts from the last.
#pragma once

#include <lacuna/graph/graph.h>

#include <concepts>
#include <cstdint>
#include <optional>
#include <vector>

namespace lacuna {

namespace detail {
struct OperandAccess;
struct IdOperandAccess;
}  // namespace detail

/// An argument of an operator: a Dense or a number. It also records the caller's line, because an operator cannot take
/// a `where` parameter. The conversion is implicit, so programs need not name this class.
class Operand {
 public:
  Operand(Dense dense, SourceLocation where = {}) : value_(std::move(dense)), where_(where) {}
  Operand(double number, SourceLocation where = {}) : number_(number), where_(where) {}

 private:
  friend struct detail::OperandAccess;
  friend Dense operator-(const Operand& x);
  Dense value_;
  std::optional<double> number_;
  SourceLocation where_;
};

/// The same for arithmetic on ids: an Ids or a whole number.
class IdOperand {
 public:
  IdOperand(Ids ids, SourceLocation where = {}) : value_(std::move(ids)), where_(where) {}
  template <std::integral Number>
  IdOperand(Number number, SourceLocation where = {}) : number_(number), where_(where) {}

 private:
  friend struct detail::IdOperandAccess;
  Ids value_;
  std::optional<int64_t> number_;
  SourceLocation where_;
};

// Operands broadcast as in NumPy, with one exception. [batch, 1] against [batch] is refused, because the result would
// be [batch, batch], which is nearly always a mistake. If you want that result, reshape [batch] to [1, batch].
Dense operator+(const Operand& a, const Operand& b);
Dense operator-(const Operand& a, const Operand& b);
Dense operator*(const Operand& a, const Operand& b);
Dense operator/(const Operand& a, const Operand& b);
Dense operator-(const Operand& x);

/// a to the power b. It is NaN for a negative a, unless b is whole.
Dense pow(const Operand& a, const Operand& b);

// Arithmetic on ids, with broadcasting. A quotient is rounded down and a remainder has the divisor's sign, as in
// Python. An overflow or a division by zero fails the step.
Ids operator+(const IdOperand& a, const IdOperand& b);
Ids operator-(const IdOperand& a, const IdOperand& b);
Ids operator*(const IdOperand& a, const IdOperand& b);
Ids operator/(const IdOperand& a, const IdOperand& b);
Ids operator%(const IdOperand& a, const IdOperand& b);
Ids maximum(const IdOperand& a, const IdOperand& b);
Ids minimum(const IdOperand& a, const IdOperand& b);

/// The nearest float to each id.
Dense to_floats(Ids ids, SourceLocation where = {});
/// Rounds down. A NaN, or a number that no int64 can hold, fails the step.
Ids to_ids(Dense x, SourceLocation where = {});

/// The sum of terms of one shape, in one pass.
Dense add_n(const std::vector<Dense>& terms, SourceLocation where = {});

// Comparisons give 1 where they hold and 0 elsewhere. Their operands broadcast, and get no gradient.
Dense less(const Operand& a, const Operand& b);
Dense greater(const Operand& a, const Operand& b);
Dense equal(const Operand& a, const Operand& b);
Dense equal(Ids a, Ids b, SourceLocation where = {});
Dense equal(Ids ids, int64_t id, SourceLocation where = {});
Dense not_equal(Ids ids, int64_t id, SourceLocation where = {});

/// `if_true` where `condition` is not zero and `if_false` elsewhere. All three broadcast.
Dense where(Dense condition, const Operand& if_true, const Operand& if_false);

// The larger or smaller operand, element by element, with broadcasting. If either element is NaN, the result is NaN. In
// a tie, the gradient goes to `b`.
Dense maximum(const Operand& a, const Operand& b);
Dense minimum(const Operand& a, const Operand& b);

Dense relu(Dense x, SourceLocation where = {});
Dense sigmoid(Dense x, SourceLocation where = {});
Dense tanh(Dense x, SourceLocation where = {});
Dense softplus(Dense x, SourceLocation where = {});
Dense exp(Dense x, SourceLocation where = {});
Dense log(Dense x, SourceLocation where = {});
Dense sqrt(Dense x, SourceLocation where = {});
Dense square(Dense x, SourceLocation where = {});
Dense sin(Dense x, SourceLocation where = {});
Dense cos(Dense x, SourceLocation where = {});

/// The value of `x`, through which no gradient passes.
Dense stop_gradient(Dense x, SourceLocation where = {});

struct ReduceOptions {
  /// True leaves the reduced axis in place, with length 1.
  bool keep_axis = false;
};

// These reduce over all elements, or over one axis. With no elements, the sum and the mean are 0 and the maximum is
// -infinity. The gradient of a maximum is divided equally among the elements that tie for it.
Dense sum(Dense x, SourceLocation where = {});
Dense sum(Dense x, int axis, ReduceOptions options = {}, SourceLocation where = {});
Dense mean(Dense x, SourceLocation where = {});
Dense mean(Dense x, int axis, ReduceOptions options = {}, SourceLocation where = {});
// The name is not `max`, because max(x, 0) would look like a relu and yet reduce over axis 0.
Dense reduce_max(Dense x, SourceLocation where = {});
Dense reduce_max(Dense x, int axis, ReduceOptions options = {}, SourceLocation where = {});

struct CumsumOptions {
  /// True sums from each position to the end, in place of from the start to each position.
  bool reverse = false;
};

/// The running sum along an axis. Each position counts its own element.
Dense cumsum(Dense x, int axis, CumsumOptions options = {}, SourceLocation where = {});

/// Dot products along the last axis, which the result does not have. The other axes broadcast.
Dense dot(Dense a, Dense b, SourceLocation where = {});

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// Matrix products over the last two axes. Any earlier axes must be equal in both operands, or absent from one operand.
Dense matmul(Dense a, Dense b, MatmulOptions options = {}, SourceLocation where = {});

struct TopK {
  Dense values;
  Ids indices;
};

/// The k largest elements along the last axis, largest first. Ties go to the lower index, and NaN counts as largest.
TopK top_k(Dense x, int64_t k, SourceLocation where = {});

}  // namespace lacuna

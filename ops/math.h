// Arithmetic, comparisons, reductions and products. A negative axis counts from the last.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace lacuna {

namespace detail {
struct OperandAccess;
}

/// A Dense or a number, with the line that it was written on: operators can take no `where` of their own.
/// It is made by conversion; there is no need to name it.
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

// Operands broadcast as in NumPy, with one exception: [batch, 1] against [batch] is refused, since the [batch, batch]
// that it would make is nearly always a mistake. To mean it, reshape the second to [1, batch].
Dense operator+(const Operand& a, const Operand& b);
Dense operator-(const Operand& a, const Operand& b);
Dense operator*(const Operand& a, const Operand& b);
Dense operator/(const Operand& a, const Operand& b);
Dense operator-(const Operand& x);

/// The sum of terms of one shape, in one pass.
Dense add_n(const std::vector<Dense>& terms, SourceLocation where = {});

// 1 where the comparison holds and 0 elsewhere. They broadcast, and pass no gradient.
Dense less(const Operand& a, const Operand& b);
Dense greater(const Operand& a, const Operand& b);
Dense equal(const Operand& a, const Operand& b);
Dense equal(Ids a, Ids b, SourceLocation where = {});
Dense equal(Ids ids, int64_t id, SourceLocation where = {});
Dense not_equal(Ids ids, int64_t id, SourceLocation where = {});

/// `if_true` where `condition` is not zero and `if_false` elsewhere. All three broadcast.
Dense where(Dense condition, const Operand& if_true, const Operand& if_false);

// Element by element, broadcasting. A NaN wins, and a tie gives its gradient to `b`.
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

/// The value of `x`, through which no gradient passes.
Dense stop_gradient(Dense x, SourceLocation where = {});

struct ReduceOptions {
  /// True leaves the reduced axis in place, with length 1.
  bool keep_axis = false;
};

// Over all elements, or over one axis. Of no elements, the sum and the mean are 0 and the maximum is -infinity.
// Elements that tie for the maximum share its gradient equally.
Dense sum(Dense x, SourceLocation where = {});
Dense sum(Dense x, int axis, ReduceOptions options = {}, SourceLocation where = {});
Dense mean(Dense x, SourceLocation where = {});
Dense mean(Dense x, int axis, ReduceOptions options = {}, SourceLocation where = {});
// Not `max`, since max(x, 0) would read as a relu and yet compile.
Dense reduce_max(Dense x, SourceLocation where = {});
Dense reduce_max(Dense x, int axis, ReduceOptions options = {}, SourceLocation where = {});

/// Dot products along the last axis, which goes. The other axes broadcast.
Dense dot(Dense a, Dense b, SourceLocation where = {});

struct MatmulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

/// Matrix products over the last two axes. Any axes before those are equal in both operands, or absent from one.
Dense matmul(Dense a, Dense b, MatmulOptions options = {}, SourceLocation where = {});

struct TopK {
  Dense values;
  Ids indices;
};

/// The k largest along the last axis, largest first. Ties go to the lower index, and NaN counts as largest.
TopK top_k(Dense x, int64_t k, SourceLocation where = {});

}  // namespace lacuna

// Dimensions as polynomials in the graph's symbols. Coefficients are positive, so a dimension never shrinks when a
// symbol grows. Memory that was planned for one batch therefore holds every smaller batch.
#pragma once

#include <lacuna/graph/type.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lacuna::detail {

/// The value of each symbol.
using Bindings = std::map<std::string, int64_t, std::less<>>;

inline constexpr const char* kBatch = "batch";

/// The most elements in one value: 2^40.
inline constexpr int64_t kMaxElements = int64_t{1} << 40;
inline constexpr size_t kMaxRank = 8;

struct Polynomial {
  /// Maps each product of symbols, as a sorted list, to its coefficient. For example, 2 * batch * k + 3 is {{batch, k}:
  /// 2, {}: 3}.
  std::map<std::vector<std::string>, int64_t> terms;
};

struct DimAlgebra {
  /// The polynomial of `dim`, which must not be constant.
  static const Polynomial& terms(const Dim& dim) { return *dim.terms_; }
  static Polynomial expand(const Dim& dim);
  static Dim collect(Polynomial polynomial);
};

/// These three throw if a symbol has no value in `bindings`.
int64_t bound_value(const std::string& symbol, const Bindings& bindings);
int64_t evaluate(const Dim& dim, const Bindings& bindings);
std::vector<int64_t> evaluate(const Shape& shape, const Bindings& bindings);

/// The symbols in the dimension, sorted and without repeats.
std::vector<std::string> symbols_in(const Dim& dim);
/// The symbol, if the dimension is one symbol and nothing else.
std::optional<std::string> as_symbol(const Dim& dim);
bool depends_on_batch(const Dim& dim);
bool depends_on_batch(const Shape& shape);
bool is_constant(const Shape& shape);

/// Unlike a chain of additions, it takes time in proportion to the number of terms.
Dim sum_of(std::span<const Dim> dims);
/// a / b, if b has a single term and divides a exactly.
std::optional<Dim> quotient(const Dim& a, const Dim& b);
/// a - b, if the result has no negative coefficient. A result proves that a >= b.
std::optional<Dim> difference(const Dim& a, const Dim& b);

Dim element_count(std::span<const Dim> shape);
/// Throws if the count exceeds kMaxElements.
int64_t element_count(std::span<const int64_t> shape);

}  // namespace lacuna::detail

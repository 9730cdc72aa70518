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
#include <string_view>
#include <vector>

namespace lacuna::detail {

/// The value of each symbol.
using Bindings = std::map<std::string, int64_t, std::less<>>;

inline constexpr const char* kBatch = "batch";

/// A ragged axis has a position for each id of the examples' bags. Its length is a symbol: the bags' name and this.
inline constexpr std::string_view kRaggedSuffix = ".ids";
inline bool is_ragged(std::string_view symbol) { return symbol.ends_with(kRaggedSuffix); }
/// True for a symbol whose value in a batch is the sum of its values in the batch's parts.
inline bool counts_by_example(std::string_view symbol) { return symbol == kBatch || is_ragged(symbol); }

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
/// True if a symbol in it counts by example.
bool depends_on_batch(const Dim& dim);
bool depends_on_batch(const Shape& shape);
/// If the value can be cut between examples along its first axis, the symbol that counts by example there. It is
/// "batch" for [2 * batch, 5], and there is none for [batch + 1].
std::optional<std::string> symbol_to_cut(const Type& type);
/// The dimension with `replacement(symbol)` in place of each symbol.
Dim substitute(const Dim& dim, const std::function<Dim(const std::string&)>& replacement);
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

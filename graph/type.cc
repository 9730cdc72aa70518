#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/error.h>
#include <lacuna/graph/type.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "graph/dim_algebra.h"

namespace lacuna {
namespace {

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw Error(fmt::format("a size of {} x {} overflows 64 bits", a, b));
  return product;
}

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t total = 0;
  if (__builtin_add_overflow(a, b, &total)) throw Error(fmt::format("a size of {} + {} overflows 64 bits", a, b));
  return total;
}

}  // namespace

namespace detail {

Polynomial DimAlgebra::expand(const Dim& dim) {
  if (dim.terms_) return *dim.terms_;
  Polynomial polynomial;
  polynomial.terms[{}] = dim.constant_;
  return polynomial;
}

Dim DimAlgebra::collect(Polynomial polynomial) {
  std::erase_if(polynomial.terms, [](const auto& term) { return term.second == 0; });
  if (polynomial.terms.empty()) return 0;
  if (polynomial.terms.rbegin()->first.empty()) return polynomial.terms.begin()->second;
  if (std::ranges::any_of(polynomial.terms, [](const auto& term) { return term.second < 0; })) {
    throw Error("a dimension with a symbol in it cannot have a negative part");
  }
  Dim dim;
  dim.terms_ = std::make_shared<const Polynomial>(std::move(polynomial));
  return dim;
}

int64_t bound_value(const std::string& symbol, const Bindings& bindings) {
  const auto bound = bindings.find(symbol);
  if (bound != bindings.end()) return bound->second;
  throw Error(fmt::format("this step needs the length \"{}\"; give it a feed that has such an axis", symbol));
}

int64_t evaluate(const Dim& dim, const Bindings& bindings) {
  if (dim.is_constant()) return dim.value();
  int64_t total = 0;
  for (const auto& [symbols, coefficient] : DimAlgebra::terms(dim).terms) {
    int64_t product = coefficient;
    for (const std::string& symbol : symbols) product = checked_product(product, bound_value(symbol, bindings));
    total = checked_sum(total, product);
  }
  return total;
}

std::vector<int64_t> evaluate(const Shape& shape, const Bindings& bindings) {
  std::vector<int64_t> lengths;
  lengths.reserve(shape.size());
  for (const Dim& dim : shape) lengths.push_back(evaluate(dim, bindings));
  return lengths;
}

std::vector<std::string> symbols_in(const Dim& dim) {
  std::vector<std::string> symbols;
  if (dim.is_constant()) return symbols;
  for (const auto& term : DimAlgebra::terms(dim).terms) {
    symbols.insert(symbols.end(), term.first.begin(), term.first.end());
  }
  std::ranges::sort(symbols);
  symbols.erase(std::unique(symbols.begin(), symbols.end()), symbols.end());
  return symbols;
}

std::optional<std::string> as_symbol(const Dim& dim) {
  if (dim.is_constant()) return std::nullopt;
  const auto& terms = DimAlgebra::terms(dim).terms;
  const auto& [symbols, coefficient] = *terms.begin();
  if (terms.size() != 1 || symbols.size() != 1 || coefficient != 1) return std::nullopt;
  return symbols.front();
}

bool depends_on_batch(const Dim& dim) { return std::ranges::any_of(symbols_in(dim), counts_by_example); }

bool depends_on_batch(const Shape& shape) {
  return std::ranges::any_of(shape, [](const Dim& dim) { return depends_on_batch(dim); });
}

std::optional<std::string> symbol_to_cut(const Type& type) {
  if (type.kind == Kind::INDEXED_SLICES || type.shape.empty()) return std::nullopt;
  for (const std::string& symbol : symbols_in(type.shape[0])) {
    if (!counts_by_example(symbol)) continue;
    const std::optional<Dim> rows_for_each = quotient(type.shape[0], Dim::symbol(symbol));
    if (rows_for_each && !depends_on_batch(*rows_for_each)) return symbol;
  }
  return std::nullopt;
}

Dim substitute(const Dim& dim, const std::function<Dim(const std::string&)>& replacement) {
  std::vector<Dim> terms;
  for (const auto& [symbols, coefficient] : DimAlgebra::expand(dim).terms) {
    Dim& term = terms.emplace_back(coefficient);
    for (const std::string& symbol : symbols) term = term * replacement(symbol);
  }
  return sum_of(terms);
}

bool is_constant(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

Dim sum_of(std::span<const Dim> dims) {
  Polynomial sum;
  for (const Dim& dim : dims) {
    for (const auto& [symbols, coefficient] : DimAlgebra::expand(dim).terms)
      sum.terms[symbols] = checked_sum(sum.terms[symbols], coefficient);
  }
  return DimAlgebra::collect(std::move(sum));
}

std::optional<Dim> quotient(const Dim& a, const Dim& b) {
  const Polynomial divisor = DimAlgebra::expand(b);
  const auto& [factors, scale] = *divisor.terms.begin();
  if (divisor.terms.size() != 1 || scale == 0) return std::nullopt;
  Polynomial result;
  for (const auto& [symbols, coefficient] : DimAlgebra::expand(a).terms) {
    if (coefficient % scale != 0 || !std::ranges::includes(symbols, factors)) return std::nullopt;
    std::vector<std::string> rest;
    std::ranges::set_difference(symbols, factors, std::back_inserter(rest));
    result.terms[rest] = coefficient / scale;
  }
  return DimAlgebra::collect(std::move(result));
}

std::optional<Dim> difference(const Dim& a, const Dim& b) {
  Polynomial result = DimAlgebra::expand(a);
  for (const auto& [symbols, coefficient] : DimAlgebra::expand(b).terms) {
    result.terms[symbols] -= coefficient;
    if (result.terms[symbols] < 0) return std::nullopt;
  }
  return DimAlgebra::collect(std::move(result));
}

Dim element_count(std::span<const Dim> shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t length : shape) count = checked_product(count, length);
  if (count > kMaxElements) {
    throw Error(fmt::format("a value of shape [{}] is past the limit of 2^40 elements", fmt::join(shape, ", ")));
  }
  return count;
}

}  // namespace detail

Dim Dim::symbol(std::string_view name) {
  if (name.empty()) throw Error("a symbolic dimension needs a name");
  detail::Polynomial polynomial;
  polynomial.terms[{std::string(name)}] = 1;
  return detail::DimAlgebra::collect(std::move(polynomial));
}

Dim Dim::batch() {
  static const Dim batch = symbol(detail::kBatch);
  return batch;
}

int64_t Dim::value() const {
  if (terms_) throw Error(fmt::format("the dimension {} is not known until a step runs", to_string(*this)));
  return constant_;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_sum(a.constant_, b.constant_);
  return detail::sum_of(std::array{a, b});
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_product(a.constant_, b.constant_);
  if (a == 1) return b;
  const detail::Polynomial right = detail::DimAlgebra::expand(b);
  detail::Polynomial product;
  for (const auto& x : detail::DimAlgebra::expand(a).terms) {
    for (const auto& y : right.terms) {
      std::vector<std::string> symbols;
      std::ranges::merge(x.first, y.first, std::back_inserter(symbols));
      product.terms[symbols] = checked_sum(product.terms[symbols], checked_product(x.second, y.second));
    }
  }
  return detail::DimAlgebra::collect(std::move(product));
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.terms_ == b.terms_) return a.constant_ == b.constant_;
  return a.terms_ && b.terms_ && a.terms_->terms == b.terms_->terms;
}

std::optional<size_t> Type::example_axis() const {
  const auto axis = std::ranges::find(shape, Dim::batch());
  if (axis == shape.end()) return std::nullopt;
  return axis - shape.begin();
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.value());
  std::vector<std::string> parts;
  for (const auto& [symbols, coefficient] : detail::DimAlgebra::terms(dim).terms) {
    std::vector<std::string> factors = symbols;
    if (coefficient != 1 || factors.empty()) factors.insert(factors.begin(), std::to_string(coefficient));
    parts.push_back(fmt::to_string(fmt::join(factors, "*")));
  }
  return fmt::to_string(fmt::join(parts, " + "));
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const Dim& dim : shape) text += (text.size() > 1 ? ", " : "") + to_string(dim);
  return text + "]";
}

std::string to_string(const Type& type) {
  switch (type.kind) {
    case Kind::DENSE: return "f32" + to_string(type.shape);
    case Kind::IDS: return "i64" + to_string(type.shape);
    case Kind::BAGS: return fmt::format("{}bags[{}]", type.weighted ? "weighted " : "", to_string(type.shape.at(0)));
    case Kind::TABLE: return fmt::format("table[*, {}]", to_string(type.shape.at(0)));
    case Kind::INDEXED_SLICES: return (type.coalesced ? "coalesced slices" : "slices") + to_string(type.shape);
    case Kind::UPDATE: break;
  }
  return "update";
}

}  // namespace lacuna

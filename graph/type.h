// What is known of a value when the graph is built.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lacuna {

namespace detail {
struct Polynomial;
struct DimAlgebra;
}  // namespace detail

/// The length of an axis. It is a constant, a named symbol, or sums and products of those, such as 2 * batch + 1. The
/// feeds of each step give the symbols their values.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}
  template <std::floating_point Number>
  Dim(Number) = delete;
  static Dim symbol(std::string_view name);
  /// The number of examples in a step: the symbol "batch".
  static Dim batch();

  bool is_constant() const { return terms_ == nullptr; }
  /// The value of a constant dimension. Throws if the dimension contains a symbol.
  int64_t value() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// True if the two dimensions are equal for all values of the symbols.
  friend bool operator==(const Dim& a, const Dim& b);

 private:
  friend struct detail::DimAlgebra;
  int64_t constant_;
  std::shared_ptr<const detail::Polynomial> terms_;
};

/// Outermost axis first. Values are stored in row-major order.
using Shape = std::vector<Dim>;

enum class Kind { DENSE, IDS, BAGS, TABLE, INDEXED_SLICES, UPDATE };

struct Type {
  static Type dense(Shape shape) { return {Kind::DENSE, std::move(shape)}; }
  static Type ids(Shape shape) { return {Kind::IDS, std::move(shape)}; }

  /// The first axis whose length is `Dim::batch()`, if any.
  std::optional<size_t> example_axis() const;

  friend bool operator==(const Type&, const Type&) = default;

  Kind kind = Kind::DENSE;
  /// For Dense and Ids, the tensor's shape. For the other kinds:
  ///   Bags           [number of bags, number of ids in all the bags]
  ///   Table          [row width]
  ///   IndexedSlices  [most rows that the value can hold, row width]
  Shape shape{};
  /// For IndexedSlices: true if no row appears twice.
  bool coalesced = false;
  /// For Bags: true if each id has a weight.
  bool weighted = false;
};

std::string to_string(const Dim& dim);
std::string to_string(const Shape& shape);
/// For example "f32[batch, 32]".
std::string to_string(const Type& type);

}  // namespace lacuna

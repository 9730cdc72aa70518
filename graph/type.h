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

/// The length of an axis: a constant, a named symbol that each step's feeds bind, or sums and products of those.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}
  template <std::floating_point Number>
  Dim(Number) = delete;
  static Dim symbol(std::string_view name);
  /// The number of examples in a step: the symbol "batch".
  static Dim batch();

  bool is_constant() const { return terms_ == nullptr; }
  /// The constant. Throws if there is a symbol in this dimension.
  int64_t value() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// True if the two are equal whatever the symbols are bound to.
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
  /// Bags: [bags, ids in all of them]. Table: [row width]. IndexedSlices: [most rows it can hold, row width].
  Shape shape{};
  /// IndexedSlices: no row appears twice.
  bool coalesced = false;
  /// Bags: each id has a weight.
  bool weighted = false;
};

std::string to_string(const Dim& dim);
std::string to_string(const Shape& shape);
/// For example "f32[batch, 32]".
std::string to_string(const Type& type);

}  // namespace lacuna

#include "graph/sources.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "graph/dim_algebra.h"

namespace lacuna::detail {

std::string Variable::attributes() const {
  std::string text = fmt::format("{}, init={}", fmt::join(shape, " x "), initial->description);
  if (shape.empty()) text = "init=" + initial->description;
  if (keys) text = fmt::format("keys x {}, init={}", shape[1], initial->description);
  if (keys && keys->admit_after > 1)
    text += fmt::format(", admit_after={}, max_waiting={}", keys->admit_after, keys->max_waiting);
  if (keys && keys->forget_after) text += fmt::format(", forget_after={}", *keys->forget_after);
  if (keys && keys->max_rows) text += fmt::format(", max_rows={}", *keys->max_rows);
  if (precision != Table::Precision::FLOAT32)
    text += fmt::format(", {}", Table::kPrecisionNames[static_cast<size_t>(precision)]);
  return role == Role::FROZEN ? text + ", frozen" : text;
}

bool Variable::is_like(const Variable& other) const {
  const auto &values = initial->values, &other_values = other.initial->values;
  return kind() == other.kind() && attributes() == other.attributes() &&
         (!values || !other_values || *values == *other_values);
}

bool Variable::request(Rows wanted) const {
  Rows decided = Rows::UNDECIDED;
  return rows_.compare_exchange_strong(decided, wanted) || decided == wanted;
}

std::string Constant::attributes() const { return ids.empty() ? summary(floats, ", ") : summary(ids, ", "); }

void Constant::restore(Inference& in) {
  type_.kind = ids.empty() ? Kind::DENSE : Kind::IDS;
  if ((!ids.empty() && !floats.empty()) || element_count(type_.shape) != std::ssize(floats) + std::ssize(ids))
    in.fail(fmt::format("the values do not fit the shape {}", to_string(type_.shape)));
}

}  // namespace lacuna::detail

// Layers that are made of other ops.
#include <fmt/format.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/ragged.h>
#include <lacuna/ops/shape.h>

#include "graph/node.h"
#include "ops/ragged/segments.h"

namespace lacuna {

Dense nn::perceptron(std::string_view name, Dense x, const std::vector<int64_t>& units, PerceptronOptions options,
                     SourceLocation where) {
  const detail::Composite call("perceptron", {x}, where);
  if (units.empty()) call.fail("there must be at least one layer");
  const NameScope scope(x.graph(), name);
  for (size_t layer = 1; layer <= units.size(); ++layer) {
    if (layer > 1 && options.dropout != 0) x = dropout(x, options.dropout);
    x = dense(fmt::format("layer_{}", layer), x, units[layer - 1],
              {layer == units.size() ? options.last_activation : options.activation});
  }
  return x;
}

Dense nn::field_pairs(Dense fields, SourceLocation where) {
  const detail::Composite call("field_pairs", {fields}, where);
  const Dim count = fields.shape()[call.axis(-2)];
  if (!count.is_constant() || count.value() < 2) call.fail("the axis before the last must have at least 2 fields");
  Shape flat(fields.shape().begin(), fields.shape().end() - 1);
  flat.back() = count * count;
  const Dense products = reshape(matmul(fields, fields, {.transpose_b = true}), flat);
  std::vector<Dense> rows;
  for (int64_t field = 1; field < count.value(); ++field) rows.push_back(slice(products, -1, field * count, field));
  return concat(rows, -1);
}

Dense nn::field_pairs(const std::vector<Dense>& fields, SourceLocation where) {
  const detail::Composite call("field_pairs", {fields.begin(), fields.end()}, where);
  Shape shape = fields[0].shape();
  if (std::ranges::count(fields, shape, &Dense::shape) != std::ssize(fields))
    call.fail("the fields must have one shape");
  shape.insert(shape.begin() + static_cast<int64_t>(call.axis(-1)), std::ssize(fields));
  return field_pairs(reshape(concat(fields, -1), shape));
}

Dense nn::target_attention(std::string_view name, Dense target, Dense x, const TargetAttentionOptions& options,
                           SourceLocation where) {
  const detail::Composite call("target_attention", {x, target}, where);
  const Bags bags = detail::bags_of_rows(call, x);
  if (target.shape() != Shape{bags.shape()[0], x.shape()[1]})
    call.fail("the target must be [batch, width], as wide as x");
  std::vector<int64_t> units = options.hidden;
  units.push_back(1);
  const Dense repeated = ragged::repeat(target, bags);
  return ragged::sum(ragged::softmax(perceptron(name, concat({x, repeated, x * repeated}, 1), units)) * x);
}

}  // namespace lacuna

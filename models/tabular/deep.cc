// The variables' names are those that `copy_into_more_classes` and `start_from` match.
#include "models/tabular/deep.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <cmath>

#include "io/schema/schema.h"
#include "models/network/stored_network.h"

namespace lacuna::models {
namespace {

using Column = io::Schema::Column;

bool holds_ids(const io::Schema& schema, const Column& column) {
  if (column.kind != io::ColumnKind::ORDERED)
    return column.kind == io::ColumnKind::CATEGORICAL || column.kind == io::ColumnKind::MULTI;
  const io::ColumnFeature& own =
      *std::ranges::find(detail::DatasetAccess::data(schema)->columns, column.name, &io::ColumnFeature::name);
  return own.min_count <= 1 && io::are_serial_numbers(own.values);
}

Dense vector_of(Network& net, const Column& column, bool has_many_values, int64_t dim, size_t columns) {
  // A bag of words or features stands for many columns, but must not learn so fast that it drowns the others.
  if (column.kind == io::ColumnKind::TEXT || column.kind == io::ColumnKind::SPARSE)
    return dropout(net.embed(column.name, std::min(8 * dim, kMaxDim)) / std::sqrt(columns), 0.5);
  const Dense rows = net.embed(column.name, dim);
  // At full speed, the layers would know the rare values by heart after one epoch.
  return has_many_values && column.kind == io::ColumnKind::CATEGORICAL ? dropout(0.3 * rows, 0.3) : rows;
}

/// Those of an ordered column belong to its values, and not to its buckets or its curve.
Dense factors_of(Network& net, const Column& column, int64_t dim) {
  const TableOptions options{.name = "factors"};
  if (column.kind != io::ColumnKind::ORDERED) return net.embed(column.name, dim, options);
  const Dense rows = lookup(net.table(column.name, dim, options), net.ids(column.name), {.padding_id = io::kUnseen});
  net.penalize(square(rows));
  return rows;
}

/// [batch, outputs]: a factorization machine. Layers would need many epochs to learn which users like which items.
Dense products_of_factors(Network& net, const std::vector<Column>& columns, int64_t dim) {
  const NameScope scope(net.graph(), "factors");
  Dense total, squares;
  for (const Column& column : columns) {
    const Dense rows = factors_of(net, column, dim);
    total = total ? total + rows : rows;
    squares = squares ? squares + square(rows) : square(rows);
  }
  net.penalize(1.5 * squares);
  const Parameter weights =
      net.graph().parameter("weights", {dim, net.width()}, net.width() > 1 ? init::normal(1) : init::constant(1));
  return matmul(0.75 / std::sqrt(columns.size() - 1) * (square(total) - squares), weights);
}

/// [batch, 1]: a weight for each pair of the columns' values, found by a hash. Layers cannot remember so many pairs.
Dense weights_of_pairs(Network& net, const std::vector<Column>& columns, double usual_output) {
  constexpr int64_t kColumnStride = 16'777'259, kFirstFactor = 2'147'483'659, kRowsForEachValue = 8;
  constexpr int64_t kAmple = 1 << 20, kMostRows = 1 << 22;
  const NameScope scope(net.graph(), "pairs");
  const int64_t count = std::ssize(columns);
  std::vector<Ids> each, firsts, seconds;
  int64_t values = 0, possible = 0;
  for (const Column& column : columns) {
    each.push_back(expand_dims(net.ids(column.name) + kColumnStride * std::ssize(each), 1));
    possible = std::min(kAmple, possible + values * column.rows);
    values += column.rows;
  }
  const Ids all = concat(each, 1);
  for (int64_t apart = 1; apart < count; ++apart) {
    firsts.push_back(slice(all, 1, 0, count - apart));
    seconds.push_back(slice(all, 1, apart, count - apart));
  }
  // Most rows must stay empty, or a new pair would get the weight of another.
  const int64_t rows =
      1 + std::clamp(kRowsForEachValue * values * (count - 1), std::min(kAmple, 4 * possible), kMostRows);
  const Table weights = net.graph().table("weights", rows, 1, init::zeros());
  const Dense total = sum(lookup(weights, (concat(firsts, 1) * kFirstFactor + concat(seconds, 1)) % rows), 1);
  // Every pair takes a step towards an example's label. Together they must not go past it, which they do the sooner
  // the more the loss is curved.
  const auto pairs = static_cast<double>(count * (count - 1)) / 2;
  const double curvature = net.schema().task() == io::Task::BINARY ? 1 / (2 + 2 * std::cosh(usual_output)) : 2;
  return std::sqrt(std::min(1.0, 2 / (pairs * curvature))) * total;
}

}  // namespace

std::vector<int64_t> columns_of_many_values(const io::Schema& schema) {
  constexpr int64_t kFewValues = 32;
  const std::vector<Column> columns = schema.columns();
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    if (holds_ids(schema, columns[i]) && columns[i].rows > kFewValues) positions.push_back(i);
  }
  return positions;
}

void define_deep(Network& net, const Recipe& recipe) {
  constexpr size_t kMostPaired = 10;
  const ModelSpec& spec = recipe.model;
  const int64_t outputs = net.width();
  const std::vector<Column> columns = net.schema().columns();
  std::vector<Column> factored, paired;
  for (const int64_t position : recipe.many_valued) {
    const Column& column = factored.emplace_back(columns.at(position));
    if (column.kind == io::ColumnKind::CATEGORICAL && paired.size() < kMostPaired) paired.push_back(column);
  }
  // The factors come first, since a column's first table is the one that is exported.
  const Dense products = factored.size() > 1 ? products_of_factors(net, factored, spec.dim) : Dense();
  std::vector<Dense> vectors;
  for (int64_t i = 0; i < std::ssize(columns); ++i)
    vectors.push_back(
        vector_of(net, columns[i], std::ranges::count(recipe.many_valued, i) > 0, spec.dim, columns.size()));
  const Dense all = concat(vectors, 1);
  Dense x = dropout(dense("hidden_1", all, 128, {Activation::RELU}), 0.1);
  x = dense("hidden_2", x, 64, {Activation::RELU});
  const Parameter shortcut = net.graph().parameter("shortcut", {all.shape()[1], outputs},
                                                   outputs > 1 ? init::glorot_uniform() : init::zeros());
  x = dense("output", x, outputs) + matmul(all, shortcut);
  if (products) x = x + products;
  if (paired.size() > 1 && outputs == 1 && !net.schema().is_keyed())
    x = x + weights_of_pairs(net, paired, spec.initial_bias);
  net.predict(net.schema().task() == io::Task::BINARY ? x + spec.initial_bias : x);
}

void fit_to_classes(Recipe& recipe, const io::Schema& schema, const std::vector<std::string>& classes) {
  ModelSpec& spec = recipe.model;
  if (spec.type != ModelType::DEEP) return;
  auto wider = std::make_shared<detail::SchemaData>(*detail::DatasetAccess::data(schema));
  wider->classes.all = classes;
  spec.network = store_network([&](Network& net) { define_deep(net, recipe); }, spec,
                               detail::DatasetAccess::schema(wider), spreads_of(*spec.network));
}

}  // namespace lacuna::models

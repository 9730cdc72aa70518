#include <fmt/format.h>
#include <lacuna/graph/graph.h>

#include <algorithm>

#include "graph/dim_algebra.h"
#include "graph/node.h"
#include "graph/sources.h"

namespace lacuna {
namespace {

using detail::Access;

/// Users look feeds and variables up by name, in checkpoints above all, so theirs are never numbered to be unique.
Value add_source(const Graph& graph, std::string_view function, std::string_view name, std::shared_ptr<const Op> op,
                 SourceLocation where) {
  const detail::Nodes& nodes = Access::nodes(graph);
  const std::string full_name = nodes.context.prefix + std::string(name);
  if (name.empty()) nodes.fail(where, function, "the name is empty");
  if (nodes.has_name(full_name)) {
    nodes.fail(where, function, fmt::format("the name \"{}\" is taken; pick another, or use a NameScope", full_name));
  }
  return detail::add_named(graph, std::move(op), {}, full_name, where);
}

/// In a shared NameScope, a variable that is already there stands in for the new one.
Value add_variable(const Graph& graph, std::string_view function, std::string_view name,
                   const std::shared_ptr<const detail::Variable>& op, SourceLocation where) {
  const detail::Nodes& nodes = Access::nodes(graph);
  const std::string full_name = nodes.context.prefix + std::string(name);
  const bool may_share = nodes.context.shared_names && nodes.context.shared_names->insert(full_name).second;
  if (!may_share || !nodes.has_name(full_name)) return add_source(graph, function, name, op, where);
  const detail::Node& first = nodes[nodes.named(full_name)];
  const auto* variable = first.op_as<detail::Variable>();
  if (variable == nullptr || !variable->is_like(*op)) {
    nodes.fail(where, function,
               fmt::format("\"{}\" cannot be shared: this asks for {{{}}}, but {} made another, {} {{{}}}", full_name,
                           op->attributes(), detail::file_and_line(first.where), to_string(first.type),
                           first.op->attributes()));
  }
  return Access::value(graph, nodes.named(full_name));
}

Value add_feed(const Graph& graph, std::string_view function, std::string_view name, Type type, SourceLocation where) {
  for (const Dim& dim : type.shape) {
    if (dim.is_constant() || detail::as_symbol(dim)) continue;
    Access::nodes(graph).fail(where, function,
                              fmt::format("a feed's dimension is a constant or one symbol, not {}", to_string(dim)));
  }
  return add_source(graph, function, name, std::make_shared<detail::Placeholder>(std::move(type)), where);
}

Shape per_example(const Graph& graph, std::string_view function, Shape shape, SourceLocation where) {
  if (!shape.empty() && shape[0] == Dim::batch())
    Access::nodes(graph).fail(where, function, "give the shape of one example; the batch axis is put before it");
  shape.insert(shape.begin(), Dim::batch());
  return shape;
}

Shape shared(const Graph& graph, std::string_view function, Shape shape, SourceLocation where) {
  if (std::ranges::count(shape, Dim::batch()) > 0) {
    Access::nodes(graph).fail(where, function, "a shared feed has no batch axis; use Graph::input or Graph::ids");
  }
  return shape;
}

Shape along(const Graph& graph, std::string_view function, const Bags& bags, Shape shape, SourceLocation where) {
  if (!Access::belongs(bags, graph)) Access::nodes(graph).fail(where, function, "the bags belong to another graph");
  if (detail::depends_on_batch(shape))
    Access::nodes(graph).fail(where, function, "give the shape for one id; the ragged axis is put before it");
  shape.insert(shape.begin(), bags.shape()[1]);
  return shape;
}

/// The lengths of a shape that must be known now, and that must fit `size` values if that is given.
std::vector<int64_t> fixed_lengths(const Graph& graph, std::string_view function, const Shape& shape,
                                   std::optional<int64_t> size, SourceLocation where) {
  const auto fail = [&](std::string_view problem) {
    Access::nodes(graph).fail(where, function, fmt::format("the shape {} {}", to_string(shape), problem));
  };
  if (!detail::is_constant(shape)) fail("must be constant");
  std::vector<int64_t> lengths = detail::evaluate(shape, {});
  double elements = 1;
  for (const int64_t length : lengths) {
    if (length < 0) fail("has a negative length");
    elements *= static_cast<double>(length);
  }
  if (elements > static_cast<double>(detail::kMaxElements)) fail("is past the limit of 2^40 elements");
  if (size && elements != static_cast<double>(*size))
    fail(fmt::format("holds {} values, not the {} given", elements, *size));
  return lengths;
}

void require_precision(const Graph& graph, std::string_view function, VariableOptions options, SourceLocation where) {
  if (options.precision == Table::Precision::INT8 && options.trainable)
    Access::nodes(graph).fail(where, function,
                              "an int8 table cannot be trained; use bfloat16, or {.trainable = false}");
}

detail::Role role_of(VariableOptions options) {
  return options.trainable ? detail::Role::TRAINABLE : detail::Role::FROZEN;
}

}  // namespace

Graph Value::graph() const { return Access::graph(*this); }
const std::string& Value::name() const { return Access::node(*this).name; }
const Type& Value::type() const { return Access::node(*this).type; }

void Value::refuse_cast(std::string_view wanted, SourceLocation where) const {
  nodes_->fail(where, "as", fmt::format("{}, which is not {}", detail::describe(Access::node(*this)), wanted));
}

bool Parameter::accepts(const Value& value) { return value.is<Dense>() && detail::as_variable(value) != nullptr; }

int64_t Table::rows() const {
  if (is_keyed()) throw Error(fmt::format("table \"{}\" is keyed, so it has no fixed number of rows", name()));
  return detail::as_variable(*this)->shape[0];
}
bool Table::is_keyed() const { return detail::is_keyed(Access::node(*this)); }
int64_t Table::row_width() const { return shape()[0].value(); }
Table::Precision Table::precision() const { return detail::as_variable(*this)->precision; }

Update::Update(std::initializer_list<Update> parts) {
  for (const Update& part : parts) writes_.insert(writes_.end(), part.writes_.begin(), part.writes_.end());
}

NameScope::NameScope(const Graph& graph, std::string_view name, NameScopeOptions options) {
  detail::Context context = Access::nodes(graph).context;
  context.prefix += fmt::format("{}/", name);
  std::vector<std::string> names = context.scope ? *context.scope : std::vector<std::string>();
  names.emplace_back(name);
  context.scope = std::make_shared<const std::vector<std::string>>(std::move(names));
  if (options.shared) context.shared_names = std::make_shared<std::set<std::string>>();
  guard_ = std::make_unique<detail::ContextGuard>(graph, std::move(context));
}

NameScope::~NameScope() = default;

Graph::Graph() : nodes_(std::make_shared<detail::Nodes>()) {}

Dense Graph::input(std::string_view name, const Shape& example_shape, SourceLocation where) {
  return add_feed(*this, "input", name, Type::dense(per_example(*this, "input", example_shape, where)), where)
      .as<Dense>();
}

Ids Graph::ids(std::string_view name, const Shape& example_shape, SourceLocation where) {
  return add_feed(*this, "ids", name, Type::ids(per_example(*this, "ids", example_shape, where)), where).as<Ids>();
}

Bags Graph::bags(std::string_view name, BagsOptions options, SourceLocation where) {
  const Dim id_count = Dim::symbol(fmt::format("{}{}{}", nodes_->context.prefix, name, detail::kRaggedSuffix));
  const Type type{.kind = Kind::BAGS, .shape = {Dim::batch(), id_count}, .weighted = options.weighted};
  return add_feed(*this, "bags", name, type, where).as<Bags>();
}

Dense Graph::input_along(std::string_view name, const Bags& bags, const Shape& id_shape, SourceLocation where) {
  const Type type = Type::dense(along(*this, "input_along", bags, id_shape, where));
  return add_feed(*this, "input_along", name, type, where).as<Dense>();
}

Ids Graph::ids_along(std::string_view name, const Bags& bags, const Shape& id_shape, SourceLocation where) {
  const Type type = Type::ids(along(*this, "ids_along", bags, id_shape, where));
  return add_feed(*this, "ids_along", name, type, where).as<Ids>();
}

Bags Graph::shared_bags(std::string_view name, const Dim& count, BagsOptions options, SourceLocation where) {
  if (detail::depends_on_batch(count)) nodes_->fail(where, "shared_bags", "for a bag in each example, use Graph::bags");
  const Dim id_count = Dim::symbol(fmt::format("{}{}.shared_ids", nodes_->context.prefix, name));
  const Type type{.kind = Kind::BAGS, .shape = {count, id_count}, .weighted = options.weighted};
  return add_feed(*this, "shared_bags", name, type, where).as<Bags>();
}

Dense Graph::shared_input(std::string_view name, const Shape& shape, SourceLocation where) {
  const Type type = Type::dense(shared(*this, "shared_input", shape, where));
  return add_feed(*this, "shared_input", name, type, where).as<Dense>();
}

Ids Graph::shared_ids(std::string_view name, const Shape& shape, SourceLocation where) {
  return add_feed(*this, "shared_ids", name, Type::ids(shared(*this, "shared_ids", shape, where)), where).as<Ids>();
}

Parameter Graph::parameter(std::string_view name, const Shape& shape, const Initializer& initializer,
                           VariableOptions options, SourceLocation where) {
  auto lengths = fixed_lengths(*this, "parameter", shape, initializer.values_->size, where);
  if (options.precision != Table::Precision::FLOAT32)
    nodes_->fail(where, "parameter", "a parameter is float32; only a table can have another precision");
  auto op = std::make_shared<detail::Variable>(Type::dense(shape), lengths, initializer.values_, role_of(options));
  return add_variable(*this, "parameter", name, op, where).as<Parameter>();
}

Table Graph::table(std::string_view name, int64_t rows, int64_t row_width, const Initializer& initializer,
                   VariableOptions options, SourceLocation where) {
  auto lengths = fixed_lengths(*this, "table", {rows, row_width}, initializer.values_->size, where);
  if (row_width == 0) nodes_->fail(where, "table", "the row width must be at least 1");
  require_precision(*this, "table", options, where);
  const Type type{.kind = Kind::TABLE, .shape = {row_width}};
  auto op = std::make_shared<detail::Variable>(type, lengths, initializer.values_, role_of(options));
  op->precision = options.precision;
  return add_variable(*this, "table", name, op, where).as<Table>();
}

Table Graph::keyed_table(std::string_view name, int64_t row_width, const Initializer& initializer,
                         const Table::KeyOptions& options, SourceLocation where) {
  fixed_lengths(*this, "keyed_table", {1, row_width}, initializer.values_->size, where);
  for (const auto& [what, count] : {std::pair{"the row width", row_width},
                                    {"admit_after", options.admit_after},
                                    {"forget_after", options.forget_after.value_or(1)},
                                    {"max_rows", options.max_rows.value_or(1)},
                                    {"max_waiting", options.max_waiting}}) {
    if (count < 1) nodes_->fail(where, "keyed_table", fmt::format("{} must be at least 1, not {}", what, count));
  }
  if (std::max(options.admit_after, options.forget_after.value_or(1)) >= detail::kMostStepsToWait)
    nodes_->fail(where, "keyed_table", "admit_after and forget_after must be below 2^31");
  require_precision(*this, "keyed_table", {options.trainable, options.precision}, where);
  auto op = std::make_shared<detail::Variable>(Type{.kind = Kind::TABLE, .shape = {row_width}},
                                               std::vector<int64_t>{0, row_width}, initializer.values_,
                                               role_of({options.trainable}));
  op->keys = options;
  op->precision = options.precision;
  return add_variable(*this, "keyed_table", name, op, where).as<Table>();
}

Dense Graph::constant(double scalar, SourceLocation where) {
  return constant(Shape{}, {static_cast<float>(scalar)}, where);
}

Dense Graph::constant(const Shape& shape, std::vector<float> row_major, SourceLocation where) {
  fixed_lengths(*this, "constant", shape, std::ssize(row_major), where);
  return add(std::make_shared<detail::Constant>(Type::dense(shape), std::move(row_major)), {}, where).as<Dense>();
}

Value Graph::add(std::shared_ptr<const Op> op, const std::vector<Value>& inputs, SourceLocation where) {
  if (!op) nodes_->fail(where, "add", "the op is null");
  const std::string name = nodes_->context.prefix + std::string(op->name());
  return detail::add_named(*this, std::move(op), inputs, name, where);
}

std::vector<Value> Graph::variables() const {
  std::vector<Value> found;
  for (detail::NodeId id = 0; id < nodes_->size(); ++id) {
    const auto* variable = (*nodes_)[id].op_as<detail::Variable>();
    if (variable != nullptr && variable->role != detail::Role::OPTIMIZER_STATE)
      found.push_back(Access::value(*this, id));
  }
  return found;
}

std::vector<Value> Graph::trainable_variables() const {
  std::vector<Value> found = variables();
  std::erase_if(found, [](const Value& value) { return detail::as_variable(value)->role != detail::Role::TRAINABLE; });
  return found;
}

size_t Graph::size() const { return nodes_->size(); }

}  // namespace lacuna

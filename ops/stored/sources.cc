#include "ops/stored/sources.h"

#include <fmt/format.h>

#include "graph/dim_algebra.h"

namespace lacuna::detail {
namespace {

using InitRule = InitialValues::Rule;

constexpr std::array<std::string_view, 3> kFeedKinds{"dense", "ids", "bags"};
constexpr std::array<std::string_view, 3> kVariableForms{"parameter", "table", "keyed_table"};
constexpr std::array<std::string_view, 6> kInitRules{"constant",       "normal", "uniform",
                                                     "glorot_uniform", "values", "values_left_out"};
constexpr size_t kMostStoredValues = 65'536;

Initializer initializer_of(const StoredVariable& variable, const std::string& name) {
  switch (variable.rule) {
    case InitRule::CONSTANT: return init::constant(variable.arguments[0]);
    case InitRule::NORMAL: return init::normal(variable.arguments[0]);
    case InitRule::UNIFORM: return init::uniform(variable.arguments[0], variable.arguments[1]);
    case InitRule::GLOROT_UNIFORM: return init::glorot_uniform();
    case InitRule::VALUES: return init::values(variable.values);
    case InitRule::OTHER: break;
  }
  if (variable.form == StoredVariable::Form::KEYED_TABLE) throw Error("a keyed table needs its initial values");
  const auto refuse = [name](const RandomStream&, auto, int64_t, auto) {
    throw Error(
        fmt::format("the initial values of \"{}\" were too many to store with its graph; load its weights", name));
  };
  return Initializer(std::make_shared<InitialValues>(InitialValues{.description = "values", .fill = refuse}));
}

}  // namespace

OpSettings StoredFeed::settings() {
  return {{"kind", OpSetting::Choice(&type.kind, kFeedKinds)}, {"shape", &type.shape}, {"weighted", &type.weighted}};
}

Value StoredFeed::add_to(Graph graph, const std::string& name) const {
  const bool is_shared = type.example_axis() != 0;
  const Shape shape(type.shape.begin() + (is_shared ? 0 : 1), type.shape.end());
  Value feed;
  if (type.kind == Kind::DENSE) feed = is_shared ? graph.shared_input(name, shape) : graph.input(name, shape);
  if (type.kind == Kind::IDS) feed = is_shared ? graph.shared_ids(name, shape) : graph.ids(name, shape);
  if (type.kind == Kind::BAGS && !type.shape.empty())
    feed = is_shared ? graph.shared_bags(name, shape[0], {type.weighted}) : graph.bags(name, {type.weighted});
  if (!feed || feed.type() != type) throw Error("no feed has such a type");
  return feed;
}

StoredVariable StoredVariable::of(const Node& node) {
  const Variable& variable = *node.op_as<Variable>();
  const InitialValues& initial = *variable.initial;
  StoredVariable stored{.form = node.type.kind == Kind::TABLE ? Form::TABLE : Form::PARAMETER,
                        .shape = Shape(variable.shape.begin(), variable.shape.end()),
                        .frozen = variable.role == Role::FROZEN,
                        .precision = variable.precision,
                        .keys = variable.keys.value_or(Table::KeyOptions()),
                        .rule = initial.rule,
                        .arguments = initial.arguments};
  if (variable.keys) stored.form = Form::KEYED_TABLE;
  if (initial.rule != InitRule::VALUES) return stored;
  // A keyed table's values are those of each new row, so no checkpoint can stand in for them.
  if (variable.keys || initial.values->size() <= kMostStoredValues) {
    stored.values = *initial.values;
  } else {
    stored.rule = InitRule::OTHER;
  }
  return stored;
}

OpSettings StoredVariable::settings() {
  return {{"kind", OpSetting::Choice(&form, kVariableForms)},
          {"shape", &shape},
          {"frozen", &frozen},
          {"precision", OpSetting::Choice(&precision, Table::kPrecisionNames)},
          {"init", OpSetting::Choice(&rule, kInitRules)}};
}

OpSettings StoredVariable::further_settings() {
  OpSettings list;
  if (rule == InitRule::CONSTANT) list = {{"value", &arguments.front()}};
  if (rule == InitRule::NORMAL) list = {{"standard_deviation", &arguments.front()}};
  if (rule == InitRule::UNIFORM) list = {{"low", &arguments.front()}, {"high", &arguments.back()}};
  if (rule == InitRule::VALUES) list = {{"values", &values}};
  if (form != Form::KEYED_TABLE) return list;
  list.insert(list.end(), {{"admit_after", &keys.admit_after},
                           {"forget_after", &keys.forget_after},
                           {"max_rows", &keys.max_rows},
                           {"max_waiting", &keys.max_waiting}});
  return list;
}

Value StoredVariable::add_to(Graph graph, const std::string& name, const LoadGraphOptions& options) const {
  Initializer initializer = initializer_of(*this, name);
  if (form == Form::PARAMETER) return graph.parameter(name, shape, initializer, {!frozen, precision});

  const bool was_keyed = form == Form::KEYED_TABLE;
  if (shape.size() != 2 || !is_constant(shape) || (was_keyed && shape[0] != 0))
    throw Error(fmt::format("no table has the shape {}", to_string(shape)));
  const int64_t width = shape[1].value();
  TableForm table{.rows = shape[0].value(), .options = {!frozen, precision}};
  if (was_keyed) table.keys = keys;
  if (options.revise_table) options.revise_table(name, width, table);

  const bool keeps_rows = table.keys ? was_keyed : !was_keyed && table.rows == shape[0].value();
  if (!keeps_rows && (rule == InitRule::VALUES || rule == InitRule::OTHER)) initializer = init::zeros();
  if (!table.keys) return graph.table(name, table.rows, width, initializer, table.options);
  table.keys->trainable = table.options.trainable;
  table.keys->precision = table.options.precision;
  return graph.keyed_table(name, width, initializer, *table.keys);
}

}  // namespace lacuna::detail

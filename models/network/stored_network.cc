#include "models/network/stored_network.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <tuple>
#include <utility>

#include "graph/sources.h"
#include "io/text/text.h"

namespace lacuna::models {
namespace {

using Json = nlohmann::json;

/// In the order of Model::Input::Source.
constexpr std::array<std::string_view, 15> kSourceNames{
    "joint_ids", "joint_bags", "joint_list", "ids",     "list",  "sequence", "ids_along", "numbers_along",
    "number",    "vector",     "members",    "history", "label", "classes",  "weights"};

/// The values that a model may lack, with their names among the roles and their shapes.
template <class SomeModel>
auto optional_roles(SomeModel& model) {
  return std::array{std::tuple{"loss", &model.loss, Shape()},
                    std::tuple{"objective", &model.objective, Shape()},
                    std::tuple{"penalty", &model.penalty, Shape()},
                    std::tuple{"own_loss", &model.own_loss, Shape()},
                    std::tuple{"user_squares", &model.ranking.user_squares, Shape{Dim::batch()}},
                    std::tuple{"item_squares", &model.ranking.item_squares, Shape{items_axis()}}};
}

void require_role(bool holds, std::string_view role) {
  if (!holds) throw Error(fmt::format("the model's graph does not fit its {}", role));
}

[[noreturn]] void refuse_roles(const Json::exception& error) {
  throw Error(fmt::format("the roles of the model's graph are damaged: {}", error.what()));
}

template <class Enum>
Enum choice_in(const Json& name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) throw Error(fmt::format("the model's graph has the unknown role {}", name.dump()));
  return static_cast<Enum>(found - names.begin());
}

/// Json alone would convert any number, such as 1.5 or 1e99.
int64_t position_in(const Json& number) {
  require_role(number.is_number_unsigned() && std::in_range<int64_t>(number.get<uint64_t>()), "roles");
  return number.get<int64_t>();
}

std::optional<int64_t> position_in(const Json& object, const char* key) {
  return object.contains(key) ? std::optional(position_in(object.at(key))) : std::nullopt;
}

std::optional<double> number_in(const Json& object, const char* key) {
  return object.contains(key) ? std::optional(object.at(key).get<double>()) : std::nullopt;
}

/// Returns the roles, in which each value is its position among the roots.
Json roles_of(const Model& model, const Spreads& spreads, std::vector<Value>& roots) {
  const auto root = [&](const Value& value) {
    roots.push_back(value);
    return roots.size() - 1;
  };
  Json roles;
  for (const char* list : {"inputs", "outputs", "groups", "numbers", "labels"}) roles[list] = Json::array();
  roles["tables"] = Json::object();
  for (const Model::Input& input : model.inputs) {
    roles["inputs"].push_back(
        {{"root", root(input.feed)}, {"source", kSourceNames[input.source]}, {"position", input.position}});
    if (input.last > 0) roles["inputs"].back()["last"] = input.last;
  }
  for (const auto& [name, value, label] : model.outputs)
    roles["outputs"].push_back({{"root", root(value)}, {label ? "label" : "name", label ? Json(*label) : Json(name)}});
  for (const auto& [table, feature] : model.tables) {
    root(table);
    Json& role = roles["tables"][table.name()] = Json::object();
    if (feature) role["column"] = *feature;
  }
  for (const auto& [variables, choice] : model.groups) {
    Json& group = roles["groups"].emplace_back(Json{{"roots", Json::array()}});
    for (const Value& variable : variables) group["roots"].push_back(root(variable));
    if (choice.optimizer) group["optimizer"] = kOptimizerNames[static_cast<size_t>(*choice.optimizer)];
    if (choice.learning_rate) group["learning_rate"] = *choice.learning_rate;
  }
  for (const auto& [role, value, shape] : optional_roles(model)) {
    if (*value) roles[role] = root(*value);
  }
  if (model.ranking.queries) roles["queries"] = root(model.ranking.queries);
  if (model.loss_type) roles["loss_type"] = kLossNames[static_cast<size_t>(*model.loss_type)];
  if (model.clip_norm) roles["clip_norm"] = *model.clip_norm;
  for (const Spread& spread : spreads.numbers)
    roles["numbers"].push_back({spread.mean, spread.deviation, spread.knots});
  for (const Spread& spread : spreads.labels)
    roles["labels"].push_back({spread.mean, spread.deviation, spread.is_never_negative});
  return roles;
}

Json parse_roles(const StoredNetwork& network) {
  constexpr int kDeepest = 8;
  return Json::parse(network.roles, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    require_role(depth < kDeepest, "roles");
    return true;
  });
}

Spreads spreads_in(const Json& roles) {
  Spreads spreads;
  for (const Json& one : roles.at("numbers"))
    spreads.numbers.push_back(
        {one.at(0), one.at(1), one.size() > 2 ? one[2].get<std::vector<float>>() : std::vector<float>()});
  for (const Json& one : roles.at("labels"))
    spreads.labels.push_back({one.at(0), one.at(1), {}, one.size() > 2 && one[2].get<bool>()});
  return spreads;
}

/// The type that the input's feed must have, or nothing if the schema has no such input.
std::optional<Type> type_of_input(const Model::Input& input, const io::Schema& schema) {
  using enum Model::Input::Source;
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const auto one_of = [&](int64_t count, const Type& type) {
    return input.position < count ? std::optional(type) : std::nullopt;
  };
  const Dim batch = Dim::batch();
  const Type bags = input.feed.is<Bags>() && input.feed.type().weighted ? input.feed.type() : Type{Kind::BAGS};
  const bool is_sequence = input.feed.is<Bags>() && !input.feed.type().weighted && input.last > 0;
  std::optional<Type> sequences = is_sequence ? std::optional(input.feed.type()) : std::nullopt;
  const int64_t lists = data.format == io::Format::CSV ? data.separate_bag_count() : 0;
  const std::vector<io::VectorColumn>& vectors = schema.vectors();
  const int64_t labels = 1 + std::ssize(data.more_labels);
  if (data.task == io::Task::RANKING) {
    switch (input.source) {
      case JOINT_LIST: return one_of(2, bags);
      case MEMBERS: return one_of(std::ssize(data.columns), bags);
      case HISTORY: return sequences;
      case WEIGHTS: return one_of(1, Type::dense({batch}));
      default: return std::nullopt;
    }
  }
  switch (input.source) {
    case MEMBERS:
    case HISTORY: return std::nullopt;
    case JOINT_IDS: return Type::ids({batch, data.ids_per_example()});
    case JOINT_BAGS: return one_of(schema.has_bags() ? 1 : 0, bags);
    case JOINT_LIST: return one_of(data.separate_bag_count(), bags);
    case LIST: return one_of(lists, bags);
    case SEQUENCE: return input.position < lists ? sequences : std::nullopt;
    case IDS_ALONG:
    case NUMBERS_ALONG: {
      const Shape& shape = input.feed.type().shape;
      if (input.position >= lists || !data.columns[data.single_columns() + input.position].along || shape.empty())
        return std::nullopt;
      return input.source == IDS_ALONG ? Type::ids({shape[0]}) : Type::dense({shape[0], 1});
    }
    case IDS: return one_of(data.single_columns(), Type::ids({batch}));
    case NUMBER: return one_of(data.keeps_numbers ? schema.numbers_per_example() : 0, Type::dense({batch, 1}));
    case VECTOR:
      return one_of(std::ssize(vectors), {}) ? std::optional(Type::dense({batch, vectors[input.position].width}))
                                             : std::nullopt;
    case CLASSES: return one_of(labels, Type::ids({batch}));
    default: return one_of(labels, Type::dense({batch}));
  }
}

Model::Output output_in(const Json& role, const Dense& value, const std::vector<io::LabelColumn>& labels) {
  const Shape& shape = value.shape();
  require_role(
      (is_by_example(value) || (labels.empty() && is_by_item(value))) && (shape.size() == 1 || shape[1].value() > 0),
      "outputs");
  const std::optional<size_t> label = position_in(role, "label");
  if (!label) return {role.at("name"), value};
  require_role(*label < labels.size(), "labels");
  const io::LabelColumn& column = labels[*label];
  const int64_t width = shape.size() == 1 ? 1 : shape[1].value();
  if (width > 1 && width < width_of(column))
    throw Error(fmt::format(
        "the label {} has the new class {}, but this model's graph has {} outputs for it; list all the classes in "
        "{{.classes}}, and train a new model with {{.start_from}}",
        io::quote(column.name), io::quote(column.classes.all[width]), width));
  require_role(width == width_of(column), "labels");
  return {column.name.empty() ? "prediction" : column.name, value, *label};
}

bool has_two_towers(const Model& model) {
  if (model.outputs.size() != 2 || !is_by_item(model.outputs[1].value)) return false;
  const Dim width = model.outputs[1].width();
  const Shape& queries = model.ranking.queries.shape();
  const Model::Input* const history = model.input(Model::Input::HISTORY);
  return model.outputs[0].value.shape() == Shape{Dim::batch(), width} &&
         model.input(Model::Input::WEIGHTS) != nullptr &&
         (queries == Shape{Dim::batch(), width} ||
          (history != nullptr && queries == Shape{history_axis(*history), width}));
}

/// All that decides what a model computes and how it trains.
std::string structure_of(const Model& model) {
  std::vector<Value> roots;
  std::string text = roles_of(model, {}, roots).dump();
  const std::vector<bool> is_live = nodes_behind(roots);
  const detail::Nodes& nodes = detail::Access::nodes(model.graph);
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    if (!is_live[id]) continue;
    const detail::Node& node = nodes[id];
    const auto* variable = node.op_as<detail::Variable>();
    text += fmt::format("\n{} {} {} {}", node.name, node.op->name(), to_string(node.type),
                        variable != nullptr ? std::to_string(static_cast<int>(variable->role)) : node.op->attributes());
    for (const detail::NodeId input : node.inputs) text += ' ' + nodes[input].name;
  }
  return text;
}

void refuse_loose_feeds(const Model& model, const std::vector<Value>& roots) {
  const detail::Nodes& nodes = detail::Access::nodes(model.graph);
  std::vector<bool> is_loose = nodes_behind(roots);
  for (const Model::Input& input : model.inputs) is_loose[detail::Access::id(input.feed)] = false;
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    if (const detail::Node& node = nodes[id]; is_loose[id] && node.op_as<detail::Placeholder>() != nullptr)
      throw Error(detail::located(
          node, fmt::format("no column feeds {}; read columns through the Network", io::quote(node.name))));
  }
}

}  // namespace

std::shared_ptr<const StoredNetwork> store_network(const Definition& define, const ModelSpec& spec,
                                                   const io::Schema& schema, const Spreads& spreads) {
  const Model model = build_model(define, spec, schema, spreads);
  std::vector<Value> roots;
  const Json roles = roles_of(model, spreads, roots);
  refuse_loose_feeds(model, roots);
  return std::make_shared<const StoredNetwork>(StoredNetwork{save_graph(roots), roles.dump()});
}

Model load_network(const ModelSpec& spec, const io::Schema& schema) try {
  const detail::SchemaData& data = *detail::DatasetAccess::data(schema);
  const Json roles = parse_roles(*spec.network);
  std::vector<std::pair<std::string, std::optional<int64_t>>> tables;
  const auto fit_table = [&](const std::string& name, int64_t width, TableForm& form) {
    if (!roles.at("tables").contains(name)) return;
    const std::optional<int64_t> feature = position_in(roles["tables"][name], "column");
    require_role(!feature || (has_own_tables(schema) && *feature < std::ssize(data.columns)), "columns");
    form = form_of_table(spec, schema, feature, width, form.options.trainable);
    tables.emplace_back(name, feature);
  };
  const LoadedGraph loaded = load_graph(spec.network->graph, {fit_table});
  const auto root = [&](const Json& position) {
    require_role(position_in(position) < std::ssize(loaded.roots), "roles");
    return loaded.roots[position_in(position)];
  };

  Model model;
  model.graph = loaded.graph;
  for (const auto& [name, feature] : tables) model.tables.push_back({model.find<Table>(name), feature});
  const Spreads spreads = spreads_in(roles);
  for (const Json& role : roles.at("inputs")) {
    Model::Input& input = model.inputs.emplace_back() = {
        root(role.at("root")), choice_in<Model::Input::Source>(role.at("source"), kSourceNames),
        position_in(role.at("position"))};
    input.last = position_in(role, "last").value_or(0);
    require_role(detail::Access::node(input.feed).op_as<detail::Placeholder>() != nullptr &&
                     type_of_input(input, schema) == input.feed.type(),
                 "columns");
    if (input.source != Model::Input::NUMBER && input.source != Model::Input::LABEL) continue;
    const std::vector<Spread>& all = input.source == Model::Input::NUMBER ? spreads.numbers : spreads.labels;
    require_role(input.position < std::ssize(all) && all[input.position].deviation >= 0, "numbers");
    input.mean = all[input.position].mean;
    input.deviation = all[input.position].deviation;
  }
  const std::vector<io::LabelColumn> labels = data.labels();
  for (const Json& role : roles.at("outputs")) {
    require_role(root(role.at("root")).is<Dense>(), "outputs");
    model.outputs.push_back(output_in(role, root(role.at("root")).as<Dense>(), labels));
  }
  require_role(!model.inputs.empty(), "columns");
  if (data.task == io::Task::RANKING) {
    require_role(root(roles.at("queries")).is<Dense>(), "outputs");
    model.ranking.queries = root(roles.at("queries")).as<Dense>();
    require_role(has_two_towers(model), "outputs");
  } else {
    require_role(!model.outputs.empty() && model.outputs[0].label == 0 && roles.contains("loss") &&
                     roles.contains("objective") &&
                     std::ranges::is_sorted(model.outputs, {}, [](const Model::Output& one) { return !one.label; }),
                 "labels");
  }
  for (const Json& role : roles.at("groups")) {
    Model::Group& group = model.groups.emplace_back();
    for (const Json& position : role.at("roots")) group.variables.push_back(root(position));
    if (role.contains("optimizer"))
      group.choice.optimizer = choice_in<OptimizerType>(role["optimizer"], kOptimizerNames);
    group.choice.learning_rate = number_in(role, "learning_rate");
  }
  for (const auto& [role, value, shape] : optional_roles(model)) {
    if (!roles.contains(role)) continue;
    require_role(root(roles[role]).type() == Type::dense(shape), role);
    *value = root(roles[role]).as<Dense>();
  }
  if (roles.contains("loss_type")) model.loss_type = choice_in<Loss>(roles["loss_type"], kLossNames);
  model.clip_norm = number_in(roles, "clip_norm");
  return model;
} catch (const Json::exception& error) {
  refuse_roles(error);
}

Spreads spreads_of(const StoredNetwork& network) try {
  return spreads_in(parse_roles(network));
} catch (const Json::exception& error) {
  refuse_roles(error);
}

bool fit_new_numbers(const Model& model, const std::function<Spread(int64_t column)>& spread_in, ModelSpec& spec) {
  Json roles;
  for (const Model::Input& input : model.inputs) {
    if (input.source != Model::Input::NUMBER || input.deviation > 0) continue;
    const Spread found = spread_in(input.position);
    if (found.deviation == 0) continue;
    if (roles.is_null()) roles = parse_roles(*spec.network);
    roles["numbers"][input.position] = {found.mean, found.deviation};
  }
  if (!roles.is_null())
    spec.network = std::make_shared<const StoredNetwork>(StoredNetwork{spec.network->graph, roles.dump()});
  return !roles.is_null();
}

bool defines_network(const Definition& define, const ModelSpec& spec, const io::Schema& schema) {
  const std::string stored = structure_of(load_network(spec, schema));
  try {
    ModelSpec own = spec;
    own.network = store_network(define, spec, schema, spreads_of(*spec.network));
    return structure_of(load_network(own, schema)) == stored;
  } catch (const Error&) {
    // It asks for a column or a label that the stored model lacks.
    return false;
  }
}

}  // namespace lacuna::models

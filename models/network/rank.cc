// The functions of a Network that make it a ranking.
#include <fmt/format.h>
#include <lacuna/ops/ragged.h>

#include <algorithm>

#include "graph/node.h"
#include "io/text/text.h"
#include "models/network/builder.h"

namespace lacuna::models {
namespace {

void require_ranking(const Builder& builder, std::string_view function, SourceLocation where) {
  if (!builder.is_ranking)
    throw OptionError(
        detail::located(where, function, "this model needs {.task = Task::RANKING}, {.user} and {.item}"));
}

/// True for an op that makes each row of a sequence from later rows too.
bool reads_later_rows(const detail::Node& node) {
  const std::string_view name = node.op->name();
  const std::string settings = node.op->attributes();
  return (name == "attention" && settings.find("causal") == std::string::npos) ||
         (name == "ragged_shift" && settings.starts_with("by=-")) ||
         (name == "cumsum" && settings.find("reverse") != std::string::npos);
}

/// Follows the history's items to the queries, and refuses the two uses that would train well and predict nothing.
void check_uses_of_history(const Model::Input& history, const Dense& queries) {
  const detail::Nodes& nodes = detail::Access::nodes(queries.graph());
  const std::vector<bool> is_read = nodes_behind({queries});
  const detail::NodeId bags = detail::Access::id(history.feed);
  // Whether a value depends on which items the history has, and not only on their number.
  std::vector<bool> has_items(nodes.size());
  // Whether it is made from the history's ids alone, with no lookup between.
  std::vector<bool> has_ids(nodes.size());
  for (detail::NodeId id = bags + 1; id < nodes.size(); ++id) {
    const detail::Node& node = nodes[id];
    const std::string_view name = node.op->name();
    const bool looks_up = io::is_one_of(name, {"lookup", "bag_lookup"});
    const bool opens_bags = looks_up || io::is_one_of(name, {"ragged_ids", "last_ids"});
    const auto gives_items = [&](detail::NodeId input) { return input == bags ? opens_bags : has_items[input]; };
    has_items[id] = is_read[id] && std::ranges::any_of(node.inputs, gives_items);
    if (!has_items[id]) continue;
    const auto gives_ids = [&](detail::NodeId input) { return input == bags ? opens_bags : has_ids[input]; };
    const bool reads_ids = std::ranges::any_of(node.inputs, gives_ids);
    has_ids[id] = reads_ids && node.type.kind == Kind::IDS;
    if (reads_ids && (name == "to_floats" || (looks_up && nodes[node.inputs[0]].type.shape[0] != items_axis())))
      throw Error(detail::located(node,
                                  "the history's ids are only rows of the values that are [items, width]; read "
                                  "them as in gather(net.embed(item, width), ragged::ids(history))"));
    const bool stays_in_order =
        name == "reshape" ||
        (!node.type.shape.empty() && node.type.shape[0] == history_axis(history) && !reads_later_rows(node));
    if (!is_by_example(queries) && !stays_in_order)
      throw Error(detail::located(node,
                                  "this reads later items of the history, which each position is to predict; "
                                  "make it causal, or give rank one vector for each user"));
  }
}

}  // namespace

Dim history_axis(const Model::Input& history) { return history.feed.type().shape.back(); }

Bags Network::history(const SequenceOptions& options, SourceLocation where) {
  require_ranking(builder_, "history", where);
  const detail::ContextGuard root(graph(), detail::Context());
  const auto make = [&] { return graph().bags("history", {}, where); };
  return builder_.sequence_input(Model::Input::HISTORY, 0, options.last, make, "history", where).as<Bags>();
}

void Network::rank(Dense users, Dense items, SourceLocation where) {
  require_ranking(builder_, "rank", where);
  const detail::Composite call("rank", {users, items}, where);
  Model& model = builder_.model;
  if (model.ranking.queries) call.fail("the model has called it already");
  if (!is_by_item(items)) call.fail("the second value must be [items, width], made from the items' columns");
  const Model::Input* const history = model.input(Model::Input::HISTORY);
  const bool is_by_position = history != nullptr && users.shape() == Shape{history_axis(*history), items.shape()[1]};
  if (!is_by_position && users.shape() != Shape{Dim::batch(), items.shape()[1]})
    call.fail("the first value must have the items' width, and a row for each user or for each id of the history");
  const std::vector<bool> is_read = nodes_behind({items});
  for (const Model::Input& input : model.inputs) {
    if (is_read[detail::Access::id(input.feed)] && input.feed.type().shape[0] == Dim::batch())
      call.fail(fmt::format("the items' vectors depend on {}, which belongs to a user", io::quote(input.feed.name())));
  }
  if (history != nullptr) check_uses_of_history(*history, users);
  model.ranking.queries = users;
  model.outputs = {{"user", is_by_position ? ragged::last(users) : users}, {"item", items}};
}

}  // namespace lacuna::models

// The functions of a Network that make it a ranking.
#include <fmt/format.h>
#include <lacuna/ops/ragged.h>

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

/// A position that could read the item after it would seem perfect in training, and learn nothing.
void refuse_looking_ahead(const Dense& queries) {
  const detail::Nodes& nodes = detail::Access::nodes(queries.graph());
  const std::vector<bool> is_read = nodes_behind({queries});
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    const detail::Node& node = nodes[id];
    if (!is_read[id] || node.inputs.empty()) continue;
    const Shape& shape = nodes[node.inputs[0]].type.shape;
    if (shape.empty() || shape[0] != queries.shape()[0]) continue;
    const std::string_view name = node.op->name();
    const std::string settings = node.op->attributes();
    if (io::is_one_of(name, {"ragged_sum", "ragged_max", "gather_at"}) ||
        (name == "attention" && settings.find("causal") == std::string::npos) ||
        (name == "ragged_shift" && settings.starts_with("by=-")))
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
  if (is_by_position) refuse_looking_ahead(users);
  model.ranking.queries = users;
  model.outputs = {{"user", is_by_position ? ragged::last(users) : users}, {"item", items}};
}

}  // namespace lacuna::models

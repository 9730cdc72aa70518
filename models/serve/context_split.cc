#include "models/serve/context_split.h"

#include <lacuna/ops/embedding.h>
#include <lacuna/ops/math.h>
#include <lacuna/ops/shape.h>

#include <algorithm>
#include <map>

#include "graph/passes/passes.h"
#include "graph/sources.h"
#include "io/schema/schema.h"
#include "ops/dense/reduce.h"
#include "ops/dense/reshape.h"
#include "ops/dense/window.h"

namespace lacuna::models {
namespace {

using detail::Access;
using detail::Node;
using enum ContextSplit::Side;

/// For each position along an axis, the Side that decides it.
using Sides = std::vector<char>;

/// Which side decides each of the features that an input holds.
Sides sides_of_input(const Model::Input& input, const detail::SchemaData& data, std::span<const char> in_context) {
  const int64_t singles = data.single_columns(), columns = std::ssize(data.columns), crosses = std::ssize(data.crosses);
  Sides sides;
  const auto add = [&](int64_t first, int64_t count) {
    std::ranges::copy(in_context.subspan(first, count), std::back_inserter(sides));
  };
  switch (input.source) {
    case Model::Input::JOINT_IDS:
      add(0, singles);
      add(columns, crosses);
      return sides;
    case Model::Input::JOINT_BAGS: add(singles, columns - singles); return sides;
    case Model::Input::IDS: return {in_context[input.position]};
    case Model::Input::VECTOR: return {in_context[columns + crosses + input.position]};
    case Model::Input::NUMBER:
      for (int64_t column = 0; column < columns; ++column) add(column, data.columns[column].keeps_number() ? 1 : 0);
      return {sides[input.position]};
    default: return {in_context[singles + input.position]};
  }
}

std::vector<int64_t> positions_of(const Sides& sides, int side) {
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < std::ssize(sides); ++i) {
    if (sides[i] == side) positions.push_back(i);
  }
  return positions;
}

/// True for [batch, constants...].
bool has_a_row_each(const Shape& shape) {
  return !shape.empty() && shape[0] == Dim::batch() && detail::is_constant({shape.begin() + 1, shape.end()}) &&
         std::ranges::count(shape, Dim(0)) == 0;
}

/// The ways in which one value of the model can be computed. Those that nothing uses are never compiled.
struct Forms {
  /// For all the candidates.
  Value whole{};
  /// Set if the context decides the value, or if it is fixed, as a weight is.
  Value once{};
  bool is_fixed = false;
  /// If the context decides only some positions along axis 1: which those are, and each side's positions as a value.
  Sides sides{};
  std::array<Value, 2> parts{};
};

/// Adds the forms of each node to the node's graph.
class Splitter {
 public:
  explicit Splitter(Graph graph) : graph_(std::move(graph)) {}

  /// Call one of these two for each node in turn.
  void add_feed(const Value& feed, const Sides& sides) {
    if (std::ranges::count(sides, CANDIDATES) == 0) return forms.push_back(shared(feed, feed));
    Forms& own = forms.emplace_back() = {feed};
    if (!feed.is<Ids>() || std::ranges::count(sides, CONTEXT) == 0) return;
    own.sides = sides;
    for (const int side : {CANDIDATES, CONTEXT})
      own.parts[side] = new_feed(Type::ids({Dim::batch(), std::ranges::count(sides, side)}));
  }

  void add_node(const Value& value) {
    const Node& node = Access::node(value);
    const auto* const builtin = node.op_as<detail::Builtin>();
    const auto all_inputs = [&](const auto& test) {
      return std::ranges::all_of(node.inputs, [&](detail::NodeId input) { return test(forms[input]); });
    };
    const bool is_pure = !node.op->is_random() && (builtin == nullptr || detail::is_constant(builtin->dims_read()));
    if (node.op_as<detail::Variable>() != nullptr ||
        (is_pure && all_inputs(std::mem_fn(&Forms::is_fixed)) && detail::is_constant(node.type.shape)))
      return forms.push_back({value, value, true});
    const Value whole = again(node, std::mem_fn(&Forms::whole));
    Inference in(Access::nodes(graph_), node);
    if (!is_pure || !detail::depends_on_batch(node.type.shape) || !node.op->separates_examples(in))
      return forms.push_back({whole});
    if (all_inputs([](const Forms& input) { return static_cast<bool>(input.once); }))
      return forms.push_back(shared(again(node, std::mem_fn(&Forms::once)), whole));
    if (!has_a_row_each(node.type.shape)) return forms.push_back({whole});
    if (const Value sum = as_sum_of_sides(node)) return forms.push_back({sum});

    Forms own{.whole = whole, .sides = sides_of(node)};
    for (const int side : {CANDIDATES, CONTEXT}) {
      if (std::ranges::count(own.sides, side) > 0) own.parts[side] = part_of(node, own.sides, side);
    }
    if (!own.parts[CONTEXT]) return forms.push_back({own.parts[CANDIDATES] ? own.parts[CANDIDATES] : whole});
    forms.push_back(own.parts[CANDIDATES] ? own : shared(own.parts[CONTEXT], whole));
  }

  /// By node.
  std::vector<Forms> forms;
  /// Values of the context, and the feeds that pass them to the candidates.
  std::vector<std::pair<Value, Dense>> passed;

 private:
  Value new_feed(const Type& type) { return graph_.add(std::make_shared<detail::Placeholder>(type), {}); }

  /// The node's op on other inputs.
  template <class FormOf>
  Value again(const Node& node, const FormOf& form_of) {
    std::vector<Value> inputs;
    for (const detail::NodeId input : node.inputs) inputs.push_back(form_of(forms[input]));
    return graph_.add(node.op, inputs, node.where);
  }

  /// A value of the context as the candidates get it, with 1 in place of the batch size.
  Dense pass(const Value& once) {
    Shape shape = once.shape();
    shape[0] = 1;
    return passed.emplace_back(once, new_feed(Type::dense(shape)).as<Dense>()).second;
  }

  /// Only a Dense value can be passed. If the candidates need any other, they compute it again.
  Forms shared(const Value& once, const Value& whole) {
    return {once.is<Dense>() && has_a_row_each(once.shape()) ? broadcast_to(pass(once), once.shape()) : whole, once};
  }

  /// One side's positions along an axis of a fixed value. Any axis before it has length 1.
  Dense pick(const Value& fixed, size_t axis, const Sides& sides, int side) {
    const std::vector<int64_t> positions = positions_of(sides, side);
    Shape shape = fixed.shape();
    shape[axis] = std::ssize(positions);
    const Value ids =
        graph_.add(std::make_shared<detail::Constant>(Type::ids({shape[axis]}), std::vector<float>(), positions), {});
    return reshape(gather(reshape(fixed.as<Dense>(), {std::ssize(sides), -1}), ids.as<Ids>()), shape);
  }

  /// For a sum or a product that runs along axis 1, the candidates' terms plus the context's. Otherwise null.
  Value as_sum_of_sides(const Node& node) {
    if (node.inputs.empty() || forms[node.inputs[0]].sides.empty()) return {};
    const Forms& x = forms[node.inputs[0]];
    if (const auto axes = detail::summed_axes(node); axes && axes->first == 1) {
      const auto sum_of = [&](int side) { return graph_.add(node.op, {x.parts[side]}).as<Dense>(); };
      return sum_of(CANDIDATES) + pass(sum_of(CONTEXT));
    }
    const bool is_layer = node.op->name() == "dense";
    if (node.op_as<detail::Builtin>() == nullptr || node.type.shape.size() != 2 ||
        (!is_layer && (node.op->name() != "matmul" || !node.op->attributes().empty())) ||
        !forms[node.inputs[1]].is_fixed || !forms[node.inputs.back()].is_fixed)
      return {};
    const auto weights_of = [&](int side) { return pick(forms[node.inputs[1]].once, 0, x.sides, side); };
    const Dense terms = matmul(x.parts[CONTEXT].as<Dense>(), weights_of(CONTEXT));
    if (!is_layer) return matmul(x.parts[CANDIDATES].as<Dense>(), weights_of(CANDIDATES)) + pass(terms);
    const Dense bias = reshape(pass(terms + forms[node.inputs[2]].once.as<Dense>()), {-1});
    return graph_.add(node.op, {x.parts[CANDIDATES], weights_of(CANDIDATES), bias}, node.where);
  }

  static bool is_concat(const Node& node) {
    const auto* const along = node.op_as<detail::AlongAxis>();
    return along != nullptr && along->axis == 1 && along->name() == "concat" && node.type.kind == Kind::DENSE;
  }

  /// Where a slice along axis 1 begins, or nothing for any other node.
  std::optional<int64_t> slice_start(const Node& node) const {
    const auto* const slice = node.op_as<detail::Slice>();
    if (slice == nullptr || slice->axis != 1) return std::nullopt;
    const int64_t length = std::ssize(forms[node.inputs[0]].sides), begin = slice->begin.value();
    const int64_t first = begin < 0 ? begin + length : begin;
    return first >= 0 && first + slice->length.value() <= length ? std::optional(first) : std::nullopt;
  }

  /// Empty unless the node can be computed for each side apart.
  Sides sides_of(const Node& node) const {
    const Shape& shape = node.type.shape;
    const auto* const builtin = node.op_as<detail::Builtin>();
    if (shape.size() < 2 || builtin == nullptr) return {};
    Sides sides;
    if (is_concat(node)) {
      for (const detail::NodeId id : node.inputs) {
        const Forms& input = forms[id];
        sides.insert(sides.end(), input.sides.begin(), input.sides.end());
        if (input.sides.empty())
          sides.insert(sides.end(), input.whole.shape()[1].value(), input.once ? CONTEXT : CANDIDATES);
      }
      return sides;
    }
    const auto first = std::ranges::find_if(node.inputs, [&](detail::NodeId id) { return !forms[id].is_fixed; });
    const Forms& x = forms[*first];
    if (x.sides.empty()) return {};
    if (const std::optional<int64_t> start = slice_start(node))
      return {x.sides.begin() + *start, x.sides.begin() + *start + shape[1].value()};
    if (node.op_as<detail::Reshape>() != nullptr) {
      // Each new position covers these old ones, which must be of one side.
      for (int64_t i = 0, from = std::ssize(x.sides), to = shape[1].value(); i < to; ++i) {
        const std::span covered(x.sides.begin() + i * from / to, x.sides.begin() + ((i + 1) * from + to - 1) / to);
        if (std::ranges::count(covered, covered[0]) != std::ssize(covered)) return {};
        sides.push_back(covered[0]);
      }
      return sides;
    }
    const bool keeps_positions = builtin->is_elementwise() || detail::summed_axes(node) || builtin->name() == "lookup";
    const auto lines_up = [&](detail::NodeId id) {
      const Forms& input = forms[id];
      // `pick` takes no ids.
      return (input.is_fixed && (!input.once.is<Ids>() || input.once.shape().empty())) ||
             (input.sides == x.sides && (!builtin->is_elementwise() || input.whole.shape().size() == shape.size()));
    };
    return keeps_positions && std::ranges::all_of(node.inputs, lines_up) ? x.sides : Sides();
  }

  /// One side's positions of a node whose `sides_of` are `sides`.
  Value part_of(const Node& node, const Sides& sides, int side) {
    const int64_t count = std::ranges::count(sides, side);
    if (is_concat(node)) {
      std::vector<Dense> parts;
      for (const detail::NodeId id : node.inputs) {
        const Forms& input = forms[id];
        const Value own = side == CONTEXT ? input.once : input.once ? Value() : input.whole;
        if (const Value& part = input.sides.empty() ? own : input.parts[side]) parts.push_back(part.as<Dense>());
      }
      return concat(parts, 1);
    }
    const Forms& x = forms[node.inputs[0]];
    if (const std::optional<int64_t> start = slice_start(node)) {
      const int64_t before = std::count(x.sides.begin(), x.sides.begin() + *start, side);
      return graph_.add(std::make_shared<detail::Slice>(1, before, count), {x.parts[side]});
    }
    if (Shape shape = node.type.shape; node.op_as<detail::Reshape>() != nullptr) {
      shape[1] = count;
      return graph_.add(std::make_shared<detail::Reshape>(shape), {x.parts[side]});
    }
    return again(node, [&](const Forms& input) -> Value {
      if (!input.is_fixed) return input.parts[side];
      // Broadcasting lines this axis up with axis 1.
      const int64_t axis = 1 + std::ssize(input.once.shape()) - std::ssize(node.type.shape);
      const bool spans_positions =
          node.op_as<detail::Builtin>()->is_elementwise() && axis >= 0 && input.once.shape()[axis] != 1;
      return spans_positions ? pick(input.once, axis, sides, side) : input.once;
    });
  }

  Graph graph_;
};

}  // namespace

ContextSplit::ContextSplit(const Model& model, const io::Schema& schema, std::span<const Value> outputs,
                           std::span<const char> in_context) {
  detail::Program program{model.graph};
  std::ranges::transform(outputs, std::back_inserter(program.fetches), Access::id);
  program = detail::remove_identities(program);
  graph = program.graph;
  Access::nodes(graph).original = model.graph;

  std::map<const Op*, Model::Input> inputs;
  for (const Model::Input& input : model.inputs) inputs[Access::node(input.feed).op.get()] = input;
  std::vector<std::pair<Model::Input, Sides>> feeds;
  Splitter splitter(graph);
  for (detail::NodeId id = 0, count = program.nodes().size(); id < count; ++id) {
    const auto found = inputs.find(program.nodes()[id].op.get());
    if (found == inputs.end()) {
      splitter.add_node(Access::value(graph, id));
      continue;
    }
    found->second.feed = Access::value(graph, id);
    feeds.emplace_back(found->second, sides_of_input(found->second, *detail::DatasetAccess::data(schema), in_context));
    splitter.add_feed(found->second.feed, feeds.back().second);
  }

  for (const detail::NodeId id : program.fetches) parts[CANDIDATES].fetches.push_back(splitter.forms[id].whole);
  for (const int side : {CANDIDATES, CONTEXT}) {
    Part& part = parts[side];
    program.fetches.clear();
    std::ranges::transform(part.fetches, std::back_inserter(program.fetches), Access::id);
    const std::vector<bool> is_live = detail::live_nodes(program);
    for (const auto& [input, sides] : feeds) {
      if (const Value& ids = splitter.forms[Access::id(input.feed)].parts[side]; ids && is_live[Access::id(ids)]) {
        part.ids = ids.as<Ids>();
        part.slots = positions_of(sides, side);
      }
      if (!is_live[Access::id(input.feed)]) continue;
      part.inputs.push_back(input);
      if (side == CANDIDATES && (input.feed.is<Bags>() || input.is_along()) && std::ranges::count(sides, CONTEXT) > 0)
        repeats_context = true;
    }
    for (const auto& [once, feed] : splitter.passed) {
      if (!is_live[Access::id(feed)]) continue;
      parts[CONTEXT].fetches.push_back(once);
      passed.push_back(feed);
    }
  }
}

}  // namespace lacuna::models

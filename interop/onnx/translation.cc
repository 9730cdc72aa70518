#include "interop/onnx/translation.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/dim_algebra.h"
#include "graph/passes/passes.h"
#include "graph/runtime/state.h"
#include "graph/sources.h"
#include "interop/onnx/onnx_file.h"

namespace lacuna::interop {
namespace {

Element element_of(Kind kind) { return kind == Kind::DENSE ? Element::FLOAT32 : Element::INT64; }

[[noreturn]] void refuse_op(const detail::Node& node) {
  const char* const advice = node.op_as<detail::Builtin>() == nullptr ? "; write it as a function of built-in ops" : "";
  throw Error(detail::located(
      node, fmt::format(R"(op "{}" of node "{}" cannot be exported to ONNX{})", node.op->name(), node.name, advice)));
}

}  // namespace

Parts Parts::bags(OnnxGraph& onnx, const Name& ids, const Name& offsets, const Name& weights) {
  // An id's bag is the number of bags that end at or before the id.
  const Name ends = onnx.slice(offsets, 0, 1);
  const Name none = onnx.add("Expand", {onnx.integer(0), onnx.add("Add", {onnx.length(ids, 0), onnx.integer(1)})});
  const Name ones = onnx.add("Expand", {onnx.integer(1), onnx.length(ends, 0)});
  const Name endings = onnx.add("ScatterElements", {none, ends, ones}, {{"reduction", "add"}});
  Parts parts(ids, weights);
  parts.offsets = offsets;
  parts.bag_numbers = onnx.slice(onnx.add("CumSum", {endings, onnx.integer(0)}), 0, 0, -1);
  return parts;
}

Translation::Translation(OnnxGraph& into, const Runtime& runtime)
    : onnx(into), runtime_(runtime), source_(detail::state_of(runtime).graph) {
  const detail::Nodes& nodes = detail::Access::nodes(source_);
  for (detail::NodeId id = 0; id < nodes.size(); ++id) sources_.emplace(nodes[id].op.get(), id);
}

void Translation::give(const Value& feed, const Parts& parts) { bind(detail::Access::node(feed), parts); }

const Parts& Translation::bind(const detail::Node& feed, const Parts& parts) {
  const Shape& shape = feed.type.shape;
  if (feed.type.kind == Kind::BAGS) {
    lengths_.emplace(to_string(shape[0]), onnx.add("Sub", {onnx.length(parts.offsets, 0), onnx.integer(1)}));
    lengths_.emplace(to_string(shape[1]), onnx.length(parts.main, 0));
  } else {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (!shape[axis].is_constant()) lengths_.emplace(to_string(shape[axis]), onnx.length(parts.main, axis));
    }
  }
  return feeds_[feed.op.get()] = parts;
}

const Parts& Translation::input_for(const detail::Node& feed) {
  if (const auto known = feeds_.find(feed.op.get()); known != feeds_.end()) return known->second;
  const Type& type = feed.type;
  if (type.kind != Kind::BAGS) return bind(feed, onnx.add_input({feed.name, element_of(type.kind), type.shape, ""}));
  const Name ids = onnx.add_input({feed.name + ".ids", Element::INT64, {type.shape[1]}, "one bag after another"});
  const Name offsets = onnx.add_input(
      {feed.name + ".offsets", Element::INT64, {type.shape[0] + 1}, "where each bag starts, then the number of ids"});
  const Name weights =
      type.weighted ? onnx.add_input({feed.name + ".weights", Element::FLOAT32, {type.shape[1]}, "one for each id"})
                    : "";
  return bind(feed, Parts::bags(onnx, ids, offsets, weights));
}

Parts Translation::variable(const detail::Node& node) {
  const Value value = detail::Access::value(source_, sources_.at(node.op.get()));
  Parts parts;
  if (value.is<Table>()) {
    parts.table = std::make_shared<OnnxTable>(onnx, runtime_, value.as<Table>());
  } else {
    const auto write = [runtime = &runtime_, parameter = value.as<Parameter>()](const OnnxGraph::Sink& sink) {
      const Tensor<float> values = runtime->read(parameter);
      sink(std::as_bytes(std::span(values.values)));
    };
    parts.main = onnx.add_initializer({'/' + node.name, Element::FLOAT32, detail::as_variable(value)->shape, write});
  }
  return parts;
}

Name Translation::symbol(const std::string& name) {
  // As in a step, a length may come from a feed whose values are not needed.
  const detail::Nodes& nodes = detail::Access::nodes(source_);
  for (detail::NodeId id = 0; !lengths_.contains(name); ++id) {
    if (id == nodes.size()) throw Error(fmt::format("save_onnx: no feed has an axis of the length \"{}\"", name));
    if (nodes[id].op_as<detail::Placeholder>() != nullptr &&
        std::ranges::count(nodes[id].type.shape, Dim::symbol(name)) > 0)
      input_for(nodes[id]);
  }
  return lengths_.at(name);
}

Name Translation::length(const Dim& dim) {
  if (dim.is_constant()) return onnx.integers({dim.value()});
  if (const std::optional<std::string> name = detail::as_symbol(dim)) return symbol(*name);
  Name total;
  for (const auto& [symbols, coefficient] : detail::DimAlgebra::terms(dim).terms) {
    Name term = onnx.integers({coefficient});
    for (const std::string& name : symbols) term = onnx.add("Mul", {term, symbol(name)});
    total = total.empty() ? term : onnx.add("Add", {total, term});
  }
  return total;
}

Name Translation::lengths(const Shape& shape) {
  if (detail::is_constant(shape)) return onnx.integers(detail::evaluate(shape, {}));
  std::vector<Name> each;
  for (const Dim& dim : shape) each.push_back(length(dim));
  return each.size() == 1 ? each[0] : onnx.concat(each, 0);
}

std::vector<Parts> Translation::translate(const std::vector<Value>& fetches) {
  detail::Program program{.graph = source_};
  for (const Value& fetch : fetches) {
    program.fetches.push_back(detail::state_of(runtime_).node_of(fetch));
    if (!fetch.is<Dense>() && !fetch.is<Ids>() && !fetch.is<IndexedSlices>())
      throw Error(
          fmt::format("save_onnx: \"{}\" is not Dense, Ids or IndexedSlices, so it is no output", fetch.name()));
  }
  // The first pass leaves behind what only training needs, and the second does not copy that.
  program = detail::merge_common_subexpressions(detail::remove_identities(program));
  const detail::Nodes& nodes = program.nodes();
  std::vector<Parts> made(nodes.size());
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].op_as<detail::Placeholder>() != nullptr) made[id] = input_for(nodes[id]);
  }
  for (detail::NodeId id = 0; id < nodes.size(); ++id) {
    const detail::Node& node = nodes[id];
    if (node.op_as<detail::Variable>() != nullptr) {
      made[id] = variable(node);
    } else if (node.op_as<detail::Placeholder>() == nullptr) {
      const auto rule = all_rules().find(node.op->name());
      if (rule == all_rules().end() || node.op_as<detail::Builtin>() == nullptr) refuse_op(node);
      Site site{*this, onnx, nodes, node, {}};
      for (const detail::NodeId input : node.inputs) site.inputs.push_back(made[input]);
      made[id] = rule->second(site);
    }
  }
  std::vector<Parts> fetched;
  for (const detail::NodeId id : program.fetches) fetched.push_back(made[id]);
  return fetched;
}

std::vector<Name> Site::all() const {
  std::vector<Name> names;
  for (const Parts& input : inputs) names.push_back(input.main);
  return names;
}

Name Site::reshape(const Name& x, const Shape& shape) const {
  // With -1 for the one symbolic length, the shape is a constant, which runtimes optimise better.
  Shape open = shape;
  const auto symbolic = std::ranges::find_if_not(open, &Dim::is_constant);
  if (symbolic != open.end()) *symbolic = -1;
  if (detail::is_constant(open) && std::ranges::count(open, Dim(0)) == 0)
    return onnx.add("Reshape", {x, lengths(open)});
  return onnx.add("Reshape", {x, lengths(shape)}, {{"allowzero", 1}});
}

const Rules& all_rules() {
  static const Rules rules = [] {
    Rules all = dense_rules();
    all.merge(embedding_rules());
    all.merge(ragged_rules());
    return all;
  }();
  return rules;
}

OnnxGraph onnx_graph_of(const Runtime& runtime, const std::vector<Value>& fetches, const Texts& output_names) {
  if (fetches.empty()) throw Error("save_onnx: a model needs at least one fetch");
  if (!output_names.empty() && output_names.size() != fetches.size())
    throw Error(
        fmt::format("save_onnx: there are {} output names for {} fetches", output_names.size(), fetches.size()));
  OnnxGraph onnx;
  const std::vector<Parts> fetched = Translation(onnx, runtime).translate(fetches);
  for (size_t i = 0; i < fetches.size(); ++i) {
    const Name& name = output_names.empty() ? fetches[i].name() : output_names[i];
    const Type& type = fetches[i].type();
    if (type.kind != Kind::INDEXED_SLICES) {
      onnx.add_output(fetched[i].main, {name, element_of(type.kind), type.shape, ""});
      continue;
    }
    const Dim rows = Dim::symbol(name + ".rows");
    onnx.add_output(fetched[i].main, {name + ".indices", Element::INT64, {rows}, ""});
    onnx.add_output(fetched[i].floats, {name + ".values", Element::FLOAT32, {rows, type.shape[1]}, ""});
  }
  return onnx;
}

OnnxSummary save_onnx(const Runtime& runtime, const std::vector<Value>& fetches, const std::string& path,
                      const OnnxOptions& options) {
  return write_onnx(onnx_graph_of(runtime, fetches, options.output_names), path);
}

}  // namespace lacuna::interop

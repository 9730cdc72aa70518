// The build-time half of the Op interface. Kernel is in runtime/frame.cc.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/graph/op.h>

#include <algorithm>
#include <array>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "graph/node.h"
#include "graph/sweep.h"

namespace lacuna {

size_t Inference::input_count() const { return node_.inputs.size(); }

const Type& Inference::type(size_t input) const {
  if (input >= input_count()) fail(fmt::format("there is no input {}", input));
  return nodes_[node_.inputs[input]].type;
}

const Type& Inference::dense(size_t input) const { return detail::input_of_kind(*this, input, {Kind::DENSE}); }

const Type& Inference::ids(size_t input) const { return detail::input_of_kind(*this, input, {Kind::IDS}); }

void Inference::fail(std::string_view problem) const {
  std::string message(problem);
  for (size_t i = 0; i < input_count(); ++i) {
    message += (i == 0 ? ": " : ", ") + detail::describe(nodes_[node_.inputs[i]]);
  }
  throw Error(detail::located(node_, message));
}

size_t Backward::input_count() const { return detail::Access::node(sweep_.output).inputs.size(); }

Value Backward::input_value(size_t index) const {
  const detail::Node& node = detail::Access::node(sweep_.output);
  if (index >= input_count()) throw Error(detail::located(node, fmt::format("there is no input {}", index)));
  return detail::Access::value(sweep_.output.graph(), node.inputs[index]);
}

Dense Backward::output() const { return sweep_.output.as<Dense>(); }

Dense Backward::output_gradient() const { return sweep_.output_gradient; }

bool Backward::needs(size_t input) const { return sweep_.needed[detail::Access::id(input_value(input))]; }

void Backward::add(size_t input, const Value& term) {
  const Value target = input_value(input);
  detail::graph_of({target, term}, "gradient", detail::Access::node(sweep_.output).where);
  // The gradient of a table, or of slices, is a matrix with rows of that width.
  const bool fits = target.is<Dense>()
                        ? term.type() == target.type()
                        : !target.is<Ids>() && term.shape().size() == 2 && term.shape().back() == target.shape().back();
  if (!fits) {
    throw Error(detail::located(detail::Access::node(sweep_.output),
                                fmt::format("the gradient for input {} is {}, but {}", input, to_string(term.type()),
                                            detail::describe(detail::Access::node(target)))));
  }
  if (needs(input)) sweep_.terms[detail::Access::id(target)].push_back(term);
}

void Op::gradient(Backward& back) const {
  const detail::Node& node = detail::Access::node(detail::Access::sweep(back).output);
  throw Error(
      detail::located(node, fmt::format("{} has no gradient; give its op one, or use stop_gradient", node.name)));
}

namespace detail {

const Type& input_of_kind(const Inference& in, size_t input, std::initializer_list<Kind> kinds) {
  if (std::ranges::count(kinds, in.type(input).kind) > 0) return in.type(input);
  constexpr std::array kNames{"Dense", "Ids", "Bags", "a Table", "IndexedSlices", "an update"};
  std::vector<std::string_view> names;
  for (const Kind kind : kinds) names.emplace_back(kNames[static_cast<size_t>(kind)]);
  in.fail(fmt::format("input {} must be {}", input, fmt::join(names, " or ")));
}

bool examples_lead(Inference& in, const Type& output, size_t working_axes) {
  const auto leads = [](const Shape& shape, size_t reserved) {
    if (!depends_on_batch(shape)) return true;
    return shape.size() > reserved && !depends_on_batch(Shape(shape.begin() + 1, shape.end()));
  };
  for (size_t i = 0; i < in.input_count(); ++i) {
    if (in.type(i).kind != Kind::BAGS && !leads(in.type(i).shape, i == 0 ? working_axes : 0)) return false;
  }
  return leads(output.shape, 0);
}

std::optional<TileRule> Builtin::tile_rule(Inference& in, const Type& output) const {
  if (!separates_examples(in) || !examples_lead(in, output)) return std::nullopt;
  TileRule rule{.sums = !depends_on_batch(output.shape)};
  for (size_t i = 0; i < in.input_count(); ++i) rule.cuts.push_back(depends_on_batch(in.type(i).shape));
  return rule;
}

TileRule cut_like_output(Inference& in, const Type& output, size_t least_rank) {
  TileRule rule;
  for (size_t i = 0; i < in.input_count(); ++i) {
    const Shape& shape = in.type(i).shape;
    rule.cuts.push_back(!output.shape.empty() && shape.size() >= least_rank && shape[0] == output.shape[0]);
  }
  return rule;
}

Overwrite overwrite_policy(const Node& node, size_t index, const Node& input) {
  const auto* op = node.op_as<Builtin>();
  const auto* maker = input.op_as<Builtin>();
  if (op == nullptr || (maker != nullptr && maker->is_strided())) return Overwrite::NEVER;
  return op->overwrites(index, input.type, node.type);
}

}  // namespace detail
}  // namespace lacuna

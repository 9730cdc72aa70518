// minimize, compute_gradients and apply_gradients, for any rule.
#include <fmt/format.h>
#include <lacuna/optim/optimizers.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "autodiff/sweep_gradients.h"
#include "graph/marker.h"
#include "graph/sources.h"
#include "optim/rule.h"
#include "optim/update_ops.h"

namespace lacuna {
namespace detail {
namespace {

void check_variables(const std::vector<Value>& variables) {
  std::unordered_set<NodeId> seen;
  for (const Value& variable : variables) {
    const Composite call("optimizer", {variable}, {});
    if (!variable.is<Parameter>() && !variable.is<Table>()) call.fail("only a Parameter or a Table can be trained");
    if (as_variable(variable)->role != Role::TRAINABLE) call.fail("this variable is frozen");
    if (!seen.insert(Access::id(variable)).second) call.fail("this variable is listed twice");
  }
}

/// For those of `variables` that the loss depends on.
std::vector<optim::Gradient> marked_gradients(const Dense& loss, const std::vector<Value>& variables,
                                              AggregationMethod method) {
  const std::vector<Value> values = sweep_gradients(loss, variables, method);
  std::vector<optim::Gradient> gradients;
  for (size_t i = 0; i < variables.size(); ++i) {
    if (!values[i]) continue;
    const ContextGuard context(loss.graph(), context_for(variables[i], "gradients/", Phase::BACKWARD));
    gradients.push_back({variables[i], make_node<Value>(GradientMarker(), {values[i]})});
  }
  return gradients;
}

void check_gradient_fits(const optim::Gradient& gradient, const Rule& rule) {
  const Composite call("optimizer", {gradient.variable, gradient.value}, {});
  const std::vector<int64_t>& lengths = as_variable(gradient.variable)->shape;
  if (as_variable(gradient.variable)->keys &&
      (!gradient.value.is<IndexedSlices>() || rule.slices != Rule::Slices::UPDATE_TOUCHED_ROWS))
    call.fail("a step can update only the rows that it looked up in a keyed table; for Adam, use LazyAdam");
  if (gradient.value.type() == Type::dense(Shape(lengths.begin(), lengths.end()))) return;
  if (!gradient.variable.is<Table>() || !gradient.value.is<IndexedSlices>() ||
      gradient.value.shape()[1] != lengths[1]) {
    call.fail("the gradient does not fit its variable");
  }
  if (rule.slices == Rule::Slices::REFUSE) {
    call.fail("exact Adam moves every row of a table in every step; use LazyAdam, or set update_all_rows");
  }
}

std::vector<Value> new_state(const optim::Gradient& gradient, const Rule& rule) {
  const Value& variable = gradient.variable;
  const Graph graph = variable.graph();
  // A second optimizer of the same kind on the same variable gets names of its own.
  std::string prefix = fmt::format("{}/{}/", variable.name(), rule.name);
  for (int copy = 1; !rule.state.empty() && Access::nodes(graph).has_name(prefix + std::string(rule.state[0].name));
       ++copy) {
    prefix = fmt::format("{}/{}_{}/", variable.name(), rule.name, copy);
  }
  const auto add = [&](std::string_view name, const Type& type, const std::vector<int64_t>& lengths, double initial) {
    const auto op = std::make_shared<Variable>(type, lengths, constant_values(initial), Role::OPTIMIZER_STATE,
                                               as_variable(variable));
    op->is_updated_by_row = type.kind == Kind::TABLE && gradient.value.is<IndexedSlices>() &&
                            rule.slices == Rule::Slices::UPDATE_TOUCHED_ROWS;
    return add_named(graph, op, {}, prefix + std::string(name), {});
  };
  std::vector<int64_t> lengths = as_variable(variable)->shape;
  Type type = variable.type();
  if (rule.row_wise && !lengths.empty()) {
    lengths = {lengths[0], 1};
    type.shape = variable.is<Table>() ? Shape{1} : Shape{lengths[0], 1};
  }
  std::vector<Value> state;
  for (const Rule::State& array : rule.state) state.push_back(add(array.name, type, lengths, array.initial_value));
  if (rule.counts_updates) state.push_back(add("updates", Type::ids({}), {}, 0));
  return state;
}

const std::vector<Value>& state_for(OptimizerState& optimizer, const optim::Gradient& gradient) {
  std::vector<Value>& state = optimizer.state[as_variable(gradient.variable)];
  if (state.empty()) state = new_state(gradient, *optimizer.method.rule);
  return state;
}

}  // namespace

Context context_for(const Value& variable, std::string_view prefix, Phase phase) {
  Context context = Access::nodes(variable.graph()).context;
  context.prefix = fmt::format("{}{}/", prefix, variable.name());
  context.scope = Access::node(variable).scope;
  context.phase = phase;
  return context;
}

Forgetting::Forgetting(Rule& rule, double initial_accumulator, double decay) {
  const float initial = setting(rule, "initial_accumulator", initial_accumulator, Range::NOT_NEGATIVE);
  if (decay != 1) kept = setting(rule, "accumulator_decay", decay, Range::BELOW_ONE);
  added = (1 - kept) * initial;
}

float setting(Rule& rule, std::string_view name, double value, Range range) {
  const auto rounded = static_cast<float>(value);
  const bool valid = std::isfinite(rounded) && rounded >= 0 && (range != Range::POSITIVE || rounded > 0) &&
                     (range != Range::BELOW_ONE || rounded < 1);
  if (!valid) {
    const char* wanted = range == Range::POSITIVE    ? "finite and above 0"
                         : range == Range::BELOW_ONE ? "at least 0 and below 1"
                                                     : "finite and at least 0";
    throw Error(fmt::format("{}: {} must be {}, not {}", rule.name, name, wanted, value));
  }
  rule.settings += fmt::format(", {}={}", name, value);
  return rounded;
}

}  // namespace detail

namespace optim {

Update Optimizer::minimize(Dense loss, SourceLocation where) {
  const detail::Composite call("minimize", {loss}, where);
  return apply_gradients(compute_gradients(loss));
}

Update Optimizer::minimize(Dense loss, const std::vector<Value>& variables, SourceLocation where) {
  const detail::Composite call("minimize", {loss}, where);
  return apply_gradients(compute_gradients(loss, variables));
}

std::vector<Gradient> Optimizer::compute_gradients(Dense loss, SourceLocation where) const {
  const detail::Composite call("compute_gradients", {loss}, where);
  const std::vector<Value> variables = call.graph().trainable_variables();
  std::vector<Gradient> gradients = detail::marked_gradients(loss, variables, state_->aggregation_method);
  if (gradients.empty()) call.fail("the loss depends on no trainable parameter or table");
  return gradients;
}

std::vector<Gradient> Optimizer::compute_gradients(Dense loss, const std::vector<Value>& variables,
                                                   SourceLocation where) const {
  const detail::Composite call("compute_gradients", {loss}, where);
  if (variables.empty()) call.fail("the list of variables is empty");
  detail::check_variables(variables);
  std::vector<Gradient> gradients = detail::marked_gradients(loss, variables, state_->aggregation_method);
  for (size_t i = 0; i < variables.size(); ++i) {
    if (i < gradients.size() && gradients[i].variable.same_node(variables[i])) continue;
    call.fail(fmt::format("the loss does not depend on \"{}\"", variables[i].name()));
  }
  return gradients;
}

Update Optimizer::apply_gradients(const std::vector<Gradient>& gradients, SourceLocation where) {
  std::vector<Value> variables(gradients.size());
  std::ranges::transform(gradients, variables.begin(), &Gradient::variable);
  const detail::Composite call("apply_gradients", variables, where);
  const detail::Rule& rule = *state_->method.rule;
  detail::check_variables(variables);
  for (const Gradient& gradient : gradients) detail::check_gradient_fits(gradient, rule);

  std::vector<Value> writes;
  for (const Gradient& gradient : state_->clip_norm ? clip_by_global_norm(gradients, *state_->clip_norm) : gradients) {
    const detail::ContextGuard context(call.graph(), detail::context_for(gradient.variable, "", detail::Phase::UPDATE));
    const std::vector<Value>& state = detail::state_for(*state_, gradient);
    writes.push_back(detail::add_update(state_->method, gradient.variable, gradient.value, state));
  }
  return detail::Access::update(std::move(writes));
}

}  // namespace optim
}  // namespace lacuna

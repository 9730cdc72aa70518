#include "optim/update_ops.h"

#include <fmt/format.h>
#include <lacuna/ops/embedding.h>

#include <algorithm>

#include "graph/passes/fusion.h"
#include "graph/sources.h"
#include "graph/store/changed_rows.h"
#include "graph/store/keyed_rows.h"
#include "graph/system/float_mode.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/sum_by_id.h"
#include "optim/guards.h"

namespace lacuna::detail {
namespace {

/// Updates one variable. The inputs are the variable, its checked gradient and its optimizer state.
/// If `sum` is set, the update computes the gradient itself. Input 1 is then the first input of `sum`, and the other
/// inputs of `sum` come after the state.
struct ApplyRule final : Builtin {
  explicit ApplyRule(Method applied, std::shared_ptr<const SumById> fused_sum = {})
      : method(std::move(applied)), sum(std::move(fused_sum)) {}
  std::string_view name() const override { return method.rule->name; }
  std::string attributes() const override {
    return fmt::format("learning_rate={}{}{}", method.learning_rate.description(), method.rule->settings,
                       sum ? ", with sum_by_id of " + sum->attributes() : "");
  }
  Type infer(Inference& /*in*/) const override { return {Kind::UPDATE}; }
  float rate_at(int64_t step) const override { return static_cast<float>(method.learning_rate(step)); }
  bool equals(const Op& /*other*/) const override { return false; }
  Shape dims_read() const override { return sum ? sum->dims_read() : Shape{}; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Rule& rule = *method.rule;
    const Slot& gradient = frame.input(1);
    const std::span<const Slot* const> after_state = frame.inputs.subspan(2 + rule.state.size());
    RowsToUpdate all{.gradient = gradient.floats,
                     .weights = frame.input(0).row_view(),
                     .rate = rate_at(frame.environment->step),
                     .weight_decay = method.weight_decay,
                     .update_number = rule.counts_updates ? ++*after_state[0]->ints : 0};
    for (size_t k = 0; k < rule.state.size(); ++k) all.state[k] = frame.input(2 + k).row_view();
    all.changed = frame.input(0).changed;
    all.is_alone = frame.environment->threads == 1;
    std::optional<RandomStream> rounding;
    if (all.weights.precision != Precision::FLOAT32) {
      // The stream of the table's name and the seed itself has given the initial values.
      all.rounding = &rounding.emplace(~frame.environment->seed, frame.input(0).node->name, frame.environment->step);
      all.shard = frame.input(0).shard;
    }
    if (sum) {
      sum_and_update(
          kernel, all,
          sum->bind(gradient, after_state.subspan(rule.counts_updates ? 1 : 0), frame.environment->bindings));
    } else if (gradient.node->type.kind == Kind::INDEXED_SLICES) {
      update_rows(kernel, all, gradient);
    } else {
      update_whole(kernel, all);
    }
  }

  void apply(const RowsToUpdate& rows) const {
    // Moments that decay towards zero pass through denormal numbers, which take some processors a hundred cycles each.
    const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
    if (rows.changed == nullptr || rows.rows == nullptr) return method.rule->apply(rows);
    const std::span slots(rows.rows, rows.count);
    rows.changed->before_writing(slots);
    method.rule->apply(rows);
    rows.changed->after_writing(slots, rows.is_alone);
  }

  /// Updates the rows that `ids` names. `slots` is empty unless the table is keyed. It then has the slots of all the
  /// gradient's keys, among which these start at `first`.
  void apply_by_id(RowsToUpdate rows, const int64_t* ids, std::span<const int64_t> slots, int64_t first) const {
    rows.ids = ids;
    rows.rows = slots.empty() ? ids : slots.data() + first;
    // A key that still waits for admission has no row.
    while (!slots.empty()) {
      const int64_t run = std::find(rows.rows, rows.rows + rows.count, KeyedRows::kNoRow) - rows.rows;
      if (run == rows.count) break;
      RowsToUpdate part = rows;
      part.count = run;
      part.rows_to_come += rows.count - run;
      if (run > 0) apply(part);
      rows.rows += run + 1;
      rows.ids += run + 1;
      rows.gradient += (run + 1) * rows.width();
      rows.count -= run + 1;
    }
    apply(rows);
  }

  void sum_and_update(const Kernel& kernel, const RowsToUpdate& all, const SumById::Rows& rows) const {
    std::span<const int64_t> slots;
    if (KeyedRows* const table = frame_of(kernel).input(0).keys) {
      std::vector<int64_t> keys;
      keys.reserve(rows.groups.group_count());
      for (const IdGroups::Part& part : rows.groups.parts)
        keys.insert(keys.end(), rows.groups.ids + part.first, rows.groups.ids + part.first + part.groups);
      slots = table->admit(kernel, keys);
    }
    for_each_chunk_of_sums(kernel, rows, [&](const IdGroups::Range& chunk, const float* sums, int64_t to_come) {
      RowsToUpdate part = all;
      part.count = chunk.groups.count;
      part.rows_to_come = to_come;
      part.gradient = sums;
      apply_by_id(part, chunk.ids, slots, chunk.groups_before);
    });
  }

  void update_rows(const Kernel& kernel, const RowsToUpdate& all, const Slot& gradient) const {
    const int64_t width = gradient.width();
    KeyedRows* const table = frame_of(kernel).input(0).keys;
    const std::span<const int64_t> slots =
        table != nullptr ? table->admit(kernel, ids_of(gradient)) : std::span<const int64_t>();
    kernel.parallel_for(gradient.row_count, frame_of(kernel).finer(picked_grain(width)),
                        [&](int64_t begin, int64_t end) {
                          RowsToUpdate part = all;
                          part.count = end - begin;
                          part.gradient += begin * width;
                          apply_by_id(part, gradient.ints + begin, slots, begin);
                        });
  }

  /// Applies a Dense gradient, which has an element for every weight.
  void update_whole(const Kernel& kernel, RowsToUpdate all) const {
    const Slot& variable = frame_of(kernel).input(0);
    if (variable.size == 0) return;
    if (all.changed != nullptr) all.changed->add_all();
    if (!method.rule->row_wise) {
      const auto is_plain = [](const RowView& view) {
        return view.stride == view.width && view.precision == Precision::FLOAT32;
      };
      if (is_plain(all.weights) && std::ranges::all_of(all.state, is_plain)) return update_as_one_array(kernel, all);
    } else if (variable.node->type.kind == Kind::DENSE) {
      // A row-wise rule counts a parameter's rows along the first axis, whereas `row_view` splits off the last axis.
      const int64_t width = variable.size / all.state[0].rows;
      all.weights = {all.weights.data, all.state[0].rows, width, width};
    }
    update_row_by_row(kernel, all);
  }

  /// The rule treats each weight alone and the rows are adjacent, so each piece can be updated as one long row.
  void update_as_one_array(const Kernel& kernel, const RowsToUpdate& all) const {
    kernel.parallel_for(all.weights.rows * all.width(), kGrain, [&](int64_t begin, int64_t end) {
      const auto piece_of = [&](const RowView& view) {
        return RowView{view.row(0) + begin, 1, end - begin, end - begin};
      };
      RowsToUpdate part = all;
      part.count = 1;
      part.gradient += begin;
      part.weights = piece_of(all.weights);
      for (size_t k = 0; k < method.rule->state.size(); ++k) part.state[k] = piece_of(all.state[k]);
      apply(part);
    });
  }

  void update_row_by_row(const Kernel& kernel, const RowsToUpdate& all) const {
    kernel.parallel_for(all.weights.rows, row_grain(all.width()), [&](int64_t begin, int64_t end) {
      RowsToUpdate part = all;
      part.count = end - begin;
      part.first_id = begin;
      part.gradient += begin * all.width();
      part.weights = all.weights.sub(begin, end);
      for (size_t k = 0; k < method.rule->state.size(); ++k) part.state[k] = all.state[k].sub(begin, end);
      apply(part);
    });
  }

  std::optional<Node> fused(Fusion& fusion, const Node& node) const override {
    const Node& check = fusion[node.inputs[1]];
    if (check.op_as<FiniteCheck>() == nullptr || sum || !fusion.has_one_reader(check.inputs[0])) return std::nullopt;
    Node summed = fusion[check.inputs[0]];
    const auto fused_sum = std::dynamic_pointer_cast<const SumById>(summed.op);
    // Updates run in parallel, so an update must not read a variable that another update may write.
    const auto is_variable = [&](NodeId id) {
      return fusion[memory_owner(fusion.nodes(), id)].op_as<Variable>() != nullptr;
    };
    if (!fused_sum || fused_sum->width() > kFloatsAtOnce || std::ranges::any_of(summed.inputs, is_variable))
      return std::nullopt;

    // A keyed table gives its slots out in the groups' order.
    if (const Node& groups = fusion[summed.inputs[0]]; !is_keyed(fusion[node.inputs[0]]))
      summed.inputs[0] = fusion.add(summed, group_ids_in_any_order(*groups.op), groups.inputs);
    std::vector<NodeId> inputs = node.inputs;
    inputs[1] = add_unsummed_check(fusion, method, summed, node.inputs[0]);
    inputs.insert(inputs.end(), summed.inputs.begin() + 1, summed.inputs.end());
    return fusion.replaced(node, std::make_shared<ApplyRule>(method, fused_sum), inputs);
  }

  Method method;
  std::shared_ptr<const SumById> sum;
};

}  // namespace

Value add_update(const Method& method, const Value& variable, const Value& gradient, const std::vector<Value>& state) {
  // Repeated rows are merged first, since every rule but plain SGD would otherwise take them for separate steps.
  const Value merged = gradient.is<IndexedSlices>() ? coalesce(gradient.as<IndexedSlices>()) : gradient;
  auto checked = checked_gradient(method, merged, variable);
  if (checked.is<IndexedSlices>() && method.rule->slices == Rule::Slices::UPDATE_ALL_ROWS) {
    checked = to_dense(checked.as<IndexedSlices>(), variable.as<Table>().rows());
  }
  std::vector<Value> inputs{variable, checked};
  inputs.insert(inputs.end(), state.begin(), state.end());
  return make_node<Value>(ApplyRule(method), inputs);
}

}  // namespace lacuna::detail

#include "ops/embedding/sum_by_id.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/passes/fusion.h"
#include "ops/dense/arithmetic.h"
#include "ops/dense/broadcast.h"
#include "ops/dense/reshape.h"
#include "ops/dense/window.h"
#include "ops/embedding/distinct_ids.h"
#include "ops/embedding/ids.h"
#include "ops/embedding/rows.h"
#include "ops/embedding/slices.h"

namespace lacuna::detail {
namespace {

/// When `part` is broadcast to `whole`, the number of consecutive rows of `whole` that repeat each row of `part`.
/// Returns nothing if the repeats are not consecutive. The last axes are not compared.
std::optional<Dim> rows_repeated(Shape part, const Shape& whole) {
  part.insert(part.begin(), whole.size() - part.size(), 1);
  size_t axis = 0;
  while (axis + 1 < whole.size() && part[axis] == whole[axis]) ++axis;
  Dim repeats = 1;
  for (; axis + 1 < whole.size(); ++axis) {
    if (part[axis] != 1) return std::nullopt;
    repeats = repeats * whole[axis];
  }
  return repeats;
}

NodeId skip_reshapes(const Nodes& nodes, NodeId id) {
  while (nodes[id].op_as<Reshape>() != nullptr) id = nodes[id].inputs[0];
  return id;
}

class RowTracer {
 public:
  RowTracer(const Nodes& nodes, NodeId values)
      : nodes_(nodes),
        id_(skip_reshapes(nodes, values)),
        node_(nodes[id_]),
        width_(nodes[values].type.shape.back().value()) {}

  void trace(SlicesRecipe& recipe) const {
    recipe.values = id_;
    recipe.layout = {.width = width_, .run_step = width_};
    if (node_.op_as<BroadcastTo>() != nullptr) {
      take_repeated(node_.inputs[0], recipe);
    } else if (node_.op_as<Multiply>() != nullptr) {
      if (!take_scaled(node_.inputs[0], node_.inputs[1], recipe)) take_scaled(node_.inputs[1], node_.inputs[0], recipe);
    } else if (const auto* window = node_.op_as<Slice>()) {
      take_sliced(*window, recipe);
    }
  }

 private:
  /// The node's shape, with a last axis of 1 added if the rows are single numbers, which need not have such an axis.
  Shape shape_of(NodeId id) const {
    Shape shape = nodes_[id].type.shape;
    if (width_ == 1 || shape.empty()) shape.emplace_back(1);
    return shape;
  }

  bool take_repeated(NodeId rows, SlicesRecipe& recipe) const {
    if (nodes_[rows].op_as<BroadcastTo>() != nullptr && take_repeated(nodes_[rows].inputs[0], recipe)) return true;
    const std::optional<Dim> run = rows_repeated(shape_of(rows), shape_of(id_));
    if (!run || shape_of(rows).back() != width_ || shape_of(id_).back() != width_) return false;
    recipe.values = rows;
    recipe.layout.run = *run;
    return true;
  }

  bool take_scaled(NodeId rows, NodeId scales, SlicesRecipe& recipe) const {
    const std::optional<Dim> run = rows_repeated(shape_of(scales), shape_of(id_));
    if (!run || shape_of(scales).back() != 1 || !take_repeated(rows, recipe)) return false;
    recipe.scales = scales;
    recipe.layout.scale_run = *run;
    return true;
  }

  void take_sliced(const Slice& window, SlicesRecipe& recipe) const {
    const Shape& whole = nodes_[node_.inputs[0]].type.shape;
    if (!is_constant(Shape(whole.begin() + window.axis, whole.end())) || !is_constant({window.begin, window.length}))
      return;
    const int64_t inner = element_count(std::span(whole).subspan(window.axis + 1)).value();
    const int64_t taken = window.length.value() * inner;
    if (window.begin.value() < 0 || taken % width_ != 0) return;
    recipe.values = node_.inputs[0];
    recipe.layout = {.width = width_,
                     .first = window.begin.value() * inner,
                     .run = taken / width_,
                     .run_step = whole[window.axis] * inner,
                     .step = width_};
  }

  const Nodes& nodes_;
  NodeId id_;
  const Node& node_;
  int64_t width_;
};

std::optional<SlicesRecipe> recipe_of(Fusion& fusion, NodeId slices) {
  const Node& node = fusion[slices];
  const auto* maker = node.op_as<SlicesMaker>();
  if (fusion.stage != Fusion::Stage::ROWS || maker == nullptr || !fusion.has_one_reader(slices)) return std::nullopt;
  const Dim& width = node.type.shape[1];
  return width.is_constant() && width != 0 ? std::optional(maker->recipe(fusion, node)) : std::nullopt;
}

/// The values, `second`, and the scales if there are any.
std::vector<NodeId> inputs_for(const SlicesRecipe& recipe, NodeId second) {
  if (recipe.scales == kNoNode) return {recipe.values, second};
  return {recipe.values, second, recipe.scales};
}

/// The op and inputs that give the slices, coalesced.
Node summed(Fusion& fusion, const SlicesRecipe& recipe, const Node& slices) {
  return {.op = std::make_shared<SumById>(recipe.layout, slices_type(slices.type.shape[0], slices.type.shape[1], true)),
          .inputs = inputs_for(recipe, fusion.add(slices, group_ids(recipe.padding), {recipe.ids}))};
}

/// Replaces some terms of a longer sum by SumById nodes. The ids of such a term are then processed twice, by its own
/// sum and by the longer one. That is worthwhile only for a term that would otherwise repeat each row for several ids.
void sum_expanding_terms(Fusion& fusion, std::vector<NodeId>& terms) {
  for (NodeId& term : terms) {
    const std::optional<SlicesRecipe> recipe = recipe_of(fusion, term);
    if (!recipe || !(recipe->layout.by_bag || (recipe->layout.run != 1 && recipe->layout.step == 0))) continue;
    const Node sum = summed(fusion, *recipe, fusion[term]);
    term = fusion.add(fusion[term], sum.op, sum.inputs);
  }
}

/// Adds the rows that a SlicesRecipe describes to a matrix, or to zeros. The inputs are the values, the ids, the scales
/// if there are any, and the matrix if there is one.
struct ScatterRows final : Padded {
  ScatterRows(const SlicesRecipe& recipe, Type result, Overwrite of_matrix)
      : Padded(recipe.padding),
        layout(recipe.layout),
        type(std::move(result)),
        matrix_input(recipe.scales == kNoNode ? 2 : 3),
        policy(of_matrix) {}
  std::string_view name() const override { return "scatter_rows"; }
  std::string attributes() const override { return layout.attributes() + (padding ? ", " : "") + Padded::attributes(); }
  Type infer(Inference& /*in*/) const override { return type; }
  Shape dims_read() const override { return layout.dims(); }
  Overwrite overwrites(size_t input, const Type& /*input_type*/, const Type& /*output_type*/) const override {
    return input == matrix_input ? policy : Overwrite::NEVER;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& out = *frame.output;
    const std::span<const int64_t> ids = ids_of(frame.input(1));
    if (std::ssize(ids) > DistinctIds::kMostIds) kernel.fail("one sum takes fewer than 2^31 rows");
    const SpreadRows rows =
        layout.bind(frame.input(0), matrix_input > 2 ? frame.inputs[2] : nullptr, frame.environment->bindings);
    if (frame.inputs.size() > matrix_input) {
      parallel_copy(kernel, frame.input(matrix_input).floats, out.size, out.floats);
    } else {
      parallel_zero(kernel, out.floats, out.size);
    }
    const int partitions = scatter_partitions(kernel, std::ssize(ids), rows.width);
    std::atomic<bool> all_fit = true;
    kernel.parallel_for(partitions, 1, [&](int64_t partition, int64_t /*end*/) {
      if (!scatter_spread_rows(rows, ids, padding, static_cast<int>(partition), partitions, out.shape[0], out.floats))
        all_fit = false;
    });
    if (!all_fit) check_rows(kernel, frame.input(1), out, padding);
  }

  RowLayout layout;
  Type type;
  size_t matrix_input;
  Overwrite policy;
};

}  // namespace

std::string RowLayout::attributes() const {
  std::string text = by_bag ? "a row a bag" : fmt::format("{} every {}", to_string(run), to_string(run_step));
  if (step != 0) text += fmt::format(", from {} by {}", first, step);
  if (scale_run != 1) text += fmt::format(", a scale for {}", to_string(scale_run));
  return text;
}

SpreadRows RowLayout::bind(const Slot& values, const Slot* scales, const Bindings& bindings) const {
  return {.values = values.floats + (values.size > 0 ? first : 0),
          .width = width,
          .run = evaluate(run, bindings),
          .run_step = evaluate(run_step, bindings),
          .step = step,
          .scales = scales != nullptr ? scales->floats : nullptr,
          .scale_run = evaluate(scale_run, bindings)};
}

SlicesRecipe trace_rows(const Nodes& nodes, NodeId ids, std::optional<int64_t> padding, NodeId values) {
  SlicesRecipe recipe{ids, padding};
  RowTracer(nodes, values).trace(recipe);
  return recipe;
}

SumById::Rows SumById::bind(const Slot& values, std::span<const Slot* const> others, const Bindings& bindings) const {
  Rows rows{IdGroups(*others[0]), layout_.bind(values, others.size() > 1 ? others[1] : nullptr, bindings)};
  if (layout_.by_bag) rows.spread.runs = rows.groups.bags;
  return rows;
}

void SumById::run(Kernel& kernel) const {
  const Frame& frame = frame_of(kernel);
  const Rows rows = bind(frame.input(0), frame.inputs.subspan(1), frame.environment->bindings);
  Slot& out = *frame.output;
  out.row_count = rows.groups.group_count();
  rows.groups.for_each_range(kernel, width(), [&](const IdGroups::Range& range) {
    std::copy_n(range.ids, range.groups.count, out.ints + range.groups_before);
    sum_groups(rows.spread, range.groups, out.floats + range.groups_before * width());
  });
}

std::optional<Node> fuse_merge(Fusion& fusion, const Node& merge) {
  if (const std::optional<SlicesRecipe> recipe =
          merge.inputs.size() == 1 ? recipe_of(fusion, merge.inputs[0]) : std::nullopt) {
    const Node sum = summed(fusion, *recipe, fusion[merge.inputs[0]]);
    return fusion.replaced(merge, sum.op, sum.inputs);
  }
  Node fused = merge;
  sum_expanding_terms(fusion, fused.inputs);
  return fused;
}

std::optional<Node> fuse_scatter(Fusion& fusion, const Node& node, Overwrite policy) {
  Node fused = node;
  const std::optional<SlicesRecipe> recipe = recipe_of(fusion, node.inputs.back());
  const bool scatters = recipe && !recipe->layout.by_bag;
  if (scatters) fused.inputs.pop_back();
  sum_expanding_terms(fusion, fused.inputs);
  if (!scatters) return fused;
  std::vector<NodeId> inputs = inputs_for(*recipe, recipe->ids);
  if (!fused.inputs.empty())
    inputs.push_back(fused.inputs.size() == 1 ? fused.inputs[0] : fusion.add(node, node.op, fused.inputs));
  if (fused.part_of.empty()) fused.part_of = node.op->name();
  return fusion.replaced(fused, std::make_shared<ScatterRows>(*recipe, node.type, policy), inputs);
}

}  // namespace lacuna::detail

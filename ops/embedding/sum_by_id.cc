#include "ops/embedding/sum_by_id.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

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
    recipe.layout = RowLayout::plain(width_);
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

/// Removes terms that have recipes from `terms`, and returns one SumById node for them. If terms remain, the removed
/// ones' ids are processed twice, by the new sum and by the longer one. That is worthwhile only for terms that would
/// otherwise repeat each row for several ids.
std::optional<Node> sum_together(Fusion& fusion, std::vector<NodeId>& terms, bool may_take_all) {
  std::vector<std::optional<SlicesRecipe>> recipes;
  for (const NodeId term : terms) recipes.push_back(recipe_of(fusion, term));
  const bool takes_all = may_take_all && std::ranges::all_of(recipes, &std::optional<SlicesRecipe>::has_value);
  std::vector<SumById::Term> summed;
  std::vector<std::optional<int64_t>> paddings;
  std::vector<NodeId> ids, inputs{kNoNode}, others;
  std::vector<Dim> most_rows;
  const Node* first = nullptr;
  for (size_t i = 0; i < terms.size(); ++i) {
    const std::optional<SlicesRecipe>& recipe = recipes[i];
    if (!recipe || !(takes_all || recipe->layout.repeats_rows())) {
      others.push_back(terms[i]);
      continue;
    }
    if (first == nullptr) first = &fusion[terms[i]];
    summed.push_back({recipe->layout, recipe->scales != kNoNode});
    paddings.push_back(recipe->padding);
    ids.push_back(recipe->ids);
    inputs.push_back(recipe->values);
    if (recipe->scales != kNoNode) inputs.push_back(recipe->scales);
    most_rows.push_back(fusion[terms[i]].type.shape[0]);
  }
  if (first == nullptr) return std::nullopt;
  inputs[0] = fusion.add(*first, group_ids(paddings), ids);
  terms = others;
  Node sum = *first;
  sum.op = std::make_shared<SumById>(summed, slices_type(sum_of(most_rows), first->type.shape[1], true));
  sum.inputs = inputs;
  return sum;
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
          .by_scale_run = Divider(evaluate(scale_run, bindings))};
}

SlicesRecipe trace_rows(const Nodes& nodes, NodeId ids, std::optional<int64_t> padding, NodeId values) {
  SlicesRecipe recipe{ids, padding};
  RowTracer(nodes, values).trace(recipe);
  return recipe;
}

std::string SumById::attributes() const {
  std::vector<std::string> texts;
  for (const Term& term : terms_) texts.push_back(term.layout.attributes());
  return fmt::format("{}", fmt::join(texts, " and "));
}

Shape SumById::dims_read() const {
  Shape dims;
  for (const Term& term : terms_) std::ranges::copy(term.layout.dims(), std::back_inserter(dims));
  return dims;
}

SumById::Rows SumById::bind(const Slot& groups, std::span<const Slot* const> factors, const Bindings& bindings) const {
  Rows rows{IdGroups(groups)};
  const std::span<const int32_t> lookup_of(rows.groups.lookups, rows.groups.position_count);
  rows.lookups.reserve(terms_.size());
  for (int32_t lookup = 0; lookup < std::ssize(terms_); ++lookup) {
    const Term& term = terms_[lookup];
    SpreadRows& spread =
        rows.lookups.emplace_back(term.layout.bind(*factors[0], term.has_scales ? factors[1] : nullptr, bindings));
    if (lookup > 0) spread.positions_before = std::ranges::lower_bound(lookup_of, lookup) - lookup_of.begin();
    if (term.layout.by_bag) spread.runs = rows.groups.bags + spread.positions_before;
    factors = factors.subspan(term.has_scales ? 2 : 1);
  }
  return rows;
}

void SumById::Rows::sum(const Kernel& kernel, const IdGroups::Range& range, float* out) const {
  const PositionGroups& all = range.groups;
  const int64_t width = lookups[0].width;
  const int32_t length = width < 16 ? 2048 : 256;
  int64_t done = 0;
  const bool may_have_long_group =
      largest_group > length && all.count > 0 && all.ends[all.count - 1] - all.begin > length + all.count - 1;
  for (int64_t group = 0; may_have_long_group && group < all.count; ++group) {
    const int32_t begin = group == 0 ? all.begin : all.ends[group - 1], end = all.ends[group];
    if (end - begin <= length) continue;
    sum_groups(lookups, groups.lookups, range.sub(done, group).groups, out + done * width);
    const int64_t chunks = ceil_div(end - begin, length);
    std::vector<float> sums(chunks * width);
    kernel.parallel_for(chunks, frame_of(kernel).finer(8), [&](int64_t first, int64_t last) {
      for (int64_t chunk = first; chunk < last; ++chunk) {
        const auto from = static_cast<int32_t>(begin + chunk * length), to = from + std::min(length, end - from);
        sum_groups(lookups, groups.lookups, {all.positions, from, &to, 1}, &sums[chunk * width]);
      }
    });
    for (int64_t chunk = 1; chunk < chunks; ++chunk) add_floats(sums.data(), &sums[chunk * width], width, sums.data());
    std::copy_n(sums.data(), width, out + group * width);
    done = group + 1;
  }
  sum_groups(lookups, groups.lookups, range.sub(done, all.count).groups, out + done * width);
}

void SumById::run(Kernel& kernel) const {
  const Frame& frame = frame_of(kernel);
  const Rows rows = bind(frame.input(0), frame.inputs.subspan(1), frame.environment->bindings);
  Slot& out = *frame.output;
  out.row_count = rows.groups.group_count();
  rows.groups.for_each_range(kernel, width(), [&](const IdGroups::Range& range) {
    std::copy_n(range.ids, range.groups.count, out.ints + range.groups_before);
    rows.sum(kernel, range, out.floats + range.groups_before * width());
  });
}

std::optional<Node> SumById::fused(Fusion& fusion, const Node& node) const {
  if (fusion.stage != Fusion::Stage::ROWS) return std::nullopt;
  const SlicesRecipe recipe = trace_rows(fusion.nodes(), kNoNode, {}, node.inputs[1]);
  std::vector inputs{node.inputs[0], recipe.values};
  if (recipe.scales != kNoNode) inputs.push_back(recipe.scales);
  return fusion.replaced(
      node, std::make_shared<SumById>(std::vector<Term>{{recipe.layout, recipe.scales != kNoNode}}, type_), inputs);
}

std::optional<Node> fuse_merge(Fusion& fusion, const Node& merge) {
  Node fused = merge;
  const std::optional<Node> sum = sum_together(fusion, fused.inputs, true);
  if (!sum) return std::nullopt;
  if (fused.inputs.empty()) return fusion.replaced(merge, sum->op, sum->inputs);
  fused.inputs.push_back(fusion.add(*sum, sum->op, sum->inputs));
  return fused;
}

std::optional<Node> fuse_scatter(Fusion& fusion, const Node& node, Overwrite policy) {
  Node fused = node;
  const std::optional<SlicesRecipe> recipe = recipe_of(fusion, node.inputs.back());
  const bool scatters = recipe && !recipe->layout.by_bag;
  if (scatters) fused.inputs.pop_back();
  if (const std::optional<Node> sum = sum_together(fusion, fused.inputs, false))
    fused.inputs.push_back(fusion.add(*sum, sum->op, sum->inputs));
  if (!scatters) return fused;
  std::vector<NodeId> inputs{recipe->values, recipe->ids};
  if (recipe->scales != kNoNode) inputs.push_back(recipe->scales);
  if (!fused.inputs.empty())
    inputs.push_back(fused.inputs.size() == 1 ? fused.inputs[0] : fusion.add(node, node.op, fused.inputs));
  if (fused.part_of.empty()) fused.part_of = node.op->name();
  return fusion.replaced(fused, std::make_shared<ScatterRows>(*recipe, node.type, policy), inputs);
}

}  // namespace lacuna::detail

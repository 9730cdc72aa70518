// A lookup's gradient, summed straight from the values that it is made of, without a row for each id in between.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "graph/builtin.h"
#include "graph/node.h"
#include "graph/passes/program.h"
#include "ops/embedding/id_groups.h"

namespace lacuna::detail {

/// Where each position's row is among some values, in terms of SpreadRows.
struct RowLayout {
  std::string attributes() const;
  Shape dims() const { return {run, run_step, scale_run}; }
  /// `scales` is null, Dense, or weighted Bags.
  SpreadRows bind(const Slot& values, const Slot* scales, const Bindings& bindings) const;

  int64_t width = 0;
  int64_t first = 0;
  Dim run = 1;
  Dim run_step = 0;
  int64_t step = 0;
  /// The runs are the bags.
  bool by_bag = false;
  Dim scale_run = 1;
};

/// Slices that have not been made.
struct SlicesRecipe {
  NodeId ids = kNoNode;
  std::optional<int64_t> padding{};
  NodeId values = kNoNode;
  NodeId scales = kNoNode;
  RowLayout layout{};
};

/// An op that makes IndexedSlices with a row for each id.
class SlicesMaker {
 public:
  virtual ~SlicesMaker() = default;
  virtual SlicesRecipe recipe(Fusion& fusion, const Node& node) const = 0;
};

/// The recipe for `values`, a Dense with a row for each of `ids`. It sees through reshapes, broadcasts, slices, and
/// products with one number a row.
SlicesRecipe trace_rows(const Fusion& fusion, NodeId ids, std::optional<int64_t> padding, NodeId values);

/// Its inputs are the values, the groups and, if there are any, the scales. Its output is coalesced slices.
class SumById final : public Builtin {
 public:
  /// What it takes to make the rows, a few at a time.
  struct Rows {
    IdGroups groups;
    SpreadRows spread;
  };

  SumById(RowLayout layout, Type type) : layout_(std::move(layout)), type_(std::move(type)) {}
  std::string_view name() const override { return "sum_by_id"; }
  std::string attributes() const override { return layout_.attributes(); }
  Type infer(Inference& /*in*/) const override { return type_; }
  Shape dims_read() const override { return layout_.dims(); }
  void run(Kernel& kernel) const override;

  int64_t width() const { return layout_.width; }
  /// `others` are the inputs after the values.
  Rows bind(const Slot& values, std::span<const Slot* const> others, const Bindings& bindings) const;

 private:
  RowLayout layout_;
  Type type_;
};

/// The floats of a summed gradient that are made at a time, when it is not kept.
inline constexpr int64_t kFloatsAtOnce = 2048;

/// Calls `body(some groups, their sums, how many groups follow)` on all the groups, in parallel.
template <class Body>
void for_each_batch_of_sums(const Kernel& kernel, const SumById::Rows& rows, const Body& body) {
  const int64_t at_once = kFloatsAtOnce / rows.spread.width;
  rows.groups.for_each_stretch(kernel, rows.spread.width, [&](const IdGroups::Stretch& stretch) {
    alignas(kCacheLine) std::array<float, kFloatsAtOnce> sums;
    for (int64_t begin = 0; begin < stretch.groups.count; begin += at_once) {
      const int64_t end = std::min(begin + at_once, stretch.groups.count);
      const IdGroups::Stretch batch = stretch.sub(begin, end);
      sum_groups(rows.spread, batch.groups, sums.data());
      body(batch, sums.data(), stretch.groups.count - end);
    }
  });
}

// Each of these replaces a node whose inputs are slices, where an input is a SlicesMaker that nothing else reads.
std::optional<Node> fuse_merge(Fusion& fusion, const Node& merge);
/// For a Dense sum whose last term is slices. `policy` is for the memory of the sum of the others.
std::optional<Node> fuse_scatter(Fusion& fusion, const Node& node, Overwrite policy);

}  // namespace lacuna::detail

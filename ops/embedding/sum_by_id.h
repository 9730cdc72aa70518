// Sums a lookup's gradient by id, directly from the values that the gradient is built from. The unfused graph would
// first store one row for each position in the ids.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "graph/builtin.h"
#include "graph/node.h"
#include "graph/passes/program.h"
#include "ops/embedding/id_groups.h"

namespace lacuna::detail {

/// Says where the row for each position is within a Dense value. It is SpreadRows before the symbols have values, and
/// the fields mean the same.
struct RowLayout {
  /// A row of its own for each position.
  static RowLayout plain(int64_t width) { return {.width = width, .run_step = width}; }
  std::string attributes() const;
  bool repeats_rows() const { return by_bag || (run != 1 && step == 0); }
  Shape dims() const { return {run, run_step, scale_run}; }
  /// Evaluates the layout for one step. `scales` is null, a Dense, or weighted Bags.
  SpreadRows bind(const Slot& values, const Slot* scales, const Bindings& bindings) const;

  int64_t width = 0;
  /// The offset of the first row in the values.
  int64_t first = 0;
  Dim run = 1;
  Dim run_step = 0;
  int64_t step = 0;
  /// True if each bag is one run, so that the runs differ in length.
  bool by_bag = false;
  Dim scale_run = 1;
};

/// A lookup's gradient, described by its inputs, so that its rows can be summed without being stored.
struct SlicesRecipe {
  NodeId ids = kNoNode;
  std::optional<int64_t> padding{};
  NodeId values = kNoNode;
  NodeId scales = kNoNode;
  RowLayout layout{};
};

/// An op that makes IndexedSlices with a row for each id. Fusion asks the op for a recipe, and can then drop the node.
class SlicesMaker {
 public:
  virtual ~SlicesMaker() = default;
  virtual SlicesRecipe recipe(Fusion& fusion, const Node& node) const = 0;
};

/// Builds the recipe for `values`, a Dense with a row for each of `ids`. Where it can, the recipe reads the inputs of
/// the ops that produce `values`. Those ops may be reshapes, broadcasts, slices, and multiplications by one number for
/// each row.
SlicesRecipe trace_rows(const Nodes& nodes, NodeId ids, std::optional<int64_t> padding, NodeId values);

/// Sums the rows of each distinct id, for one or more lookups of a table. Input 0 is the output of `group_ids`. Each
/// lookup's values follow, with its scales if it has any. The output is coalesced IndexedSlices.
class SumById final : public Builtin {
 public:
  struct Term {
    RowLayout layout;
    bool has_scales = false;
  };

  /// Everything that is needed to compute the sums in one step, a few rows at a time.
  struct Rows {
    /// A very common id is summed in chunks, which run in parallel and keep the rounding error small.
    void sum(const Kernel& kernel, const IdGroups::Range& range, float* out) const;

    IdGroups groups;
    int64_t largest_group = groups.largest_group();
    std::vector<SpreadRows> lookups{};
  };

  SumById(std::vector<Term> terms, Type type) : terms_(std::move(terms)), type_(std::move(type)) {}
  std::string_view name() const override { return "sum_by_id"; }
  std::string attributes() const override;
  Type infer(Inference& /*in*/) const override { return type_; }
  Shape dims_read() const override;
  void run(Kernel& kernel) const override;
  /// Only a sum that was made before fusion comes here. It has one term, whose layout is plain.
  std::optional<Node> fused(Fusion& fusion, const Node& node) const override;

  int64_t width() const { return terms_[0].layout.width; }
  std::span<const Term> terms() const { return terms_; }
  /// Reads the inputs of one step. `factors` are the values and the scales.
  Rows bind(const Slot& groups, std::span<const Slot* const> factors, const Bindings& bindings) const;

 private:
  std::vector<Term> terms_;
  Type type_;
};

/// The size, in floats, of the buffer that `for_each_chunk_of_sums` computes sums into.
inline constexpr int64_t kFloatsAtOnce = 2048;

/// Computes the sums of all the groups, in parallel, without storing the whole gradient. For each chunk of groups it
/// calls `body(the groups, their sums, the number of groups that the same task will do next)`.
template <class Body>
void for_each_chunk_of_sums(const Kernel& kernel, const SumById::Rows& rows, const Body& body) {
  const int64_t width = rows.lookups[0].width;
  const int64_t at_once = kFloatsAtOnce / width;
  rows.groups.for_each_range(kernel, width, [&](const IdGroups::Range& range) {
    alignas(kCacheLine) std::array<float, kFloatsAtOnce> sums;
    for (int64_t begin = 0; begin < range.groups.count; begin += at_once) {
      const int64_t end = std::min(begin + at_once, range.groups.count);
      const IdGroups::Range chunk = range.sub(begin, end);
      rows.sum(kernel, chunk, sums.data());
      body(chunk, sums.data(), range.groups.count - end);
    }
  });
}

// These two patterns fuse a node that sums IndexedSlices with the inputs that are SlicesMakers and have no other
// reader.
std::optional<Node> fuse_merge(Fusion& fusion, const Node& merge);
/// For a node with a Dense result whose last input is IndexedSlices. `policy` says whether the result may reuse the
/// memory that holds the sum of the other inputs.
std::optional<Node> fuse_scatter(Fusion& fusion, const Node& node, Overwrite policy);

}  // namespace lacuna::detail

// A region as one node. The memory planner and the scheduler see that node, and know nothing of tiles.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/builtin.h"
#include "graph/dim_algebra.h"
#include "graph/passes/program.h"

namespace lacuna::detail {

/// Runs a region's nodes on each tile. The inputs are the values that the region reads, and the memory of the values
/// that it makes for other nodes. A TileRunner holds all that changes during a call.
struct Region final : Builtin {
  /// A value that the region's nodes read or write.
  struct Member {
    enum class Use {
      WHOLE_INPUT,
      CUT_INPUT,
      /// Read only inside the region, so it is stored only for the current tile.
      TEMPORARY,
      /// Read outside the region too. Each tile writes its own rows.
      OUTPUT,
      /// Each tile makes a term.
      SUM
    };
    bool is_cut() const { return use != Use::WHOLE_INPUT && use != Use::SUM; }

    const Node* node = nullptr;
    NodeId id = kNoNode;
    Use use = Use::TEMPORARY;
    /// The index of the region's input that has the value's memory. Not set for a TEMPORARY.
    int32_t input = -1;
    /// For a TEMPORARY that is no view, and for a SUM, the block of the tile's memory that holds the value.
    int32_t block = -1;
    /// An index into `shapes`.
    int32_t shape = 0;
    /// For a value that is cut, an index into `axes`.
    int32_t axis = 0;
    /// The members that the node reads.
    std::vector<int32_t> operands{};
  };

  /// An axis along which members are cut.
  struct Axis {
    /// The name under which a capacity has the most ids in one bag.
    std::string longest() const { return symbol + ".longest"; }

    std::string symbol;
    /// For a ragged axis, the member that is its Bags.
    int32_t bags = -1;
    /// The bytes that the region makes for each position. Tiles are cut so that they have about equal bytes.
    int64_t bytes = 1;
  };

  std::string_view name() const override { return "region"; }
  Type infer(Inference& /*in*/) const override { return Type::dense({0}); }
  void run(Kernel& kernel) const override;

  int64_t examples_in_tile = 0;
  int64_t least_in_tile = 0;
  std::vector<Member> members;
  /// The batch's axis, and then the ragged ones.
  std::vector<Axis> axes{{kBatch}};
  /// The members that are nodes of the region, in the order in which they run.
  std::vector<int32_t> order;
  int32_t blocks = 0;
  /// For each distinct shape, the first member that has it. Cut and whole shapes count as distinct.
  std::vector<int32_t> shapes;
};

/// The memory of a region's output, before the region has run.
struct RegionMemory final : Builtin {
  explicit RegionMemory(Type result) : type(std::move(result)) {}
  std::string_view name() const override { return "region_memory"; }
  Type infer(Inference& /*in*/) const override { return type; }
  void run(Kernel& /*kernel*/) const override {}

  Type type;
};

/// A view of input 0, which is a RegionMemory. It waits for input 1, which is the region that fills the memory.
struct RegionOutput final : Builtin {
  std::string_view name() const override { return "region_output"; }
  Type infer(Inference& in) const override { return in.type(0); }
  bool is_view() const override { return true; }
  void run(Kernel& /*kernel*/) const override {}
};

struct CollapsedProgram {
  Program program;
  /// For each node, the node of the original program that it is a copy of. kNoNode for a Region and its outputs.
  std::vector<NodeId> originals{};
};

/// Replaces each region that `find_regions` marked by a Region node. The result refers to the nodes of `program`.
CollapsedProgram collapse_regions(const Program& program);

}  // namespace lacuna::detail

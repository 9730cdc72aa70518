#include "ops/dense/chain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "graph/passes/fusion.h"
#include "graph/runtime/frame.h"
#include "ops/dense/broadcast.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

constexpr size_t kMostLinks = 12;
/// The elements that go through all the links together.
constexpr int64_t kChainBlock = 512;

struct Chain final : Builtin {
  struct Link {
    std::shared_ptr<const Op> op;
    const ChainLink* kernel;
    /// Each operand is the index of one of the node's inputs, or a negative number: -1 is the result of the first link,
    /// -2 the result of the second, and so on.
    std::vector<int> operands{};
  };

  explicit Chain(Type result) : type(std::move(result)) {}
  std::string_view name() const override { return "elementwise"; }
  std::string attributes() const override {
    std::vector<std::string> texts;
    for (const Link& link : links) {
      std::vector<std::string> operands(link.operands.size());
      std::ranges::transform(link.operands, operands.begin(), [&](int operand) {
        return operand < 0 ? texts[-1 - operand] : fmt::format("${}", operand);
      });
      texts.push_back(fmt::format("{}({})", link.op->name(), fmt::join(operands, " ")));
    }
    return texts.back();
  }
  Type infer(Inference& /*in*/) const override { return type; }
  Overwrite overwrites(size_t /*input*/, const Type& input_type, const Type& output_type) const override {
    return input_type == output_type ? Overwrite::IF_FREE : Overwrite::NEVER;
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    kernel.parallel_for(frame.output->size, kGrain / 2, [&](int64_t begin, int64_t end) {
      alignas(64) std::array<std::array<float, kChainBlock>, kMostLinks> results;
      for (; begin < end; begin += kChainBlock) {
        for (size_t i = 0; i < links.size(); ++i) {
          std::array<LinkOperand, kMostOperands> operands;
          std::ranges::transform(links[i].operands, operands.begin(), [&](int operand) -> LinkOperand {
            if (operand < 0) return {results[-1 - operand].data(), 1};
            const Slot& input = frame.input(operand);
            return input.size == 1 ? LinkOperand{input.floats, 0} : LinkOperand{input.floats + begin, 1};
          });
          links[i].kernel->run_link(std::span(operands).first(links[i].operands.size()),
                                    std::min(kChainBlock, end - begin),
                                    i + 1 == links.size() ? frame.output->floats + begin : results[i].data());
        }
      }
    });
  }

  Type type;
  std::vector<Link> links;
};

bool is_link(const Fusion& fusion, const Node& node) {
  return node.op_as<ChainLink>() != nullptr && std::ranges::all_of(node.inputs, [&](NodeId input) {
           return fusion[input].type == node.type || element_count(fusion[input].type.shape) == 1;
         });
}

/// The links of a node that is a chain or could be one.
std::vector<Chain::Link> links_of(const Fusion& fusion, const Node& node) {
  if (const auto* chain = node.op_as<Chain>()) return chain->links;
  if (!is_link(fusion, node)) return {};
  Chain::Link link{node.op, node.op_as<ChainLink>()};
  while (link.operands.size() < node.inputs.size()) link.operands.push_back(static_cast<int>(link.operands.size()));
  return {link};
}

}  // namespace

std::optional<Node> extend_chain(Fusion& fusion, const Node& node) {
  if (fusion.stage != Fusion::Stage::CHAINS || !is_link(fusion, node)) return std::nullopt;
  const auto chain = std::make_shared<Chain>(node.type);
  std::vector<NodeId> inputs;
  const auto input_number = [&](NodeId id) {
    if (std::ranges::count(inputs, id) == 0) inputs.push_back(id);
    return static_cast<int>(std::ranges::find(inputs, id) - inputs.begin());
  };
  Chain::Link last{node.op, node.op_as<ChainLink>()};
  for (const NodeId id : node.inputs) {
    const Node& input = fusion[id];
    std::vector<Chain::Link> links;
    if (fusion.has_one_reader(id) && input.type == node.type && input.subset == node.subset)
      links = links_of(fusion, input);
    if (links.empty() || chain->links.size() + links.size() >= kMostLinks) {
      last.operands.push_back(input_number(id));
      continue;
    }
    const auto earlier = static_cast<int>(chain->links.size());
    for (Chain::Link& link : links) {
      for (int& operand : link.operands)
        operand = operand < 0 ? operand - earlier : input_number(input.inputs[operand]);
      chain->links.push_back(std::move(link));
    }
    last.operands.push_back(-static_cast<int>(chain->links.size()));
  }
  if (chain->links.empty()) return std::nullopt;
  chain->links.push_back(std::move(last));
  return fusion.replaced(node, chain, inputs);
}

}  // namespace lacuna::detail

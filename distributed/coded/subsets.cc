// The nodes of a coded step. Every rank has the same kinds, so that any one's dump shows the whole scheme.
#include <fmt/format.h>

#include <array>

#include "distributed/coded/coded_rounds.h"

namespace lacuna::detail {
namespace {

/// The stages pass their bytes through the round, so their outputs are empty.
struct RoundStage final : Builtin {
  enum Stage { ENCODE, EXCHANGE, DECODE, SEND_SUM };

  RoundStage(Stage which, std::shared_ptr<CodedRound> of, size_t term_count)
      : stage(which), round(std::move(of)), terms(term_count) {}
  std::string_view name() const override {
    return std::array{"encode", "exchange_replies", "decode", "send_sum"}[stage];
  }
  std::string attributes() const override {
    const CodeDesign& code = *round->context().code;
    if (stage == ENCODE) return fmt::format("load={}, reduction={}", code.load, code.parts);
    return stage == EXCHANGE ? fmt::format("workers={}, stragglers={}", code.workers, code.load - code.parts) : "";
  }
  Type infer(Inference& /*in*/) const override { return Type::dense({0}); }
  bool equals(const Op& /*other*/) const override { return false; }
  bool is_random() const override { return true; }

  void run(Kernel& kernel) const override {
    switch (stage) {
      case ENCODE: return round->encode(frame_of(kernel).inputs.first(terms));
      case EXCHANGE: return round->exchange();
      case DECODE: return round->decode(frame_of(kernel).environment->bindings);
      case SEND_SUM: return round->send_sum();
    }
  }

  Stage stage;
  std::shared_ptr<CodedRound> round;
  size_t terms;
};

/// One sum, in the message that brought it.
struct RoundResult final : Builtin {
  RoundResult(Type summed, size_t position, std::shared_ptr<CodedRound> of)
      : type(std::move(summed)), index(position), round(std::move(of)) {}
  std::string_view name() const override { return "result"; }
  std::string attributes() const override { return std::to_string(index); }
  Type infer(Inference& /*in*/) const override { return type; }
  bool is_view() const override { return true; }

  void run(Kernel& kernel) const override {
    // No output takes the memory of a view of an empty value.
    Slot& out = *frame_of(kernel).output;
    out.floats = const_cast<float*>(round->sum(index).values);
    out.ints = const_cast<int64_t*>(round->sum(index).ids.data());
    out.row_count = std::ssize(round->sum(index).ids);
  }

  Type type;
  size_t index;
  std::shared_ptr<CodedRound> round;
};

class SubsetCopier {
 public:
  SubsetCopier(const PlacedProgram& placed, int copies, const std::shared_ptr<CodedContext>& context)
      : placed_(placed),
        from_(placed.program.nodes()),
        context_(context),
        renamed_(copies, std::vector<NodeId>(from_.size(), kNoNode)) {}

  Program build() {
    for (const Wave& wave : waves_of(from_)) {
      if (!wave.pending.empty()) add_round(wave.pending);
      for (const NodeId id : wave.others) copy(id);
    }
    for (const NodeId id : placed_.program.fetches) {
      if (!placed_.is_whole[id]) refuse_fetch(id);
      result_.fetches.push_back(renamed_[0][id]);
    }
    for (const NodeId id : placed_.program.writes) result_.writes.push_back(renamed_[0][id]);
    verify(result_, "code_subsets");
    return result_;
  }

 private:
  [[noreturn]] void refuse_fetch(NodeId id) const {
    throw Error(located(from_[id],
                        fmt::format("{}, and a coded step can fetch only sums over the batch, since no rank sees every "
                                    "example; fetch it in an evaluation step on rank 0",
                                    describe(from_[id]))));
  }

  void rename_whole(NodeId id, NodeId to) {
    for (std::vector<NodeId>& renamed : renamed_) renamed[id] = to;
  }

  void copy(NodeId id) {
    for (int32_t subset = 0; subset < std::ssize(renamed_); ++subset) {
      Node node = from_[id];
      for (NodeId& input : node.inputs) input = renamed_[subset][input];
      if (placed_.is_whole[id]) return rename_whole(id, to_.append(std::move(node)));
      node.subset = subset + 1;
      node.name = fmt::format("subset_{}/{}", node.subset, node.name);
      renamed_[subset][id] = to_.append(std::move(node));
    }
  }

  void add_round(const std::vector<NodeId>& pending) {
    std::vector<Type> types;
    std::vector<NodeId> inputs;
    for (const NodeId id : pending) {
      if (from_[id].op_as<PendingExchange>()->kind == ExchangeKind::EXAMPLES) refuse_fetch(from_[id].inputs[0]);
      types.push_back(from_[id].type);
      for (const std::vector<NodeId>& renamed : renamed_) inputs.push_back(renamed[from_[id].inputs[0]]);
    }
    const size_t terms = inputs.size();
    if (last_stage_ != kNoNode) inputs.push_back(last_stage_);
    const auto round = std::make_shared<CodedRound>(context_, std::move(types));
    const ContextGuard phase(result_.graph, Phase::COMMUNICATION);
    for (const auto stage : {RoundStage::ENCODE, RoundStage::EXCHANGE, RoundStage::DECODE, RoundStage::SEND_SUM}) {
      const auto op = std::make_shared<RoundStage>(stage, round, terms);
      last_stage_ = to_.add(op, inputs, std::string(op->name()), from_[pending[0]].where);
      inputs = {last_stage_};
    }
    for (size_t i = 0; i < pending.size(); ++i) {
      const Node& node = from_[pending[i]];
      rename_whole(pending[i], to_.add(std::make_shared<RoundResult>(node.type, i, round), {last_stage_},
                                       from_[node.inputs[0]].name + "/all_subsets", node.where));
    }
  }

  const PlacedProgram& placed_;
  const Nodes& from_;
  const std::shared_ptr<CodedContext>& context_;
  Program result_{.training = true};
  Nodes& to_ = Access::nodes(result_.graph);
  /// [subset][old node]
  std::vector<std::vector<NodeId>> renamed_;
  NodeId last_stage_ = kNoNode;
};

}  // namespace

Program code_subsets(const PlacedProgram& placed, int copies, const std::shared_ptr<CodedContext>& context) {
  return SubsetCopier(placed, copies, context).build();
}

}  // namespace lacuna::detail

#include <algorithm>
#include <bit>

#include "graph/passes/passes.h"
#include "graph/runtime/plan.h"
#include "tests/support/random_model.h"

namespace lacuna::test {
namespace {

constexpr uint32_t kRandomGraphs = 40;

/// The bits of all that three training steps fetch and leave behind.
std::vector<uint32_t> training_bits(const RandomModel& model, const Update& update, const RuntimeOptions& options) {
  std::vector<uint32_t> bits;
  const auto append = [&](const Tensor<float>& tensor) {
    for (const float value : tensor.values) bits.push_back(std::bit_cast<uint32_t>(value));
  };
  Runtime runtime(model.graph, options);
  const Step step = runtime.compile({model.loss, model.probe}, update);
  for (int i = 0; i < 3; ++i) {
    const Result result = step(model.feeds);
    append(result.tensor(model.loss));
    append(result.tensor(model.probe));
  }
  for (const Value& variable : model.graph.variables()) {
    append(variable.is<Table>() ? runtime.read_rows(variable.as<Table>()) : runtime.read(variable.as<Parameter>()));
  }
  return bits;
}

/// Clipping needs whole gradients, so only the updates that do not clip are fused with their sums.
Update update_for(const RandomModel& model, uint32_t seed) {
  const std::optional<double> clip_norm = seed % 5 == 0 ? std::optional(1.0) : std::nullopt;
  return optim::Adagrad({.clip_norm = clip_norm, .aggregation_method = kMethods[seed % 4]}).minimize(model.loss);
}

int fused_updates(const Graph& graph) { return occurrences(to_text(graph), "with sum_by_id"); }

TEST(RandomGraphs, TheParallelExecutorEqualsTheSerialOneBitForBit) {
  uint32_t with_fused_update = 0;
  for (uint32_t seed = 0; seed < seeds_to_try(kRandomGraphs); ++seed) {
    const RandomModel model(seed);
    const Update update = update_for(model, seed);
    // Simplifying changes no bit, but it changes what can be fused.
    const bool fuse = seed % 3 != 0;
    const auto reference = training_bits(model, update, {.seed = seed, .simplify = fuse, .fuse = fuse, .serial = true});
    for (const int threads : {1, 2, 4}) {
      EXPECT_TRUE(training_bits(model, update, {.seed = seed, .threads = threads, .fuse = fuse}) == reference)
          << "seed " << seed << ", threads " << threads;
    }
    with_fused_update += fused_updates(Runtime(model.graph, {.fuse = fuse}).compile({}, update).graph()) > 0 ? 1 : 0;
  }
  EXPECT_GE(with_fused_update, seeds_to_try(kRandomGraphs) / 4);
}

/// Checks a plan against the rule itself, with exact ancestors, since a race may not show in any one run.
class PlanAudit {
 public:
  PlanAudit(const detail::Program& program, const detail::Bindings& capacity)
      : program_(program),
        demands_(detail::measure(program, capacity)),
        order_(detail::order_nodes(program, demands_)),
        plan(detail::plan_memory(program, demands_, order_, true)) {}

  /// The pairs of values that share memory, and how many of those could be in use at once.
  std::pair<int, int> shared_and_unsafe() const {
    const detail::Nodes& nodes = program_.nodes();
    std::vector<std::vector<bool>> before(nodes.size(), std::vector<bool>(nodes.size()));
    std::vector<std::vector<detail::NodeId>> readers(nodes.size());
    for (const detail::NodeId id : order_) {
      for (const detail::NodeId earlier : plan.waits_for[id]) {
        before[id][earlier] = true;
        for (detail::NodeId k = 0; k < nodes.size(); ++k) before[id][k] = before[id][k] || before[earlier][k];
      }
      for (const detail::NodeId input : nodes[id].inputs) readers[demands_[input].owner].push_back(id);
    }
    std::pair<int, int> counts;
    for (size_t i = 0; i < order_.size(); ++i) {
      for (size_t j = i + 1; j < order_.size(); ++j) {
        const detail::NodeId first = order_[i];
        const detail::NodeId second = order_[j];
        for (int parts = 0; parts < 9; ++parts) {
          if (!overlap(first, parts / 3, second, parts % 3)) continue;
          const bool is_output = parts / 3 != detail::SCRATCH;
          const auto done = [&](detail::NodeId reader) {
            return before[second][reader] || (reader == second && parts / 3 == parts % 3);
          };
          const bool safe =
              before[second][first] && (!is_output || (!is_kept(first) && std::ranges::all_of(readers[first], done)));
          counts = {counts.first + 1, counts.second + (safe ? 0 : 1)};
        }
      }
    }
    return counts;
  }

 private:
  bool overlap(detail::NodeId a, int part_a, detail::NodeId b, int part_b) const {
    const int64_t start = std::max(plan.offsets[a][part_a], plan.offsets[b][part_b]);
    return start < plan.offsets[a][part_a] + demands_[a].bytes[part_a] &&
           start < plan.offsets[b][part_b] + demands_[b].bytes[part_b];
  }

  /// What is fetched, and what an update reads, must outlast all the other nodes.
  bool is_kept(detail::NodeId id) const {
    const auto is_in_it = [&](detail::NodeId value) { return demands_[value].owner == id; };
    return std::ranges::any_of(program_.fetches, is_in_it) || std::ranges::any_of(program_.writes, [&](auto write) {
             return std::ranges::any_of(program_.nodes()[write].inputs, is_in_it);
           });
  }

  const detail::Program& program_;
  std::vector<detail::Demand> demands_;
  std::vector<detail::NodeId> order_;

 public:
  detail::MemoryPlan plan;
};

TEST(RandomGraphs, ValuesShareMemoryOnlyAlongTheEdgesOfThePlan) {
  int unsafe_without_added_edges = 0;
  int with_fused_update = 0;
  for (uint32_t seed = 0; seed < kRandomGraphs / 2; ++seed) {
    const RandomModel model(seed);
    detail::Program program{.graph = model.graph, .fetches = {detail::Access::id(model.probe)}, .training = true};
    const Update update = update_for(model, seed);
    for (const Value& write : detail::Access::writes(update)) program.writes.push_back(detail::Access::id(write));
    program = detail::remove_identities(program);
    program = detail::isolate_updates(seed % 3 == 0 ? program : detail::fuse(program));
    with_fused_update += fused_updates(program.graph) > 0 ? 1 : 0;
    PlanAudit audit(program, {{"batch", seed % 2 == 0 ? 50 : 50'000}, {"bags.ids", 999}});
    const std::pair<int, int> counts = audit.shared_and_unsafe();
    EXPECT_GT(counts.first, 0) << "seed " << seed;
    EXPECT_EQ(counts.second, 0) << "seed " << seed;

    for (detail::NodeId id = 0; id < program.nodes().size(); ++id)
      audit.plan.waits_for[id] = program.nodes()[id].inputs;
    unsafe_without_added_edges += audit.shared_and_unsafe().second;
  }
  EXPECT_GT(unsafe_without_added_edges, 0);
  EXPECT_GE(with_fused_update, 5);
}

}  // namespace
}  // namespace lacuna::test

#include "graph/runtime/state.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/dim_algebra.h"
#include "graph/runtime/distribution.h"
#include "graph/sources.h"
#include "graph/system/limits.h"

namespace lacuna::detail {
namespace {

Storage storage_of(const Node& node, std::span<std::byte> bytes = {}) {
  const Variable& variable = *node.op_as<Variable>();
  return {node.name,
          variable.shape,
          node.type.kind == Kind::IDS,
          variable.role == Role::OPTIMIZER_STATE,
          variable.role == Role::FROZEN,
          bytes};
}

int64_t bytes_of(const Node& variable) {
  return element_count(variable.op_as<Variable>()->shape) * (variable.type.kind == Kind::IDS ? 8 : 4);
}

}  // namespace

State::State(Graph source, const RuntimeOptions& runtime_options)
    : graph(std::move(source)),
      options(runtime_options),
      threads(options.serial ? 1 : options.threads),
      seed(options.seed) {}

void State::initialise(std::span<const int32_t> nodes) {
  // Less than this is not worth asking the kernel about.
  constexpr int64_t kLeastChecked = 1 << 20;
  std::vector<int32_t> missing;
  std::ranges::copy_if(nodes, std::back_inserter(missing), [&](int32_t node) { return !variables_.contains(node); });
  const auto bytes = [&](int32_t node) { return bytes_of(Access::nodes(graph)[node]); };
  int64_t total = 0;
  for (const int32_t node : missing) total += bytes(node);
  if (total >= kLeastChecked) {
    const std::string& largest = Access::nodes(graph)[*std::ranges::max_element(missing, {}, bytes)].name;
    const size_t others = missing.size() - 1;
    require_room(total,
                 others == 0 ? fmt::format("\"{}\"", largest)
                             : fmt::format("\"{}\" and {} more of the model's weights and state", largest, others),
                 distribution ? distribution->ranks_sharing_memory() : 1);
  }
  for (const int32_t node : missing) variables_.emplace(node, initialised(node));
}

const Storage& State::storage(int32_t node) {
  if (!variables_.contains(node)) initialise({&node, 1});
  return variables_.at(node).storage;
}

State::Owned State::initialised(int32_t node) const {
  const Node& source = Access::nodes(graph)[node];
  if (not_restored.contains(source.name)) {
    throw Error(
        fmt::format("\"{}\" was made after the checkpoint that holds it was loaded; load once the graph is whole, "
                    "optimizers included",
                    source.name));
  }
  const Variable& variable = *source.op_as<Variable>();
  const bool is_integer = source.type.kind == Kind::IDS;
  const int64_t size = element_count(variable.shape);
  const size_t bytes = bytes_of(source);
  Buffer buffer(bytes, fmt::format("\"{}\"", source.name));
  if (is_integer) {
    std::fill_n(buffer.data(), bytes, std::byte{0});
  } else {
    constexpr int64_t kPiece = 1 << 19;
    const RandomStream random(seed, source.name);
    const std::span values(reinterpret_cast<float*>(buffer.data()), size);
    threads.execute([&] {
      for_each_in_parallel(ceil_div(size, kPiece), [&](int64_t piece) {
        const int64_t first = piece * kPiece;
        variable.initial->fill(random, variable.shape, first, values.subspan(first, std::min(kPiece, size - first)));
      });
    });
  }
  Storage storage = storage_of(source, {buffer.data(), bytes});
  return {std::move(buffer), std::move(storage)};
}

std::vector<Storage> State::layout() const {
  const Nodes& nodes = Access::nodes(graph);
  std::vector<Storage> all;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].op_as<Variable>() != nullptr) all.push_back(storage_of(nodes[id]));
  }
  return all;
}

void State::require_current() const {
  if (!lineage.is_behind) return;
  throw Error(
      "this worker has skipped steps, so its weights are out of date; in a coded run, read, evaluate and save on rank "
      "0");
}

std::vector<Storage> State::all_storage() {
  const Nodes& nodes = Access::nodes(graph);
  std::vector<NodeId> variables;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].op_as<Variable>() != nullptr) variables.push_back(id);
  }
  initialise(variables);
  std::vector<Storage> all;
  for (const NodeId id : variables) all.push_back(storage(id));
  return all;
}

}  // namespace lacuna::detail

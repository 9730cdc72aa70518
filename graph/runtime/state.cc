#include "graph/runtime/state.h"

#include <fmt/format.h>

#include <algorithm>

#include "graph/dim_algebra.h"
#include "graph/sources.h"

namespace lacuna::detail {
namespace {

Storage storage_of(const Node& node, std::span<std::byte> bytes = {}) {
  const Variable& variable = *node.op_as<Variable>();
  return {node.name, variable.shape, node.type.kind == Kind::IDS, variable.role == Role::OPTIMIZER_STATE, bytes};
}

}  // namespace

State::State(Graph source, const RuntimeOptions& runtime_options)
    : graph(std::move(source)),
      options(runtime_options),
      threads(options.serial ? 1 : options.threads),
      seed(options.seed) {}

const Storage& State::storage(int32_t node) {
  if (const auto found = variables_.find(node); found != variables_.end()) return found->second.storage;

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
  const size_t bytes = size * (is_integer ? sizeof(int64_t) : sizeof(float));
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
  return variables_.emplace(node, Owned{std::move(buffer), std::move(storage)}).first->second.storage;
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
  std::vector<Storage> all;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (nodes[id].op_as<Variable>() != nullptr) all.push_back(storage(id));
  }
  return all;
}

}  // namespace lacuna::detail

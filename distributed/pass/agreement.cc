#include "distributed/pass/agreement.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>

#include "distributed/collectives.h"

namespace lacuna::detail {
namespace {

struct Replica {
  uint64_t step;
  uint64_t variables;
  uint64_t seed;
  int64_t step_count;
};

void require_alike(const std::vector<Replica>& replicas) {
  for (size_t rank = 1; rank < replicas.size(); ++rank) {
    if (replicas[rank].step != replicas[0].step || replicas[rank].variables != replicas[0].variables) {
      throw Error(fmt::format(
          "rank {} has another graph, or other options, than rank 0; compare their to_text(step.graph())", rank));
    }
  }
}

}  // namespace

void agree_on_replicas(Peers& peers, State& state, uint64_t step) {
  const std::vector<Storage> variables = state.all_storage();
  uint64_t layout = 0;
  std::vector<uint64_t> contents;
  for (const Storage& variable : variables) {
    layout = digest(std::as_bytes(std::span(variable.shape)), digest(variable.name, layout));
    contents.push_back(digest(variable.bytes));
  }
  peers.run({digest("replicas")}, [&](Link& link) {
    const std::vector<Replica> replicas = all_gather(link, Replica{step, layout, state.seed, state.step_count});
    require_alike(replicas);
    state.seed = replicas[0].seed;
    state.step_count = replicas[0].step_count;

    link.write().put_all<uint64_t>(contents);
    link.share_with_all();
    std::vector<bool> differs(variables.size());
    for (Reader& message : link.read_all()) {
      for (size_t i = 0; i < variables.size(); ++i) differs[i] = message.get<uint64_t>() != contents[i] || differs[i];
      message.finish();
    }
    for (size_t i = 0; i < variables.size(); ++i) {
      if (differs[i]) broadcast(link, variables[i].bytes);
    }
  });
}

}  // namespace lacuna::detail

#include "distributed/placement/agreement.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <array>
#include <bit>

#include "distributed/collectives/collectives.h"
#include "graph/random.h"
#include "graph/runtime/feeds.h"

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

template <class T>
uint64_t digest_of_values(std::span<const T> values, bool sampled) {
  if (!sampled) return digest(std::as_bytes(values));
  constexpr size_t kSampled = 64;
  uint64_t result = values.size();
  for (size_t i = 0; i < values.size(); i += values.size() / kSampled + 1) {
    result = digest(std::as_bytes(values.subspan(i, 1)), result);
  }
  return result;
}

}  // namespace

// A shared feed counts in full, since a difference in it would make the replicas drift. Of the examples a sample will
// do: it catches ranks that shuffle differently without reading a batch that may be a thousand times this rank's
// share.
uint64_t digest_of_batch(std::span<const Feed> feeds) {
  uint64_t sum = 0;
  for (const Feed& feed : feeds) {
    const BagsView& data = FeedAccess::data(feed);
    const bool sampled = FeedAccess::handle(feed).type().example_axis().has_value();
    const std::array parts{digest_of_values(data.ids, sampled), digest_of_values(data.offsets, sampled),
                           digest_of_values(data.weights, sampled)};
    sum += digest(std::as_bytes(std::span(parts)), digest(FeedAccess::handle(feed).name()));
  }
  return sum;
}

LearningRates::LearningRates(const Program& program) {
  for (const NodeId write : program.writes)
    updates_.push_back(std::static_pointer_cast<const Builtin>(program.nodes()[write].op));
}

uint32_t LearningRates::digest_at(int64_t step) const {
  uint64_t rates = 0;
  for (const auto& update : updates_) rates = mix(rates + std::bit_cast<uint32_t>(update->rate_at(step)));
  return static_cast<uint32_t>(rates);
}

uint64_t digest_of_layout(const std::vector<Storage>& variables) {
  uint64_t layout = 0;
  for (const Storage& variable : variables)
    layout = digest(std::as_bytes(std::span(variable.shape)), digest(variable.name, layout));
  return layout;
}

void agree_on_replicas(Peers& peers, State& state, uint64_t step) {
  const std::vector<Storage> variables = state.all_storage();
  const uint64_t layout = digest_of_layout(variables);
  std::vector<uint64_t> contents(variables.size());
  std::ranges::transform(variables, contents.begin(), [](const Storage& variable) { return digest(variable.bytes); });
  peers.run({digest("replicas")}, [&](Link& link) {
    const std::vector<Replica> replicas = all_gather(link, Replica{step, layout, state.seed, state.step_count});
    require_alike(replicas);
    state.seed = replicas[0].seed;
    state.step_count = replicas[0].step_count;

    link.write().put_all<uint64_t>(contents);
    link.allgather();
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

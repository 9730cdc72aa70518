#include "distributed/collectives/collectives.h"

#include <algorithm>
#include <array>
#include <bit>

#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

/// Below this, the rounds cost more than the bytes.
constexpr int64_t kLatencyBoundFloats = 8192;
constexpr int64_t kBroadcastPiece = 16 << 20;

/// Sets `sum` to the first message's floats, or adds a later one's.
void accumulate(Reader& reader, bool is_first, std::span<float> sum) {
  const std::span<const float> term = reader.take<float>(std::ssize(sum));
  reader.finish();
  if (is_first) {
    std::ranges::copy(term, sum.begin());
  } else {
    add_floats(sum.data(), term.data(), std::ssize(sum), sum.data());
  }
}

}  // namespace

void butterfly(Link& link, const std::function<void(Message&)>& write,
               const std::function<void(std::span<Reader>)>& merge) {
  const int rank = link.rank();
  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(link.size())));
  const auto merge_with = [&](int partner) {
    std::array readers{link.read(std::min(rank, partner)), link.read(std::max(rank, partner))};
    merge(std::span(readers).first(partner == rank ? 1 : 2));
  };
  const std::array outer{rank ^ core};
  const bool has_outer = outer[0] < link.size();

  if (rank >= core) {
    write(link.write());
    link.exchange(outer, outer);
    Reader result = link.read(outer[0]);
    return merge(std::span(&result, 1));
  }
  if (has_outer) {
    write(link.write());
    link.exchange({}, outer);
    merge_with(outer[0]);
  }
  for (int distance = 1; distance < core; distance *= 2) {
    const std::array partner{rank ^ distance};
    write(link.write());
    link.exchange(partner, partner);
    merge_with(partner[0]);
  }
  if (std::has_single_bit(static_cast<unsigned>(link.size())) && link.size() > 1) return;
  // Writing may round, so every rank takes the result as the outer ones get it.
  write(link.write());
  if (has_outer) link.exchange(outer, {});
  merge_with(rank);
}

void barrier(Link& link) {
  butterfly(
      link, [](Message& /*empty*/) {}, finish_all);
}

void dense_allreduce(Link& link, std::span<float> values) {
  if (std::ssize(values) <= kLatencyBoundFloats || link.size() == 2) {
    const auto merge = [&](std::span<Reader> readers) {
      if (readers.size() == 1) return accumulate(readers[0], true, values);
      const int64_t count = std::ssize(values);
      add_floats(readers[0].take<float>(count).data(), readers[1].take<float>(count).data(), count, values.data());
      finish_all(readers);
    };
    return butterfly(
        link, [&](Message& message) { message.put_all<float>(values); }, merge);
  }
  // Reduce-scatter, then allgather.
  const auto part = [&](int rank) {
    const int64_t first = part_start(std::ssize(values), rank, link.size());
    return values.subspan(first, part_start(std::ssize(values), rank + 1, link.size()) - first);
  };
  const std::vector<Message*> outgoing = link.write_to_each();
  for (int rank = 0; rank < link.size(); ++rank) outgoing[rank]->put_all<float>(part(rank));
  link.all_to_all();
  for (int rank = 0; rank < link.size(); ++rank) {
    Reader reader = link.read(rank);
    accumulate(reader, rank == 0, part(link.rank()));
  }
  link.write().put_all<float>(part(link.rank()));
  link.allgather();
  for (const int rank : link.others()) {
    Reader reader = link.read(rank);
    accumulate(reader, true, part(rank));
  }
}

void broadcast(Link& link, std::span<std::byte> bytes) {
  const auto rank = static_cast<unsigned>(link.rank());
  const std::array parent{static_cast<int>(rank - std::bit_floor(rank))};
  std::vector<int> children;
  for (auto step = static_cast<int>(std::bit_ceil(rank + 1)); link.rank() + step < link.size(); step *= 2) {
    children.push_back(link.rank() + step);
  }
  // In pieces, so that a large table is never held twice.
  while (!bytes.empty()) {
    const std::span<std::byte> piece = bytes.first(std::min(std::ssize(bytes), kBroadcastPiece));
    if (rank > 0) {
      link.exchange({}, parent);
      Reader reader = link.read(parent[0]);
      std::ranges::copy(reader.take<std::byte>(std::ssize(piece)), piece.begin());
      reader.finish();
    }
    link.write().put_all<std::byte>(piece);
    link.exchange(children, {});
    bytes = bytes.subspan(piece.size());
  }
}

}  // namespace lacuna::detail

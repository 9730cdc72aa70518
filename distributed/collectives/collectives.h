// Collectives on plain values. Each leaves the same bytes on every rank.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "distributed/transport/link.h"

namespace lacuna::detail {

/// Each rank's value, by rank.
template <class T>
std::vector<T> all_gather(Link& link, const T& own) {
  link.write().put(own);
  link.allgather();
  std::vector<T> all(link.size());
  for (int rank = 0; rank < link.size(); ++rank) {
    Reader reader = link.read(rank);
    all[rank] = reader.get<T>();
    reader.finish();
  }
  return all;
}

/// Recursive doubling, in about log2(ranks) rounds. `write` puts this rank's running value in a message, and `merge`
/// replaces that value with the combination of one or two messages, the lower rank's first. Ranks beyond the largest
/// power of two hand their value to a partner at the start, and are given the result at the end.
void butterfly(Link& link, const std::function<void(Message&)>& write,
               const std::function<void(std::span<Reader>)>& merge);

/// Returns once every rank has called it.
void barrier(Link& link);

void dense_allreduce(Link& link, std::span<float> values);

/// Copies rank 0's bytes to every rank, along a binomial tree.
void broadcast(Link& link, std::span<std::byte> bytes);

/// Cuts `count` elements into `parts` consecutive parts of nearly equal length, and returns where part number `part`
/// starts. For example, 10 elements in 3 parts start at 0, 3 and 6, and `part` = 3 gives the end, 10.
constexpr int64_t part_start(int64_t count, int part, int parts) {
  return count / parts * part + count % parts * part / parts;
}

/// The first example of `rank`'s share of a batch of `count` examples.
constexpr int64_t share_start(int64_t count, int rank, int ranks) { return part_start(count, rank, ranks); }

}  // namespace lacuna::detail

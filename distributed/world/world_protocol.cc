#include "distributed/world/world_protocol.h"

#include <array>
#include <span>

#include "distributed/collectives/collectives.h"

namespace lacuna::detail {

void CollectiveProtocol::gather(const WriteMessage& write, const ReadMessage& read) {
  link_.run({digest("gather")}, [&](Link& link) {
    if (link.rank() != 0) {
      write(link.write());
      return link.exchange(std::array{0}, {});
    }
    link.write();
    link.exchange({}, link.others());
    for (const int rank : link.others()) read(link.read(rank), rank);
  });
}

double CollectiveProtocol::broadcast(double value) {
  link_.run({digest("broadcast")},
            [&](Link& link) { detail::broadcast(link, std::as_writable_bytes(std::span(&value, 1))); });
  return value;
}

void CollectiveProtocol::reset_statistics() {
  link_.locked([](Link& link) { link.counters().reset(); });
}

JobStatistics CollectiveProtocol::gather_statistics() {
  JobStatistics statistics;
  link_.run({digest("statistics")},
            [&](Link& link) { statistics.ranks = all_gather(link, link.counters().since_reset()); });
  return statistics;
}

}  // namespace lacuna::detail

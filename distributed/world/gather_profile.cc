// Bringing the ranks' profiles together.
#include <lacuna/distributed/world.h>

#include <algorithm>
#include <array>

#include "distributed/coded/protocol/coordinator.h"
#include "distributed/coded/protocol/worker.h"
#include "distributed/world/peers.h"
#include "graph/profile/timeline.h"

namespace lacuna {
namespace detail {
namespace {

void put_text(Message& message, const std::string& text) {
  message.put(std::ssize(text));
  message.put_all<char>(text);
}

std::string take_text(Reader& reader) {
  const std::span<const char> letters = reader.take<char>(reader.get<int64_t>());
  return {letters.begin(), letters.end()};
}

void put_track(Message& message, const Track& track) {
  message.put(std::ssize(track.lanes));
  for (const std::string& lane : track.lanes) put_text(message, lane);
  message.put(std::ssize(track.activities));
  for (const Activity& activity : track.activities) {
    for (const std::string* text : {&activity.title, &activity.category, &activity.node, &activity.where})
      put_text(message, *text);
  }
  message.put(std::ssize(track.intervals));
  message.put_all<Interval>(track.intervals);
}

Track take_track(Reader reader, int rank) {
  Track track{.rank = rank};
  for (auto left = reader.get<int64_t>(); left > 0; --left) track.lanes.push_back(take_text(reader));
  for (auto left = reader.get<int64_t>(); left > 0; --left)
    track.activities.push_back({take_text(reader), take_text(reader), take_text(reader), take_text(reader)});
  for (const Interval& interval : reader.take<Interval>(reader.get<int64_t>())) {
    reader.require(interval.lane >= 0 && interval.lane < std::ssize(track.lanes) && interval.activity >= 0 &&
                       interval.activity < std::ssize(track.activities) && interval.begin >= 0 &&
                       interval.end >= interval.begin,
                   "it has an impossible interval");
    track.intervals.push_back(interval);
  }
  reader.finish();
  return track;
}

std::vector<Track> gather_from_all(Peers& peers, const Track& own) {
  std::vector<Track> others;
  peers.run({digest("profile")}, [&](Link& link) {
    if (link.rank() != 0) {
      put_track(link.write(), own);
      return link.exchange(std::array{0}, {});
    }
    link.write();
    link.exchange({}, link.others());
    for (const int rank : link.others()) others.push_back(take_track(link.read(rank), rank));
  });
  return others;
}

std::vector<Track> gather_from_workers(Peers& peers) {
  std::vector<Track> others;
  peers.as_coordinator([&](Coordinator& coordinator) {
    for (const auto& [rank, message] : coordinator.gather())
      others.push_back(take_track(body_of<WorkerHeader>(message, rank), rank));
  });
  return others;
}

void send_to_coordinator(Peers& peers, const Track& own) {
  Message message;
  start_message<WorkerHeader>(message);
  put_track(message, own);
  peers.as_worker([&](Worker& worker) { worker.contribute(message); });
}

}  // namespace

}  // namespace detail

std::vector<int> distributed::gather_profile(const World& world, Profile& profile) {
  if (world.size() == 1) return {};
  detail::Peers& peers = *detail::WorldAccess::peers(world);
  detail::Timeline& timeline = detail::Timeline::of(profile);
  const detail::Track own = timeline.tracks().front();
  std::vector<detail::Track> others;
  if (!peers.is_star()) {
    others = detail::gather_from_all(peers, own);
  } else if (world.rank() == 0) {
    others = detail::gather_from_workers(peers);
  } else {
    detail::send_to_coordinator(peers, own);
  }
  std::vector<int> missing;
  for (int rank = 1; world.rank() == 0 && rank < world.size(); ++rank) {
    if (std::ranges::count(others, rank, &detail::Track::rank) == 0) missing.push_back(rank);
  }
  timeline.set_ranks(world.rank(), std::move(others));
  return missing;
}

}  // namespace lacuna

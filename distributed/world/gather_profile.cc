// Bringing the ranks' profiles together.
#include <lacuna/distributed/world.h>

#include <algorithm>
#include <string>
#include <vector>

#include "distributed/world/world_state.h"
#include "graph/profile/timeline.h"

namespace lacuna {
namespace detail {
namespace {

void put_track(Message& message, const Track& track) {
  message.put(std::ssize(track.lanes));
  for (const std::string& lane : track.lanes) message.put_text(lane);
  message.put(std::ssize(track.activities));
  for (const Activity& activity : track.activities) {
    for (const std::string* text : {&activity.title, &activity.category, &activity.node, &activity.where})
      message.put_text(*text);
  }
  message.put(std::ssize(track.intervals));
  message.put_all<Interval>(track.intervals);
}

Track take_track(Reader reader, int rank) {
  Track track{.rank = rank};
  const auto text = [&] { return std::string(reader.take_text()); };
  for (auto left = reader.get<int64_t>(); left > 0; --left) track.lanes.push_back(text());
  for (auto left = reader.get<int64_t>(); left > 0; --left)
    track.activities.push_back({text(), text(), text(), text()});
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

}  // namespace

}  // namespace detail

std::vector<int> distributed::gather_profile(const World& world, Profile& profile) {
  const detail::WorldState& processes = detail::WorldAccess::state(world)->processes();
  if (processes.size() == 1) return {};
  detail::Timeline& timeline = detail::Timeline::of(profile);
  const detail::Track own = timeline.tracks().front();
  std::vector<detail::Track> others;
  detail::WorldAccess::state(world)->protocol().gather(
      [&](detail::Message& message) { detail::put_track(message, own); },
      [&](detail::Reader message, int from) { others.push_back(detail::take_track(message, from)); });
  std::vector<int> missing;
  for (int rank = 0; world.rank() == 0 && rank < processes.size(); ++rank) {
    if (rank != processes.rank() && std::ranges::count(others, rank, &detail::Track::rank) == 0)
      missing.push_back(rank);
  }
  timeline.set_ranks(processes.rank(), std::move(others));
  return missing;
}

}  // namespace lacuna

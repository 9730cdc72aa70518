// A Profile in Chrome's Trace Event Format.
#include <fmt/format.h>
#include <lacuna/io/trace.h>

#include <algorithm>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>

#include "graph/profile/timeline.h"
#include "io/file.h"

namespace lacuna::io {
namespace {

/// A name need not be UTF-8.
std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// With every digit, so that rounding cannot make nested intervals overlap.
std::string microseconds(int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

void write_track(AtomicFile& file, const detail::Track& track, int64_t origin) {
  constexpr size_t kFlushBytes = 1 << 20;
  std::string text;
  const auto out = std::back_inserter(text);
  // Viewers take process and thread 0 for the system's own, and some want thread numbers to be unique.
  const int process = track.rank + 1;
  const auto thread = [&](int lane) { return int64_t{process} * 10000 + lane + 1; };
  fmt::format_to(out, R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}"}}}})", process,
                 track.rank);
  for (int lane = 0; lane < std::ssize(track.lanes); ++lane) {
    text += ",\n";
    fmt::format_to(out, R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":{}}}}})", process,
                   thread(lane), json_string(track.lanes[lane]));
  }
  // An interval comes before those that lie in it.
  std::vector<detail::Interval> intervals(track.intervals.rbegin(), track.intervals.rend());
  std::ranges::stable_sort(intervals, {}, &detail::Interval::begin);
  for (const detail::Interval& interval : intervals) {
    const detail::Activity& activity = track.activities[interval.activity];
    text += ",\n";
    fmt::format_to(out, R"({{"ph":"X","name":{},"cat":{},"pid":{},"tid":{},"ts":{},"dur":{},"args":{{"step":{})",
                   json_string(activity.title), json_string(activity.category), process, thread(interval.lane),
                   microseconds(interval.begin - origin), microseconds(interval.end - interval.begin), interval.step);
    if (!activity.node.empty())
      fmt::format_to(out, R"(,"node":{},"source":{})", json_string(activity.node), json_string(activity.where));
    text += interval.is_help != 0 ? R"(,"helping":true}})" : "}}";
    if (text.size() >= kFlushBytes) file.write(std::exchange(text, {}));
  }
  file.write(text);
}

}  // namespace

void save_trace(const Profile& profile, const std::string& path) {
  const std::vector<detail::Track> tracks = detail::Timeline::of(profile).tracks();
  int64_t origin = std::numeric_limits<int64_t>::max();
  for (const detail::Track& track : tracks) {
    for (const detail::Interval& interval : track.intervals) origin = std::min(origin, interval.begin);
  }
  AtomicFile file(path, Output::TRACE);
  file.write("{\"traceEvents\":[\n");
  for (const detail::Track& track : tracks) {
    if (&track != &tracks.front()) file.write(",\n");
    write_track(file, track, origin);
  }
  file.write("\n]}\n");
  file.commit();
}

}  // namespace lacuna::io

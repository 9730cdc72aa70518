// A profile as tables of the costliest ops and source lines.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "graph/profile/timeline.h"

namespace lacuna {
namespace detail {
namespace {

struct Cost {
  void add(const Cost& other) {
    nanoseconds += other.nanoseconds;
    calls += other.calls;
  }
  std::string time() const { return duration_text(1e-9 * static_cast<double>(nanoseconds)); }

  int64_t nanoseconds = 0;
  int64_t calls = 0;
};

struct NodeCost {
  const Activity* node;
  Cost cost;
};

/// The nodes that have the same `key` share a row.
std::string cost_table(const std::vector<NodeCost>& nodes, const Cost& total, std::string Activity::*key,
                       std::string_view heading, int64_t most_rows) {
  struct Row {
    Cost cost;
    const NodeCost* costliest;
  };
  std::map<std::string_view, Row> by_key;
  for (const NodeCost& node : nodes) {
    Row& row = by_key.try_emplace(node.node->*key, Row{{}, &node}).first->second;
    row.cost.add(node.cost);
    if (node.cost.nanoseconds > row.costliest->cost.nanoseconds) row.costliest = &node;
  }
  std::vector<std::pair<std::string_view, Row>> rows(by_key.begin(), by_key.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.cost.nanoseconds; });
  rows.resize(std::min(most_rows, std::ssize(rows)));
  size_t width = heading.size();
  for (const auto& [name, row] : rows) width = std::max(width, name.size());
  std::string text = fmt::format("\n      time   share     calls  {:{}}  costliest node\n", heading, width);
  for (const auto& [name, row] : rows) {
    const double share =
        static_cast<double>(row.cost.nanoseconds) / std::max(1.0, static_cast<double>(total.nanoseconds));
    text += fmt::format("{:>10} {:>6.1f}% {:>9}  {:{}}  {}\n", row.cost.time(), 100 * share, row.cost.calls, name,
                        width, row.costliest->node->node);
  }
  return text;
}

}  // namespace

std::string describe_costs(const std::vector<Track>& tracks, int64_t rows) {
  std::vector<NodeCost> nodes;
  Cost steps, total;
  for (const Track& track : tracks) {
    const std::vector<int64_t> times = own_times(track);
    std::vector<Cost> costs(track.activities.size());
    for (size_t i = 0; i < times.size(); ++i) {
      const Interval& interval = track.intervals[i];
      costs[interval.activity].add({times[i], interval.is_help == 0 ? 1 : 0});
      if (track.activities[interval.activity].category == "step") steps.add({interval.end - interval.begin, 1});
    }
    for (size_t i = 0; i < costs.size(); ++i) {
      if (track.activities[i].node.empty() || costs[i].calls == 0) continue;
      nodes.push_back({&track.activities[i], costs[i]});
      total.add(costs[i]);
    }
  }
  if (steps.calls == 0) return "the profile has recorded no step\n";
  return fmt::format("{} step{} took {}; the nodes took {}, added up over the threads{}\n", steps.calls,
                     steps.calls == 1 ? "" : "s", steps.time(), total.time(),
                     tracks.size() == 1 ? "" : fmt::format("; all figures are totals over {} ranks", tracks.size())) +
         cost_table(nodes, total, &Activity::title, "op", rows) +
         cost_table(nodes, total, &Activity::where, "source line", rows);
}

}  // namespace detail

std::string Profile::describe(int64_t rows) const {
  if (rows < 1) throw Error(fmt::format("a profile's tables need at least 1 row, not {}", rows));
  return detail::describe_costs(timeline_->tracks(), rows);
}

}  // namespace lacuna

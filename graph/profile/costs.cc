// A profile as tables: the costliest ops and source lines, and the critical path.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>

#include "graph/profile/timeline.h"

namespace lacuna {
namespace detail {
namespace {

std::string time_text(int64_t nanoseconds) { return duration_text(1e-9 * static_cast<double>(nanoseconds)); }
double ratio_of(int64_t part, int64_t whole) {
  return static_cast<double>(part) / std::max(1.0, static_cast<double>(whole));
}

struct Cost {
  void add(const Cost& other) {
    nanoseconds += other.nanoseconds;
    calls += other.calls;
  }
  std::string time() const { return time_text(nanoseconds); }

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
    const double share = ratio_of(row.cost.nanoseconds, total.nanoseconds);
    text += fmt::format("{:>10} {:>6.1f}% {:>9}  {:{}}  {}\n", row.cost.time(), 100 * share, row.cost.calls, name,
                        width, row.costliest->node->node);
  }
  return text;
}

Parallelism in_seconds(const Effort& effort) {
  return {1e-9 * static_cast<double>(effort.work), 1e-9 * static_cast<double>(effort.path)};
}

std::string speedup_table(const Efforts& efforts) {
  std::string text = fmt::format("\n{:26} {:>10} {:>14} {:>12} {:>9} {:>9} {:>9}\n", "estimated speedup of", "work",
                                 "critical path", "at most", "2 cores", "16 cores", "64 cores");
  for (const auto& [what, effort] : {std::pair{"the steps", efforts.of_steps()},
                                     {"and the time between them", efforts.of_steps() + efforts.between_steps}}) {
    text += fmt::format("{:26} {:>10} {:>14} {:>12.1f}", what, time_text(effort.work), time_text(effort.path),
                        ratio_of(effort.work, effort.path));
    for (const int cores : {2, 16, 64}) text += fmt::format(" {:>9.1f}", in_seconds(effort).expected_speedup(cores));
    text += "\n";
  }
  return text;
}

std::string path_table(const Efforts& efforts, int64_t most_rows) {
  std::vector<std::pair<std::pair<std::string, std::string>, Effort>> rows(efforts.on_critical_path.begin(),
                                                                           efforts.on_critical_path.end());
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.path; });
  rows.resize(std::min(most_rows, std::ssize(rows)));
  std::string text = "\n   on path   share      work  node\n";
  for (const auto& [node, effort] : rows) {
    text += fmt::format("{:>10} {:>6.1f}% {:>9}  {} ({})\n", time_text(efforts.for_all_steps(effort.path)),
                        100 * ratio_of(effort.path, efforts.steps[1].path),
                        time_text(efforts.for_all_steps(effort.work)), node.second, node.first);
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
  const std::string costs = detail::describe_costs(timeline_->tracks(), rows);
  const detail::Efforts efforts = timeline_->efforts();
  return efforts.of_steps().path == 0 ? costs
                                      : costs + detail::speedup_table(efforts) + detail::path_table(efforts, rows);
}

Parallelism Profile::parallelism() const { return detail::in_seconds(timeline_->efforts().of_steps()); }

}  // namespace lacuna

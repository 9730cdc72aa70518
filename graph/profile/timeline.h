// What a Profile holds, and how a running step adds to it.
#pragma once

#include <lacuna/graph/profile/profile.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "graph/passes/program.h"
#include "graph/system/effort.h"

namespace lacuna::detail {

/// The thing that an Interval times: one node of a compiled step or, if `node` is empty, a whole call of the step.
struct Activity {
  std::string title;
  std::string category;
  std::string node{};
  std::string where{};
};

struct Interval {
  /// Nanoseconds on the host's wall clock.
  int64_t begin = 0;
  int64_t end = 0;
  /// The Runtime's step count.
  int64_t step = 0;
  int32_t activity = 0;
  int16_t lane = 0;
  /// Not zero if the thread was helping: it ran tiles or `parallel_for` pieces of a node that another thread was
  /// running.
  int16_t is_help = 0;
};

/// What one rank did. Each thread has a lane. The intervals of one lane nest, and are sorted by their ends.
struct Track {
  int rank = 0;
  /// The threads' names.
  std::vector<std::string> lanes{};
  std::vector<Activity> activities{};
  std::vector<Interval> intervals{};
};

/// For each interval of the track, its nanoseconds less those of the intervals within it.
std::vector<int64_t> own_times(const Track& track);

/// The work and the critical paths of one rank's steps, added up.
struct Efforts {
  /// The work is scaled up from the steps that ran as usual, if there are any, and the path from the others.
  Effort of_steps() const;
  /// Scales a time up from the steps that were cut for many threads.
  int64_t for_all_steps(int64_t nanoseconds) const;

  /// The steps that ran as usual, and those that were cut for many threads.
  std::array<Effort, 2> steps{};
  std::array<int64_t, 2> step_counts{};
  int64_t all_steps = 0;
  /// What the calling thread did from the end of one step to the start of the next. The time before a step's first
  /// call is left out, since it sets that step up.
  Effort between_steps{};
  /// By op and node name: the node's effort in the steps that were cut for many threads, and had it on the critical
  /// path.
  std::map<std::pair<std::string, std::string>, Effort> on_critical_path{};
};

/// The first part of the text of `Profile::describe`.
std::string describe_costs(const std::vector<Track>& tracks, int64_t rows);

/// For example "1.5 ms".
std::string duration_text(double seconds);

/// Marks the calling thread as one that does nothing but exchange with other ranks.
void become_communication_thread();
bool is_communication_thread();

/// The recording behind a Profile. Any thread may use it.
class Timeline {
 public:
  explicit Timeline(int64_t steps);
  static Timeline& of(const Profile& profile) { return *profile.timeline_; }

  /// This rank's track, followed by the tracks that were gathered from other ranks.
  std::vector<Track> tracks() const;
  Efforts efforts() const;
  void set_ranks(int own, std::vector<Track> others);
  /// For each node of a step's graph, the median of the node's times, or NaN if the node never ran. Time that the
  /// node's thread spent on other nodes meanwhile does not count. Throws if no step with this graph was recorded.
  std::vector<double> seconds_of_nodes(const Graph& graph) const;

 private:
  friend class Stopwatch;
  friend class TimedStep;
  int64_t now() const;
  /// Returns the index of the whole step's Activity, which the nodes' Activities follow. Returns a negative number if
  /// no more steps are to be recorded.
  int32_t begin_step(const Program& program);
  bool cuts_next_step_for_many();
  void end_step(const Effort& begin, bool is_cut_for_many);
  int16_t lane_of_this_thread();
  void add(Interval interval);
  /// Adds the interval to a lane that shows when that rank was late.
  void add_lateness(int rank, Interval interval);

  /// The wall clock minus the steady clock, measured when the Timeline was made.
  const int64_t clock_offset_;
  mutable std::mutex mutex_;
  int64_t steps_left_;
  int64_t steps_begun_ = 0;
  /// Set while more steps are to be recorded.
  std::optional<MeasuringEffort> measuring_{std::in_place};
  Efforts efforts_;
  /// The thread that ran the last step, and its clocks at the end.
  std::thread::id last_thread_;
  Effort last_end_;
  Track own_;
  std::vector<Track> others_;
  std::vector<std::pair<Graph, int32_t>> first_activities_;
  std::map<std::thread::id, int16_t> lanes_;
  /// For each lane, the position of its last interval.
  std::map<int16_t, size_t> latest_;
  /// For each rank that has been late, its lane and its Activity.
  std::map<int, std::pair<int16_t, int32_t>> lateness_;
};

/// Adds an interval to the timeline that lasts from the Stopwatch's construction to its destruction.
class [[nodiscard]] Stopwatch {
 public:
  Stopwatch(Timeline& timeline, const Interval& interval);
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch();

  int64_t begin() const { return interval_.begin; }

 private:
  Timeline& timeline_;
  Interval interval_;
};

/// One call of a step that is being recorded.
class TimedStep {
 public:
  /// Returns null if there is no timeline, or if the timeline records no more steps.
  static std::unique_ptr<TimedStep> start(std::shared_ptr<Timeline> timeline, const Program& program, int64_t step);
  TimedStep(std::shared_ptr<Timeline> timeline, int32_t activity, int64_t step);
  ~TimedStep() { timeline_->end_step(begin_, is_cut_for_many_); }

  /// The first step, and every eighth from the third on, is cut into the pieces that many threads would get, to find
  /// the critical path. That makes it slower, but changes no result.
  bool is_cut_for_many() const { return is_cut_for_many_; }

  Stopwatch time_node(NodeId id) const { return {*timeline_, {.step = step_, .activity = activity_ + 1 + id}}; }
  Stopwatch time_help(NodeId id) const {
    return {*timeline_, {.step = step_, .activity = activity_ + 1 + id, .is_help = 1}};
  }
  int64_t now() const { return timeline_->now(); }
  /// Adds an interval that the caller has measured with `now`.
  void add_node(NodeId id, int64_t begin, int64_t end, bool is_help) const {
    timeline_->add({begin, end, step_, activity_ + 1 + id, 0, static_cast<int16_t>(is_help)});
  }
  void add_to_critical_path(const Node& node, const Effort& effort) const;
  /// Shows that the step has come this far without those ranks.
  void add_late_ranks(const std::vector<int>& ranks) const {
    for (const int rank : ranks) timeline_->add_lateness(rank, {whole_.begin(), now(), step_});
  }

 private:
  std::shared_ptr<Timeline> timeline_;
  int32_t activity_;
  int64_t step_;
  bool is_cut_for_many_ = timeline_->cuts_next_step_for_many();
  Stopwatch whole_;
  MeasuringEffort measuring_;
  Effort begin_ = effort_clocks();
};

}  // namespace lacuna::detail

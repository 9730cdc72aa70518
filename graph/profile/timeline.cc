#include "graph/profile/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>
#include <tuple>
#include <utility>

namespace lacuna::detail {
namespace {

constexpr size_t kMostIntervals = 1'000'000;
constexpr std::string_view kCommunication = "communication";

thread_local bool this_thread_communicates = false;

template <class AnyClock>
int64_t nanoseconds_on() {
  return std::chrono::nanoseconds(AnyClock::now().time_since_epoch()).count();
}

Activity activity_of(const Node& node) {
  constexpr std::array<std::string_view, 5> kPhases{"forward", "backward", "backward", kCommunication, "update"};
  return {std::string(node.op->name()), std::string(kPhases[static_cast<size_t>(node.phase)]), node.name,
          file_and_line(node.where)};
}

auto is_for(const Graph& graph) {
  return [&graph](const auto& entry) { return &Access::nodes(entry.first) == &Access::nodes(graph); };
}

}  // namespace

std::vector<int64_t> own_times(const Track& track) {
  std::vector<int64_t> times;
  // For each lane, the intervals so far that lie in no other.
  std::vector<std::vector<const Interval*>> outermost(track.lanes.size());
  for (const Interval& interval : track.intervals) {
    int64_t& own_time = times.emplace_back(interval.end - interval.begin);
    std::vector<const Interval*>& earlier = outermost[interval.lane];
    for (; !earlier.empty() && earlier.back()->end > interval.begin; earlier.pop_back())
      own_time -= earlier.back()->end - earlier.back()->begin;
    earlier.push_back(&interval);
  }
  return times;
}

int64_t Efforts::for_all_steps(int64_t nanoseconds) const {
  return nanoseconds / std::max<int64_t>(1, step_counts[1]) * all_steps;
}

Effort Efforts::of_steps() const {
  const size_t kind = step_counts[0] > 0 ? 0 : 1;
  const int64_t work = steps[kind].work / std::max<int64_t>(1, step_counts[kind]) * all_steps;
  return {work, std::min(work, for_all_steps(steps[1].path))};
}

std::string duration_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.1f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.1f} ms", seconds * 1e3) : fmt::format("{:.1f} µs", seconds * 1e6);
}

void become_communication_thread() { this_thread_communicates = true; }
bool is_communication_thread() { return this_thread_communicates; }

Timeline::Timeline(int64_t steps)
    : clock_offset_(nanoseconds_on<std::chrono::system_clock>() - nanoseconds_on<std::chrono::steady_clock>()),
      steps_left_(steps) {}

int64_t Timeline::now() const { return nanoseconds_on<std::chrono::steady_clock>() + clock_offset_; }

int32_t Timeline::begin_step(const Program& program) {
  const std::lock_guard lock(mutex_);
  if (steps_left_ == 0 || own_.intervals.size() >= kMostIntervals) {
    measuring_.reset();
    return -1;
  }
  --steps_left_;
  lane_of_this_thread();
  const auto known = std::ranges::find_if(first_activities_, is_for(program.graph));
  if (known != first_activities_.end()) return known->second;
  const auto first = static_cast<int32_t>(own_.activities.size());
  first_activities_.emplace_back(program.graph, first);
  last_thread_ = {};
  own_.activities.push_back({program.training ? "step" : "evaluation", "step"});
  for (NodeId id = 0; id < program.nodes().size(); ++id) own_.activities.push_back(activity_of(program.nodes()[id]));
  return first;
}

bool Timeline::cuts_next_step_for_many() {
  const std::lock_guard lock(mutex_);
  const int64_t step = steps_begun_++;
  // The first step may have planned memory and met cold caches, so it counts only until there is a better one.
  if (step == 2) {
    efforts_.steps[1] = {};
    efforts_.step_counts[1] = 0;
    efforts_.on_critical_path.clear();
  }
  return step == 0 || step % 8 == 2;
}

void Timeline::end_step(const Effort& begin, bool is_cut_for_many) {
  const Effort end = effort_clocks();
  const std::lock_guard lock(mutex_);
  const size_t kind = is_cut_for_many ? 1 : 0;
  efforts_.steps[kind] = efforts_.steps[kind] + (end - begin);
  ++efforts_.step_counts[kind];
  ++efforts_.all_steps;
  if (std::exchange(last_thread_, std::this_thread::get_id()) == std::this_thread::get_id())
    efforts_.between_steps = efforts_.between_steps + (begin - last_end_);
  last_end_ = end;
}

Efforts Timeline::efforts() const {
  const std::lock_guard lock(mutex_);
  return efforts_;
}

int16_t Timeline::lane_of_this_thread() {
  const auto [found, is_new] = lanes_.try_emplace(std::this_thread::get_id(), own_.lanes.size());
  if (is_new) {
    const auto others = std::ssize(own_.lanes) - std::ssize(lateness_) - std::ranges::count(own_.lanes, kCommunication);
    own_.lanes.push_back(is_communication_thread() ? std::string(kCommunication)
                                                   : fmt::format("thread {}", others + 1));
  }
  return found->second;
}

void Timeline::add(Interval interval) {
  // Pieces that follow one another this closely are one stretch of help.
  constexpr int64_t kUnbrokenNanoseconds = 5000;
  const std::lock_guard lock(mutex_);
  interval.lane = lane_of_this_thread();
  if (const auto latest = latest_.find(interval.lane); latest != latest_.end() && interval.is_help != 0) {
    Interval& before = own_.intervals[latest->second];
    if (before.is_help != 0 && before.activity == interval.activity && before.step == interval.step &&
        interval.begin >= before.end && interval.begin - before.end < kUnbrokenNanoseconds) {
      before.end = interval.end;
      return;
    }
  }
  latest_[interval.lane] = own_.intervals.size();
  own_.intervals.push_back(interval);
}

void Timeline::add_lateness(int rank, Interval interval) {
  const std::lock_guard lock(mutex_);
  const auto [found, is_new] = lateness_.try_emplace(rank, own_.lanes.size(), own_.activities.size());
  if (is_new) {
    own_.lanes.push_back(fmt::format("without rank {}", rank));
    own_.activities.push_back({fmt::format("rank {} is late", rank), "late"});
  }
  std::tie(interval.lane, interval.activity) = found->second;
  own_.intervals.push_back(interval);
}

std::vector<Track> Timeline::tracks() const {
  const std::lock_guard lock(mutex_);
  std::vector<Track> all{own_};
  all.insert(all.end(), others_.begin(), others_.end());
  return all;
}

void Timeline::set_ranks(int own, std::vector<Track> others) {
  const std::lock_guard lock(mutex_);
  own_.rank = own;
  others_ = std::move(others);
}

std::vector<double> Timeline::seconds_of_nodes(const Graph& graph) const {
  const std::lock_guard lock(mutex_);
  const Graph recorded = Access::nodes(graph).original.value_or(graph);
  const auto known = std::ranges::find_if(first_activities_, is_for(recorded));
  if (known == first_activities_.end()) {
    throw Error(
        "the profile has no step with this graph; make the Profile before the steps run, and draw step.graph()");
  }
  std::vector<std::vector<int64_t>> times(recorded.size());
  const std::vector<int64_t> own = own_times(own_);
  for (size_t i = 0; i < own.size(); ++i) {
    const int64_t id = own_.intervals[i].activity - known->second - 1;
    if (own_.intervals[i].is_help == 0 && id >= 0 && id < std::ssize(times)) times[id].push_back(own[i]);
  }
  std::vector<double> medians(graph.size(), std::numeric_limits<double>::quiet_NaN());
  for (size_t id = 0; id < times.size(); ++id) {
    if (times[id].empty()) continue;
    const auto middle = times[id].begin() + std::ssize(times[id]) / 2;
    std::nth_element(times[id].begin(), middle, times[id].end());
    medians[id] = 1e-9 * static_cast<double>(*middle);
  }
  return medians;
}

Stopwatch::Stopwatch(Timeline& timeline, const Interval& interval) : timeline_(timeline), interval_(interval) {
  interval_.begin = timeline_.now();
}

Stopwatch::~Stopwatch() {
  interval_.end = timeline_.now();
  timeline_.add(interval_);
}

std::unique_ptr<TimedStep> TimedStep::start(std::shared_ptr<Timeline> timeline, const Program& program, int64_t step) {
  const int32_t activity = timeline ? timeline->begin_step(program) : -1;
  return activity < 0 ? nullptr : std::make_unique<TimedStep>(std::move(timeline), activity, step);
}

TimedStep::TimedStep(std::shared_ptr<Timeline> timeline, int32_t activity, int64_t step)
    : timeline_(std::move(timeline)),
      activity_(activity),
      step_(step),
      whole_(*timeline_, {.step = step, .activity = activity}) {}

void TimedStep::add_to_critical_path(const Node& node, const Effort& effort) const {
  if (!is_cut_for_many_) return;
  const std::lock_guard lock(timeline_->mutex_);
  Effort& total = timeline_->efforts_.on_critical_path[{std::string(node.op->name()), node.name}];
  total = total + effort;
}

}  // namespace lacuna::detail

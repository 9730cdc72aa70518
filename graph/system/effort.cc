#include "graph/system/effort.h"

#include <atomic>
#include <chrono>

namespace lacuna::detail {
namespace {

std::atomic<int> measurements = 0;
thread_local Effort ahead_of_wall_clock;

Effort wall_clocks() {
  const int64_t now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  return {now, now};
}

}  // namespace

Effort effort_clocks() { return wall_clocks() + ahead_of_wall_clock; }
void set_effort_clocks(const Effort& reading) { ahead_of_wall_clock = reading - wall_clocks(); }

MeasuringEffort::MeasuringEffort() { ++measurements; }
MeasuringEffort::~MeasuringEffort() { --measurements; }
bool MeasuringEffort::is_on() { return measurements.load(std::memory_order_relaxed) > 0; }

void measure_pieces(const Piece& piece, const std::function<void(const Piece&)>& loop) {
  std::atomic<int64_t> work = 0, longest = 0;
  const auto timed_piece = [&](int64_t index) {
    const Effort begin = effort_clocks();
    piece(index);
    const Effort effort = effort_clocks() - begin;
    work += effort.work;
    for (int64_t seen = longest; seen < effort.path && !longest.compare_exchange_weak(seen, effort.path);) {
    }
  };
  const Effort before = effort_clocks();
  loop(std::cref(timed_piece));
  set_effort_clocks(before + Effort{work, longest});
}

}  // namespace lacuna::detail

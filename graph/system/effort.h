// Measuring how much of some work could be done at the same time.
//
// Each thread has two clocks. Both run like a wall clock, except across a parallel loop. There the work clock advances
// by the sum of the pieces' times, and the path clock by the longest piece's time. So one thread can tell what many
// would achieve.
#pragma once

#include <cstdint>
#include <functional>

namespace lacuna::detail {

/// In nanoseconds.
struct Effort {
  Effort operator+(const Effort& other) const { return {work + other.work, path + other.path}; }
  Effort operator-(const Effort& other) const { return {work - other.work, path - other.path}; }

  /// The time that one thread takes.
  int64_t work = 0;
  /// The critical path: the time that any number of threads take, if it costs nothing to share out the work.
  int64_t path = 0;
};

/// This thread's clocks. Only the difference between two readings has a meaning.
Effort effort_clocks();
void set_effort_clocks(const Effort& reading);

/// Loops time their pieces only while one of these exists.
class MeasuringEffort {
 public:
  MeasuringEffort();
  MeasuringEffort(const MeasuringEffort&) = delete;
  MeasuringEffort& operator=(const MeasuringEffort&) = delete;
  ~MeasuringEffort();
  static bool is_on();
};

using Piece = std::function<void(int64_t)>;

/// Calls `loop` with a function that runs `piece`. The calls of that function count as parallel, wherever they run.
void measure_pieces(const Piece& piece, const std::function<void(const Piece&)>& loop);

template <class Loop>
void as_parallel_pieces(const Piece& piece, const Loop& loop) {
  MeasuringEffort::is_on() ? measure_pieces(piece, std::cref(loop)) : loop(piece);
}

}  // namespace lacuna::detail

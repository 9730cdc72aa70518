// The processes of a job, for code that must work with the other ranks but does not link distributed/.
#pragma once

#include <lacuna/graph/system/team.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <span>
#include <string_view>
#include <vector>

#include "graph/system/message.h"

namespace lacuna::detail {

/// Every function that takes a `call` is collective. `call` says what the ranks are doing, and the job fails unless it
/// is the same on all of them. An exception from a Write or a Read also fails the job.
class Ranks {
 public:
  using Write = std::function<void(int to, Message&)>;
  /// Called for each rank in order, this rank included. It must read the whole message.
  using Read = std::function<void(int from, Reader&)>;

  /// Null for one process.
  static const Ranks* of(const distributed::Team& team) { return team.ranks_.get(); }

  virtual ~Ranks() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Sends each rank a message of its own.
  virtual void all_to_all(std::string_view call, const Write& write, const Read& read) const = 0;
  /// Sends all ranks the same message.
  virtual void all_gather(std::string_view call, const std::function<void(Message&)>& write,
                          const Read& read) const = 0;

  /// Returns every rank's values, one rank's after another's.
  template <class T>
  std::vector<T> joined(std::string_view call, std::span<const T> own) const {
    std::vector<T> all;
    all_gather(
        call, [&](Message& message) { message.put_list(own); },
        [&](int /*from*/, Reader& message) { std::ranges::copy(message.take_list<T>(), std::back_inserter(all)); });
    return all;
  }
  /// Returns each rank's value.
  template <class T>
  std::vector<T> from_each(std::string_view call, const T& own) const {
    std::vector<T> all;
    all_gather(
        call, [&](Message& message) { message.put(own); },
        [&](int /*from*/, Reader& message) { all.push_back(message.get<T>()); });
    return all;
  }
  /// Replaces each value with its sum over the ranks.
  template <class T>
  void add_up(std::string_view call, std::span<T> values) const {
    std::vector<T> sums(values.size());
    all_gather(
        call, [&](Message& message) { message.put_all<T>(values); },
        [&](int /*from*/, Reader& message) {
          std::ranges::transform(message.take<T>(std::ssize(sums)), sums, sums.begin(), std::plus());
        });
    std::ranges::copy(sums, values.begin());
  }

  enum class To { RANK_0, ALL };
  /// Like `joined`, for values that may not fit in memory. The sink gets them a few megabytes at a time.
  template <class T>
  void stream(std::string_view call, std::span<const T> own, To receivers,
              const std::function<void(int from, std::span<const T>)>& sink) const {
    constexpr int64_t kPiece = (4 << 20) / sizeof(T);
    const bool receives = receivers == To::ALL || rank() == 0;
    const std::vector<int64_t> counts = from_each(call, std::ssize(own));
    for (int sender = 0; sender < size(); ++sender) {
      for (int64_t first = 0; first < counts[sender]; first += kPiece) {
        const int64_t count = std::min(kPiece, counts[sender] - first);
        const auto write = [&](int to, Message& message) {
          if (sender == rank() && to != sender && (receivers == To::ALL || to == 0))
            message.put_all(own.subspan(first, count));
        };
        all_to_all(call, write, [&](int from, Reader& message) {
          if (from == sender && receives)
            sink(from, from == rank() ? own.subspan(first, count) : message.take<T>(count));
        });
      }
    }
  }

  /// Calls `attempt`. If that throws an Error on any rank, every rank throws the Error of the lowest such rank, and the
  /// job can go on.
  void agree(std::string_view call, const std::function<void()>& attempt) const;
  /// Throws "rank N " and `problem` on every rank, unless each has rank 0's `value`.
  void require_same(std::string_view call, uint64_t value, std::string_view problem) const;
};

/// `ranks->agree(call, attempt)`, or just `attempt()` if there are no ranks.
inline void agree(const Ranks* ranks, std::string_view call, const std::function<void()>& attempt) {
  ranks != nullptr ? ranks->agree(call, attempt) : attempt();
}

/// `ranks->all_gather(call, write, read)`. If there are no ranks, this process reads its own message.
inline void all_gather(const Ranks* ranks, std::string_view call, const std::function<void(Message&)>& write,
                       const Ranks::Read& read) {
  if (ranks != nullptr) return ranks->all_gather(call, write, read);
  Message own;
  write(own);
  Reader message(own.bytes(), 0);
  read(0, message);
}

}  // namespace lacuna::detail

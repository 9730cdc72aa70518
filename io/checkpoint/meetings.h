// A clock or a signal tells each process something else, so the processes of a job meet between steps to decide.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "graph/runtime/kept_calls.h"
#include "graph/system/ranks.h"
#include "io/noticeboard.h"

namespace lacuna::io {

/// Those who meet. Either may be null.
struct Company {
  bool is_alone() const { return ranks == nullptr && replica == nullptr; }
  bool leads() const { return ranks == nullptr || ranks->rank() == 0; }
  detail::GroupMember* member() const { return replica != nullptr ? &replica->member() : nullptr; }

  const detail::Ranks* ranks = nullptr;
  detail::GroupReplica* replica = nullptr;
};

class Meetings {
 public:
  /// `path` is a file that the job will write. Only groups need it.
  Meetings(std::string topic, std::string path) : topic_(std::move(topic)), path_(std::move(path)) {}

  /// Call it after each step. It is true for the same steps on every process: about 50 times a second, or 10 for
  /// groups. It is always true for a process that is alone.
  bool is_due(const Company& company) { return ++steps_ >= gap_ || company.is_alone(); }
  /// Collective. Every process hears what each rank says. The member of a group that comes first speaks for it, and a
  /// member whose weights are out of date never does.
  void hold(const Company& company, const std::function<void(detail::Message&)>& say, const detail::Ranks::Read& hear);
  const Noticeboard& board(detail::GroupMember& member);

 private:
  using Clock = std::chrono::steady_clock;

  int64_t next_gap(const Company& company) const;
  std::string word_of_group(detail::GroupMember& member, std::string own);

  std::string topic_;
  std::string path_;
  std::optional<Noticeboard> board_;
  int64_t number_ = 0;
  /// The steps since the last meeting, and how many there are to be.
  int64_t steps_ = 0;
  int64_t gap_ = 1;
  Clock::time_point held_at_ = Clock::now();
};

}  // namespace lacuna::io

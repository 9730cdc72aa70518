// The messages that one worker has yet to be sent.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "distributed/coded/protocol/messages.h"

namespace lacuna::detail {

/// The workers' backlogs share their messages.
using SharedMessage = std::shared_ptr<const Message>;

/// A message that is all head.
SharedMessage header_only_message(const CoordinatorHeader& header);

class Backlog {
 public:
  bool empty() const { return messages_.empty(); }
  /// Snapshots are left out: the worker has at most one here for each Runtime.
  int64_t bytes() const { return bytes_; }

  void push(SharedMessage message);
  SharedMessage pop();
  /// Drops the sums and snapshots of the calls before `call` whose stamps are `unwanted`. Broadcasts stay, and a run of
  /// equal ones becomes one.
  void drop_before(int64_t call, const std::function<bool(const RoundId&)>& unwanted);

 private:
  std::deque<SharedMessage> messages_;
  int64_t bytes_ = 0;
};

}  // namespace lacuna::detail

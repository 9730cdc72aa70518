// The messages that one worker has yet to be sent.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "distributed/coded/protocol/messages.h"

namespace lacuna::detail {

/// One message may be in several workers' backlogs at once.
using SharedMessage = std::shared_ptr<const Message>;

/// Makes a message that has a header and no body.
SharedMessage header_only_message(const CoordinatorHeader& header);

class Backlog {
 public:
  bool empty() const { return messages_.empty(); }
  /// The memory that the messages take. Snapshots do not count, because a backlog holds at most one for each Runtime.
  int64_t bytes() const { return bytes_; }

  void push(SharedMessage message);
  SharedMessage pop();
  /// Drops the sums and snapshots of the calls before `call`, if `unwanted` is true for their RoundId. Broadcasts stay,
  /// but consecutive broadcasts of the same value are merged into one.
  void drop_before(int64_t call, const std::function<bool(const RoundId&)>& unwanted);

 private:
  std::deque<SharedMessage> messages_;
  int64_t bytes_ = 0;
};

}  // namespace lacuna::detail

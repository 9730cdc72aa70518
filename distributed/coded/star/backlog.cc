#include "distributed/coded/star/backlog.h"

#include <bit>
#include <utility>

namespace lacuna::detail {
namespace {

/// With what its allocation and its place in the backlog take.
int64_t kept_bytes(const Message& message) {
  constexpr int64_t kOverhead = 256;
  return head_of<Dispatch>(message).kind == Dispatch::Kind::SNAPSHOT ? 0 : message.capacity() + kOverhead;
}

bool repeats_broadcast(const Dispatch& earlier, const Dispatch& later) {
  return earlier.kind == Dispatch::Kind::BROADCAST && later.kind == Dispatch::Kind::BROADCAST &&
         std::bit_cast<uint64_t>(earlier.value) == std::bit_cast<uint64_t>(later.value);
}

}  // namespace

SharedMessage bare_message(const Dispatch& head) {
  const auto message = std::make_shared<Message>();
  message->put(head);
  return message;
}

void Backlog::push(SharedMessage message) {
  bytes_ += kept_bytes(*message);
  messages_.push_back(std::move(message));
}

SharedMessage Backlog::pop() {
  SharedMessage message = std::move(messages_.front());
  messages_.pop_front();
  bytes_ -= kept_bytes(*message);
  return message;
}

void Backlog::drop_before(int64_t call, const std::function<bool(const Stamp&)>& unwanted) {
  Backlog kept;
  while (!empty() && head_of<Dispatch>(*messages_.front()).stamp.call < call) {
    SharedMessage message = pop();
    const Dispatch& head = head_of<Dispatch>(*message);
    if (head.kind == Dispatch::Kind::GAP || (head.kind != Dispatch::Kind::BROADCAST && unwanted(head.stamp))) continue;
    if (!kept.empty() && repeats_broadcast(head_of<Dispatch>(*kept.messages_.back()), head)) {
      kept.messages_.back() = std::move(message);
    } else {
      kept.push(std::move(message));
    }
  }
  if (empty()) kept.push(bare_message({Dispatch::Kind::GAP, {.call = call}}));
  while (!empty()) kept.push(pop());
  *this = std::move(kept);
}

}  // namespace lacuna::detail

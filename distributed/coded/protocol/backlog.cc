#include "distributed/coded/protocol/backlog.h"

#include <bit>
#include <utility>

namespace lacuna::detail {
namespace {

/// With what its allocation and its place in the backlog take.
int64_t kept_bytes(const Message& message) {
  constexpr int64_t kOverhead = 256;
  return header_of<CoordinatorHeader>(message).kind == CoordinatorHeader::Kind::SNAPSHOT
             ? 0
             : message.capacity() + kOverhead;
}

bool repeats_broadcast(const CoordinatorHeader& earlier, const CoordinatorHeader& later) {
  return earlier.kind == CoordinatorHeader::Kind::BROADCAST && later.kind == CoordinatorHeader::Kind::BROADCAST &&
         std::bit_cast<uint64_t>(earlier.value) == std::bit_cast<uint64_t>(later.value);
}

}  // namespace

SharedMessage header_only_message(const CoordinatorHeader& header) {
  const auto message = std::make_shared<Message>();
  message->put(header);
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

void Backlog::drop_before(int64_t call, const std::function<bool(const RoundId&)>& unwanted) {
  Backlog kept;
  while (!empty() && header_of<CoordinatorHeader>(*messages_.front()).round_id.call < call) {
    SharedMessage message = pop();
    const CoordinatorHeader& header = header_of<CoordinatorHeader>(*message);
    if (header.kind == CoordinatorHeader::Kind::GAP ||
        (header.kind != CoordinatorHeader::Kind::BROADCAST && unwanted(header.round_id)))
      continue;
    if (!kept.empty() && repeats_broadcast(header_of<CoordinatorHeader>(*kept.messages_.back()), header)) {
      kept.messages_.back() = std::move(message);
    } else {
      kept.push(std::move(message));
    }
  }
  if (empty()) kept.push(header_only_message({CoordinatorHeader::Kind::GAP, {.call = call}}));
  while (!empty()) kept.push(pop());
  *this = std::move(kept);
}

}  // namespace lacuna::detail

// Large messages that are used again, since fresh memory costs a page fault for every page.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "graph/system/message.h"

namespace lacuna::detail::groups {

/// Only one thread at a time may use a pool, or let go of one of its messages.
class MessagePool {
 public:
  /// Returns an empty message with room for `bytes`. It goes back to the pool when its last owner lets go.
  std::shared_ptr<Message> take(int64_t bytes) {
    if (bytes < kSmallest || bytes > kMostSpareBytes) {
      auto message = std::make_shared<Message>();
      message->reserve(bytes);
      return message;
    }
    const auto capacity = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
    auto message = std::make_unique<Message>();
    if (auto found = spare_->messages.extract(capacity)) {
      *message = std::move(found.mapped());
      spare_->bytes -= capacity;
    }
    message->reserve(capacity);
    return {message.release(), [spare = spare_](Message* used) { spare->keep(std::unique_ptr<Message>(used)); }};
  }

 private:
  static constexpr int64_t kSmallest = 32 << 10;
  static constexpr int64_t kMostSpareBytes = 128 << 20;

  struct Spare {
    void keep(std::unique_ptr<Message> message) {
      const int64_t capacity = message->capacity();
      if (capacity == 0 || bytes + capacity > kMostSpareBytes) return;
      bytes += capacity;
      message->clear();
      messages.emplace(capacity, std::move(*message));
    }

    std::multimap<int64_t, Message> messages;
    int64_t bytes = 0;
  };

  std::shared_ptr<Spare> spare_ = std::make_shared<Spare>();
};

}  // namespace lacuna::detail::groups

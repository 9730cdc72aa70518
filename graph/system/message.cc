#include "graph/system/message.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <bit>

namespace lacuna::detail {

static_assert(std::endian::native == std::endian::little);

void Message::reserve(int64_t capacity) {
  if (capacity <= capacity_) return;
  Buffer larger(capacity, "a message");
  std::ranges::copy(bytes(), larger.data());
  buffer_ = std::move(larger);
  capacity_ = capacity;
}

std::span<std::byte> Message::extend(int64_t count) {
  if (size_ + count > capacity_) reserve((size_ + count) + (size_ + count) / 4);
  size_ += count;
  return bytes().last(count);
}

void Reader::refuse(std::string_view problem) const {
  throw Error(fmt::format("a message from rank {} is malformed: {}", sender_, problem));
}

}  // namespace lacuna::detail

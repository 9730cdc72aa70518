#include "io/text/byte_layer.h"

#include <algorithm>

namespace lacuna::io {

size_t ByteLayer::read_new(std::span<char> out) {
  const std::optional<size_t> count = has_ended_ ? std::nullopt : produce(out);
  has_ended_ = !count;
  return count.value_or(0);
}

size_t ByteLayer::read_some(std::span<char> out) {
  if (held().empty()) return read_new(out);
  const size_t count = held().copy(out.data(), out.size());
  skip(count);
  return count;
}

bool ByteLayer::hold_more() {
  constexpr size_t kBytesAtOnce = 64 << 10;
  if (begin_ > 0) std::ranges::copy(held(), buffer_.begin());
  end_ -= std::exchange(begin_, 0);
  buffer_.resize(std::max(buffer_.size(), end_ + kBytesAtOnce));
  end_ += read_new(std::span(buffer_).subspan(end_, kBytesAtOnce));
  return !has_ended_;
}

std::string_view ByteLayer::peek(size_t count) {
  while (held().size() < count && hold_more()) {
  }
  return held().substr(0, count);
}

void ByteLayer::skip_padding() {
  const std::string_view padding = held().substr(0, held().find_first_not_of(std::string_view("\0\r\n", 3)));
  if (padding.find('\0') != std::string_view::npos) has_skipped_zeros_ = true;
  skip(padding.size());
}

bool ByteLayer::goes_on_after_padding() {
  do {
    skip_padding();
  } while (held().empty() && hold_more());
  return !held().empty();
}

void ByteLayer::refuse_hole() const {
  if (has_skipped_zeros_)
    throw Error(path_ + ": zero bytes lie between two parts of the compressed data, and may have replaced rows");
}

}  // namespace lacuna::io

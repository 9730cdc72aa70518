// Writing and reading the bytes of a message. Fields are little-endian, and each starts on a multiple of 8 bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>

#include "graph/system/buffer.h"

namespace lacuna::detail {

/// A growing array of bytes. It keeps its memory from one message to the next, and never fills memory needlessly.
class Message {
 public:
  Message() = default;
  Message(Message&& other) noexcept { *this = std::move(other); }
  Message& operator=(Message&& other) noexcept {
    std::swap(buffer_, other.buffer_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  std::span<std::byte> bytes() const { return {buffer_.data(), static_cast<size_t>(size_)}; }
  int64_t capacity() const { return capacity_; }
  void clear() { size_ = 0; }
  /// Makes room for `capacity` bytes. Spans that were returned earlier become invalid.
  void reserve(int64_t capacity);

  /// Appends `count` uninitialised bytes. Spans that were returned earlier become invalid.
  std::span<std::byte> extend(int64_t count);

  /// Adds a field of `count` values, to be filled in.
  template <class T>
  std::span<T> add(int64_t count) {
    const int64_t used = count * int64_t{sizeof(T)};
    const std::span<std::byte> field = extend(round_up(used, kAlignment));
    std::ranges::fill(field.subspan(used), std::byte{0});
    return {reinterpret_cast<T*>(field.data()), static_cast<size_t>(count)};
  }

  template <class T>
  void put(const T& value) {
    add<T>(1)[0] = value;
  }

  template <class T>
  void put_all(std::span<const T> values) {
    std::ranges::copy(values, add<T>(std::ssize(values)).begin());
  }

  /// Adds the number of values, and then the values. `Reader::take_list` reads them.
  template <class T>
  void put_list(std::span<const T> values) {
    put(std::ssize(values));
    put_all(values);
  }
  void put_text(std::string_view text) { put_list<char>(text); }

  static constexpr int64_t kAlignment = 8;

 private:
  Buffer buffer_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
};

/// Goes through a message field by field, and never past its end.
class Reader {
 public:
  Reader(std::span<const std::byte> bytes, int sender) : rest_(bytes), sender_(sender) {}

  template <class T>
  std::span<const T> take(int64_t count) {
    require(count >= 0 && count <= std::ssize(rest_) / int64_t{sizeof(T)}, "it ends too soon");
    const int64_t field = round_up(count * int64_t{sizeof(T)}, Message::kAlignment);
    require(field <= std::ssize(rest_), "it ends too soon");
    const std::span values(reinterpret_cast<const T*>(rest_.data()), count);
    rest_ = rest_.subspan(field);
    return values;
  }

  template <class T>
  T get() {
    return take<T>(1)[0];
  }

  template <class T>
  std::span<const T> take_list() {
    return take<T>(get<int64_t>());
  }
  std::string_view take_text() {
    const std::span<const char> text = take_list<char>();
    return {text.data(), text.size()};
  }

  bool is_at_end() const { return rest_.empty(); }
  void finish() const { require(is_at_end(), "it goes on past its end"); }

  /// Throws, naming the sender, unless `holds`.
  void require(bool holds, std::string_view problem) const {
    if (!holds) refuse(problem);
  }

 private:
  [[noreturn]] void refuse(std::string_view problem) const;

  std::span<const std::byte> rest_;
  int sender_;
};

inline void finish_all(std::span<const Reader> messages) {
  for (const Reader& message : messages) message.finish();
}

}  // namespace lacuna::detail

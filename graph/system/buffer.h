// Raw memory for tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace lacuna::detail {

inline constexpr int64_t kCacheLine = 64;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// Owns uninitialised memory that is aligned to a cache line. A large enough Buffer is on huge pages.
class Buffer {
 public:
  Buffer() = default;
  /// Throws, naming `purpose`, if the process may not have that much memory.
  Buffer(int64_t bytes, std::string_view purpose);

  std::byte* data() const { return data_.get(); }

 private:
  struct Free {
    void operator()(std::byte* data) const;
  };
  std::unique_ptr<std::byte, Free> data_;
};

/// Owns an array of bytes that can grow. A page takes memory only once it is written, and holds zeros until then.
class GrowingBuffer {
 public:
  /// Like `grow_to`, it throws, naming `purpose`, if the process may not have that much memory.
  GrowingBuffer(int64_t bytes, std::string purpose);
  GrowingBuffer(const GrowingBuffer&) = delete;
  GrowingBuffer& operator=(const GrowingBuffer&) = delete;
  ~GrowingBuffer();

  std::byte* data() const { return data_; }
  /// It may be more than was asked for.
  int64_t size() const { return size_; }
  /// Keeps the contents, but may change `data`. The pages get new addresses, and are not copied.
  void grow_to(int64_t bytes);

 private:
  /// Takes over what mmap or mremap returned, or throws if that is MAP_FAILED.
  void adopt(void* start, int64_t bytes);

  std::string purpose_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
};

/// Asks the kernel to provide the pages of a large Buffer now. Other threads may write to the memory meanwhile. It is
/// only advice, and Linux before 5.14 ignores it.
void touch_pages(std::span<std::byte> memory);

}  // namespace lacuna::detail

#include "graph/system/buffer.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "graph/system/limits.h"

namespace lacuna::detail {

constexpr int64_t kHugePage = 2 << 20;

Buffer::Buffer(int64_t bytes, std::string_view purpose) {
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  if (bytes < kHugePage || is_within_memory_limit(bytes)) {
    data_.reset(
        static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(std::max<int64_t>(bytes, 1), alignment))));
  }
  if (!data_) {
    throw Error(fmt::format("cannot allocate {} for {}; {}", size_text(static_cast<double>(bytes)), purpose,
                            describe_memory_limit()));
  }
  if (alignment == kHugePage) madvise(data_.get(), bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

std::shared_ptr<std::byte> reserve_zeros(int64_t bytes, std::string_view purpose) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw Error(fmt::format("cannot set aside {} of addresses for {}; {}", size_text(static_cast<double>(bytes)),
                            purpose, describe_memory_limit()));
  }
  auto* const data = static_cast<std::byte*>(start);
  // A small array stays on small pages.
  if (bytes > kHugePage) madvise(data + kHugePage, bytes - kHugePage, MADV_HUGEPAGE);
  return {data, [bytes](std::byte* mapped) { munmap(mapped, bytes); }};
}

void touch_pages(std::span<std::byte> memory) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which the headers of older systems lack.
  madvise(memory.data(), memory.size(), kPopulateWrite);
}

void Buffer::Free::operator()(std::byte* data) const { std::free(data); }

}  // namespace lacuna::detail

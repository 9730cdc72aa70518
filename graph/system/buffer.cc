#include "graph/system/buffer.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "graph/system/limits.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kHugePage = 2 << 20;

[[noreturn]] void refuse_bytes(int64_t bytes, std::string_view purpose) {
  throw Error(fmt::format("cannot allocate {} for {}; {}", size_text(static_cast<double>(bytes)), purpose,
                          describe_memory_limit()));
}

int64_t in_whole_pages(int64_t bytes) {
  return round_up(std::max<int64_t>(bytes, 1), bytes > kHugePage ? kHugePage : sysconf(_SC_PAGE_SIZE));
}

/// Returns MAP_FAILED if there is no room. Whole huge pages start at a multiple of their size, so that they can move
/// there without being split.
void* map_zeros(int64_t bytes) {
  const int64_t spare = bytes % kHugePage == 0 ? kHugePage : 0;
  void* const mapped =
      mmap(nullptr, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED || spare == 0) return mapped;
  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
  std::byte* const start = static_cast<std::byte*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(start + bytes, spare - skipped);
  return start;
}

}  // namespace

Buffer::Buffer(int64_t bytes, std::string_view purpose) {
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  if (bytes < kHugePage || is_within_memory_limit(bytes)) {
    data_.reset(
        static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(std::max<int64_t>(bytes, 1), alignment))));
  }
  if (!data_) refuse_bytes(bytes, purpose);
  if (alignment == kHugePage) madvise(data_.get(), bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

GrowingBuffer::GrowingBuffer(int64_t bytes, std::string purpose) : purpose_(std::move(purpose)) {
  adopt(map_zeros(in_whole_pages(bytes)), in_whole_pages(bytes));
}

GrowingBuffer::~GrowingBuffer() { munmap(data_, size_); }

void GrowingBuffer::grow_to(int64_t bytes) {
  if (bytes <= size_) return;
  const int64_t ample = in_whole_pages(bytes + std::max(bytes / 8, std::min(bytes, kHugePage / 2)));
  if (void* const place = map_zeros(ample); place != MAP_FAILED) {
    // A failed move may have unmapped `place`, which another thread may own by then. So it is never unmapped here.
    return adopt(mremap(data_, size_, ample, MREMAP_MAYMOVE | MREMAP_FIXED, place), ample);
  }
  // `ulimit -v` or strict overcommit leaves no room for both the old addresses and the new. So nothing is taken to
  // spare, and the kernel chooses the place, which lets it count only the growth.
  adopt(mremap(data_, size_, in_whole_pages(bytes), MREMAP_MAYMOVE), in_whole_pages(bytes));
}

void GrowingBuffer::adopt(void* start, int64_t bytes) {
  if (start == MAP_FAILED) refuse_bytes(bytes, purpose_);
  data_ = static_cast<std::byte*>(start);
  if (size_ <= kHugePage && bytes > kHugePage) {
    // An array that uses only its start stays on small pages, since one of them is there already.
    volatile std::byte* const first = data_;
    *first = *first;
    madvise(data_, bytes, MADV_HUGEPAGE);
  }
  size_ = bytes;
}

void touch_pages(std::span<std::byte> memory) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which the headers of older systems lack.
  madvise(memory.data(), memory.size(), kPopulateWrite);
}

void Buffer::Free::operator()(std::byte* data) const { std::free(data); }

}  // namespace lacuna::detail

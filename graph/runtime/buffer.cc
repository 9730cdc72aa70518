#include "graph/runtime/buffer.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace lacuna::detail {

Buffer::Buffer(int64_t bytes, std::string_view purpose) {
  constexpr int64_t kHugePage = 2 << 20;
  constexpr double kGibibyte = 1 << 30;
  // Linux would grant the request, and kill the process once it had been filled.
  const int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  const int64_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  if (bytes <= installed) {
    data_.reset(
        static_cast<std::byte*>(std::aligned_alloc(alignment, round_up(std::max<int64_t>(bytes, 1), alignment))));
  }
  if (!data_) {
    throw Error(fmt::format("cannot allocate {:.1f} GiB for {}; this machine has {:.1f} GiB",
                            static_cast<double>(bytes) / kGibibyte, purpose,
                            static_cast<double>(installed) / kGibibyte));
  }
  if (alignment == kHugePage) madvise(data_.get(), bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void Buffer::Free::operator()(std::byte* data) const { std::free(data); }

}  // namespace lacuna::detail

#include "graph/store/kept_rows.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <thread>
#include <utility>

#include "graph/system/fork.h"
#include "graph/system/prefetch.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kSlabBytes = 2 << 20;
constexpr const char* kPurpose = "the rows that change during a save";
/// A stripe of the widest member fits in the core's cache.
constexpr int64_t kStripeBytes = 1 << 19;
constexpr int64_t kWordBits = SlotSet::kWordBits;

using PlaceInStripe = uint32_t;

int64_t stored_bytes(const RowMemory& memory) { return encoded_bytes(memory.precision, memory.width()); }

int stripe_bits_for(std::span<const RowMemory> members) {
  const int64_t widest = std::max<int64_t>(1, std::ranges::max(members, {}, &RowMemory::row_bytes).row_bytes);
  return std::bit_width(static_cast<uint64_t>(std::max(kWordBits, kStripeBytes / widest))) - 1;
}

/// A call of memcpy would take longer than a narrow row's copy.
void copy_bytes(std::byte* to, const std::byte* from, int64_t count) {
  count == sizeof(float) ? std::memcpy(to, from, sizeof(float)) : std::memcpy(to, from, count);
}

}  // namespace

template <class Condition>
void CopyRoom::wait(const Condition& condition) {
  if (!is_in_use()) return;
  std::unique_lock lock(mutex_);
  changed_.wait(lock, condition);
}

bool CopyRoom::is_in_use() const { return process_ == ::getpid(); }

void CopyRoom::enter() {
  wait_until_left();
  limit_ = std::numeric_limits<int64_t>::max();
  process_ = ::getpid();
}

void CopyRoom::set_limit(int64_t bytes) { limit_ = bytes; }

void CopyRoom::leave() {
  const NoFork no_fork;
  const std::lock_guard lock(mutex_);
  process_ = 0;
  changed_.notify_all();
}

void CopyRoom::wait_until_left() {
  wait([this] { return process_ == 0; });
  // The reader may still be in `leave`.
  const std::lock_guard lock(mutex_);
}

void CopyRoom::wait_for_room() {
  if (used_ > limit_) wait([this] { return used_ <= limit_; });
}

void CopyRoom::add_slab(Buffer slab) {
  for (int64_t offset = kSlabBytes; offset > 0;) free_pages_.push_back(slab.data() + (offset -= kPageBytes));
  slabs_.push_back(std::move(slab));
}

void CopyRoom::stock_up() {
  constexpr int64_t kMostSpare = 8 << 20;
  const NoFork no_fork;
  std::unique_lock lock(mutex_);
  if (std::ssize(free_pages_) * kPageBytes >= std::min<int64_t>(used_, kMostSpare) || used_ >= limit_) return;
  lock.unlock();
  Buffer slab(kSlabBytes, kPurpose);
  touch_pages(std::span(slab.data(), kSlabBytes));
  lock.lock();
  add_slab(std::move(slab));
}

std::byte* CopyRoom::take_page() {
  const std::lock_guard lock(mutex_);
  if (free_pages_.empty()) add_slab(Buffer(kSlabBytes, kPurpose));
  used_ += kPageBytes;
  std::byte* const page = free_pages_.back();
  free_pages_.pop_back();
  return page;
}

void CopyRoom::give_back(std::span<std::byte* const> pages) {
  if (pages.empty()) return;
  const NoFork no_fork;
  const std::lock_guard lock(mutex_);
  free_pages_.insert(free_pages_.end(), pages.begin(), pages.end());
  used_ -= std::ssize(pages) * kPageBytes;
  changed_.notify_all();
}

/// The reader holds it for some microseconds, and there are thousands, so a writer seldom finds it taken.
class KeptRows::StripeLock {
 public:
  explicit StripeLock(std::atomic_flag& flag) : flag_(flag) {
    while (flag_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  StripeLock(const StripeLock&) = delete;
  StripeLock& operator=(const StripeLock&) = delete;
  ~StripeLock() { flag_.clear(std::memory_order_release); }

 private:
  std::atomic_flag& flag_;
};

KeptRows::KeptRows(std::vector<RowMemory> members, SlotSet slots, CopyRoom& room)
    : members_(std::move(members)), slots_(std::move(slots)), room_(room), stripe_bits_(stripe_bits_for(members_)) {}

void KeptRows::keep(std::span<const int64_t> slots) {
  if (is_released_) return;
  std::array<int64_t, 64> due;
  for (size_t next = 0; next < slots.size();) {
    size_t count = 0;
    for (; next < slots.size() && count < due.size(); ++next) {
      const int64_t slot = due[count] = slots[next];
      count += slot < slots_.end() && (uncopied(slot).load(std::memory_order_acquire) & SlotSet::bit_of(slot)) != 0;
    }
    for (const int64_t slot : std::span(due).first(count)) {
      for (const RowMemory& member : members_) prefetch(member.row(slot));
    }
    room_.wait_for_room();
    for (const int64_t slot : std::span(due).first(count)) {
      const StripeLock lock(locks_[slot >> stripe_bits_]);
      copy(slot);
    }
  }
}

void KeptRows::keep_all() {
  if (is_released_ || !room_.is_in_use()) return;
  for (int64_t stripe = 0; stripe < stripes_ && !is_released_; ++stripe) {
    room_.wait_for_room();
    const StripeLock lock(locks_[stripe]);
    uncopied_.for_each(stripe << stripe_bits_, (stripe + 1) << stripe_bits_, [this](int64_t slot) { copy(slot); });
  }
}

void KeptRows::copy(int64_t slot) {
  const uint64_t word = uncopied(slot).load(std::memory_order_relaxed);
  if ((word & SlotSet::bit_of(slot)) == 0) return;
  const int64_t stripe = slot >> stripe_bits_;
  const auto place = static_cast<PlaceInStripe>(slot - (stripe << stripe_bits_));
  for (size_t member = 0; Copies & copies : copies_of(stripe)) {
    const RowMemory& memory = members_[member++];
    if (copies.is_read) continue;
    append(copies, reinterpret_cast<const std::byte*>(&place), sizeof(place));
    append(copies, memory.row(slot), stored_bytes(memory));
  }
  uncopied(slot).store(word & ~SlotSet::bit_of(slot), std::memory_order_release);
}

void KeptRows::append(Copies& copies, const std::byte* bytes, int64_t count) {
  while (count > 0) {
    const int64_t offset = copies.bytes % CopyRoom::kPageBytes, piece = std::min(count, CopyRoom::kPageBytes - offset);
    if (offset == 0) copies.pages.push_back(room_.take_page());
    copy_bytes(copies.pages.back() + offset, bytes, piece);
    bytes += piece;
    count -= piece;
    copies.bytes += piece;
  }
}

void KeptRows::read(size_t member, const std::function<void(std::span<const std::byte>)>& sink) {
  const RowMemory& memory = members_[member];
  const int64_t most = std::min(slots_.end(), int64_t{1} << stripe_bits_), size = stored_bytes(memory);
  std::vector<std::byte> stored(most * size), plain;
  for (int64_t stripe = 0; stripe < stripes_; ++stripe) {
    const int64_t count = read_stripe(member, stripe, stored.data());
    if (memory.precision == Precision::FLOAT32) {
      sink(std::span(stored).first(count * size));
      continue;
    }
    plain.resize(count * memory.row_bytes);
    for (int64_t i = 0; i < count; ++i)
      decode_row(memory.precision, memory.width(), &stored[i * size], &plain[i * memory.row_bytes]);
    sink(plain);
  }
}

int64_t KeptRows::read_stripe(size_t member, int64_t stripe, std::byte* out) {
  const int64_t first = stripe << stripe_bits_, last = std::min(slots_.end(), (stripe + 1) << stripe_bits_);
  const RowMemory& memory = members_[member];
  const int64_t size = stored_bytes(memory), stride = memory.stride;
  int64_t count = 0;
  Copies copies;
  {
    const NoFork no_fork;
    const std::lock_guard in_place(memory_lock_);
    const StripeLock lock(locks_[stripe]);
    copies = std::exchange(copies_of(stripe)[member], {.is_read = true});
    for (int64_t base = first; base < last; base += kWordBits) {
      const uint64_t listed = slots_.words[base / kWordBits];
      const uint64_t in_place_now = copies.bytes == 0 ? listed : uncopied(base).load(std::memory_order_relaxed);
      const std::byte* const rows = memory.row(base);
      if (in_place_now == ~uint64_t{0} && stride == size) {
        std::memcpy(out + std::exchange(count, count + kWordBits) * size, rows, kWordBits * size);
        continue;
      }
      for (uint64_t rest = listed; rest != 0; rest &= rest - 1, ++count) {
        const int bit = std::countr_zero(rest);
        if ((in_place_now >> bit & 1) != 0) copy_bytes(out + count * size, rows + bit * stride, size);
      }
    }
    const bool is_last = std::ranges::all_of(copies_of(stripe), &Copies::is_read);
    for (int64_t base = first; is_last && base < last; base += kWordBits)
      uncopied(base).store(0, std::memory_order_release);
  }
  put_in_copies(copies, stripe, size, out);
  room_.give_back(copies.pages);
  if (room_.is_in_use()) room_.stock_up();
  return count;
}

void KeptRows::put_in_copies(const Copies& copies, int64_t stripe, int64_t row_bytes, std::byte* out) const {
  if (copies.bytes == 0) return;
  const std::span words = std::span(slots_.words).subspan((stripe << stripe_bits_) / kWordBits);
  std::vector<int64_t> rows_before(std::min<int64_t>(std::ssize(words), (int64_t{1} << stripe_bits_) / kWordBits));
  for (size_t i = 1; i < rows_before.size(); ++i) rows_before[i] = rows_before[i - 1] + std::popcount(words[i - 1]);
  int64_t taken = 0;
  const auto take = [&](std::byte* to, int64_t count) {
    for (int64_t piece = 0; count > 0; to += piece, taken += piece, count -= piece) {
      piece = std::min(count, CopyRoom::kPageBytes - taken % CopyRoom::kPageBytes);
      copy_bytes(to, copies.pages[taken / CopyRoom::kPageBytes] + taken % CopyRoom::kPageBytes, piece);
    }
  };
  while (taken < copies.bytes) {
    PlaceInStripe place = 0;
    take(reinterpret_cast<std::byte*>(&place), sizeof(place));
    const uint64_t earlier = words[place / kWordBits] & (SlotSet::bit_of(place) - 1);
    take(out + (rows_before[place / kWordBits] + std::popcount(earlier)) * row_bytes, row_bytes);
  }
}

void KeptRows::release() {
  for (int64_t stripe = 0; stripe < stripes_; ++stripe) {
    const NoFork no_fork;
    const StripeLock lock(locks_[stripe]);
    for (Copies& copies : copies_of(stripe)) room_.give_back(std::exchange(copies, {.is_read = true}).pages);
  }
  is_released_ = true;
}

}  // namespace lacuna::detail

#include "graph/store/changed_rows.h"

#include <algorithm>
#include <array>
#include <functional>

#include "graph/store/kept_rows.h"
#include "graph/system/prefetch.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kPeriod = 16;
constexpr int64_t kStamps = 255;
constexpr const char* kListOfChanges = "a list of changed rows";

uint8_t stamp_at(int64_t time) { return static_cast<uint8_t>(1 + time / kPeriod % kStamps); }
int64_t bytes_of_bits(int64_t slots) { return (slots / 64 + 1) * int64_t{sizeof(uint64_t)}; }

}  // namespace

void ChangedRows::add(std::span<const int64_t> slots) {
  before_writing(slots);
  after_writing(slots, false);
}

void ChangedRows::before_writing(std::span<const int64_t> slots) {
  if (kept_) kept_->keep(slots);
  if (!bits_) return;
  const std::byte* const bits = bits_->data();
  for (const int64_t slot : slots) prefetch(bits + (slot >> 3));
}

// An atomic write holds up all the cache misses around it, so it is made only where it must be.
void ChangedRows::mark(std::span<const int64_t> slots, bool is_alone) {
  if (is_alone) {
    auto* const words = reinterpret_cast<uint64_t*>(bits_->data());
    for (const int64_t slot : slots) words[slot >> 6] |= uint64_t{1} << (slot & 63);
    return;
  }
  // Most rows are marked already, and reading leaves the cache line shared between the cores.
  std::array<int64_t, 64> unmarked;
  for (size_t next = 0; next < slots.size();) {
    size_t count = 0;
    for (; next < slots.size() && count < unmarked.size(); ++next) {
      unmarked[count] = slots[next];
      count += has(slots[next]) ? 0 : 1;
    }
    for (const int64_t slot : std::span(unmarked).first(count))
      word_of(slot).fetch_or(SlotSet::bit_of(slot), std::memory_order_relaxed);
  }
}

void ChangedRows::after_writing(std::span<const int64_t> slots, bool is_alone) {
  if (bits_) mark(slots, is_alone);
  const uint8_t now = stamp_at(time_);
  for (const int64_t slot : stamps_ ? slots : std::span<const int64_t>()) {
    const std::atomic_ref stamp(reinterpret_cast<uint8_t*>(stamps_->data())[slot]);
    if (stamp.load(std::memory_order_relaxed) != now) stamp.store(now, std::memory_order_relaxed);
  }
}

void ChangedRows::keep_all() {
  if (kept_) kept_->keep_all();
}

std::unique_lock<std::mutex> ChangedRows::lock_memory() const {
  return kept_ ? std::unique_lock(kept_->memory_lock()) : std::unique_lock<std::mutex>();
}

SlotSet ChangedRows::slots_below(int64_t end) const {
  SlotSet slots = SlotSet::below(end);
  if (!bits_) return slots;
  const auto* const bits = reinterpret_cast<const uint64_t*>(bits_->data());
  std::transform(slots.words.begin(), slots.words.end(), bits, slots.words.begin(), std::bit_and());
  return slots;
}

int64_t ChangedRows::count_below(int64_t end) const {
  return bits_ ? SlotSet::count_of(std::span(reinterpret_cast<const uint64_t*>(bits_->data()), ceil_div(end, 64)))
               : end;
}

void ChangedRows::grow_to(int64_t slots) {
  if (bits_) bits_->grow_to(bytes_of_bits(slots));
  if (stamps_) stamps_->grow_to(slots);
}

void ChangedRows::restart(int64_t slots) {
  if (!bits_) return void(bits_.emplace(bytes_of_bits(slots), kListOfChanges));
  std::fill_n(bits_->data(), bits_->size(), std::byte{0});
  bits_->grow_to(bytes_of_bits(slots));
}

void ChangedRows::write(int64_t used, Message& message) const {
  message.put_list<std::byte>(has_all() ? std::span<std::byte>() : std::span(bits_->data(), bytes_of_bits(used)));
}

void ChangedRows::read(int64_t slots, Reader& message) {
  const std::span<const std::byte> bits = message.take_list<std::byte>();
  message.require(std::ssize(bits) <= bytes_of_bits(slots), "it marks rows that the table does not have");
  if (bits.empty()) return bits_.reset();
  restart(slots);
  std::ranges::copy(bits, bits_->data());
}

void ChangedRows::set_time(int64_t time, int64_t slots) {
  time_ = time;
  if (stamps_) return;
  stamps_.emplace(slots, kListOfChanges);
  add_all_to_recent();
}

std::optional<std::vector<int64_t>> ChangedRows::since(int64_t time, int64_t used) const {
  const int64_t periods = time_ / kPeriod - time / kPeriod;
  if (!stamps_ || all_changed_at_ >= time || periods >= kStamps) return std::nullopt;
  const auto* const stamps = reinterpret_cast<const uint8_t*>(stamps_->data());
  const int64_t first = stamp_at(time);
  std::vector<int64_t> slots;
  for (int64_t slot = 0; slot < used; ++slot) {
    if (stamps[slot] != 0 && (stamps[slot] + kStamps - first) % kStamps <= periods) slots.push_back(slot);
  }
  return slots;
}

}  // namespace lacuna::detail

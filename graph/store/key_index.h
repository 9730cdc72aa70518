// A hash map from any int64 to a small number, which also knows the step in which each key was last seen.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "graph/random.h"
#include "graph/system/message.h"
#include "graph/system/prefetch.h"

namespace lacuna::detail {

/// Keys are forgotten in this order.
struct Age {
  friend auto operator<=>(const Age&, const Age&) = default;

  int64_t last_step = 0;
  int64_t key = std::numeric_limits<int64_t>::min();
};

/// The hash divides the keys among many segments, each with linear probing. A segment grows by a fifth at a time, and
/// each at another moment. So no insertion moves more than a thousandth of the keys, and a key costs about 22 bytes at
/// any size.
class KeyIndex {
 public:
  struct Entry {
    int64_t key;
    /// Never 0, which marks a free place.
    uint32_t value;
    /// See `last_step`.
    uint32_t stamp;
  };

  static constexpr int kSegmentBits = 10;
  static constexpr size_t kSegments = size_t{1} << kSegmentBits;

  int64_t size() const { return size_; }

  /// Null if the key is absent. The pointer is valid until the next `insert` or `erase`.
  Entry* find(int64_t key) const {
    const uint64_t hash = mix(key);
    return probe(segment_of(hash), home_of(hash), key);
  }
  /// Calls `visit(i, find(keys[i]))` for each key in order. Many keys' cache misses are under way at once.
  template <class Visit>
  void find_each(std::span<const int64_t> keys, const Visit& visit) const {
    constexpr size_t kAtOnce = 64;
    std::array<uint64_t, kAtOnce> hashes;
    for (size_t first = 0; first < keys.size(); first += kAtOnce) {
      const size_t count = std::min(kAtOnce, keys.size() - first);
      for (size_t i = 0; i < count; ++i) {
        hashes[i] = mix(keys[first + i]);
        const Segment& segment = segment_of(hashes[i]);
        const uint32_t home = home_of(hashes[i]);
        prefetch(segment.places.get() + home);
        prefetch(segment.places.get() + std::min(home + kWindow - 1, segment.capacity));
      }
      for (size_t i = 0; i < count; ++i)
        visit(first + i, probe(segment_of(hashes[i]), home_of(hashes[i]), keys[first + i]));
    }
  }
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (size_t segment = 0; segment < kSegments; ++segment) for_each_in(segment, visit);
  }
  /// A key is always in the same segment.
  template <class Visit>
  void for_each_in(size_t segment, const Visit& visit) const {
    for (const Entry& entry : std::span(segments_[segment].places.get(), segments_[segment].capacity)) {
      if (entry.value != 0) visit(entry);
    }
  }

  /// The key must be absent.
  void insert(int64_t key, uint32_t value, int64_t step);
  /// Returns the key's value, or 0 if it was absent.
  uint32_t erase(int64_t key);

  int64_t last_step(const Entry& entry) const { return first_step_ + entry.stamp; }
  /// `step` must not be before the entry's last one. Several threads may each touch other entries.
  void touch(Entry& entry, int64_t step) const { entry.stamp = stamp_of(step); }
  /// Call it before using a step that may be later than all before. Keys that are over 2^31 steps older than that step
  /// may then come to count as equally old.
  void advance_to(int64_t step);

  /// The `count` oldest keys, or all of them, among those last seen before step `before`. No key may later be touched
  /// with a step before `now`. The result is valid until the next call.
  std::span<const Age> oldest(int64_t count, int64_t before, int64_t now);

  // These two copy the index to another replica.
  void write(Message& message) const;
  static KeyIndex read(Reader& message);

 private:
  /// Nine keys in ten lie within so many places from their home.
  static constexpr uint32_t kWindow = 5;

  struct Segment {
    std::unique_ptr<Entry[]> places;  // NOLINT(modernize-avoid-c-arrays): a vector would double the segments' size.
    uint32_t capacity = 0;
    uint32_t size = 0;
  };

  /// The oldest keys of one segment, which one scan of it found. A key that has been touched since is skipped later.
  struct Queue {
    Age first() const { return ages.empty() ? rest : ages.back(); }

    size_t segment = 0;
    /// The oldest is last.
    std::vector<Age> ages{};
    /// The segment's keys that were not queued yet are no older than this.
    Age rest{};
  };

  const Segment& segment_of(uint64_t hash) const { return segments_[hash >> (64 - kSegmentBits)]; }
  uint32_t home_of(uint64_t hash) const {
    return static_cast<uint32_t>(hash) * uint64_t{segment_of(hash).capacity} >> 32;
  }
  static Entry* probe(const Segment& segment, uint32_t place, int64_t key) {
    if (place + kWindow <= segment.capacity) {
      // Which place has the key cannot be predicted, so there is no branch on it.
      uint32_t matches = 1 << (kWindow - 1);
      for (uint32_t i = 0; i + 1 < kWindow; ++i)
        matches |= static_cast<uint32_t>(segment.places[place + i].key == key) << i;
      if (Entry& entry = segment.places[place + std::countr_zero(matches)]; entry.key == key && entry.value != 0)
        return &entry;
    }
    for (Entry* const places = segment.places.get(); places != nullptr && places[place].value != 0;) {
      if (places[place].key == key) return places + place;
      if (++place == segment.capacity) place = 0;
    }
    return nullptr;
  }
  uint32_t stamp_of(int64_t step) const { return static_cast<uint32_t>(std::max<int64_t>(0, step - first_step_)); }
  void place(const Entry& entry);
  void grow(size_t segment);
  bool is_current(const Age& age) const;
  void refill(Queue& queue, int64_t now) const;

  std::vector<Segment> segments_ = std::vector<Segment>(kSegments);
  int64_t size_ = 0;
  int64_t first_step_ = 0;

  /// A heap, with the queue of the oldest key on top. It is empty until `oldest` is called.
  std::vector<Queue> queues_;
  /// The keys that have left the queues, oldest first.
  std::vector<Age> dequeued_;
  /// The queues are right only as long as no key comes from before this step.
  int64_t queued_before_ = 0;
};

}  // namespace lacuna::detail

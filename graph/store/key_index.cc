#include "graph/store/key_index.h"

#include <cmath>
#include <functional>
#include <utility>

namespace lacuna::detail {
namespace {

constexpr double kMostLoad = 0.82;
constexpr double kGrowth = 1.2;

}  // namespace

void KeyIndex::place(const Entry& entry) {
  const uint64_t hash = mix(entry.key);
  const Segment& segment = segment_of(hash);
  uint32_t place = home_of(hash);
  while (segment.places[place].value != 0) place = place + 1 == segment.capacity ? 0 : place + 1;
  segment.places[place] = entry;
}

void KeyIndex::grow(size_t segment) {
  // Each segment has sizes of its own, so that the segments do not all grow in the same step.
  const double phase = static_cast<double>(segment) / static_cast<double>(segments_.size());
  double capacity = 4 * std::pow(kGrowth, phase);
  while (std::floor(capacity) <= segments_[segment].capacity + 1) capacity *= kGrowth;
  const auto places = static_cast<uint32_t>(capacity);
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  const Segment old =
      std::exchange(segments_[segment], {std::make_unique<Entry[]>(places), places, segments_[segment].size});
  for (const Entry& entry : std::span(old.places.get(), old.capacity)) {
    if (entry.value != 0) place(entry);
  }
}

void KeyIndex::insert(int64_t key, uint32_t value, int64_t step) {
  const size_t segment = &segment_of(mix(key)) - segments_.data();
  if (segments_[segment].size + 1 > kMostLoad * segments_[segment].capacity) grow(segment);
  place({key, value, stamp_of(step)});
  ++segments_[segment].size;
  ++size_;
  if (step >= queued_before_) return;
  queues_.clear();
  dequeued_.clear();
}

uint32_t KeyIndex::erase(int64_t key) {
  const Entry* const found = find(key);
  if (found == nullptr) return 0;
  const uint32_t value = found->value;
  Segment& segment = segments_[&segment_of(mix(key)) - segments_.data()];
  const auto distance = [&](uint32_t from, uint32_t to) {
    return to >= from ? to - from : to + segment.capacity - from;
  };
  // Each later entry of the run moves into the hole, unless that would put it before its home.
  auto hole = static_cast<uint32_t>(found - segment.places.get());
  for (uint32_t place = hole;;) {
    place = place + 1 == segment.capacity ? 0 : place + 1;
    const Entry& entry = segment.places[place];
    if (entry.value == 0) break;
    if (distance(home_of(mix(entry.key)), place) >= distance(hole, place))
      segment.places[std::exchange(hole, place)] = entry;
  }
  segment.places[hole] = {};
  --segment.size;
  --size_;
  return value;
}

void KeyIndex::advance_to(int64_t step) {
  constexpr int64_t kLongestAge = int64_t{1} << 31;
  if (step - first_step_ < 2 * kLongestAge) return;
  const int64_t old_first = std::exchange(first_step_, step - kLongestAge);
  for (const Segment& segment : segments_) {
    for (Entry& entry : std::span(segment.places.get(), segment.capacity)) touch(entry, old_first + entry.stamp);
  }
  queues_.clear();
  dequeued_.clear();
}

void KeyIndex::write(Message& message) const {
  message.put(first_step_);
  for (const Segment& segment : segments_) message.put_list<Entry>(std::span(segment.places.get(), segment.capacity));
}

KeyIndex KeyIndex::read(Reader& message) {
  KeyIndex index;
  index.first_step_ = message.get<int64_t>();
  for (Segment& segment : index.segments_) {
    const std::span<const Entry> places = message.take_list<Entry>();
    if (places.empty()) continue;
    const auto size = static_cast<uint32_t>(places.size() - std::ranges::count(places, 0U, &Entry::value));
    message.require(size < places.size(), "it has too many keys");
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    segment = {std::make_unique<Entry[]>(places.size()), static_cast<uint32_t>(places.size()), size};
    std::ranges::copy(places, segment.places.get());
    index.size_ += size;
  }
  return index;
}

bool KeyIndex::is_current(const Age& age) const {
  const Entry* const entry = find(age.key);
  return entry != nullptr && last_step(*entry) == age.last_step;
}

void KeyIndex::refill(Queue& queue, int64_t now) const {
  const Segment& segment = segments_[queue.segment];
  std::vector<Age> ages;
  for (const Entry& entry : std::span(segment.places.get(), segment.capacity)) {
    if (const Age age{last_step(entry), entry.key}; entry.value != 0 && age >= queue.rest && age.last_step < now)
      ages.push_back(age);
  }
  queue.rest = {now};
  // A queue holds from a sixteenth to an eighth of its segment, so that the queues do not all run out together.
  const auto length =
      static_cast<int64_t>(8 + segment.size * (segments_.size() + queue.segment) / (16 * segments_.size()));
  if (std::ssize(ages) > length) {
    std::ranges::nth_element(ages, ages.begin() + length);
    queue.rest = ages[length];
    ages.resize(length);
  }
  std::ranges::sort(ages, std::greater());
  queue.ages.assign(ages.begin(), ages.end());
}

std::span<const Age> KeyIndex::oldest(int64_t count, int64_t before, int64_t now) {
  if (size_ == 0) return {};
  for (size_t segment = queues_.size(); segment < segments_.size(); ++segment) queues_.push_back({segment});
  queued_before_ = now;
  std::erase_if(dequeued_, [this](const Age& age) { return !is_current(age); });
  while (std::ssize(dequeued_) < count && queues_.front().first().last_step < before) {
    std::ranges::pop_heap(queues_, std::greater(), &Queue::first);
    if (Queue& queue = queues_.back(); queue.ages.empty()) {
      refill(queue, now);
    } else {
      if (is_current(queue.ages.back())) dequeued_.push_back(queue.ages.back());
      queue.ages.pop_back();
    }
    std::ranges::push_heap(queues_, std::greater(), &Queue::first);
  }
  return std::span(dequeued_).first(
      std::min(count, std::ranges::lower_bound(dequeued_, Age{before}) - dequeued_.begin()));
}

}  // namespace lacuna::detail

#include "graph/store/kept_keys.h"

#include <algorithm>
#include <utility>

namespace lacuna::detail {

KeptKeys::KeptKeys(const KeyIndex& rows, const KeyIndex& waiting, SlotSet listed, int64_t clock, KeyLists known)
    : slots(std::move(listed)), rows_(rows), waiting_(waiting), clock_(clock), lists_(std::move(known)) {
  for (const uint64_t word : slots.words) rows_before_.push_back(rows_before_.back() + std::popcount(word));
  const int64_t count = rows_before_.back();
  auto* const columns = reinterpret_cast<int64_t*>(
      columns_.emplace((2 * count + 1) * int64_t{sizeof(int64_t)}, "the keys of a save").data());
  lists_.keys = std::span(columns, count);
  lists_.last_steps = std::span(columns + count, count);
}

// The first entry that comes with a slot is the one that had it, as it was.
void KeptKeys::keep_row(const KeyIndex::Entry& entry) {
  if (next_segment_ == KeyIndex::kSegments || !slots.has(entry.value)) return;
  const int64_t word = entry.value / SlotSet::kWordBits;
  const int64_t place = rows_before_[word] + std::popcount(slots.words[word] & (SlotSet::bit_of(entry.value) - 1));
  if (lists_.last_steps[place] != 0) return;
  lists_.keys[place] = entry.key;
  lists_.last_steps[place] = rows_.last_step(entry) + 1;
}

// An entry that is touched gets a later step than the clock.
void KeptKeys::keep_waiting(const KeyIndex::Entry& entry) {
  if (next_segment_ == KeyIndex::kSegments) return;
  const int64_t step = waiting_.last_step(entry);
  if (step <= clock_ && (!lists_.losses || step > lists_.losses->since))
    lists_.waiting.push_back({entry.key, step, entry.value});
}

bool KeptKeys::collect() {
  if (next_segment_ == KeyIndex::kSegments) return false;
  rows_.for_each_in(next_segment_, [this](const KeyIndex::Entry& entry) { keep_row(entry); });
  waiting_.for_each_in(next_segment_, [this](const KeyIndex::Entry& entry) { keep_waiting(entry); });
  return ++next_segment_ < KeyIndex::kSegments;
}

KeyLists KeptKeys::take_lists() {
  for (int64_t& step : lists_.last_steps) --step;
  std::vector<KeyRecord>& waiting = lists_.waiting;
  std::ranges::sort(waiting, {}, &KeyRecord::key);
  const auto is_same = [](const KeyRecord& a, const KeyRecord& b) { return a.key == b.key; };
  waiting.erase(std::unique(waiting.begin(), waiting.end(), is_same), waiting.end());
  if (lists_.losses) {
    std::vector<int64_t>& gone = lists_.losses->gone;
    std::ranges::sort(gone);
    gone.erase(std::unique(gone.begin(), gone.end()), gone.end());
  }
  return std::move(lists_);
}

}  // namespace lacuna::detail

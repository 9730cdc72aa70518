#include "graph/store/keyed_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include "graph/system/buffer.h"
#include "graph/system/limits.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kGoneKeysToSpare = 1024;
constexpr int64_t kMostSlots = std::numeric_limits<uint32_t>::max();

int64_t total_over(const Ranks* owners, int64_t own) {
  if (owners != nullptr) owners->add_up<int64_t>("count keys", {&own, 1});
  return own;
}

}  // namespace

KeyedRows::KeyedRows(const Variable& table, std::string name, ChangedRows& changed, Home home)
    : table_(table), name_(std::move(name)), changed_(changed), home_(home) {}

void KeyedRows::add_memory(const Variable& variable, RowMemory memory) {
  const Member& member = members_.emplace_back(Member{&variable, std::move(memory)});
  rows_.for_each([&](const KeyIndex::Entry& entry) { initialise(member, entry.value, entry.key, 0); });
}

void KeyedRows::initialise(const Member& member, int64_t slot, int64_t key, uint64_t seed) const {
  const int64_t width = member.variable->shape[1], bytes = width * int64_t{sizeof(float)};
  thread_local std::vector<std::byte> spare;
  const std::span<std::byte> row = member.memory.borrow(slot * bytes, bytes, spare);
  // Hashing the name takes longer than filling a short row.
  const bool is_random = member.variable == &table_ && table_.initial->rule != InitialValues::Rule::CONSTANT;
  const RandomStream random(mix(mix(seed) + key), is_random ? std::string_view(name_) : "");
  member.variable->initial->fill(random, std::array{int64_t{1}, width}, 0,
                                 std::span(reinterpret_cast<float*>(row.data()), width));
  member.memory.give_back(slot * bytes, row);
}

bool KeyedRows::is_due(int64_t key) const {
  const KeyIndex::Entry* const waiting = waiting_.find(key);
  return (waiting != nullptr ? int64_t{waiting->value} : 0) + 1 >= options().admit_after;
}

void KeyedRows::resolve(std::span<const int64_t> keys, std::optional<int64_t> padding, bool is_training,
                        int64_t* slots) {
  const bool admits = is_training && admits_;
  rows_.find_each(keys, [&](size_t i, const KeyIndex::Entry* entry) {
    slots[i] = keys[i] == padding ? -1 : entry != nullptr ? int64_t{entry->value} : kNoRow;
    if (slots[i] != kNoRow || !admits || !is_due(keys[i])) return;
    slots[i] = next_scratch_.fetch_add(1, std::memory_order_relaxed);
    if (slots[i] >= capacity_)
      throw Error(fmt::format("keyed table \"{}\" has no room for the step's new keys", name_));
    initialise(members_.front(), slots[i], keys[i], seed_);
  });
}

std::vector<int64_t> KeyedRows::keys_by_slot() const {
  std::vector<int64_t> keys(first_unused_, -1);
  rows_.for_each([&](const KeyIndex::Entry& entry) { keys[entry.value] = entry.key; });
  return keys;
}

void KeyedRows::begin_step(int64_t steps_done, uint64_t seed, bool updates_table) {
  step_ = steps_done + 1 - idle_steps_;
  seed_ = seed;
  admits_ = updates_table;
  next_scratch_ = first_unused_;
  expected_ = 0;
}

void KeyedRows::expect_lookups(int64_t keys) {
  if (admits_) lock_and_grow_to(next_scratch_ + keys);
}

void KeyedRows::grow_to(int64_t slots) {
  if (slots <= capacity_) return;
  const std::unique_lock not_while_saved = changed_.lock_memory();
  ++home_.moves;
  int64_t that_fit = std::numeric_limits<int64_t>::max();
  for (const Member& member : members_) {
    member.memory.growing->grow_to(slots * member.memory.stride);
    that_fit = std::min(that_fit, member.memory.growing->size() / member.memory.stride);
  }
  changed_.grow_to(that_fit);
  capacity_ = that_fit;
}

void KeyedRows::lock_and_grow_to(int64_t slots) {
  if (slots <= capacity_) return;
  const std::lock_guard lock(home_.lock);
  grow_to(slots);
}

void KeyedRows::require_slots(int64_t count) { lock_and_grow_to(slots_with(count)); }

void KeyedRows::make_room(int64_t count) { grow_to(slots_with(count)); }

int64_t KeyedRows::slots_with(int64_t count) {
  constexpr int64_t kBytesBetweenChecks = 64 << 20;
  const int64_t needed = first_unused_ + std::max<int64_t>(0, count - std::ssize(free_slots_));
  if (needed > kMostSlots) {
    throw Error(fmt::format("keyed table \"{}\" cannot have more than {} rows on one rank; set max_rows, or shard it",
                            name_, kMostSlots - 1));
  }
  int64_t slot_bytes = 2 * sizeof(KeyIndex::Entry);
  for (const Member& member : members_)
    slot_bytes += encoded_bytes(member.variable->precision, member.variable->shape[1]);
  if (checked_slots_ == 0) checked_slots_ = kBytesBetweenChecks / slot_bytes;
  if (needed <= checked_slots_) return needed;
  const int64_t ahead = needed + kBytesBetweenChecks / slot_bytes;
  detail::require_room((ahead - first_unused_) * slot_bytes, fmt::format("more rows of keyed table \"{}\"", name_),
                       home_.processes);
  checked_slots_ = ahead;
  return needed;
}

void KeyedRows::require_room(const Ranks* owners) {
  if (!admits_) return;
  if (const std::optional<int64_t> limit = options().max_rows) {
    if (const int64_t keys = total_over(owners, expected_); keys > *limit) {
      throw Error(
          fmt::format("the step has {} different keys of table \"{}\", whose max_rows is {}, so nothing was updated",
                      keys, name_, *limit));
    }
  }
  require_slots(expected_);
}

int64_t KeyedRows::add_row(int64_t key, int64_t step) {
  int64_t slot = first_unused_;
  if (free_slots_.empty()) {
    ++first_unused_;
  } else {
    slot = free_slots_.back();
    free_slots_.pop_back();
  }
  rows_.insert(key, static_cast<uint32_t>(slot), step);
  return slot;
}

std::span<const int64_t> KeyedRows::admit(const Kernel& kernel, std::span<const int64_t> keys) {
  constexpr int64_t kKeysInTask = 1024;
  // Once its snapshot has gone, this is the only owner.
  if (kept_.use_count() == 1) kept_.reset();
  rows_.advance_to(step_);
  waiting_.advance_to(step_);
  slots_.resize(keys.size());
  kernel.parallel_for(std::ssize(keys), kKeysInTask, [&](int64_t begin, int64_t end) {
    rows_.find_each(keys.subspan(begin, end - begin), [&](size_t i, KeyIndex::Entry* entry) {
      slots_[begin + i] = entry != nullptr ? entry->value : kNoRow;
      if (entry == nullptr) return;
      if (kept_) kept_->keep_row(*entry);
      rows_.touch(*entry, step_);
    });
  });

  std::vector<int64_t> absent, places, admitted;
  for (int64_t i = 0; i < std::ssize(keys); ++i) {
    if (slots_[i] != kNoRow) continue;
    absent.push_back(keys[i]);
    places.push_back(i);
  }
  waiting_.find_each(absent, [&](size_t i, KeyIndex::Entry* waiting) {
    if (kept_ && waiting != nullptr) kept_->keep_waiting(*waiting);
    if (is_due(absent[i])) {
      waiting_.erase(absent[i]);
      slots_[admitted.emplace_back(places[i])] = add_row(absent[i], step_);
    } else if (waiting != nullptr) {
      ++waiting->value;
      waiting_.touch(*waiting, step_);
    } else {
      waiting_.insert(absent[i], 1, step_);
    }
  });
  std::vector<int64_t> fresh(admitted.size());
  std::ranges::transform(admitted, fresh.begin(), [this](int64_t i) { return slots_[i]; });
  changed_.add(fresh);
  kernel.parallel_for(std::ssize(admitted), ceil_div(kKeysInTask, table_.shape[1]), [&](int64_t begin, int64_t end) {
    for (const int64_t i : std::span(admitted).subspan(begin, end - begin)) {
      for (const Member& member : members_) initialise(member, slots_[i], keys[i], seed_);
    }
  });
  return slots_;
}

void KeyedRows::forget(const KeyIndex& index, const Age& age) {
  if (&index == &rows_) return remove(age.key);
  erase_waiting(age.key);
  forgotten_waiting_ = std::max(forgotten_waiting_, age);
}

void KeyedRows::evict(const Ranks* owners) {
  if (!admits_) {
    ++idle_steps_;
    return;
  }
  if (const std::optional<int64_t> steps = options().forget_after) {
    for (KeyIndex* const index : {&rows_, &waiting_}) {
      for (const Age& age : index->oldest(index->size(), step_ - *steps + 1, step_)) forget(*index, age);
    }
  }
  // The step's own rows are within the limit, and stay. But it may have brought more keys than may wait.
  if (options().max_rows) evict_past(rows_, *options().max_rows, step_, owners);
  if (options().admit_after > 1) evict_past(waiting_, options().max_waiting, step_ + 1, owners);
  // Those of a checkpoint that had other options.
  if (options().admit_after == 1 && waiting_.size() > 0) forget_waiting({step_});
}

void KeyedRows::evict_past(KeyIndex& index, int64_t limit, int64_t now, const Ranks* owners) {
  for (int64_t excess = total_over(owners, index.size()) - limit; excess > 0;) {
    // Each owner offers a little more than its share of the oldest keys.
    const int64_t offered = owners == nullptr ? excess : std::min(excess, 2 * excess / owners->size() + 16);
    const std::span<const Age> own = index.oldest(offered, now, now);
    std::vector<Age> all(own.begin(), own.end());
    if (owners != nullptr) {
      // An owner that offered all it could may have more keys just after its last.
      const Age last = std::ssize(own) == offered ? own.back() : Age{now};
      const Age sure = std::ranges::min(owners->from_each("oldest key", last));
      all = owners->joined<Age>("oldest keys", own);
      std::erase_if(all, [&](const Age& age) { return age > sure; });
      std::ranges::sort(all);
      all.resize(std::min(excess, std::ssize(all)));
    }
    if (all.empty()) return;
    for (const Age& age : own) {
      if (age <= all.back()) forget(index, age);
    }
    excess -= std::ssize(all);
  }
}

std::vector<KeyRecord> KeyedRows::rows() const {
  std::vector<KeyRecord> all;
  all.reserve(rows_.size());
  rows_.for_each([&](const KeyIndex::Entry& entry) { all.push_back({entry.key, rows_.last_step(entry)}); });
  std::ranges::sort(all, {}, &KeyRecord::key);
  return all;
}

std::vector<KeyRecord> KeyedRows::waiting() const {
  std::vector<KeyRecord> all;
  waiting_.for_each([&](const KeyIndex::Entry& entry) {
    all.push_back({entry.key, waiting_.last_step(entry), entry.value});
  });
  std::ranges::sort(all, {}, &KeyRecord::key);
  return all;
}

std::shared_ptr<KeptKeys> KeyedRows::keys_now(bool prefers_changes, int64_t step_count) const {
  KeyLists known{idle_steps_};
  if (prefers_changes && !changed_.has_all())
    known.losses = KeyLists::Losses{gone_, forgotten_waiting_, clock_at_restart_};
  SlotSet slots = known.losses ? changed_.slots_below(first_unused_) : SlotSet::below(first_unused_);
  slots.erase(kNoRow);
  for (const uint32_t slot : free_slots_) slots.erase(slot);
  return std::make_shared<KeptKeys>(rows_, waiting_, std::move(slots), step_count - idle_steps_, std::move(known));
}

void KeyedRows::finish_keeping() {
  while (kept_ && kept_->collect()) {
  }
  kept_.reset();
}

void KeyedRows::erase_waiting(int64_t key) {
  if (const KeyIndex::Entry* const entry = kept_ ? waiting_.find(key) : nullptr) kept_->keep_waiting(*entry);
  waiting_.erase(key);
}

void KeyedRows::put(const KeyRecord& record) {
  finish_keeping();
  rows_.advance_to(record.last_step);
  waiting_.advance_to(record.last_step);
  waiting_.erase(record.key);
  if (record.count > 0) {
    remove(record.key);
    waiting_.insert(record.key, static_cast<uint32_t>(record.count), record.last_step);
  } else if (const uint32_t slot = rows_.erase(record.key); slot != kNoRow) {
    rows_.insert(record.key, slot, record.last_step);
  } else {
    make_room(1);
    const int64_t fresh = add_row(record.key, record.last_step);
    changed_.add({&fresh, 1});
    for (const Member& state : std::span(members_).subspan(1)) initialise(state, fresh, record.key, 0);
  }
}

void KeyedRows::remove(int64_t key) {
  erase_waiting(key);
  if (const KeyIndex::Entry* const entry = kept_ ? rows_.find(key) : nullptr) kept_->keep_row(*entry);
  const uint32_t slot = rows_.erase(key);
  if (slot == kNoRow) return;
  free_slots_.push_back(slot);
  if (changed_.has_all()) return;
  gone_.push_back(key);
  // By now the list would be no shorter than one of the keys that are left.
  if (std::ssize(gone_) <= rows_.size() + kGoneKeysToSpare) return;
  changed_.count_all();
  gone_ = {};
}

void KeyedRows::forget_waiting(Age through) {
  for (const KeyRecord& record : waiting()) {
    if (const Age age{record.last_step, record.key}; age <= through) forget(waiting_, age);
  }
}

void KeyedRows::restart_changes(int64_t step_count) {
  gone_ = {};
  forgotten_waiting_ = {};
  clock_at_restart_ = step_count - idle_steps_;
}

int64_t KeyedRows::count_present(std::span<const int64_t> keys) const {
  int64_t count = 0;
  rows_.find_each(keys, [&](size_t /*i*/, const KeyIndex::Entry* entry) { count += entry != nullptr ? 1 : 0; });
  return count;
}

void KeyedRows::write(Message& message) const {
  for (const int64_t field : {first_unused_, idle_steps_, clock_at_restart_}) message.put(field);
  message.put(forgotten_waiting_);
  message.put_list<uint32_t>(free_slots_);
  message.put_list<int64_t>(gone_);
  rows_.write(message);
  waiting_.write(message);
}

void KeyedRows::read(Reader& message) {
  finish_keeping();
  changed_.keep_all();
  const auto slots = message.get<int64_t>();
  make_room(slots - first_unused_ + std::ssize(free_slots_));
  first_unused_ = slots;
  idle_steps_ = message.get<int64_t>();
  clock_at_restart_ = message.get<int64_t>();
  forgotten_waiting_ = message.get<Age>();
  const std::span<const uint32_t> free_slots = message.take_list<uint32_t>();
  free_slots_.assign(free_slots.begin(), free_slots.end());
  const std::span<const int64_t> gone = message.take_list<int64_t>();
  gone_.assign(gone.begin(), gone.end());
  rows_ = KeyIndex::read(message);
  waiting_ = KeyIndex::read(message);
}

void KeyedRows::clear() {
  finish_keeping();
  // Any slot may become a scratch slot, which is written without notice.
  changed_.add_all();
  rows_ = {};
  waiting_ = {};
  first_unused_ = 1;
  free_slots_.clear();
}

}  // namespace lacuna::detail

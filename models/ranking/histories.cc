#include "models/ranking/histories.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace lacuna::models {
namespace {

constexpr const char* kTimeColumnTensor = "histories/time_column";
constexpr const char* kOffsetsTensor = "histories/offsets";
constexpr const char* kItemsTensor = "histories/items";
constexpr const char* kTimesTensor = "histories/times";
constexpr const char* kRepeatsKey = "lacuna.histories.has_repeats";
constexpr const char* kDayFirstKey = "lacuna.histories.day_first";
constexpr const char* kMonthFirstKey = "lacuna.histories.month_first";
constexpr const char* kLatestFirstKey = "lacuna.histories.latest_first";

}  // namespace

Histories::Histories(io::Archive& archive) {
  if (!archive.has_tensor(io::reserved_tensor_name(kOffsetsTensor))) return;
  const std::vector<char> name = archive.read_all<char>(io::reserved_tensor_name(kTimeColumnTensor), "U8");
  time_column.assign(name.begin(), name.end());
  has_repeats = archive.has_field(kRepeatsKey);
  if (archive.has_field(kDayFirstKey)) date_order = io::DateOrder::DAY_FIRST;
  if (archive.has_field(kMonthFirstKey)) date_order = io::DateOrder::MONTH_FIRST;
  is_latest_first = archive.has_field(kLatestFirstKey);
  offsets_ = archive.read_all<int64_t>(io::reserved_tensor_name(kOffsetsTensor), "I64");
  items_ = archive.read_all<int32_t>(io::reserved_tensor_name(kItemsTensor), "I32");
  times_ = archive.read_all<double>(io::reserved_tensor_name(kTimesTensor), "F64");
}

void Histories::store(io::SafetensorsContents& contents) const {
  if (time_column.empty()) return;
  if (has_repeats) contents.metadata[kRepeatsKey] = "1";
  if (date_order == io::DateOrder::DAY_FIRST) contents.metadata[kDayFirstKey] = "1";
  if (date_order == io::DateOrder::MONTH_FIRST) contents.metadata[kMonthFirstKey] = "1";
  if (is_latest_first) contents.metadata[kLatestFirstKey] = "1";
  contents.tensors[io::reserved_tensor_name(kTimeColumnTensor)] = io::list_tensor("U8", time_column);
  contents.tensors[io::reserved_tensor_name(kOffsetsTensor)] = io::list_tensor("I64", offsets_);
  contents.tensors[io::reserved_tensor_name(kItemsTensor)] = io::list_tensor("I32", items_);
  contents.tensors[io::reserved_tensor_name(kTimesTensor)] = io::list_tensor("F64", times_);
}

bool Histories::fits(int64_t all_users, int64_t all_items) const {
  return !offsets_.empty() && users() <= all_users && offsets_.front() == 0 && offsets_.back() == std::ssize(items_) &&
         std::ranges::is_sorted(offsets_) && times_.size() == items_.size() &&
         std::ranges::none_of(times_, [](double time) { return std::isnan(time); }) &&
         std::ranges::all_of(items_, [&](int32_t item) { return item >= 0 && item < all_items; });
}

History Histories::operator[](int64_t user) const {
  if (user < 0 || user >= users()) return {};
  return {items_.begin() + offsets_[user], items_.begin() + offsets_[user + 1]};
}

std::vector<bool> Histories::merge(std::span<const Event> events) {
  struct Entry {
    double time;
    int32_t item;
    bool is_given;
  };
  Histories old;
  old.offsets_.swap(offsets_);
  old.items_.swap(items_);
  old.times_.swap(times_);
  std::vector<bool> is_given;
  std::vector<Entry> own;
  for (int32_t user = 0; user < old.users() || !events.empty(); ++user, own.clear()) {
    const std::span given(events.begin(), std::ranges::upper_bound(events, user, {}, &Event::user));
    events = events.subspan(given.size());
    std::map<std::pair<double, int32_t>, int64_t> copies;
    for (const Event& event : old[user].empty() ? given.first(0) : given) ++copies[{event.time, event.item}];
    for (int64_t i = 0; i < std::ssize(old[user]); ++i) {
      const Entry entry{old.times_[old.first_of(user) + i], old[user][i], false};
      if (given.empty() || copies[{entry.time, entry.item}]-- <= 0) own.push_back(entry);
    }
    for (const Event& event : given) own.push_back({event.time, event.item, true});
    std::ranges::inplace_merge(own, own.end() - std::ssize(given), {}, &Entry::time);
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      if (!own[i].is_given && std::ssize(own) - i > kMostKept) continue;
      items_.push_back(own[i].item);
      times_.push_back(own[i].time);
      is_given.push_back(own[i].is_given);
    }
    offsets_.push_back(std::ssize(items_));
  }
  return is_given;
}

void Histories::forget(const std::vector<bool>& is_forgotten) {
  int64_t kept = 0;
  for (int64_t user = 0, i = 0; user < users(); offsets_[++user] = kept) {
    for (; i < offsets_[user + 1]; ++i) {
      items_[kept] = items_[i];
      times_[kept] = times_[i];
      kept += is_forgotten[user] ? 0 : 1;
    }
  }
  items_.resize(kept);
  times_.resize(kept);
}

}  // namespace lacuna::models

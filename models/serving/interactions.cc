#include "models/serving/interactions.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace lacuna::models {

Log::Log(io::Dataset data, const Catalog& catalog) : data_(std::move(data)) {
  for (const Side side : kSides) {
    Column& column = columns_[side];
    column.position = id_column(data_.schema(), catalog.column(side));
    column.first_row = detail::DatasetAccess::first_rows(data_.schema())[column.position];
    const io::Vocabulary& ids = rows_.schema->columns[column.position].values;
    int64_t next_unknown = catalog.size(side);
    for (int32_t own = 0; own < ids.size(); ++own) {
      const int32_t member = catalog.ids(side).find(ids[own]);
      column.members.push_back(member != io::kUnseen ? member : next_unknown++);
    }
  }
}

Log::Log(const std::vector<std::string>& paths, const Catalog& catalog, bool with_weight, int threads)
    : Log(io::Dataset(paths, catalog.log_schema(kSides, with_weight), {.extend = true, .threads = threads}), catalog) {}

int64_t Log::find(Side side, std::string_view id) const {
  const int32_t own = rows_.schema->columns[columns_[side].position].values.find(id);
  return own == io::kUnseen ? io::kUnseen : columns_[side].members[own];
}

uint64_t Log::fingerprint() const {
  uint64_t hash = 0;
  for (int64_t row = 0; row < size(); ++row) {
    const std::array<int64_t, 3> cells{member(USERS, row), member(ITEMS, row), std::bit_cast<int32_t>(weight(row))};
    hash = XXH3_64bits_withSeed(cells.data(), sizeof cells, hash);
  }
  return hash;
}

ItemsByUser::ItemsByUser(const Log& log, const RowFilter& keep) {
  const auto for_each_row = [&](const auto& visit) {
    for (int64_t row = 0; row < log.size(); ++row) {
      if (log.has_both(row) && (!keep || keep(row))) visit(log.member(USERS, row), log.member(ITEMS, row));
    }
  };
  for_each_row([&](int64_t user, int64_t /*item*/) {
    if (user + 1 >= std::ssize(offsets_)) offsets_.resize(user + 2);
    ++offsets_[user + 1];
  });
  std::inclusive_scan(offsets_.begin(), offsets_.end(), offsets_.begin());
  ends_.assign(offsets_.begin(), offsets_.end() - 1);
  items_.resize(offsets_.back());
  for_each_row([&](int64_t user, int64_t item) { items_[ends_[user]++] = item; });
  for (size_t user = 0; user < ends_.size(); ++user) {
    const std::span own(items_.begin() + offsets_[user], items_.begin() + ends_[user]);
    std::ranges::sort(own);
    ends_[user] -= std::ssize(std::ranges::unique(own));
  }
}

std::span<const int64_t> ItemsByUser::operator[](int64_t user) const {
  if (user < 0 || user >= std::ssize(ends_)) return {};
  return {items_.begin() + offsets_[user], items_.begin() + ends_[user]};
}

}  // namespace lacuna::models

#include "models/ranking/interactions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "io/rows/stored_rows.h"

namespace lacuna::models {

Log::Log(const io::Dataset& data, const Catalog& catalog) : notes(data.notes()) {
  const detail::StoredRows& stored = detail::DatasetAccess::rows(data);
  std::array<size_t, 2> columns{};
  std::array<std::vector<int32_t>, 2> members;
  for (const Side side : kSides) {
    columns[side] = id_column(data.schema(), catalog.column(side));
    const io::Vocabulary& ids = stored.schema->columns[columns[side]].values;
    int32_t next_unknown = catalog.ids(side).size();
    for (int32_t own = 0; own < ids.size(); ++own) {
      const int32_t member = catalog.ids(side).find(ids[own]);
      members[side].push_back(member != io::kUnseen ? member : next_unknown++);
    }
  }
  const std::span<const int64_t> first_rows = detail::DatasetAccess::first_rows(data.schema());
  rows.reserve(stored.count);
  for (int64_t row = 0; row < stored.count; ++row) {
    const std::span<const int32_t> cells = stored.ids.values.subspan(2 * row, 2);
    if (std::ranges::count(cells, io::kUnseen) > 0) continue;
    const auto member = [&](Side side) { return members[side][cells[columns[side]] - first_rows[columns[side]]]; };
    rows.push_back({member(USERS), member(ITEMS), stored.weights.values.empty() ? 1 : stored.weights.values[row]});
  }
  fill_in_weights();
  user_ids_ = {stored.schema->columns[columns[USERS]].values.arrays(), stored.schema};
  users_ = std::move(members[USERS]);
}

Log::Log(const std::vector<std::string>& paths, const Catalog& catalog, bool with_weight, int threads)
    : Log(io::Dataset(paths, catalog.log_schema(kSides, with_weight), {.extend = true, .threads = threads}), catalog) {}

void Log::fill_in_weights() {
  const auto is_missing = [](const Interaction& row) { return std::isnan(row.weight); };
  const int64_t missing = std::ranges::count_if(rows, is_missing);
  if (missing == 0) return;
  std::vector<float> given;
  for (const Interaction& row : rows) {
    if (!is_missing(row)) given.push_back(row.weight);
  }
  if (given.empty()) given = {1};
  const auto median = given.begin() + std::ssize(given) / 2;
  std::ranges::nth_element(given, median);
  for (Interaction& row : rows) row.weight = is_missing(row) ? *median : row.weight;
  notes.push_back(fmt::format("gave the median weight, {}, to {} with none", *median, io::counted(missing, "row")));
}

int64_t Log::find_user(std::string_view id) const {
  const int32_t own = user_ids_.find(id);
  return own == io::kUnseen ? io::kUnseen : users_[own];
}

ItemsByUser::ItemsByUser(std::span<const Interaction> rows, const Filter& keep) {
  for (const Interaction& row : rows) {
    if (keep && !keep(row)) continue;
    offsets_.resize(std::max(offsets_.size(), static_cast<size_t>(row.user) + 2));
    ++offsets_[row.user + 1];
  }
  std::inclusive_scan(offsets_.begin(), offsets_.end(), offsets_.begin());
  ends_.assign(offsets_.begin(), offsets_.end() - 1);
  items_.resize(offsets_.back());
  for (const Interaction& row : rows) {
    if (!keep || keep(row)) items_[ends_[row.user]++] = row.item;
  }
  for (size_t user = 0; user < ends_.size(); ++user) {
    const std::span own(items_.begin() + offsets_[user], items_.begin() + ends_[user]);
    std::ranges::sort(own);
    ends_[user] -= own.end() - std::unique(own.begin(), own.end());
  }
}

std::span<const int64_t> ItemsByUser::operator[](int64_t user) const {
  if (user < 0 || user >= std::ssize(ends_)) return {};
  return {items_.begin() + offsets_[user], items_.begin() + ends_[user]};
}

}  // namespace lacuna::models

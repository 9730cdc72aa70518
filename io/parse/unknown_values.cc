#include "io/parse/unknown_values.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "io/text/text.h"

namespace lacuna::io {

double UnknownValues::share() const {
  return values > 0 ? static_cast<double>(unknown) / static_cast<double>(values) : 0;
}

bool UnknownValues::is_nearly_all() const {
  constexpr int64_t kFewestValues = 10;
  return values >= kFewestValues && 10 * unknown >= 9 * values;
}

std::string UnknownValues::describe() const {
  return fmt::format("column {}: {} of {} values are unknown to the model{}{}", quote(column), unknown, values,
                     example.empty() ? "" : ", such as " + quote(example),
                     known_example.empty() ? "" : "; training had values such as " + quote(known_example));
}

void UnknownTally::reset(size_t columns) {
  counts_.resize(columns);
  for (Count& count : counts_) {
    count.values = count.unknown = count.unreadable = 0;
    count.example.clear();
  }
}

void UnknownTally::add(const UnknownTally& more) {
  counts_.resize(std::max(counts_.size(), more.counts_.size()));
  for (size_t i = 0; i < more.counts_.size(); ++i) {
    const Count& other = more.counts_[i];
    counts_[i].values += other.values;
    counts_[i].unknown += other.unknown;
    counts_[i].unreadable += other.unreadable;
    if (counts_[i].example.empty() && !other.example.empty()) counts_[i].example = other.example;
  }
}

void UnknownTally::add_up(const detail::Ranks& ranks) {
  std::vector<int64_t> all;
  for (const Count& count : counts_) all.insert(all.end(), {count.values, count.unknown, count.unreadable});
  ranks.add_up<int64_t>("count unseen values", all);
  for (auto next = all.begin(); Count & count : counts_) {
    for (int64_t* const total : {&count.values, &count.unknown, &count.unreadable}) *total = *next++;
  }
}

std::vector<UnknownValues> UnknownTally::by_column(const detail::SchemaData& schema) const {
  std::vector<UnknownValues> all;
  std::unordered_map<std::string_view, std::pair<size_t, const ColumnFeature*>> firsts;
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    const ColumnFeature& column = schema.columns[i];
    const Count count = i < counts_.size() ? counts_[i] : Count();
    const auto [first, is_first] = firsts.try_emplace(column.name, all.size(), &column);
    if (is_first) {
      all.push_back({column.name, count.values, count.unknown, count.example, schema.example_of(i)});
    } else if (const auto [place, own] = first->second; own->min_count > 1 && !column.is_cyclic()) {
      // A rare amount still has its bucket.
      all[place].unknown = std::min(all[place].unknown, count.unreadable);
      all[place].example = count.example;
    }
  }
  for (const VectorColumn& column : schema.vectors) all.push_back({column.name});
  return all;
}

void UnknownTally::note(const std::string& name, const detail::SchemaData& schema, bool has_grown,
                        std::vector<std::string>& notes) const {
  struct Group {
    int64_t total = 0;
    std::vector<std::string> parts{};
  };
  // By whether the columns hold ids, and by the reason.
  std::map<std::pair<bool, std::string>, Group> groups;
  for (size_t i = 0; i < counts_.size(); ++i) {
    const ColumnFeature& column = schema.columns[i];
    // A rare amount still has its bucket.
    if (counts_[i].unknown == 0 || (column.is_ordered() && column.min_count > 1)) continue;
    const int64_t min_count = schema.min_count_of(column);
    std::string why =
        has_grown && min_count > 1 ? fmt::format("seen fewer than {} times", min_count) : "not seen in training";
    if (column.is_id()) why = has_grown && min_count == 1 ? "as empty" : fmt::format("as empty or {}", why);
    Group& group = groups[{column.is_id(), why}];
    group.total += counts_[i].unknown;
    group.parts.push_back(fmt::format("{} in {}{}", counts_[i].unknown, column.is_companion() ? "the buckets of " : "",
                                      quote(column.name)));
  }
  for (const auto& [key, group] : groups) {
    notes.push_back(fmt::format("{}: left out {} {}: {}", name, counted(group.total, key.first ? "id" : "value"),
                                key.second, fmt::join(group.parts, ", ")));
  }
  for (const UnknownValues& column : has_grown ? std::vector<UnknownValues>() : by_column(schema)) {
    if (column.is_nearly_all()) notes.push_back(fmt::format("{}: {}", name, column.describe()));
  }
}

}  // namespace lacuna::io

// From a whole Dataset's codes to rows of the table, for a schema that grows.
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "graph/system/threads.h"
#include "io/rows/fitting.h"
#include "io/rows/stored_rows.h"

namespace lacuna::io {
namespace {

/// The new code for each old code. An empty Renumbering changes nothing.
using Renumbering = std::vector<int32_t>;

Renumbering chained(Renumbering first, const Renumbering& second) {
  if (first.empty()) return second;
  for (int32_t& code : first) code = second.empty() ? code : second[code];
  return first;
}

/// Empties `met`, and gives each of its values its number in `kept`, or kUnseen.
Renumbering keep_common(CountedValues& met, int64_t min_count, Vocabulary& kept) {
  Renumbering numbers;
  if (kept.size() == 0 && min_count == 1) {
    kept = std::move(met.texts);
  } else {
    for (int32_t code = 0; code < met.texts.size(); ++code)
      numbers.push_back(min_count == 1 || met.counts[code] >= min_count ? kept.add(met.texts[code])
                                                                        : kept.find(met.texts[code]));
  }
  met = {};
  return numbers;
}

class Encoder {
 public:
  Encoder(detail::StoredRows& rows, Codes& codes, detail::SchemaData& growing, const std::string& name,
          const detail::Ranks* ranks)
      : rows_(rows),
        held_(rows.held.count),
        ranks_(ranks),
        codes_(codes),
        schema_(growing),
        name_(name),
        singles_(schema_.single_columns()),
        numbers_(schema_.columns.size() + schema_.crosses.size()),
        counts_(schema_.columns.size()) {
    for (size_t i = 0; i < schema_.columns.size(); ++i)
      known_.push_back(schema_.columns[schema_.owner_of(static_cast<int64_t>(i))].values.size());
  }

  void keep_values() {
    if (is_hashed()) return;
    const int64_t columns = std::ssize(schema_.columns);
    codes_.merged.resize(columns);
    for (int64_t column = 0; column < columns; ++column) {
      numbers_[column] = std::move(codes_.merged[column]);
      if (const int64_t owner = schema_.owner_of(column); owner != column)
        numbers_[column] =
            chained(std::move(numbers_[column]), move_values(codes_.values[column], codes_.values[owner]));
    }
    // An owner comes before the other columns of its group.
    std::vector<Renumbering> kept(columns);
    for (int64_t column = 0; column < columns; ++column) {
      ColumnFeature& feature = schema_.columns[column];
      kept[column] = keep_common(codes_.values[column], schema_.min_count_of(feature), feature.values);
      numbers_[column] = chained(std::move(numbers_[column]), kept[schema_.owner_of(column)]);
    }
  }

  /// An index that the schema had keeps its scale, since its weight was learnt with that. But one that has no scale
  /// gets one if its values have grown large. A hashed schema cannot tell which indices it had.
  void fit_scales(bool is_new) {
    constexpr int32_t kLeastLateExponent = 3;
    if (!schema_.is_scaled()) return;
    int64_t large =
        std::ranges::count_if(rows_.entries.values, [](const auto& entry) { return std::abs(entry.weight) >= 2; });
    if (ranks_ != nullptr) ranks_->add_up<int64_t>("count large values", {&large, 1});
    if (large == 0) return;
    ValueScales& scales = schema_.columns[0].scales;
    ScaleFitter fitter;
    for (const auto [code, value] : rows_.entries.values) {
      if (const int32_t number = number_of(0, code); number != kUnseen && scales.factor(number) == 1)
        fitter.add(number, value);
    }
    std::vector<IndexExponent> found = fitter.finish(ranks_);
    std::erase_if(found, [&](const IndexExponent& index) {
      const bool may_be_known = !is_new && (is_hashed() || index.number < known_[0]);
      return may_be_known && (index.exponent < kLeastLateExponent || !schema_.is_canonical());
    });
    scales.append(found);
  }

  UnknownTally place_all() {
    if (!schema_.crosses.empty()) {
      for_each_stretch([&](int64_t begin, int64_t end) {
        number_columns(begin, end, [](int64_t /*column*/) { return std::identity(); });
      });
      number_crosses();
    }
    for (int64_t column = 0; column < singles_; ++column) counts_[column].values = held_;
    first_rows_ = schema_.first_rows();
    check_table_rows(first_rows_.back());
    for_each_stretch([&](int64_t begin, int64_t end) { place(begin, end); });
    return tally(&Counts::unseen);
  }

  /// Notes each column in which the schema had hardly any of the values, as when their spelling has changed.
  void note_new_values() {
    UnknownTally added = tally(&Counts::added);
    if (ranks_ != nullptr) added.add_up(*ranks_);
    for (size_t i = 0; i < schema_.columns.size(); ++i) {
      const ColumnFeature& column = schema_.columns[i];
      if (known_[i] == 0 || column.min_count > 1 || (known_[i] == 1 && column.is_ordered()) || column.holds_dates() ||
          !UnknownValues{"", added[i].values, added[i].unknown}.is_nearly_all())
        continue;
      rows_.notes.push_back(
          fmt::format("{}: column {}: {} of {} are new, such as {}; training had values such as {}", name_,
                      quote(column.name), added[i].unknown, counted(added[i].values, "value"),
                      quote(schema_.columns[schema_.owner_of(static_cast<int64_t>(i))].values[known_[i]]),
                      quote(schema_.example_of(static_cast<int64_t>(i)))));
    }
  }

 private:
  struct Counts {
    std::atomic<int64_t> values;
    std::atomic<int64_t> unseen;
    std::atomic<int64_t> added;
  };

  UnknownTally tally(std::atomic<int64_t> Counts::*counted) const {
    UnknownTally all;
    all.reset(counts_.size());
    for (size_t i = 0; i < counts_.size(); ++i) all[i] = {.values = counts_[i].values, .unknown = counts_[i].*counted};
    return all;
  }

  bool is_hashed() const { return schema_.hash_rows > 0; }
  int32_t& cell(int64_t row, int64_t slot) const { return rows_.ids.values[row * rows_.width + slot]; }

  template <class Body>
  void for_each_stretch(const Body& body) const {
    // Enough rows that a wide file's columns are not all fetched again for each.
    const int64_t length = 16 + (1 << 12) / (rows_.width + 1);
    detail::parallel_for((held_ + length - 1) / length,
                         [&](int64_t i) { body(i * length, std::min(held_, (i + 1) * length)); });
  }

  void check_table_rows(int64_t table_rows) const {
    if (table_rows <= kMaxTableRows) return;
    throw Error(
        fmt::format("{}: there are more than the limit of {} distinct values; use {{.min_count}} or {{.hash_rows}}",
                    name_, kMaxTableRows));
  }

  int32_t number_of(int64_t feature, int32_t code) const {
    return numbers_[feature].empty() || code == kUnseen ? code : numbers_[feature][code];
  }

  int32_t row_of(int64_t feature, int32_t number) const { return schema_.row_of(first_rows_, feature, number); }

  /// Sets each single-valued cell to `finisher(column)(its own number)`.
  template <class Finisher>
  [[gnu::flatten]] void number_columns(int64_t begin, int64_t end, const Finisher& finisher) {
    for (int64_t column = 0; column < singles_; ++column) {
      const ColumnFeature& feature = schema_.columns[column];
      const auto finish = finisher(column);
      const int32_t known = known_[column];
      int64_t unseen = 0, added = 0;
      const auto convert = [&](const auto& number_for) {
        int32_t* const cells = rows_.ids.values.data() + column;
        for (int64_t row = begin, width = rows_.width; row < end; ++row) {
          int32_t& own = cells[row * width];
          const int32_t number = number_for(own);
          unseen += number == kUnseen ? 1 : 0;
          added += number >= known ? 1 : 0;
          own = finish(number);
        }
      };
      if (feature.encoding == Encoding::BUCKETS) {
        convert([&](int32_t code) { return feature.buckets.of(std::bit_cast<float>(code)); });
      } else if (const std::span<const int32_t> numbers = numbers_[column]; numbers.empty()) {
        convert(std::identity());
      } else {
        convert([numbers](int32_t code) { return code == kUnseen ? code : numbers[code]; });
      }
      if (unseen > 0) counts_[column].unseen += unseen;
      if (known > 0) counts_[column].added += added;
    }
  }

  int32_t code_of_pair(const ValuePair& pair, CountedValues& met) const {
    if (!pair.is_seen()) return kUnseen;
    const Vocabulary::Query query = Vocabulary::query(pair.key());
    return is_hashed() ? hashed_number(query.hash) : met.add(query, schema_.min_count > 1);
  }

  void number_crosses() {
    std::vector<CountedValues> met(schema_.crosses.size());
    // Some megabytes of rows at a time, so that the file is read once.
    const int64_t length = 1 + (1 << 21) / rows_.width;
    for (int64_t begin = 0; begin < held_; begin += length) {
      detail::parallel_for(std::ssize(met), [&](size_t cross) {
        const std::array<int32_t, 2> columns = schema_.crosses[cross].columns;
        for (int64_t row = begin; row < std::min(held_, begin + length); ++row)
          cell(row, singles_ + cross) = code_of_pair({cell(row, columns[0]), cell(row, columns[1])}, met[cross]);
      });
      check_table_rows(std::transform_reduce(met.begin(), met.end(), int64_t{0}, std::plus(),
                                             [](const CountedValues& pairs) { return pairs.texts.size(); }));
    }
    if (is_hashed()) return;
    auto merged = ranks_ != nullptr ? merge_values(*ranks_, met) : std::vector<std::vector<int32_t>>(met.size());
    for (size_t cross = 0; cross < met.size(); ++cross)
      numbers_[schema_.columns.size() + cross] =
          chained(std::move(merged[cross]), keep_common(met[cross], schema_.min_count, schema_.crosses[cross].pairs));
  }

  void place(int64_t begin, int64_t end) {
    if (schema_.crosses.empty())
      number_columns(begin, end, [this](int64_t column) { return schema_.rows_of(first_rows_, column); });
    for (int64_t slot = 0; !schema_.crosses.empty() && slot < rows_.width; ++slot) {
      const int64_t feature = slot < singles_ ? slot : slot - singles_ + std::ssize(schema_.columns);
      for (int64_t row = begin; row < end; ++row)
        cell(row, slot) = row_of(feature, slot < singles_ ? cell(row, slot) : number_of(feature, cell(row, slot)));
    }
    const std::span<const int64_t> ends = rows_.entry_ends.values;
    const std::span<const int32_t> origins = rows_.entry_origins.values;
    if (ends.empty()) return;
    std::vector<std::array<int64_t, 3>> counts(schema_.columns.size() - singles_);
    for (int64_t i = begin == 0 ? 0 : ends[begin - 1]; i < ends[end - 1]; ++i) {
      const int64_t column = origins.empty() ? singles_ : schema_.column_of_origin(singles_, origins[i]);
      if (rows_.entries.values[i].is_gap() || schema_.columns[column].lists_numbers()) continue;
      auto& [id, weight] = rows_.entries.values[i];
      const int32_t number = number_of(column, id);
      weight *= schema_.columns[column].scales.factor(number);
      id = row_of(column, number);
      auto& [values, unseen, added] = counts[column - singles_];
      ++values;
      unseen += number == kUnseen ? 1 : 0;
      added += number >= known_[column] ? 1 : 0;
    }
    for (size_t i = 0; i < counts.size(); ++i) {
      counts_[singles_ + i].values += counts[i][0];
      counts_[singles_ + i].unseen += counts[i][1];
      counts_[singles_ + i].added += counts[i][2];
    }
  }

  detail::StoredRows& rows_;
  int64_t held_;
  const detail::Ranks* ranks_;
  Codes& codes_;
  detail::SchemaData& schema_;
  const std::string& name_;
  int64_t singles_;
  /// By feature: the number in the schema, or kUnseen, for each code in the rows.
  std::vector<Renumbering> numbers_;
  std::vector<int64_t> first_rows_;
  /// By column: how many values its vocabulary had before these rows, and what the rows hold.
  std::vector<int32_t> known_;
  std::vector<Counts> counts_;
};

}  // namespace

UnknownTally encode_rows(detail::StoredRows& rows, Codes& codes, detail::SchemaData& growing, bool is_new,
                         const std::string& name, const detail::Ranks* ranks) {
  is_new ? fit_columns(rows, codes, growing, ranks) : refine_buckets(rows, growing, ranks);
  Encoder encoder(rows, codes, growing, name, ranks);
  encoder.keep_values();
  encoder.fit_scales(is_new);
  UnknownTally unknown = encoder.place_all();
  if (!is_new && has_label(growing.task)) encoder.note_new_values();
  return unknown;
}

}  // namespace lacuna::io

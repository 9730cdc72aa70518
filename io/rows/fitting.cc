#include "io/rows/fitting.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "graph/system/threads.h"
#include "io/schema/number_sample.h"

namespace lacuna::io {
namespace {

/// Up to 65,536 rows, spread evenly over those of all the ranks.
struct RowSample {
  explicit RowSample(const detail::StoredRows& stored) : all(spread_rows(stored.count, 1 << 16)) {
    for (const int64_t row : all) {
      if (row >= stored.held.first && row < stored.held.first + stored.held.count)
        held.push_back(row - stored.held.first);
    }
  }

  std::vector<int64_t> all;
  /// The positions, among the rows that this rank holds, of those that it has.
  std::vector<int64_t> held;
};

/// What the labels show of an ordered column.
struct Evidence {
  void add(const NumberSample& sample, std::span<const double> edges) {
    constexpr double kLeastShareOfBuckets = 0.2;
    const auto [varies, share_of_buckets] = sample.variation(edges);
    // Ids that were given out over the years follow an order, but their own rows learn it along with much else.
    const bool are_ids = varies && sample.repeats_often() && share_of_buckets < kLeastShareOfBuckets;
    values_matter = values_matter || varies;
    // Fractions, which the first rows did not have, show that the numbers are no ids.
    order_matters = order_matters || sample.has_fractions() || (!are_ids && sample.follows_order(varies));
    repeats_often = repeats_often || sample.repeats_often();
  }

  bool never_varies = false;
  bool order_matters = false;
  bool values_matter = false;
  /// If this is false, the sample could not have shown that the values matter.
  bool repeats_often = false;
};

/// What the numbers are tested against: a label, or whether a label is one class.
struct Target {
  /// NaN if the label is missing.
  float of(int64_t row) const {
    return one_class && !std::isnan(labels[row]) ? static_cast<float>(labels[row] == *one_class) : labels[row];
  }

  std::span<const float> labels;
  std::optional<float> one_class{};
};

/// The positions of classes are no amounts, so each of the commonest classes is set against the rest.
std::vector<Target> targets_of(const detail::StoredRows& rows, const detail::SchemaData& schema) {
  constexpr size_t kMostClasses = 8;
  const std::vector<LabelColumn> columns = schema.labels();
  std::vector<Target> targets;
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::span<const float> labels = rows.label(i).values;
    if (columns[i].task != Task::MULTICLASS) {
      targets.push_back({labels});
      continue;
    }
    std::vector<int64_t> counts(columns[i].classes.all.size());
    for (const float label : labels) {
      if (!std::isnan(label)) ++counts[static_cast<size_t>(label)];
    }
    for (size_t left = std::min(kMostClasses, counts.size()); left > 0; --left) {
      const auto commonest = std::ranges::max_element(counts);
      targets.push_back({labels, static_cast<float>(commonest - counts.begin())});
      *commonest = -1;
    }
  }
  return targets;
}

/// Calls `use` with the position of each column that has buckets, and its amounts in the sampled rows. Several calls
/// may run at once.
template <class Use>
void for_each_sampled_column(const detail::StoredRows& rows, const RowSample& sampled, const detail::SchemaData& schema,
                             const detail::Ranks* ranks, const Use& use) {
  // The samples of so many columns are in memory at once.
  constexpr size_t kColumnsAtOnce = 64;
  std::vector<int64_t> numeric;
  for (int64_t column = 0; column < schema.single_columns(); ++column) {
    if (schema.columns[column].encoding == Encoding::BUCKETS && !schema.columns[column].is_cyclic())
      numeric.push_back(column);
  }
  for (size_t first = 0; first < numeric.size(); first += kColumnsAtOnce) {
    const std::span columns = std::span(numeric).subspan(first, std::min(kColumnsAtOnce, numeric.size() - first));
    std::vector<float> cells;
    for (const int64_t row : sampled.held) {
      for (const int64_t column : columns)
        cells.push_back(std::bit_cast<float>(rows.ids.values[row * rows.width + column]));
    }
    if (ranks != nullptr) cells = ranks->joined<float>("sample numbers", cells);
    detail::parallel_for(std::ssize(columns), [&](size_t i) {
      std::vector<float> amounts(sampled.all.size());
      for (size_t row = 0; row < amounts.size(); ++row) amounts[row] = cells[row * columns.size() + i];
      use(columns[i], std::move(amounts));
    });
  }
}

/// The amounts that are not missing, and whose rows have the target, if there is one.
NumberSample sample_of(std::span<const float> amounts, const RowSample& sampled, const Target* target) {
  std::vector<LabelledNumber> numbers;
  for (size_t row = 0; row < amounts.size(); ++row) {
    const float label = target == nullptr ? 0 : target->of(sampled.all[row]);
    if (!std::isnan(amounts[row]) && !std::isnan(label)) numbers.push_back({amounts[row], label});
  }
  return NumberSample(std::move(numbers));
}

/// `sample` must have all the sampled amounts that are not missing.
Buckets buckets_of(const NumberSample& sample, const RowSample& sampled, int64_t rows) {
  // A row that was not sampled may be missing too.
  return {.edges = sample.edges(sample.size() * rows / std::ssize(sampled.all)),
          .has_missing_row = sample.size() < rows};
}

/// Returns the evidence of each companion, at its position.
std::vector<Evidence> fit_buckets(const detail::StoredRows& rows, detail::SchemaData& schema,
                                  const detail::Ranks* ranks) {
  const RowSample sampled(rows);
  const std::vector<Target> targets = targets_of(rows, schema);
  // Without labels, nothing shows that a column can do without its buckets.
  std::vector<Evidence> evidence(schema.columns.size(), {.order_matters = targets.empty()});
  for_each_sampled_column(rows, sampled, schema, ranks, [&](int64_t position, const std::vector<float>& amounts) {
    ColumnFeature& column = schema.columns[position];
    for (size_t target = 0; target == 0 || (column.is_companion() && target < targets.size()); ++target) {
      const NumberSample sample = sample_of(amounts, sampled, targets.empty() ? nullptr : &targets[target]);
      // The first label is never missing.
      if (target == 0) column.buckets = buckets_of(sample, sampled, rows.count);
      if (target == 0 && schema.is_keyed) column.buckets.range = sample.range(column.buckets.edges);
      if (target == 0) evidence[position].never_varies = !sample.varies();
      if (column.is_companion() && !targets.empty()) evidence[position].add(sample, column.buckets.edges);
    }
  });
  return evidence;
}

/// True if several texts, such as "refused" and "unknown", would share the companion's bucket for missing amounts.
bool has_several_words(const Vocabulary& texts, const ColumnFeature& companion) {
  int64_t words = 0;
  for (int32_t code = 0; code < texts.size(); ++code)
    words += std::isnan(companion.amount_in(texts[code], companion.rules())) ? 1 : 0;
  return words > 1;
}

/// Most pairs of words come once, so a large corpus would otherwise need a row for nearly each of its words' places.
int64_t min_count_of_words(std::vector<uint32_t> counts) {
  constexpr size_t kMostRows = 1 << 20;
  if (counts.size() <= kMostRows) return 1;
  std::ranges::nth_element(counts, counts.begin() + kMostRows, std::greater());
  return int64_t{counts[kMostRows]} + 1;
}

/// Removes single-valued columns that no cross uses.
void remove_columns(const std::vector<bool>& is_removed, detail::StoredRows& rows, Codes& codes,
                    detail::SchemaData& schema) {
  const auto removed = static_cast<int32_t>(std::ranges::count(is_removed, true));
  if (removed == 0) return;
  std::vector<int32_t> kept_slots, new_positions;
  for (int32_t slot = 0; slot < rows.width; ++slot) {
    new_positions.push_back(static_cast<int32_t>(kept_slots.size()));
    if (slot >= std::ssize(is_removed) || !is_removed[slot]) kept_slots.push_back(slot);
  }
  const auto move_rows = [&](int64_t first, int64_t end) {
    auto out = rows.ids.values.begin() + first * std::ssize(kept_slots);
    for (int64_t row = first; row < end; ++row) {
      for (const int32_t slot : kept_slots) *out++ = rows.ids.values[row * rows.width + slot];
    }
  };
  // The rows that move together all end up before the place where the first of them was.
  for (int64_t begin = 0, end = 0; begin < rows.held.count; begin = end) {
    end = std::clamp(begin * rows.width / std::ssize(kept_slots), begin + 1, rows.held.count);
    constexpr int64_t kRows = 1024;
    detail::parallel_for((end - begin + kRows - 1) / kRows,
                         [&](int64_t i) { move_rows(begin + i * kRows, std::min(end, begin + (i + 1) * kRows)); });
  }
  rows.width -= removed;
  rows.ids.values = rows.ids.values.first(rows.held.count * rows.width);
  for (ColumnFeature& column : schema.columns) {
    if (column.owner && schema.columns[*column.owner].is_bag()) *column.owner -= removed;
  }
  for (CrossFeature& cross : schema.crosses)
    cross.columns = {new_positions[cross.columns[0]], new_positions[cross.columns[1]]};
  const auto remove_from = [&](auto& by_column) {
    size_t kept = 0;
    for (size_t column = 0; column < by_column.size(); ++column) {
      if (column >= is_removed.size() || !is_removed[column]) std::swap(by_column[kept++], by_column[column]);
    }
    by_column.resize(kept);
  };
  remove_from(schema.columns);
  remove_from(codes.values);
  remove_from(codes.merged);
}

}  // namespace

void fit_columns(detail::StoredRows& rows, Codes& codes, detail::SchemaData& schema, const detail::Ranks* ranks) {
  constexpr int64_t kFewestRows = 500, kFewestRepeats = 5, kCommonOneIn = 50;
  // Above any count that CountedValues keeps.
  constexpr int64_t kNeverCommon = int64_t{1} << 32;
  const std::vector<Evidence> evidence = fit_buckets(rows, schema, ranks);
  const auto singles = static_cast<int32_t>(schema.single_columns());
  std::unordered_map<std::string_view, int32_t> positions;
  std::vector<int32_t> crossed_as(singles);
  std::iota(crossed_as.begin(), crossed_as.end(), 0);
  std::vector<bool> is_removed(singles);
  for (int32_t column = 0; column < singles; ++column) {
    const int32_t own = positions.try_emplace(schema.columns[column].name, column).first->second;
    if (!schema.columns[column].is_companion() || schema.columns[column].is_cyclic()) continue;
    const Evidence& found = evidence[column];
    const bool seldom_repeats = 2 * int64_t{codes.values[own].texts.size()} > rows.count;
    // A row for each day would take what the weekday and the trend must learn, and later days would not have it.
    const bool has_days = schema.columns[own].part == TimePart::DAY;
    // Items may differ only in who likes them, which no test of one column can show.
    const bool is_smooth = has_days || (found.order_matters && found.repeats_often && !found.values_matter &&
                                        !are_serial_numbers(codes.values[own].texts));
    // A column that has not varied yet may hold amounts in later rows.
    is_removed[column] = !found.order_matters && !has_days && !(found.never_varies && rows.count >= kFewestRows);
    // Pairs with a rare amount would be too rare to learn from.
    const bool has_rare_values = kCommonOneIn * int64_t{codes.values[own].texts.size()} > rows.count;
    if (is_smooth || (found.order_matters && has_rare_values)) crossed_as[own] = column;
    if (rows.count < kFewestRows || !(seldom_repeats || is_smooth)) continue;
    // A row for each price or time would only learn the training rows by heart.
    // A row for a smooth amount would only repeat its bucket, and factors would overfit the two.
    schema.columns[own].min_count = !is_smooth ? kFewestRepeats
                                    : has_several_words(codes.values[own].texts, schema.columns[column])
                                        ? rows.count / kCommonOneIn
                                        : kNeverCommon;
  }
  for (size_t column = singles; column < schema.columns.size(); ++column) {
    if (schema.columns[column].holds_words())
      schema.columns[column].min_count = min_count_of_words(codes.values[column].counts);
  }
  for (CrossFeature& cross : schema.crosses)
    cross.columns = {crossed_as[cross.columns[0]], crossed_as[cross.columns[1]]};
  remove_columns(is_removed, rows, codes, schema);
}

void refine_buckets(const detail::StoredRows& rows, detail::SchemaData& schema, const detail::Ranks* ranks) {
  if (!schema.is_canonical() || rows.labels.values.empty()) return;
  const RowSample sampled(rows);
  for_each_sampled_column(rows, sampled, schema, ranks, [&](int64_t position, std::vector<float> amounts) {
    const Buckets finer = buckets_of(sample_of(amounts, sampled, nullptr), sampled, rows.count);
    std::erase_if(amounts, [](float amount) { return std::isnan(amount); });
    schema.columns[position].buckets.split_crowded(finer, amounts);
  });
}

void fit_fields(detail::StoredRows& rows, detail::SchemaData& schema, const std::string& name,
                const detail::Ranks* ranks) {
  std::vector<int32_t>& fields = schema.columns[0].fields;
  const auto add = [&](std::span<const int32_t> met) {
    for (size_t i = 0; i < met.size() && std::ssize(fields) <= kMaxFields; ++i) {
      if (const auto at = std::ranges::lower_bound(fields, met[i]); at == fields.end() || *at != met[i])
        fields.insert(at, met[i]);
    }
  };
  add(rows.entry_origins.values);
  if (ranks != nullptr) add(ranks->joined<int32_t>("find fields", fields));
  if (std::ssize(fields) > kMaxFields || (!fields.empty() && fields[0] == kUnseen)) {
    rows.notes.push_back(fmt::format("{}: the fields are not used, as there are more than {} or one has over 9 digits",
                                     name, kMaxFields));
    fields.clear();
  }
  schema.has_separate_bags = !fields.empty();
}

}  // namespace lacuna::io

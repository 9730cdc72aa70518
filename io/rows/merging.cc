// Joining the values that several ranks met in their parts of the files, or that several columns have.
#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "io/rows/stored_rows.h"

namespace lacuna::io {
namespace {

struct ValuesView {
  static void write(const CountedValues& met, detail::Message& message) {
    message.put_text(met.texts.arrays().bytes);
    message.put_list(met.texts.arrays().offsets);
    message.put_list<uint32_t>(met.counts);
  }

  explicit ValuesView(const CountedValues& met)
      : bytes(met.texts.arrays().bytes), offsets(met.texts.arrays().offsets), counts(met.counts) {}

  explicit ValuesView(detail::Reader& message)
      : bytes(message.take_text()), offsets(message.take_list<int64_t>()), counts(message.take_list<uint32_t>()) {
    message.require(!offsets.empty() && offsets.front() == 0 && offsets.back() == std::ssize(bytes) &&
                        std::ranges::is_sorted(offsets) && (counts.empty() || counts.size() + 1 == offsets.size()),
                    "its vocabulary is inconsistent");
  }

  /// Returns each text's code in `all`.
  std::vector<int32_t> add_to(CountedValues& all) const {
    constexpr size_t kAhead = 16;
    std::vector<int32_t> codes(offsets.size() - 1);
    std::array<Vocabulary::Query, kAhead> queries{};
    for (size_t i = 0; i < codes.size() + kAhead; ++i) {
      Vocabulary::Query& query = queries[i % kAhead];
      if (i >= kAhead) codes[i - kAhead] = all.texts.add(query);
      if (i >= codes.size()) continue;
      query = Vocabulary::query(text(i));
      all.texts.prefetch(query.hash);
    }
    if (!counts.empty()) all.counts.resize(all.texts.size());
    for (size_t i = 0; i < counts.size(); ++i) {
      uint32_t& total = all.counts[codes[i]];
      total += std::min(counts[i], std::numeric_limits<uint32_t>::max() - total);
    }
    return codes;
  }

  std::string_view text(size_t i) const { return bytes.substr(offsets[i], offsets[i + 1] - offsets[i]); }

  std::string_view bytes;
  std::span<const int64_t> offsets;
  std::span<const uint32_t> counts;
};

}  // namespace

std::vector<int32_t> move_values(CountedValues& from, CountedValues& to) {
  const CountedValues moved = std::exchange(from, {});
  return ValuesView(moved).add_to(to);
}

std::vector<std::vector<int32_t>> merge_values(const detail::Ranks& ranks, std::vector<CountedValues>& features) {
  std::vector<std::vector<int32_t>> new_codes(features.size());
  // Rank 0's values come first, so it keeps them as they are.
  std::vector<CountedValues> own(features.size());
  if (ranks.rank() != 0) own.swap(features);
  // One rank at a time, so that no rank holds every rank's values at once.
  for (int sender = 0; sender < ranks.size(); ++sender) {
    const auto write = [&](detail::Message& message) {
      if (sender != ranks.rank()) return;
      for (const CountedValues& met : sender == 0 ? features : own) ValuesView::write(met, message);
      own = {};
    };
    ranks.all_gather("merge values", write, [&](int from, detail::Reader& message) {
      for (size_t feature = 0; from == sender && feature < features.size(); ++feature) {
        const ValuesView sent(message);
        if (sender == 0 && ranks.rank() == 0) continue;
        std::vector<int32_t> codes = sent.add_to(features[feature]);
        if (sender == ranks.rank()) new_codes[feature] = std::move(codes);
      }
    });
  }
  return new_codes;
}

}  // namespace lacuna::io

#include "io/rows/stored_rows.h"

#include <xxhash.h>

#include <algorithm>
#include <new>
#include <numeric>

#include "graph/random.h"
#include "graph/system/prefetch.h"
#include "graph/system/threads.h"

namespace lacuna::detail {
namespace {

/// Gives rank 0 the hash that the ranks' values would have as one array. `shifts`, if given, has a number to add to
/// each rank's values.
template <class T>
uint64_t hash_of_parts(const Ranks& team, std::span<const T> own, uint64_t seed, std::span<const int64_t> shifts = {}) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (state == nullptr) throw std::bad_alloc();
  XXH3_64bits_reset_withSeed(state.get(), seed);
  std::vector<int64_t> shifted;
  team.stream<T>("fingerprint", own, Ranks::To::RANK_0, [&]([[maybe_unused]] int from, std::span<const T> piece) {
    if constexpr (std::is_same_v<T, int64_t>) {
      shifted.resize(piece.size());
      std::ranges::transform(piece, shifted.begin(), [&](int64_t value) { return value + shifts[from]; });
      piece = shifted;
    }
    XXH3_64bits_update(state.get(), piece.data(), piece.size_bytes());
  });
  return XXH3_64bits_digest(state.get());
}

}  // namespace

void StoredRows::gather_share(std::span<const int64_t> rows, io::Batch& batch, const Threads* threads) const {
  if (is_split()) {
    std::vector<int64_t> own;
    std::ranges::copy_if(rows, std::back_inserter(own),
                         [this](int64_t row) { return row >= held.first && row < held.first + held.count; });
    return gather(own, batch, threads);
  }
  const size_t first = rows.size() * rank / ranks;
  gather(rows.subspan(first, rows.size() * (rank + 1) / ranks - first), batch, threads);
}

RowInterval StoredRows::rows_of(int one_rank) const {
  if (is_split()) return parts[one_rank];
  const int64_t first = count * one_rank / ranks;
  return {first, count * (one_rank + 1) / ranks - first};
}

uint64_t StoredRows::fingerprint(const Ranks* team) const {
  uint64_t hash = count;
  const auto add = [&](const auto&... spools) {
    ((hash = XXH3_64bits_withSeed(spools.values.data(), spools.values.size_bytes(), hash)), ...);
  };
  const auto add_features = [&]<class T>(const io::Spool<T>& spool, std::span<const int64_t> shifts = {}) {
    if (!is_split()) return add(spool);
    hash = hash_of_parts<T>(*team, spool.values, hash, shifts);
  };
  std::vector<int64_t> entries_before;
  if (is_split()) entries_before = team->from_each("fingerprint", std::ssize(entries.values));
  std::exclusive_scan(entries_before.begin(), entries_before.end(), entries_before.begin(), int64_t{0});
  add_features(ids);
  add_features(entries);
  add_features(entry_ends, entries_before);
  add(labels, weights);
  for (const io::Spool<float>& more : more_labels) add(more);
  if (schema->keeps_numbers) add_features(numbers);
  for (const io::Spool<float>& column : vectors) add_features(column);
  return is_split() ? team->from_each("fingerprint", hash).front() : hash;
}

double StoredRows::squared_bag_weights(const Ranks* team) const {
  double squares = 0;
  for (const io::BagEntry& entry : entries.values) squares += static_cast<double>(entry.weight) * entry.weight;
  if (is_split()) team->add_up<double>("bag weights", {&squares, 1});
  return squares;
}

void StoredRows::gather(std::span<const int64_t> rows, io::Batch& batch, const Threads* threads) const {
  // Calls `visit(all the values, the row that they start with, their number in a row, the batch's values)`.
  const auto for_each_array = [&](const auto& visit) {
    schema->is_keyed ? visit(id_keys.values, held.first, width, batch.ids)
                     : visit(ids.values, held.first, width, batch.ids);
    visit(labels.values, 0, labels.values.empty() ? 0 : 1, batch.labels);
    for (size_t i = 0; i < more_labels.size(); ++i) visit(more_labels[i].values, 0, 1, batch.more_labels[i]);
    visit(weights.values, 0, weights.values.empty() ? 0 : 1, batch.weights);
    visit(numbers.values, held.first, std::ssize(numbers.values) / std::max<int64_t>(1, held.count), batch.numbers);
    for (size_t i = 0; i < vectors.size(); ++i)
      visit(vectors[i].values, held.first, schema->vectors[i].width, batch.vectors[i]);
  };
  batch.more_labels.resize(more_labels.size());
  batch.vectors.resize(vectors.size());
  for_each_array(
      [&](auto /*all*/, int64_t /*first*/, int64_t length, auto& picked) { picked.resize(rows.size() * length); });
  const auto pick = [&](int64_t begin, int64_t end) {
    for_each_array([&](auto all, int64_t first, int64_t length, auto& picked) {
      constexpr int64_t kRowsAhead = 12, kInLine = kCacheLine / sizeof(all[0]);
      for (int64_t i = begin - kRowsAhead; length > 0 && i < end; ++i) {
        // The rows are far apart.
        const auto* const later = i + kRowsAhead < end ? &all[(rows[i + kRowsAhead] - first) * length] : nullptr;
        for (int64_t k = 0; later != nullptr && k < std::min(length + kInLine - 1, 5 * kInLine); k += kInLine)
          prefetch(later + std::min(k, length - 1));
        if (i >= begin) std::copy_n(all.begin() + (rows[i] - first) * length, length, picked.begin() + i * length);
      }
    });
  };
  constexpr int64_t kRowsInPiece = 64;
  const int64_t wanted = std::ssize(rows);
  if (threads == nullptr || wanted * width < 4096) {
    pick(0, wanted);
  } else {
    const auto pick_piece = [&](int64_t piece) {
      pick(piece * kRowsInPiece, std::min(wanted, (piece + 1) * kRowsInPiece));
    };
    threads->for_each(ceil_div(wanted, kRowsInPiece), std::cref(pick_piece));
  }
  batch.weights.resize(has_weights ? rows.size() : 0, 1);

  const std::span<const int64_t> ends = entry_ends.values;
  io::clear_bags(*schema, batch);
  if (ends.empty()) return batch.bag_offsets.resize(rows.size() + 1);
  for (const int64_t row : rows) {
    const int64_t at = row - held.first;
    io::append_bags(*schema, entries.values, entry_origins.values, at == 0 ? 0 : ends[at - 1], ends[at], batch,
                    entry_keys.values);
  }
}

}  // namespace lacuna::detail

std::vector<int64_t> lacuna::io::spread_rows(int64_t rows, int64_t most) {
  std::vector<int64_t> picked(std::min(rows, most));
  const detail::RandomStream random(0, "buckets");
  for (int64_t i = 0, count = std::ssize(picked); i < count; ++i) {
    // One row from each stretch, at no fixed place in it, since files have periods.
    const int64_t first = i * rows / count;
    picked[i] = first + static_cast<int64_t>(random.bits(i) % ((i + 1) * rows / count - first));
  }
  return picked;
}

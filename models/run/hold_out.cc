#include "models/run/hold_out.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

namespace lacuna::models {
namespace {

constexpr int64_t kRowsInPiece = 1 << 16;

struct HashedRow {
  auto operator<=>(const HashedRow&) const = default;

  uint64_t hash;
  int64_t row;
};

/// Appends a hash of each row's features. Every rank gets those of all the rows.
void hash_rows(const detail::StoredRows& rows, const detail::Ranks* ranks, io::Spool<uint64_t>& hashes) {
  io::Spool<uint64_t> own;
  std::vector<uint64_t> piece;
  const std::span<const int64_t> ends = rows.entry_ends.values;
  for (int64_t first = 0; first < rows.held.count; first += kRowsInPiece, piece.clear()) {
    for (int64_t row = first; row < std::min(rows.held.count, first + kRowsInPiece); ++row) {
      const auto hash_of = [](const auto& part) {
        return io::Vocabulary::wide_hash({reinterpret_cast<const char*>(part.data()), part.size_bytes()});
      };
      const int64_t begin = row == 0 || ends.empty() ? 0 : ends[row - 1], end = ends.empty() ? 0 : ends[row];
      piece.push_back(detail::mix(hash_of(rows.ids.values.subspan(row * rows.width, rows.width))) +
                      hash_of(rows.entries.values.subspan(begin, end - begin)));
    }
    (rows.is_split() ? own : hashes).append(piece);
  }
  own.finish();
  if (rows.is_split()) {
    ranks->stream<uint64_t>("hash rows", own.values, detail::Ranks::To::ALL,
                            [&](int /*from*/, std::span<const uint64_t> some) { hashes.append(some); });
  }
  hashes.finish();
}

/// Appends the rows whose hash occurs twice, and a few others, sorted by hash. Most files have few, so a filter of bits
/// spares sorting them all.
void find_repeats(std::span<const uint64_t> hashes, io::Spool<HashedRow>& repeats) {
  const size_t places = std::bit_ceil(16 * hashes.size());
  std::vector<bool> once(places), twice(places);
  for (const uint64_t hash : hashes) (once[hash & (places - 1)] ? twice : once)[hash & (places - 1)] = true;
  std::vector<HashedRow> piece;
  for (int64_t first = 0; first < std::ssize(hashes); first += kRowsInPiece, piece.clear()) {
    for (int64_t row = first; row < std::min(std::ssize(hashes), first + kRowsInPiece); ++row) {
      if (twice[hashes[row] & (places - 1)]) piece.push_back({hashes[row], row});
    }
    repeats.append(piece);
  }
  repeats.finish();
  std::ranges::sort(repeats.values);
}

template <class Use>
void for_each_group(std::span<const HashedRow> sorted, const Use& use) {
  for (size_t first = 0, end = 0; first < sorted.size(); first = end) {
    while (end < sorted.size() && sorted[end].hash == sorted[first].hash) ++end;
    use(sorted.subspan(first, end - first));
  }
}

/// Copies have the same label, where rows that are equal by chance often differ in it. And only chance repeats a few
/// different rows many times over, each by its own count, if the columns allow few others.
bool are_equal_by_chance(std::span<const HashedRow> repeats, const detail::StoredRows& rows) {
  const std::span<const float> labels = rows.labels.values;
  constexpr int64_t kRowsForEachDistinct = 16, kFew = 200;
  constexpr double kShareOfChance = 1.0 / 3;
  int64_t distinct = std::ssize(labels) - std::ssize(repeats), common_factor = distinct > 0 ? 1 : 0;
  int64_t pairs = 0, conflicts = 0, chance_conflicts = 0;
  for_each_group(repeats, [&](std::span<const HashedRow> group) {
    ++distinct;
    common_factor = std::gcd(common_factor, std::ssize(group));
    for (size_t i = 1; i < group.size(); ++i, ++pairs) {
      const uint64_t draw = detail::mix(group[i].row);
      const float label = labels[group[i].row];
      conflicts += label != labels[group[draw % i].row] ? 1 : 0;
      chance_conflicts += label != labels[draw % labels.size()] ? 1 : 0;
    }
  });
  // A hashed column, or one of lists, does not say how many cells it allows.
  constexpr double kPossibleForEachDistinct = 1e3;
  double possible = 1;
  for (const io::ColumnFeature& column : rows.schema->columns)
    possible *= column.is_bag() || column.is_companion() ? 1 : static_cast<double>(std::max<int64_t>(1, column.size()));
  const bool are_few = distinct < kFew && possible < kPossibleForEachDistinct * static_cast<double>(distinct);
  return static_cast<double>(conflicts) > kShareOfChance * static_cast<double>(chance_conflicts) ||
         (are_few && kRowsForEachDistinct * distinct * common_factor < std::ssize(labels)) ||
         distinct < HoldOut::kFewestRows || pairs == 0;
}

}  // namespace

Copies::Copies(const detail::StoredRows& rows, const detail::Ranks* ranks) {
  io::Spool<uint64_t> hashes;
  hash_rows(rows, ranks, hashes);
  io::Spool<HashedRow> repeats;
  find_repeats(hashes.values, repeats);
  if (are_equal_by_chance(repeats.values, rows)) return;
  for (int64_t first = 0; first < rows.count; first += kRowsInPiece) {
    std::vector<int64_t> piece(std::min(kRowsInPiece, rows.count - first));
    std::iota(piece.begin(), piece.end(), first);
    originals_.append(piece);
  }
  originals_.finish();
  for_each_group(repeats.values, [&](std::span<const HashedRow> group) {
    for (const HashedRow& copy : group) originals_.values[copy.row] = group[0].row;
  });
}

int64_t Copies::original_of(int64_t row) const { return originals_.values.empty() ? row : originals_.values[row]; }

}  // namespace lacuna::models

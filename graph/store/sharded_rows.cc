#include "graph/store/sharded_rows.h"

#include <algorithm>
#include <vector>

namespace lacuna::detail {
namespace {

/// Some rows on their way to one owner.
struct OwnedRows {
  void add(int64_t slot, std::span<const std::byte> row) {
    slots.push_back(slot);
    values.insert(values.end(), row.begin(), row.end());
  }

  std::vector<int64_t> slots;
  std::vector<std::byte> values;
};

/// Fills `out`, which holds this rank's slots from `first` on. `sent` is working memory.
void deal_rows(const Ranks& ranks, const VariableInfo& table, const SplitSource& source, int64_t first,
               std::span<std::byte> out, std::vector<OwnedRows>& sent) {
  const int64_t size = table.row_bytes();
  const int64_t count = std::ssize(out) / size;
  const int64_t first_row = first * ranks.size();
  source.read({first_row, std::min(count * ranks.size(), table.rows() - first_row)},
              [&](int64_t row, std::span<const std::byte> values) {
                const Shard::Place place = table.shard.place_of(row);
                if (place.owner != ranks.rank()) return sent[place.owner].add(place.slot, values);
                std::ranges::copy(values, out.begin() + (place.slot - first) * size);
              });
  const auto write = [&](int owner, Message& message) {
    message.put_list<int64_t>(sent[owner].slots);
    message.put_all<std::byte>(sent[owner].values);
    sent[owner].slots.clear();
    sent[owner].values.clear();
  };
  ranks.all_to_all("load " + table.name, write, [&](int /*from*/, Reader& message) {
    const std::span<const int64_t> slots = message.take_list<int64_t>();
    const std::byte* values = message.take<std::byte>(std::ssize(slots) * size).data();
    for (const int64_t slot : slots) {
      message.require(slot >= first && slot < first + count, "it has a row that was not due");
      std::copy_n(std::exchange(values, values + size), size, out.begin() + (slot - first) * size);
    }
  });
}

}  // namespace

void read_from_owners(const Ranks& ranks, const Store::Reader& store, const VariableInfo& table,
                      std::span<const int64_t> rows, std::span<std::byte> out) {
  const int64_t size = table.row_bytes();
  std::vector<std::vector<int64_t>> slots(ranks.size());
  std::vector<std::vector<int64_t>> positions(ranks.size());
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const Shard::Place place = table.shard.place_of(rows[i]);
    slots[place.owner].push_back(place.slot);
    positions[place.owner].push_back(i);
  }
  std::vector<std::vector<int64_t>> asked(ranks.size());
  ranks.all_to_all(
      "ask for " + table.name, [&](int owner, Message& message) { message.put_list<int64_t>(slots[owner]); },
      [&](int from, Reader& message) {
        const std::span<const int64_t> wanted = message.take_list<int64_t>();
        asked[from].assign(wanted.begin(), wanted.end());
      });
  ranks.all_to_all(
      "rows of " + table.name,
      [&](int to, Message& message) {
        store.read_rows(table.id, asked[to], message.add<std::byte>(std::ssize(asked[to]) * size));
      },
      [&](int owner, Reader& message) {
        const std::byte* values = message.take<std::byte>(std::ssize(positions[owner]) * size).data();
        for (const int64_t i : positions[owner])
          std::copy_n(std::exchange(values, values + size), size, out.begin() + i * size);
      });
}

void edit_own_rows(Store::Writer& store, const VariableInfo& table, std::span<const int64_t> rows,
                   std::span<const std::byte> values) {
  OwnedRows own;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (const Shard::Place place = table.shard.place_of(rows[i]); place.owner == table.shard.rank)
      own.add(place.slot, values.subspan(i * table.row_bytes(), table.row_bytes()));
  }
  store.edit_rows(table.id, own.slots, own.values);
}

Fill own_rows_of(const VariableInfo& table, std::span<const std::byte> whole) {
  return {table.id, [table, whole, size = table.row_bytes()](int64_t offset, std::span<std::byte> chunk) {
            for (int64_t at = 0; at < std::ssize(chunk); at += size) {
              if (const int64_t row = table.shard.row_at((offset + at) / size); row < table.rows()) {
                std::ranges::copy(whole.subspan(row * size, size), chunk.begin() + at);
              } else {
                std::ranges::fill(chunk.subspan(at, size), std::byte{0});
              }
            }
          }};
}

Fill sent_to_owners(const Ranks& ranks, const VariableInfo& table, SplitSource source) {
  // About as much as one rank reads in a round.
  constexpr int64_t kRoundBytes = 2 << 20;
  const bool skips_rows = source.skips_rows;
  auto fill = [&ranks, table, source = std::move(source)](int64_t offset, std::span<std::byte> chunk) {
    const int64_t size = table.row_bytes();
    if (table.shard.row_at((offset + std::ssize(chunk)) / size - 1) >= table.rows())
      std::ranges::fill(chunk.last(size), std::byte{0});
    const int64_t round = round_up(ceil_div(kRoundBytes * source.readers, ranks.size()), size);
    std::vector<OwnedRows> sent(ranks.size());
    for (int64_t at = 0; at < std::ssize(chunk); at += round)
      deal_rows(ranks, table, source, (offset + at) / size, chunk.subspan(at, std::min(round, std::ssize(chunk) - at)),
                sent);
  };
  return {.variable = table.id, .source = std::move(fill), .skips_rows = skips_rows};
}

}  // namespace lacuna::detail

// The dense algorithm: a reduce-scatter and an allgather of whole ranges of rows. A bit for each row says whether any
// rank has it, since a row whose sum is zero is still a touched row.
#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <bit>

#include "distributed/collectives/algorithms.h"
#include "distributed/collectives/collectives.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kMostDenseElements = int64_t{1} << 32;

/// The rows that one rank sums. They start on a word of the bitmap.
struct RowRange {
  RowRange(const RowFormat& format, int rank, int ranks) {
    const int64_t all_words = ceil_div(format.id_limit, 64);
    first_word = part_start(all_words, rank, ranks);
    words = part_start(all_words, rank + 1, ranks) - first_word;
    first = std::min(64 * first_word, format.id_limit);
    rows = std::min(64 * words, format.id_limit - first);
  }

  std::span<const uint64_t> read_bitmap(Reader& message) const {
    const std::span<const uint64_t> bitmap = message.take<uint64_t>(words);
    message.require(rows % 64 == 0 || bitmap.back() >> rows % 64 == 0, "it has a row that no rank announced");
    return bitmap;
  }

  int64_t first_word;
  int64_t words;
  int64_t first;
  int64_t rows;
};

/// Until the last stage, a table's `sum` serves as the memory for its dense values.
void scatter_table(const SparseTable& table, std::span<Message* const> outgoing) {
  const RowFormat& format = table.format;
  if (format.id_limit > kMostDenseElements / format.width) {
    throw Error(fmt::format("the dense algorithm takes at most 2^32 values, not {} rows of {}; use another",
                            format.id_limit, format.width));
  }
  std::vector<uint64_t> touched(ceil_div(format.id_limit, 64));
  for (const int64_t id : table.own.ids) touched[id / 64] |= uint64_t{1} << id % 64;
  std::vector<float>& matrix = table.sum->values.values;
  matrix.assign(format.id_limit * format.width, 0);
  scatter_add_rows(table.own.values, format.width, table.own.ids, 0, 1, matrix.data());
  for (int rank = 0; rank < std::ssize(outgoing); ++rank) {
    const RowRange range(format, rank, static_cast<int>(outgoing.size()));
    outgoing[rank]->put_all<uint64_t>(std::span(touched).subspan(range.first_word, range.words));
    format.write_values(std::span(matrix).subspan(range.first * format.width, range.rows * format.width),
                        *outgoing[rank]);
  }
}

/// Returns the bitmap, and leaves the values at the front of the table's `sum`.
std::vector<uint64_t> reduce_range(const SparseTable& table, const RowRange& range, std::span<Reader> messages,
                                   std::vector<float>& scratch) {
  std::vector<uint64_t> touched(range.words);
  float* sum = table.sum->values.values.data();
  for (Reader& message : messages) {
    std::ranges::transform(range.read_bitmap(message), touched, touched.begin(), std::bit_or());
    const std::span<const float> term = table.format.read_values(message, range.rows, scratch);
    if (&message == messages.data()) {
      std::ranges::copy(term, sum);
    } else {
      add_floats(sum, term.data(), std::ssize(term), sum);
    }
  }
  return touched;
}

void collect_rows(const SparseTable& table, std::span<Reader> messages, std::vector<float>& scratch) {
  const int64_t width = table.format.width;
  std::vector<int64_t>& ids = table.sum->indices;
  ids.clear();
  for (int rank = 0; rank < std::ssize(messages); ++rank) {
    const RowRange range(table.format, rank, static_cast<int>(messages.size()));
    const int64_t before = std::ssize(ids);
    const std::span<const uint64_t> touched = range.read_bitmap(messages[rank]);
    for (int64_t word = 0; word < range.words; ++word) {
      for (uint64_t bits = touched[word]; bits != 0; bits &= bits - 1)
        ids.push_back(64 * word + std::countr_zero(bits));
    }
    const std::span<int64_t> found = std::span(ids).subspan(before);
    const float* values = table.format.read_values(messages[rank], range.rows, scratch).data();
    gather_rows({values, width, found}, table.sum->values.values.data() + before * width);
    for (int64_t& id : found) id += range.first;
  }
  table.sum->values.shape = {std::ssize(ids), width};
  table.sum->values.values.resize(ids.size() * width);
}

}  // namespace

void dense_sum(Link& link, RowMerger& merger, std::span<const SparseTable> tables) {
  const std::vector<Message*> outgoing = link.write_to_each();
  for (const SparseTable& table : tables) scatter_table(table, outgoing);
  link.all_to_all();

  std::vector<Reader> messages = link.read_all();
  std::vector<std::vector<uint64_t>> touched;
  for (const SparseTable& table : tables) {
    touched.push_back(reduce_range(table, {table.format, link.rank(), link.size()}, messages, merger.scratch));
  }
  finish_all(messages);
  Message& owned = link.write();
  for (size_t t = 0; t < tables.size(); ++t) {
    const RowFormat& format = tables[t].format;
    owned.put_all<uint64_t>(touched[t]);
    format.write_values(
        std::span(tables[t].sum->values.values).first(RowRange(format, link.rank(), link.size()).rows * format.width),
        owned);
  }
  link.allgather();

  messages = link.read_all();
  for (const SparseTable& table : tables) collect_rows(table, messages, merger.scratch);
  finish_all(messages);
}

}  // namespace lacuna::detail

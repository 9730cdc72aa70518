#include "io/checkpoint/row_sources.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "io/checkpoint/conversion.h"
#include "io/checkpoint/shards.h"

namespace lacuna::io {

using detail::RowInterval;
using detail::RowSink;

detail::SplitSource split_source(Archive& archive, const StoredTensor& tensor, int64_t row_bytes, Readers reader) {
  if (ShardFiles* const shards = archive.shards_of(tensor.name); shards != nullptr && !tensor.transposed) {
    return {[=](RowInterval rows, const RowSink& sink) { shards->read_rows(tensor.name, rows, reader, sink); },
            std::min(shards->count(), reader.count)};
  }
  if (!reader.reads(archive.number_of(tensor.name))) return {[](RowInterval /*rows*/, const RowSink& /*sink*/) {}};
  return {[source = converted(archive, tensor), row_bytes](RowInterval rows, const RowSink& sink) {
    std::vector<std::byte> values(rows.count * row_bytes);
    source(rows.first * row_bytes, values);
    for (int64_t i = 0; i < rows.count; ++i) sink(rows.first + i, std::span(values).subspan(i * row_bytes, row_bytes));
  }};
}

detail::SplitSource with_moved_rows(detail::SplitSource stored, std::vector<TableGrowth::Move> moves) {
  stored.skips_rows = true;
  stored.read = [read = std::move(stored.read), moves = std::move(moves)](RowInterval rows, const RowSink& sink) {
    for (const TableGrowth::Move& move : moves) {
      const int64_t first = std::max(rows.first, move.to);
      const int64_t count = std::min(rows.first + rows.count, move.to + move.count) - first;
      if (count <= 0) continue;
      const int64_t shift = move.to - move.from;
      read({first - shift, count}, [&](int64_t row, std::span<const std::byte> values) { sink(row + shift, values); });
    }
  };
  return stored;
}

detail::Fill moved_rows(const detail::VariableInfo& variable, detail::ChunkSource stored,
                        std::vector<TableGrowth::Move> moves) {
  std::erase_if(moves, [](const TableGrowth::Move& move) { return move.count == 0; });
  std::vector<RowInterval> rows(moves.size());
  std::ranges::transform(moves, rows.begin(), [](const auto& move) { return RowInterval{move.to, move.count}; });
  auto source = [stored = std::move(stored), moves = std::move(moves), row_bytes = variable.row_bytes()](
                    int64_t offset, std::span<std::byte> chunk) {
    const auto move = std::prev(std::ranges::upper_bound(moves, offset / row_bytes, {}, &TableGrowth::Move::to));
    stored(offset + (move->from - move->to) * row_bytes, chunk);
  };
  return {variable.id, std::move(source), std::move(rows)};
}

}  // namespace lacuna::io

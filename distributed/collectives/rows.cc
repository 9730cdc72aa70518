#include "distributed/collectives/rows.h"

#include <lacuna/graph/error.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/embedding/distinct_ids.h"
#include "ops/simd/bfloat16.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

/// An id is moved as 8 bytes, of which the next id overwrites those that it does not need. So a field of ids has this
/// much to spare at its end.
constexpr int64_t kIdSlack = 7;

template <class IdAt>
void pack_ids(int64_t count, int64_t id_bytes, const IdAt& id_at, Message& message) {
  message.put(count);
  if (count == 0) return;
  const std::span<std::byte> field = message.add<std::byte>(count * id_bytes + kIdSlack);
  std::ranges::fill(field.last(kIdSlack), std::byte{0});
  for (int64_t i = 0; i < count; ++i) {
    const int64_t id = id_at(i);
    std::memcpy(&field[i * id_bytes], &id, sizeof(id));
  }
}

}  // namespace

int64_t RowFormat::id_bytes() const {
  return ceil_div(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(id_limit - 1, 1))), 8);
}

void RowFormat::write_values(std::span<const float> values, Message& message) const {
  if (wire_format == distributed::WireFormat::FLOAT32) return message.put_all(values);
  round_to_bfloat16(values, message.add<uint16_t>(std::ssize(values)).data());
}

void RowFormat::write_values(const PickedRows& rows, Message& message) const {
  const int64_t count = std::ssize(rows.rows), length = rows.width();
  if (wire_format == distributed::WireFormat::FLOAT32)
    return gather_rows(rows, message.add<float>(count * length).data());
  uint16_t* const out = message.add<uint16_t>(count * length).data();
  for_each_gathered(
      rows, [&](int64_t first, std::span<const float> values) { round_to_bfloat16(values, out + first * length); });
}

void RowFormat::read_values(Reader& reader, std::span<float> out) const {
  const int64_t length = std::ssize(out);
  const bool is_rounded = wire_format == distributed::WireFormat::BFLOAT16;
  auto* const values = const_cast<std::byte*>(reader.take<std::byte>(length * value_bytes()).data());
  copy_rows({values, 1, length, length, is_rounded ? Precision::BFLOAT16 : Precision::FLOAT32},
            {out.data(), 1, length, length});
}

std::span<const float> RowFormat::read_values(Reader& reader, int64_t count, std::vector<float>& scratch) const {
  if (wire_format == distributed::WireFormat::FLOAT32) return reader.take<float>(count * width);
  // Before any memory is set aside for them.
  Reader(reader).take<uint16_t>(count * width);
  scratch.resize(std::max<size_t>(scratch.size(), count * width));
  read_values(reader, std::span(scratch).first(count * width));
  return std::span(scratch).first(count * width);
}

void RowFormat::write_ids(std::span<const int64_t> ids, Message& message) const {
  pack_ids(
      std::ssize(ids), id_bytes(), [&](int64_t i) { return ids[i]; }, message);
}

void RowFormat::write(const RowsView& rows, Message& message) const {
  write_ids(rows.ids, message);
  write_values(std::span(rows.values, rows.ids.size() * width), message);
}

void RowFormat::write(const RowsView& rows, std::span<const int64_t> positions, Message& message) const {
  const int64_t count = std::ssize(positions);
  pack_ids(
      count, id_bytes(), [&](int64_t i) { return rows.ids[positions[i]]; }, message);
  write_values(PickedRows(rows.values, width, positions), message);
}

int64_t RowFormat::read_ids(Reader& reader, std::vector<int64_t>& ids) const {
  const auto count = reader.get<int64_t>();
  reader.require(count >= 0 && count <= DistinctIds::kMostIds && (ids_repeat || count <= id_limit),
                 "it has an impossible number of rows");
  if (count == 0) return 0;
  const int64_t bytes = id_bytes();
  const std::span<const std::byte> field = reader.take<std::byte>(count * bytes + kIdSlack);
  const uint64_t mask = ~uint64_t{0} >> (64 - 8 * bytes);
  ids.resize(ids.size() + count);
  const std::span<int64_t> read = std::span(ids).last(count);
  uint64_t highest = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint64_t id = 0;
    std::memcpy(&id, &field[i * bytes], sizeof(id));
    highest = std::max(highest, id & mask);
    read[i] = static_cast<int64_t>(id & mask);
  }
  reader.require(id_limit == kNoLimit || highest < static_cast<uint64_t>(id_limit),
                 "it has a row that no rank announced");
  return count;
}

void IdNumbering::number(std::span<const int64_t> ids, std::vector<int64_t>& distinct) {
  if (std::ssize(ids) > DistinctIds::kMostIds) throw Error("one sum takes fewer than 2^31 rows");
  buckets_.resize(DistinctIds::bucket_count(std::ssize(ids)));
  numbers.resize(ids.size());
  distinct.resize(ids.size());
  DistinctIds seen(buckets_, distinct.data());
  std::ranges::transform(ids, numbers.begin(), [&](int64_t id) { return seen.number(id); });
  distinct.resize(seen.count());
}

void RowMerger::number(std::span<const int64_t> ids, int64_t width, SlicesTensor& sum) {
  targets_.number(ids, sum.indices);
  sum.values.shape = {std::ssize(sum.indices), width};
  sum.values.values.resize(sum.indices.size() * width);
}

void RowMerger::merge(const RowFormat& format, std::span<Reader> messages, SlicesTensor& sum) {
  ids_.clear();
  std::vector<int64_t> counts;
  for (Reader& message : messages) {
    counts.push_back(format.read_ids(message, ids_));
    // Before any memory is set aside for them.
    Reader(message).take<std::byte>(counts.back() * format.width * format.value_bytes());
  }
  number(ids_, format.width, sum);
  std::span<const int64_t> targets = targets_.numbers;
  int64_t started = 0;
  for (size_t i = 0; i < messages.size(); ++i) {
    const float* values = format.read_values(messages[i], counts[i], scratch).data();
    started = accumulate_rows(values, format.width, targets.first(counts[i]), started, sum.values.values.data());
    targets = targets.subspan(counts[i]);
  }
}

void RowMerger::concatenate(const RowFormat& format, std::span<Reader> messages, SlicesTensor& all) {
  all.indices.clear();
  all.values.values.clear();
  for (Reader& message : messages) {
    const std::span<const float> values = format.read_values(message, format.read_ids(message, all.indices), scratch);
    all.values.values.insert(all.values.values.end(), values.begin(), values.end());
  }
  all.values.shape = {std::ssize(all.indices), format.width};
}

RowsView RowMerger::coalesce(const RowsView& rows) {
  number(rows.ids, rows.width, coalesced_);
  accumulate_rows(rows.values, rows.width, targets_.numbers, 0, coalesced_.values.values.data());
  return RowsView::of(coalesced_);
}

}  // namespace lacuna::detail

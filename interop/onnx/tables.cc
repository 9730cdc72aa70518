#include "interop/onnx/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "graph/runtime/state.h"
#include "graph/store/precision.h"

namespace lacuna::interop {
namespace {

/// The bytes from `first` to `first` + `size` of each of a table's stored rows, and then as many zeros.
struct RowPart {
  void operator()(const OnnxGraph::Sink& sink) const {
    const int64_t width = table.row_width(), rows_at_once = 1 + (1 << 18) / width;
    const int64_t count = keys ? std::ssize(*keys) : table.rows();
    std::vector<std::byte> stored(detail::encoded_bytes(table.precision(), width)), parts;
    for (int64_t begin = 0; begin < count; begin += rows_at_once) {
      Integers ids(std::min(rows_at_once, count - begin));
      std::iota(ids.begin(), ids.end(), begin);
      if (keys) std::copy_n(keys->begin() + begin, ids.size(), ids.begin());
      const std::vector<float> rows = runtime->read_rows(table, ids).values;
      parts.resize(ids.size() * size);
      for (int64_t i = 0, end = std::ssize(ids); i < end; ++i) {
        detail::encode_row(table.precision(), width, reinterpret_cast<const std::byte*>(&rows[i * width]),
                           stored.data());
        std::memcpy(&parts[i * size], &stored[first], size);
      }
      sink(parts);
    }
    sink(std::vector<std::byte>(size));
  }

  const Runtime* runtime;
  Table table;
  std::shared_ptr<const Integers> keys;
  int64_t first;
  int64_t size;
};

Name without_padding(OnnxGraph& onnx, const Name& ids, std::optional<int64_t> padding, const Name& rows) {
  return padding ? onnx.where(onnx.add("Equal", {ids, onnx.integer(*padding)}), onnx.integer(-1), rows) : rows;
}

}  // namespace

Name checked_ids(OnnxGraph& onnx, const Name& ids, const Name& count, std::optional<int64_t> padding) {
  const Name is_valid = onnx.add("And", {onnx.add("Greater", {ids, onnx.integer(-1)}), onnx.add("Less", {ids, count})});
  return without_padding(onnx, ids, padding, onnx.where(is_valid, ids, onnx.add("Add", {count, onnx.integer(1)})));
}

OnnxTable::OnnxTable(OnnxGraph& onnx, const Runtime& runtime, const Table& table)
    : onnx_(onnx), precision_(table.precision()) {
  if (detail::state_of(runtime).owners() != nullptr) {
    throw Error(
        fmt::format("table \"{}\" cannot be exported to ONNX from a sharded Runtime; save a checkpoint, and load it in "
                    "one process",
                    table.name()));
  }
  count_ = runtime.row_count(table);
  if (table.is_keyed()) keys_ = std::make_shared<Integers>(runtime.keys(table));
  const auto add_part = [&](const char* suffix, Element element, int64_t columns, int64_t first, int64_t size) {
    return onnx.add_initializer(
        {'/' + table.name() + suffix, element, {count_ + 1, columns}, RowPart{&runtime, table, keys_, first, size}});
  };
  // In the order of Precision.
  constexpr std::array kElements{Element::FLOAT32, Element::BFLOAT16, Element::UINT8};
  const int64_t width = table.row_width();
  values_ =
      add_part("", kElements[static_cast<size_t>(precision_)], width, 0, width * detail::element_bytes(precision_));
  if (precision_ != Table::Precision::INT8) return;
  scales_ = add_part("/scales", Element::BFLOAT16, 1, width + offsetof(detail::Int8Grid, scale), 2);
  offsets_ = add_part("/offsets", Element::BFLOAT16, 1, width + offsetof(detail::Int8Grid, offset), 2);
}

Name OnnxTable::decoded(const std::function<Name(const Name&)>& pick) const {
  if (precision_ == Table::Precision::FLOAT32) return pick(values_);
  const auto widened = [&](const Name& part) { return onnx_.cast(pick(part), Element::FLOAT32); };
  if (precision_ == Table::Precision::BFLOAT16) return widened(values_);
  return onnx_.add("Add", {onnx_.add("Mul", {widened(values_), widened(scales_)}), widened(offsets_)});
}

Name OnnxTable::places(const Name& ids, std::optional<int64_t> padding) const {
  if (!keys_) return checked_ids(onnx_, ids, onnx_.integer(count_), padding);
  Integers positions(count_);
  std::iota(positions.begin(), positions.end(), 0);
  return without_padding(onnx_, ids, padding, onnx_.look_up(ids, *keys_, std::move(positions)));
}

Name OnnxTable::ids_at(const Name& places) const {
  return keys_ ? onnx_.add("Gather", {onnx_.concat({onnx_.integers(*keys_), onnx_.integers({-1})}, 0), places})
               : places;
}

Name OnnxTable::rows(const Name& ids, std::optional<int64_t> padding) const {
  const Name wanted = places(ids, padding);
  return decoded([&](const Name& part) { return onnx_.add("Gather", {part, wanted}); });
}

Name OnnxTable::matrix() const {
  return decoded([&](const Name& part) { return onnx_.slice(part, 0, 0, count_); });
}

}  // namespace lacuna::interop

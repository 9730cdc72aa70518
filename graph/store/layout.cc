#include "graph/store/layout.h"

#include <cstring>
#include <unordered_map>
#include <unordered_set>

#include "graph/sources.h"

namespace lacuna::detail {
namespace {

/// A wider row takes several cache lines anyway. A row that fills whole lines must not come to straddle one more. The
/// state's floats must be aligned.
bool is_worth_joining(int64_t bytes, int64_t bytes_with_state) {
  return bytes_with_state <= 2 * kCacheLine && (bytes % kCacheLine != 0 || bytes_with_state % kCacheLine == 0) &&
         bytes % alignof(float) == 0;
}

/// Calls `visit(address, position among the bytes)` for each float of some bytes of the plain form.
template <class Visit>
void for_each_float(const RowMemory& memory, int64_t offset, int64_t length, const Visit& visit) {
  const int64_t row_bytes = memory.row_bytes, stride = memory.stride;
  std::byte* const first_row = memory.row(0);
  int64_t row = offset / row_bytes, in_row = offset % row_bytes;
  for (int64_t position = 0; position < length; position += sizeof(float)) {
    visit(first_row + row * stride + in_row, position);
    in_row += sizeof(float);
    if (in_row == row_bytes) {
      in_row = 0;
      ++row;
    }
  }
}

}  // namespace

std::vector<std::vector<NodeId>> group_by_memory(const Nodes& nodes, std::span<const NodeId> variables) {
  const auto op_of = [&](NodeId id) { return nodes[id].op_as<Variable>(); };
  const auto row_bytes = [&](NodeId id) { return encoded_bytes(op_of(id)->precision, op_of(id)->shape[1]); };
  std::unordered_map<const Variable*, std::vector<NodeId>> states;
  for (const NodeId id : variables) {
    if (op_of(id)->is_updated_by_row) states[op_of(id)->state_of].push_back(id);
  }
  std::vector<std::vector<NodeId>> groups;
  std::unordered_set<NodeId> grouped;
  for (const NodeId id : variables) {
    const auto state = states.find(op_of(id));
    if (state == states.end()) continue;
    std::vector<NodeId> group = state->second;
    group.insert(group.begin(), id);
    int64_t bytes = 0;
    for (const NodeId member : group) bytes += row_bytes(member);
    if (!is_worth_joining(row_bytes(id), bytes) || !op_of(id)->request(Variable::Rows::BESIDE_STATE)) continue;
    for (const NodeId member : groups.emplace_back(std::move(group))) grouped.insert(member);
  }
  for (const NodeId id : variables) {
    if (!grouped.contains(id)) groups.push_back({id});
  }
  return groups;
}

std::span<std::byte> RowMemory::borrow(int64_t offset, int64_t length, std::vector<std::byte>& spare) const {
  if (is_plain()) return {row(0) + offset, static_cast<size_t>(length)};
  spare.resize(length);
  if (precision != Precision::FLOAT32) {
    for (int64_t at = 0, index = offset / row_bytes; at < length; at += row_bytes) read_row(index++, &spare[at]);
    return spare;
  }
  for_each_float(*this, offset, length, [to = spare.data()](const std::byte* stored, int64_t position) {
    std::memcpy(to + position, stored, sizeof(float));
  });
  return spare;
}

void RowMemory::give_back(int64_t offset, std::span<const std::byte> bytes) const {
  if (is_plain()) return;
  if (precision != Precision::FLOAT32) {
    for (int64_t at = 0, index = offset / row_bytes; at < std::ssize(bytes); at += row_bytes)
      write_row(index++, &bytes[at]);
    return;
  }
  for_each_float(*this, offset, std::ssize(bytes), [from = bytes.data()](std::byte* stored, int64_t position) {
    std::memcpy(stored, from + position, sizeof(float));
  });
}

}  // namespace lacuna::detail

// Making one Store the same as another, to the last byte and slot.
#include <algorithm>

#include "graph/store/store.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kEverySlot = -1;

bool is_table_itself(const VariableInfo& info) { return info.is_table && info.role != Role::OPTIMIZER_STATE; }

void put_save_point(const std::optional<SavePoint>& point, Message& image) {
  image.put<int64_t>(point ? 1 : 0);
  if (!point) return;
  image.put_text(point->full_save);
  image.put_text(point->checksum);
  for (const int64_t field :
       {point->number, int64_t{point->has_weights_only}, point->step_count, point->edits, point->variables})
    image.put(field);
  image.put_text(point->chain);
}

std::optional<SavePoint> take_save_point(Reader& image) {
  if (image.get<int64_t>() == 0) return std::nullopt;
  return SavePoint{std::string(image.take_text()), std::string(image.take_text()), image.get<int64_t>(),
                   image.get<int64_t>() != 0,      image.get<int64_t>(),           image.get<int64_t>(),
                   image.get<int64_t>(),           std::string(image.take_text())};
}

/// Calls `copy(row, offset, length)` on the stored bytes of `count` rows, which are the first ones unless `slots` names
/// them. `offset` is where the bytes would lie if there were no gaps between the rows.
template <class Copy>
void for_each_stored(const RowMemory& memory, int64_t row_bytes, const int64_t* slots, int64_t count,
                     const Copy& copy) {
  if (slots == nullptr && memory.stride == row_bytes) return copy(memory.row(0), 0, count * row_bytes);
  for (int64_t i = 0; i < count; ++i) copy(memory.row(slots != nullptr ? slots[i] : i), i * row_bytes, row_bytes);
}

}  // namespace

int64_t Store::Values::slots_in_use() const { return keys != nullptr ? keys->slots_in_use() : info.held_rows(); }

int64_t Store::Values::capacity() const { return keys != nullptr ? keys->capacity() : info.held_rows(); }

void Store::Updater::set_time(int64_t time) {
  for (const auto& [id, values] : owner_.values_) {
    if (is_table_itself(values.info)) values.changed->set_time(time, values.capacity());
  }
}

void Store::Updater::write_image(int64_t since, Message& image) const {
  image.put(seed());
  image.put(step_count());
  put_save_point(save_point(), image);
  std::vector<NodeId> ids;
  for (const auto& [id, values] : owner_.values_) ids.push_back(id);
  image.put_list<NodeId>(ids);
  for (const auto& [id, values] : owner_.values_) {
    if (values.keys != nullptr && is_table_itself(values.info)) values.keys->write(image);
    const std::optional<std::vector<int64_t>> slots = values.changed->since(since, values.slots_in_use());
    slots ? image.put_list<int64_t>(*slots) : image.put(kEverySlot);
    const int64_t count = slots ? std::ssize(*slots) : values.slots_in_use(), size = values.info.stored_row_bytes();
    std::byte* const out = image.add<std::byte>(count * size).data();
    for_each_stored(
        values.memory, size, slots ? slots->data() : nullptr, count,
        [&](const std::byte* row, int64_t offset, int64_t length) { std::copy_n(row, length, out + offset); });
    if (is_table_itself(values.info)) values.changed->write(values.slots_in_use(), image);
  }
}

void Store::Updater::read_image(detail::Reader image, int64_t time) {
  const auto new_seed = image.get<uint64_t>();
  const auto new_step_count = image.get<int64_t>();
  std::optional<SavePoint> point = take_save_point(image);
  const std::span<const NodeId> ids = image.take_list<NodeId>();
  const std::vector<VariableInfo> variables = place_all();
  for (const NodeId id : ids)
    image.require(std::ranges::binary_search(variables, id, {}, &VariableInfo::id), "it names no variable");
  reserve(ids);
  set_time(time);

  Writer writer(*this);
  for (const NodeId id : ids) {
    const Values& values = owner_.values_.at(id);
    if (values.keys != nullptr && is_table_itself(values.info)) values.keys->read(image);
    const auto listed = image.get<int64_t>();
    const bool is_whole = listed == kEverySlot;
    const std::span<const int64_t> slots = image.take<int64_t>(is_whole ? 0 : listed);
    image.require(std::ranges::all_of(slots, [&](int64_t slot) { return slot >= 0 && slot < values.slots_in_use(); }),
                  "it has a row that the table does not have");
    const int64_t count = is_whole ? values.slots_in_use() : listed, size = values.info.stored_row_bytes();
    const std::byte* const in = image.take<std::byte>(count * size).data();
    // A table's optimizer state has the same changes.
    if (is_table_itself(values.info)) is_whole ? values.changed->add_all() : values.changed->add(slots);
    for_each_stored(values.memory, size, is_whole ? nullptr : slots.data(), count,
                    [&](std::byte* row, int64_t offset, int64_t length) { std::copy_n(in + offset, length, row); });
    if (is_table_itself(values.info)) values.changed->read(values.capacity(), image);
  }
  image.finish();
  owner_.save_point_ = std::move(point);
  writer.set_seed(new_seed);
  writer.set_step_count(new_step_count);
  writer.set_stale(false);
}

}  // namespace lacuna::detail

#include "io/checkpoint/listed_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "io/checkpoint/conversion.h"
#include "io/checkpoint/narrow_tensors.h"
#include "io/checkpoint/shards.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

using detail::KeyRecord;
using detail::VariableInfo;

constexpr int64_t kRecordLength = sizeof(KeyRecord) / sizeof(int64_t);

std::string list_tensor_name(std::string_view list, const std::string& table) {
  return reserved_tensor_name(fmt::format("{}/{}", list, table));
}

int64_t rows_at_once(const VariableInfo& table) { return detail::ceil_div(1 << 18, table.row_bytes()); }

}  // namespace

std::string listed_tensor_key(const std::string& tensor) { return kListedKeyPrefix + tensor; }

std::string listed_shape(const VariableInfo& variable) {
  return fmt::format("{},{}", variable.is_keyed() ? "keys" : std::to_string(variable.rows()), variable.shape[1]);
}

void list_rows(const detail::Snapshot& snapshot, const VariableInfo& table, SafetensorsContents& contents) {
  const auto list = [&](std::string_view name) -> TensorBytes& {
    return contents.tensors[list_tensor_name(name, variable_tensor_name(table.name))];
  };
  list("rows") = {{"I64", {snapshot.listed_rows(table)}},
                  [&snapshot, table](const TensorBytes::Sink& sink) { snapshot.read_names(table, sink); }};
  if (!table.is_keyed()) return;
  const detail::KeyLists& keys = snapshot.keys(table);
  list("last_steps") = list_tensor("I64", keys.last_steps);
  (list("waiting") = list_tensor("I64", keys.waiting)).type.shape.push_back(kRecordLength);
  if (keys.idle_steps > 0) list("idle_steps") = owning_tensor("I64", std::vector{keys.idle_steps});
  if (!keys.losses) return;
  list("gone") = list_tensor("I64", keys.losses->gone);
  if (const detail::Age age = keys.losses->forgotten_waiting; age != detail::Age())
    list("forgotten") = owning_tensor("I64", std::vector{age.last_step, age.key});
}

bool is_list_of_rows(const std::string& tensor) {
  return std::ranges::any_of(std::array{"rows", "last_steps", "waiting", "idle_steps"},
                             [&](const char* list) { return tensor.starts_with(list_tensor_name(list, "")); });
}

ListedLoad::ListedLoad(Archive& archive, std::vector<VariableInfo> group, std::vector<std::string> tensors,
                       const TableGrowth& growth)
    : group_(std::move(group)), tensors_(std::move(tensors)) {
  for (size_t i = 0; i < group_.size(); ++i) {
    const std::string key = listed_tensor_key(tensors_[i]);
    if (!archive.has_field(key)) {
      archive.fail(i == 0
                       ? fmt::format("it has no {}table {}", group_[0].is_keyed() ? "keyed " : "", quote(tensors_[i]))
                       : fmt::format("it has no optimizer state {}; to go on with another optimizer, load with "
                                     "{{.partial = &report}} or {{.weights_only = true}}",
                                     quote(tensors_[i])));
    }
    if (archive.field(key) != listed_shape(group_[i]) && !group_[i].is_keyed() && group_[i].rows() == growth.new_rows) {
      group_[i].shape[0] = growth.old_rows;
      growth_ = &growth;
    }
    if (archive.field(key) != listed_shape(group_[i])) {
      archive.fail(fmt::format("table {} is [{}], but [{}] is needed", quote(tensors_[i]), archive.field(key),
                               listed_shape(group_[i])));
    }
  }
  const detail::Shard own = group_[0].shard;
  if (archive.has_tensor(tensors_[0]) || archive.shards() == nullptr) {
    files_ = {&archive};
  } else if (ShardFiles& shards = *archive.shards(); shards.count() == own.ranks) {
    files_ = {&shards.file(own.rank)};
  } else {
    for (int file = 0; file < shards.count(); ++file) files_.push_back(&shards.file(file));
  }
  for (Archive* const file : files_) check_file(*file, archive.count_field(kStepKey));
}

void ListedLoad::check_file(Archive& file, int64_t steps) const {
  const auto check = [&]<class Element>(std::string_view list, Element /*type*/, const auto& is_possible) {
    const std::string name = list_tensor_name(list, tensors_[0]);
    const auto count = static_cast<int64_t>(file.size_of(name) / sizeof(Element));
    file.expect(name, {"I64", std::is_integral_v<Element> ? std::vector{count} : std::vector{count, kRecordLength}});
    bool fits = true;
    file.for_each<Element>(name, [&](const Element& element) { fits &= is_possible(element); });
    if (!fits) file.fail(fmt::format("the file is corrupted: tensor {} holds an impossible number", quote(name)));
    return count;
  };
  const VariableInfo& table = group_[0];
  const int64_t count =
      check("rows", int64_t{}, [&](int64_t id) { return table.is_keyed() || (id >= 0 && id < table.rows()); });
  for (size_t i = 0; i < group_.size(); ++i) {
    require_convertible(file, tensors_[i]);
    if (type_of_values(file, tensors_[i]).shape != std::vector{count, group_[i].shape[1]})
      file.fail(fmt::format("the file is corrupted: tensor {} does not have the listed rows", quote(tensors_[i])));
    require_encodable(file, {tensors_[i]}, group_[i], count, [&](int64_t row) { return read_list(file, "rows")[row]; });
  }
  if (!table.is_keyed()) return;
  const auto is_step = [&](int64_t step) { return detail::is_possible_count(step) && step <= steps; };
  file.expect(list_tensor_name("last_steps", tensors_[0]), {"I64", {count}});
  check("last_steps", int64_t{}, is_step);
  check("waiting", KeyRecord{}, [&](const KeyRecord& record) {
    return is_step(record.last_step) && record.count > 0 && record.count < detail::kMostStepsToWait;
  });
  for (const auto& [list, length] : {std::pair{"idle_steps", 1}, {"forgotten", 2}}) {
    if (const std::string name = list_tensor_name(list, tensors_[0]); file.has_tensor(name))
      file.expect(name, {"I64", {length}});
  }
  if (!std::ranges::all_of(read_list(file, "idle_steps"), is_step))
    file.fail("the file is corrupted: a table has too many idle steps");
  if (file.has_tensor(list_tensor_name("gone", tensors_[0])))
    check("gone", int64_t{}, [](int64_t /*key*/) { return true; });
}

std::vector<int64_t> ListedLoad::read_list(Archive& file, std::string_view list) const {
  const std::string name = list_tensor_name(list, tensors_[0]);
  return file.has_tensor(name) ? file.read_all<int64_t>(name, "I64") : std::vector<int64_t>();
}

bool ListedLoad::replaces_keys() const {
  return group_[0].is_keyed() && !files_[0]->has_tensor(list_tensor_name("gone", tensors_[0]));
}

void ListedLoad::require_room(detail::Store::Updater& store) const {
  if (!group_[0].is_keyed()) return;
  detail::KeyedRows& keys = store.keys(group_[0].id);
  int64_t more = replaces_keys() ? -keys.size() : 0;
  for (Archive* const file : files_) {
    std::vector<int64_t> own = read_list(*file, "rows");
    std::erase_if(own, [this](int64_t key) { return !is_own(key); });
    more += std::ssize(own) - (replaces_keys() ? 0 : keys.count_present(own));
  }
  keys.require_slots(more);
}

void ListedLoad::apply(detail::Store::Writer& store, std::optional<int64_t> seen_at) const {
  if (replaces_keys()) store.edit_keys(group_[0].id).clear();
  for (Archive* const file : files_) {
    if (group_[0].is_keyed()) {
      detail::KeyedRows& keys = store.edit_keys(group_[0].id);
      for (const int64_t key : read_list(*file, "gone")) keys.remove(key);
      if (const std::vector<int64_t> age = read_list(*file, "forgotten"); !age.empty())
        keys.forget_waiting({age[0], age[1]});
      if (const std::vector<int64_t> idle = read_list(*file, "idle_steps"); !seen_at)
        keys.set_idle_steps(idle.empty() ? 0 : idle[0]);
      file->for_each<KeyRecord>(list_tensor_name("waiting", tensors_[0]), [&](const KeyRecord& record) {
        if (!seen_at && is_own(record.key)) keys.put(record);
      });
    }
    apply_file(*file, store, seen_at);
  }
}

void ListedLoad::apply_file(Archive& file, detail::Store::Writer& store, std::optional<int64_t> seen_at) const {
  const VariableInfo& table = group_[0];
  detail::KeyedRows* const keys = table.is_keyed() ? &store.edit_keys(table.id) : nullptr;
  const int64_t count = file.type_of(tensors_[0]).shape[0], at_once = rows_at_once(table);
  std::vector<std::byte> rows;
  for (int64_t first = 0; first < count; first += at_once) {
    const auto read = [&](std::string_view list) {
      std::vector<int64_t> part(std::min(at_once, count - first));
      file.read(list_tensor_name(list, tensors_[0]), std::as_writable_bytes(std::span(part)), first * sizeof(int64_t));
      return part;
    };
    std::vector<int64_t> ids = read("rows");
    const std::vector<int64_t> last_steps = keys != nullptr ? read("last_steps") : ids;
    for (int64_t& id : ids) id = growth_ != nullptr ? growth_->moved(id) : id;
    std::vector<int64_t> slots, places;
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      if ((growth_ != nullptr && ids[i] < 0) || !is_own(ids[i])) continue;
      if (keys != nullptr) keys->put({ids[i], seen_at ? *seen_at - keys->idle_steps() : last_steps[i]});
      slots.push_back(table.shard.place_of(ids[i]).slot);
      places.push_back(i);
    }
    for (size_t member = 0; member < group_.size(); ++member) {
      const int64_t size = group_[member].row_bytes();
      rows.resize(ids.size() * size);
      converted(file, {tensors_[member]})(first * size, rows);
      for (int64_t i = 0; i < std::ssize(places); ++i) {
        if (places[i] != i) std::copy_n(rows.begin() + places[i] * size, size, rows.begin() + i * size);
      }
      if (keys != nullptr) {
        store.copy_in_rows(group_[member].id, slots, rows);
      } else {
        store.edit_rows(group_[member].id, slots, rows);
      }
    }
  }
}

}  // namespace lacuna::io

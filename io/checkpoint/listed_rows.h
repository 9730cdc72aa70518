// Tables whose rows a file lists by name: keyed tables, and every table of a delta. docs/file-formats.md is the
// specification.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/store/snapshot.h"
#include "io/checkpoint/archive.h"
#include "io/checkpoint/variables.h"

namespace lacuna::io {

/// The field that has the shape of a table whose rows are listed.
std::string listed_tensor_key(const std::string& tensor);
/// That field's value.
std::string listed_shape(const detail::VariableInfo& variable);

/// Adds the lists that name the table's rows in the snapshot. They borrow it.
void list_rows(const detail::Snapshot& snapshot, const detail::VariableInfo& table, SafetensorsContents& contents);

/// True for a list that it adds to a full save.
bool is_list_of_rows(const std::string& tensor);

/// A table with listed rows that is about to be loaded.
class ListedLoad {
 public:
  /// `group` is the table and then any of its states, and `tensors` has their names in the archive. Throws unless the
  /// archive holds them. It borrows `growth`.
  ListedLoad(Archive& archive, std::vector<detail::VariableInfo> group, std::vector<std::string> tensors,
             const TableGrowth& growth);

  /// Throws unless the table, which must have values, has room for the rows.
  void require_room(detail::Store::Updater& store) const;
  /// Call it once the archive has been verified. With `seen_at`, keys count as last seen at that step count, and no key
  /// waits.
  void apply(detail::Store::Writer& store, std::optional<int64_t> seen_at) const;

 private:
  /// Empty if the file has no such list.
  std::vector<int64_t> read_list(Archive& file, std::string_view list) const;
  bool replaces_keys() const;
  void check_file(Archive& file, int64_t steps) const;
  void apply_file(Archive& file, detail::Store::Writer& store, std::optional<int64_t> seen_at) const;
  bool is_own(int64_t id) const { return group_[0].shard.place_of(id).owner == group_[0].shard.rank; }

  std::vector<detail::VariableInfo> group_;
  std::vector<std::string> tensors_;
  /// Null unless the table has grown since the save.
  const TableGrowth* growth_ = nullptr;
  /// The files that may hold some of this rank's rows.
  std::vector<Archive*> files_;
};

}  // namespace lacuna::io

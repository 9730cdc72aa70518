#include "io/checkpoint/chain.h"

#include <fmt/format.h>

#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr const char* kFullSaveKey = "lacuna.delta.full_save";
constexpr const char* kPreviousKey = "lacuna.delta.previous";

/// True if `path` holds the save, or an earlier file of its chain.
bool holds_link_of(const detail::SavePoint& last, const std::string& path) try {
  if (is_stream(path)) return false;
  const detail::SavePoint held = save_point_of(Archive(path));
  return held.full_save == last.full_save && held.number <= last.number;
} catch (const Error&) {
  return false;
}

}  // namespace

void describe_delta(const detail::Store::Updater& store, const std::string& path, Metadata& fields) {
  const std::optional<detail::SavePoint>& last = store.save_point();
  if (!last || last->has_weights_only) {
    throw Error(
        path +
        ": a delta must follow a save that succeeded, or a load of the whole of a checkpoint as it was saved; call "
        "save_checkpoint first");
  }
  if (last->variables != store.variable_count())
    throw Error(path + ": the graph has gained variables since the last save, so the next must be a full one");
  if (holds_link_of(*last, path))
    throw Error(path + ": the delta would replace a file that it follows; give each delta a name of its own");
  follow(*last, fields);
}

void follow(const detail::SavePoint& last, Metadata& fields) {
  fields[kDeltaNumberKey] = std::to_string(last.number + 1);
  fields[kFullSaveKey] = last.full_save;
  fields[kPreviousKey] = last.checksum;
}

void require_next_delta(const detail::Store::Updater& store, const Archive& archive) {
  if (!archive.has_field(kDeltaNumberKey)) archive.fail("it is a full save, and not a delta");
  const int64_t number = archive.count_field(kDeltaNumberKey);
  const std::optional<detail::SavePoint>& last = store.save_point();
  if (!last) archive.fail("load the full save that this delta follows first, without renaming or growing its tables");
  if (archive.field(kFullSaveKey) != last->full_save)
    archive.fail("this delta follows another full save than the one that was loaded");
  if (number - 1 > last->number)
    archive.fail(
        fmt::format("it is delta {} of its chain, but delta {} has not been loaded", number, last->number + 1));
  if (number <= last->number)
    archive.fail(fmt::format("it is delta {} of its chain, but the weights are those of delta {} already", number,
                             last->number));
  if (archive.field(kPreviousKey) != last->checksum)
    archive.fail(fmt::format("it follows another delta {} than the one that was loaded", last->number));
  if (last->variables != store.variable_count())
    archive.fail("the graph has gained variables since its full save was loaded; load once the graph is whole");
  if (last->step_count != store.step_count() || last->edits != store.edits())
    archive.fail("the weights have been trained or written since the save that this delta follows");
}

void require_full_save(const Archive& archive) {
  if (archive.has_field(kDeltaNumberKey))
    archive.fail("it is a delta, which holds only what changed; load its full save, and then each delta in order");
}

detail::SavePoint save_point_of(const Metadata& fields, const std::string& checksum) {
  const std::string& own = fields.contains(kCopyOfKey) ? fields.at(kCopyOfKey) : checksum;
  if (!fields.contains(kDeltaNumberKey)) return {.full_save = own, .checksum = own};
  return {.full_save = fields.contains(kFullSaveKey) ? fields.at(kFullSaveKey) : "",
          .checksum = own,
          .number = parse<int64_t>(fields.at(kDeltaNumberKey)).value_or(0)};
}

}  // namespace lacuna::io

#include "io/checkpoint/saving.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <filesystem>
#include <limits>
#include <optional>
#include <utility>

#include "graph/runtime/state.h"
#include "graph/system/digest.h"
#include "io/checkpoint/chain.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/listed_rows.h"
#include "io/checkpoint/narrow_tensors.h"
#include "io/checkpoint/replacing.h"
#include "io/checkpoint/shards.h"
#include "io/checkpoint/user_data.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

/// The same tensor, but reading it throws if it has a value that is not finite. A frozen variable may be a mask, so it
/// may hold infinities.
TensorBytes only_finite(const detail::VariableInfo& variable, const TensorBytes& tensor, const std::string& path) {
  constexpr int32_t kInfinity = 0x7F800000;
  if (variable.is_counter) return tensor;
  const auto copy_to = [variable, path, copy = tensor.copy_to](const TensorBytes::Sink& sink) {
    // As integers, magnitudes keep their order and NaN is above infinity, whatever flags this was compiled with.
    int32_t largest = 0;
    const auto magnitude = [](float value) {
      return std::bit_cast<int32_t>(value) & std::numeric_limits<int32_t>::max();
    };
    copy([&](std::span<const std::byte> chunk) {
      const std::span values(reinterpret_cast<const float*>(chunk.data()), chunk.size() / sizeof(float));
      // Only an exponent of all ones carries into the sign. Every processor has vector instructions for this.
      uint32_t carries = 0;
      for (const float value : values) carries |= static_cast<uint32_t>(magnitude(value)) + (1U << 23);
      for (const float value : values.first(carries >> 31 != 0 ? values.size() : 0))
        largest = std::max(largest, magnitude(value));
      sink(chunk);
    });
    if (largest < kInfinity || (largest == kInfinity && variable.role == detail::Role::FROZEN)) return;
    throw NonFiniteError(fmt::format("{}: {} holds {}, so nothing was saved", path, quote(variable.name),
                                     largest == kInfinity ? "an infinity" : "NaN"));
  };
  return {tensor.type, copy_to};
}

void require_finite(const detail::VariableInfo& variable, const TensorBytes& tensor, const std::string& path) {
  only_finite(variable, tensor, path).copy_to([](std::span<const std::byte> /*chunk*/) {});
}

/// The tables of a packed model may be frozen, but they have been trained.
void mark_if_frozen(const detail::VariableInfo& variable, Metadata& fields) {
  if (variable.role == detail::Role::FROZEN && !(variable.is_table && fields.contains(kPackedKey)))
    fields[kFrozenKeyPrefix + variable_tensor_name(variable.name)] = "1";
}

struct Save {
  const std::string& path;
  NonFinite non_finite;
  Extent extent;
  /// Null unless the ranks are groups.
  detail::GroupMember* member;
};

/// Returns the snapshot that the tensors borrow.
std::unique_ptr<detail::Snapshot> add_now(detail::Store::Updater& store, const Save& save, SafetensorsContents& whole,
                                          SafetensorsContents& shard) {
  using Rows = detail::Snapshot::Rows;
  std::error_code unknown;
  const bool is_delta = save.extent == Extent::DELTA;
  // A member of a group cannot tell whether the file is an older one, or a peer's copy of this one.
  const bool must_be_finite = save.non_finite == NonFinite::REFUSED || is_delta || save.member != nullptr ||
                              std::filesystem::is_regular_file(save.path, unknown) || is_checkpoint_folder(save.path);
  store.require_current();
  if (const std::optional<detail::SavePoint>& last = store.save_point();
      last && !last->chain.empty() && (is_delta || same_file(last->chain, save.path)))
    throw Error(fmt::format("{}: a Checkpointer is saving this Runtime's changes to {}; call its save or its finish",
                            save.path, last->chain));
  if (is_delta) describe_delta(store, save.path, whole.metadata);
  auto snapshot = std::make_unique<detail::Snapshot>(store, is_delta ? Rows::CHANGED : Rows::ALL);
  add_variables(*snapshot, must_be_finite ? FiniteCheck::AT_ONCE : FiniteCheck::NEVER, save.path, whole, shard);
  return snapshot;
}

/// A backup leaves the changes that a ChainWriter has yet to save.
void move_save_point(detail::Store::Updater& store, std::optional<detail::SavePoint> point) {
  if (const std::optional<detail::SavePoint>& last = store.save_point(); !last || last->chain.empty())
    store.set_save_point(std::move(point));
}

void save_as_folder(detail::State& state, const Save& save, SafetensorsContents manifest) {
  const detail::Ranks* const owners = state.owners();
  detail::Store::Updater store(state.store);
  if (save.extent == Extent::DELTA) agree_on_changes(store, owners);
  SafetensorsContents shard;
  std::unique_ptr<detail::Snapshot> snapshot;
  agree(owners, "save", [&] { snapshot = add_now(store, save, manifest, shard); });
  if (owners != nullptr) {
    std::string layout = manifest.metadata[kStepKey];
    // The lists of a shard's rows are left out: which lists it has depends on its own keys.
    for (const auto& [name, tensor] : shard.tensors) {
      if (name.starts_with(reserved_tensor_name(""))) continue;
      layout += name + (manifest.metadata.contains(sharded_tensor_key(name)) ? describe(tensor.type) : "");
    }
    owners->require_same("save", detail::digest(layout),
                         "has other sharded tables, or another step count, than rank 0");
  }
  const Metadata fields = manifest.metadata;
  move_save_point(
      store, save_point_of(fields, save_folder(owners, save.member, save.path, std::move(manifest), std::move(shard))));
}

void save_as_file(detail::State& state, const Save& save, SafetensorsContents contents) {
  // Training waits, and evaluation goes on.
  std::optional<detail::Store::Updater> store(std::in_place, state.store);
  const std::unique_ptr<detail::Snapshot> snapshot = add_now(*store, save, contents, contents);
  const std::string checksum = seal(contents);
  const std::function<void()> release_store = [&] {
    move_save_point(*store, save_point_of(contents.metadata, checksum));
    store.reset();
  };
  try {
    // No lock is held while the file goes to the disk. But a member of a group may have to write the file again.
    save_file(save.member, save.path, contents, {}, save.member == nullptr ? release_store : nullptr);
  } catch (const Error&) {
    // No delta can follow a file that is not there.
    if (!store) move_save_point(store.emplace(state.store), {});
    throw;
  }
  // Every member learns the checksum, so that any of them can write the next delta.
  if (store) release_store();
}

/// A checkpoint's folder stays a folder, even for a model that is one file.
void save_sealed(const std::string& path, const SealedSave& save, bool is_folder,
                 std::span<const SealedSave> deltas = {}) {
  if (!is_folder && !is_checkpoint_folder(path)) return save_file(nullptr, path, save.whole, deltas);
  refuse_folder_of_data(path);
  save_sealed_folder(path, save, deltas);
}

/// A tensor that is read from the source each time it is copied, a piece at a time.
TensorBytes streamed(const detail::VariableInfo& variable, detail::ChunkSource source) {
  const int64_t at_once = detail::round_up(1 << 18, variable.is_table ? variable.row_bytes() : 1);
  return {stored_type(variable),
          [source = std::move(source), at_once, size = variable.bytes()](const TensorBytes::Sink& sink) {
            std::vector<std::byte> piece;
            for (int64_t offset = 0; offset < size; offset += at_once) {
              piece.resize(std::min(at_once, size - offset));
              source(offset, piece);
              sink(piece);
            }
          }};
}

}  // namespace

void add_variables(detail::Snapshot& snapshot, FiniteCheck check, const std::string& path, SafetensorsContents& whole,
                   SafetensorsContents& shard) {
  snapshot.collect_keys();
  for (const detail::VariableInfo& variable : snapshot.variables()) {
    const std::string name = variable_tensor_name(variable.name);
    SafetensorsContents& file = variable.shard.is_part() ? shard : whole;
    mark_if_frozen(variable, whole.metadata);
    TensorBytes tensor({stored_type(variable).dtype, variable.held_shape()},
                       [&snapshot, &variable](const TensorBytes::Sink& sink) { snapshot.read(variable, sink); });
    if (check == FiniteCheck::AT_ONCE) require_finite(variable, tensor, path);
    if (check == FiniteCheck::WHILE_WRITING) tensor = only_finite(variable, tensor, path);
    tensor = encoded(variable, std::move(tensor));
    if (variable.is_keyed() || (variable.is_table && snapshot.rows == detail::Snapshot::Rows::CHANGED)) {
      whole.metadata[listed_tensor_key(name)] = listed_shape(variable);
      tensor.type.shape[0] = snapshot.listed_rows(variable);
      if (variable.role != detail::Role::OPTIMIZER_STATE) list_rows(snapshot, variable, file);
    } else if (variable.shard.is_part()) {
      whole.metadata[sharded_tensor_key(name)] = fmt::to_string(fmt::join(variable.shape, ","));
    }
    file.tensors[name] = std::move(tensor);
  }
  whole.metadata[kStepKey] = std::to_string(snapshot.step_count);
  whole.metadata[kSeedKey] = std::to_string(snapshot.seed);
}

bool is_about_variables(const std::string& field) {
  const auto starts_with = [&](const std::string& prefix) { return field.starts_with(prefix); };
  if (starts_with(checksum_key("")))
    return !starts_with(checksum_key(reserved_tensor_name(""))) ||
           is_list_of_rows(field.substr(checksum_key("").size()));
  return is_one_of(field, {kStepKey, kSeedKey, kVersionKey, kHeaderChecksumKey, kTakesDeltasKey}) ||
         starts_with(kFrozenKeyPrefix) || starts_with(kListedKeyPrefix) || starts_with(kShardKey);
}

void agree_on_changes(detail::Store::Updater& store, const detail::Ranks* owners) {
  for (const auto& [table, is_sharded] : store.keyed_tables()) {
    if (is_sharded &&
        std::ranges::max(owners->from_each<int64_t>("save", table->changed_rows().has_all() ? 1 : 0)) != 0)
      table->changed_rows().count_all();
  }
}

void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras, NonFinite non_finite,
                    Extent extent) {
  detail::State& state = detail::state_of(runtime);
  detail::GroupReplica* const replica = state.replica;
  const Save save{path, non_finite, extent, replica != nullptr ? &replica->member() : nullptr};
  const auto write = state.owners() != nullptr || is_checkpoint_folder(path) ? save_as_folder : save_as_file;
  state.reading(detail::key_with<char>(static_cast<uint64_t>(extent), path), [&] {
    write(state, save, std::move(extras));
    return true;
  });
}

void copy_weights(const Graph& graph, const ModelFiles& files, const std::string& path, SafetensorsContents extras) {
  Archive archive(files.full_save());
  require_full_save(archive);
  if (files.deltas().empty()) extras.metadata[kCopyOfKey] = save_point_of(archive).checksum;
  Runtime runtime(graph, {.threads = 1});
  if (!files.deltas().empty() || std::ranges::any_of(graph.variables(), detail::is_keyed, detail::Access::node)) {
    load_variables(runtime, files, {.weights_only = true});
    return save_variables(runtime, path, std::move(extras), NonFinite::REFUSED);
  }
  for (const detail::VariableInfo& variable : detail::Store::Updater(detail::state_of(runtime).store).place_all()) {
    mark_if_frozen(variable, extras.metadata);
    TensorBytes& tensor = extras.tensors[variable_tensor_name(variable.name)];
    tensor = streamed(variable, stored_values(archive, variable));
    require_finite(variable, tensor, path);
    tensor = encoded(variable, std::move(tensor));
  }
  archive.verify();
  extras.metadata[kStepKey] = extras.metadata[kSeedKey] = "0";
  seal(extras);
  save_sealed(path, {std::move(extras)}, false);
}

void copy_files(const ModelFiles& files, const std::string& path) {
  if (files.are_at(path)) return;
  Archive whole(files.full_save());
  std::deque<Archive> own_deltas = files.deltas();
  const auto sealed = [](Archive& file) {
    SealedSave save{file.contents()};
    for (int rank = 0; file.shards() != nullptr && rank < file.shards()->count(); ++rank)
      save.shards.push_back(file.shards()->file(rank).contents());
    return save;
  };
  std::vector<SealedSave> deltas(own_deltas.size());
  std::ranges::transform(own_deltas, deltas.begin(), sealed);
  // A folder of one rank has only a manifest, and is copied as a folder too.
  save_sealed(path, sealed(whole), whole.path() != files.path(), deltas);
}

void save_checkpoint(const Runtime& runtime, const std::string& path) { save_variables(runtime, path, {}); }

void save_checkpoint(const Runtime& runtime, const std::string& path, const UserData& user_data) {
  SafetensorsContents extras;
  store_user_data(user_data, extras);
  save_variables(runtime, path, std::move(extras));
}

void save_delta(const Runtime& runtime, const std::string& path, const UserData& user_data) {
  SafetensorsContents extras;
  store_user_data(user_data, extras);
  save_variables(runtime, path, std::move(extras), NonFinite::REFUSED, Extent::DELTA);
}

}  // namespace lacuna::io

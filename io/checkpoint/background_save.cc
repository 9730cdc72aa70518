#include "io/checkpoint/background_save.h"

#include <fmt/format.h>

#include <new>
#include <utility>

#include "graph/dim_algebra.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/replacing.h"
#include "io/checkpoint/saving.h"
#include "io/checkpoint/shards.h"

namespace lacuna::io {

BackgroundSave::BackgroundSave(Target target, std::unique_ptr<detail::Snapshot> snapshot, SafetensorsContents extras,
                               std::function<void(const SaveState&)> tell)
    : target_(std::move(target)), snapshot_(std::move(snapshot)), whole_(std::move(extras)), tell_(std::move(tell)) {}

BackgroundSave::~BackgroundSave() {
  {
    const std::lock_guard lock(mutex_);
    is_given_up_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void BackgroundSave::name_shards(std::vector<std::string> checksums) {
  const std::lock_guard lock(mutex_);
  shards_ = std::move(checksums);
  changed_.notify_all();
}

std::vector<std::string> BackgroundSave::await_shards() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return is_given_up_ || !shards_.empty(); });
  if (is_given_up_) throw GivenUp();
  return shards_;
}

void BackgroundSave::run() {
  SaveState state{SaveState::LOST};
  try {
    const auto write_all = [&] { state = write(); };
    if (!target_.turn) {
      write_all();
    } else if (!write_alone(*target_.turn, target_.model, write_all)) {
      throw GivenUp();
    }
  } catch (const GivenUp&) {
    state = {SaveState::LOST};
  } catch (const NonFiniteError& error) {
    state = {SaveState::NOT_FINITE, error.what()};
  } catch (const std::bad_alloc&) {
    state = {SaveState::FAILED, target_.path + ": cannot write: out of memory"};
  } catch (const std::exception& error) {
    state = {SaveState::FAILED, error.what()};
  }
  snapshot_.reset();
  tell_(state);
}

void BackgroundSave::stage(AtomicFile& file, SafetensorsContents& contents) const {
  constexpr int64_t kManyElements = 8 << 20;
  int64_t elements = 0;
  for (const auto& [name, tensor] : contents.tensors) elements += detail::element_count(tensor.type.shape);
  if (elements >= kManyElements) file.bypass_cache();
  write_unsealed(file, contents, [this] {
    if (is_given_up_) throw GivenUp();
  });
}

SaveState BackgroundSave::write() {
  const auto& [model, path, is_folder, was_folder, own, turn] = target_;
  SafetensorsContents shard;
  add_variables(*snapshot_, FiniteCheck::WHILE_WRITING, path, whole_, shard);
  const bool leads = own.rank == 0, has_shards = !shard.tensors.empty();
  const Output kind = output_for(whole_.metadata);
  if (leads) require_replaceable_model(path, kind);
  const std::filesystem::path folder = is_folder ? make_folder_for(path, was_folder) : "";

  std::optional<AtomicFile> of_shard, of_whole;
  if (has_shards) {
    shard.metadata[kShardKey] = shard_label(own);
    stage(of_shard.emplace(folder / shard_file_name(own, "new"), Output::PART_OF_FOLDER), shard);
  }
  if (leads) {
    // A checksum has the same length as what stands in for it.
    name_shard_files(whole_, std::vector<std::string>(has_shards ? own.ranks : 0, kUnknownChecksum));
    stage(is_folder ? of_whole.emplace(folder / kManifestName, Output::PART_OF_FOLDER) : of_whole.emplace(path, kind),
          whole_);
  }
  // From here on, no step waits for this thread, so it may wait for the steps.
  snapshot_.reset();

  SaveState state{SaveState::HAS_SHARD};
  if (of_shard) {
    state.text = seal_written(*of_shard, shard);
    of_shard->commit_as(shard_file_name(own, state.text));
  }
  if (!of_whole) return state;
  if (has_shards) {
    of_whole->sync();
    tell_(state);
    const std::vector<std::string> checksums = await_shards();
    require_shards(folder, checksums);
    name_shard_files(whole_, checksums);
  }
  state = {SaveState::SAVED, seal_written(*of_whole, whole_)};
  of_whole->sync();
  const auto commit = [&] { of_whole->commit(); };
  is_folder ? commit_folder(target_.path, target_.was_folder, whole_.metadata, {}, commit)
            : commit_with_deltas(target_.path, whole_.metadata, {}, commit);
  return state;
}

}  // namespace lacuna::io

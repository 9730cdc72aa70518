#include "io/checkpoint/replacing.h"

#include <cstdio>
#include <filesystem>

#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/model_files.h"
#include "io/checkpoint/shards.h"
#include "io/checkpoint/writer_lock.h"
#include "io/write_once.h"

namespace lacuna::io {
namespace {

namespace fs = std::filesystem;

bool is_delta_at(const std::string& path) {
  return output_at(path) == Output::DELTA || output_at(fs::path(path) / kManifestName) == Output::DELTA;
}

/// The deltas that a full save must remove.
std::set<int64_t> delta_files_of(const std::string& model) {
  std::set<int64_t> numbers = delta_numbers(model);
  std::error_code unknown;
  std::erase_if(numbers, [&](int64_t number) {
    const std::string path = delta_path(model, number);
    return !fs::is_regular_file(path, unknown) && !is_delta_at(path);
  });
  return numbers;
}

/// Does what is left of a save that has written its note: this process's save, or one that was killed. The model is
/// the same before and after each step. If a file cannot be moved, the note stays.
void tidy_deltas(const std::string& model) {
  std::error_code unknown;
  const std::string note = delta_path(model, 0);
  const std::optional<int64_t> count =
      fs::exists(note, unknown) ? noted_delta_count(model, checksum_at(model)) : std::nullopt;
  if (count) {
    for (int64_t number = 1; number <= *count; ++number) {
      const std::string waiting = waiting_delta_path(model, number), place = delta_path(model, number);
      if (!fs::exists(waiting, unknown)) continue;
      // Only a file can replace a file.
      if (fs::is_directory(waiting, unknown) || fs::is_directory(place, unknown)) remove_save(place);
      if (std::rename(waiting.c_str(), place.c_str()) != 0) return;
    }
    for (const int64_t number : delta_files_of(model)) {
      if (number > *count && !remove_save(delta_path(model, number))) return;
    }
  }
  if (output_at(note) == Output::DELTA) remove_file(note);
  int64_t waiting = 0;
  while (is_delta_at(waiting_delta_path(model, waiting + 1))) ++waiting;
  for (; waiting > 0; --waiting) remove_save(waiting_delta_path(model, waiting));
}

}  // namespace

Output output_for(const Metadata& fields) {
  if (fields.contains(kDeltaNumberKey)) return Output::DELTA;
  return fields.contains(kPackedKey) ? Output::PACKED_MODEL : Output::MODEL;
}

void require_replaceable_model(const std::string& path, Output kind) {
  if (path.empty() || is_stream(path)) return;
  require_replaceable(path, kind);
  require_replaceable(fs::path(path) / kManifestName, kind == Output::DELTA ? kind : Output::PART_OF_FOLDER);
  if (kind == Output::DELTA) return;
  for (const int64_t number : delta_files_of(path)) {
    try {
      require_replaceable(delta_path(path, number), Output::DELTA);
    } catch (const OverwriteError&) {
      throw OverwriteError(path + " would be taken to have the delta " + delta_path(path, number) +
                           ", which is another kind of file; choose another name, or move that file");
    }
  }
}

void write_sealed(const std::string& path, Output kind, const SafetensorsContents& sealed) {
  AtomicFile file(path, kind);
  write_sealed(file, sealed);
  file.commit();
}

void commit_with_deltas(const std::string& path, const Metadata& fields, std::span<const SealedSave> deltas,
                        const std::function<void()>& commit) {
  if (is_stream(path) && !deltas.empty()) throw Error(path + ": a model with deltas cannot go to a stream; pack it");
  if (is_stream(path) || output_for(fields) == Output::DELTA) return commit();
  tidy_deltas(path);
  for (int64_t number = 0; const SealedSave& delta : deltas) {
    const std::string waiting = waiting_delta_path(path, ++number);
    delta.shards.empty() ? write_sealed(waiting, Output::DELTA, delta.whole) : save_sealed_folder(waiting, delta, {});
  }
  // Old deltas name their full save, but that is not enough: a rerun may save the very same full save again.
  if (!deltas.empty() || !delta_files_of(path).empty())
    write_sealed(delta_path(path, 0), Output::DELTA,
                 note_of_new_chain(fields.at(kHeaderChecksumKey), std::ssize(deltas)));
  commit();
  tidy_deltas(path);
}

void save_file(detail::GroupMember* member, const std::string& path, const SafetensorsContents& sealed,
               std::span<const SealedSave> deltas, const std::function<void()>& after_copying) {
  write_once(member, path, [&] {
    require_replaceable_model(path, output_for(sealed.metadata));
    AtomicFile file(path, output_for(sealed.metadata));
    write_sealed(file, sealed);
    if (after_copying) after_copying();
    // Other saves need not wait for the disk.
    file.sync();
    const WriterLock lock(path, member);
    commit_with_deltas(path, sealed.metadata, deltas, [&] { file.commit(); });
  });
}

}  // namespace lacuna::io

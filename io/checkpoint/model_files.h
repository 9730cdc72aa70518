// Opening all of a model's files as they were at one moment, while a save may be replacing them.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "graph/store/store.h"
#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// A full save, which is a file or a folder of shards, and the deltas that follow it. The files stay readable after a
/// save has replaced them. Threads may share a ModelFiles, if each reads from its own copies of the archives.
class ModelFiles {
 public:
  /// Deltas are left out if all of them belong to a model that has been replaced. Throws if one of the model's own
  /// deltas is missing, or if a delta is too damaged to tell.
  explicit ModelFiles(std::string path);

  const std::string& path() const { return path_; }
  const Archive& full_save() const { return *full_save_; }
  const std::deque<Archive>& deltas() const { return deltas_; }
  const Archive& newest() const { return deltas_.empty() ? full_save() : deltas_.back(); }

  /// True if `path` has this very full save, and the same deltas.
  bool are_at(const std::string& path) const;
  /// For a reader that has come as far as `reached`: a path that has no file until the next delta is there. Nothing if
  /// another full save has taken this one's place.
  std::optional<std::string> next_delta(const detail::SavePoint& reached) const;

 private:
  void open_deltas(std::optional<int64_t> noted_count);
  void add_delta(const std::string& path);

  std::string path_;
  std::optional<Archive> full_save_;
  std::deque<Archive> deltas_;
};

/// If the files of the model at `path` end with the save `last`, returns the path for a delta that follows that save.
std::optional<std::string> path_for_delta_after(const detail::SavePoint& last, const std::string& path);

// A save that replaces a chain first leaves a note beside it, which names the new full save. Once that full save is in
// place, the note says how many deltas it has, and any others no longer count.

SafetensorsContents note_of_new_chain(const std::string& checksum, int64_t deltas);
/// Nothing unless there is a note, and it names the full save with this checksum.
std::optional<int64_t> noted_delta_count(const std::string& model, const std::string& checksum);

/// The header checksum of the archive at `path`, or an empty text if none opens there.
std::string checksum_at(const std::string& path);

}  // namespace lacuna::io

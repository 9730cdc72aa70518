#include "io/checkpoint/folder.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <set>
#include <vector>

#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/replacing.h"
#include "io/checkpoint/shards.h"
#include "io/checkpoint/writer_lock.h"
#include "io/write_once.h"

namespace lacuna::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOneFolder = "every rank must name the same folder, on a file system that they all share";

/// Removes the shard files that the manifest does not name: older ones, and those of a save that did not finish. If the
/// manifest cannot be read, it removes nothing.
void remove_unnamed_shards(const fs::path& folder) try {
  std::set<std::string> checksums;
  if (is_checkpoint_folder(folder)) {
    for (const auto& [key, value] : read_safetensors_header(InputFile(folder / kManifestName)).metadata) {
      if (key.starts_with(kShardCountKey)) checksums.insert(value);
    }
  }
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    std::array<char, 17> checksum{};
    int length = 0;
    std::sscanf(name.c_str(), "shard-%*[0-9]-of-%*[0-9]-%16[0-9a-f].safetensors%n", checksum.data(), &length);
    if (length == std::ssize(name) && checksum[15] != '\0' && !checksums.contains(checksum.data())) remove_file(entry);
  }
} catch (const Error&) {
  // A file that stays only takes room.
}

/// The folder that gets the files. If `path` is no folder yet, they go to one beside it, which takes its place last.
fs::path folder_for(const std::string& path, bool is_folder) {
  return is_folder ? path : write_target(without_last_slashes(path)).string() + ".saving";
}

void check_target(const std::string& path, bool is_folder, Output kind) {
  require_replaceable_model(path, kind);
  if (is_folder) return check_writable(fs::path(path) / kManifestName, Output::PART_OF_FOLDER);
  if (is_stream(path))
    throw Error(path + ": cannot write: a sharded checkpoint is a folder, and cannot go to a stream");
  // "file/" must not replace "file".
  std::error_code unknown;
  check_writable(fs::exists(without_last_slashes(path), unknown) ? path : without_last_slashes(path), kind);
}

bool is_folder_now(const std::string& path) {
  std::error_code unknown;
  return fs::is_directory(path, unknown);
}

/// Rank 0 decides whether `path` is a folder already, since a network file system may give another rank an old answer.
bool is_folder_on_rank_0(const detail::Ranks* ranks, const std::string& path) {
  const bool is_folder = is_folder_now(path);
  return ranks == nullptr ? is_folder : ranks->from_each<int64_t>("check a folder", is_folder ? 1 : 0).front() != 0;
}

std::vector<std::string> from_all(const detail::Ranks& ranks, std::string_view call, const std::string& own) {
  std::vector<std::string> all;
  ranks.all_gather(
      call, [&](detail::Message& message) { message.put_text(own); },
      [&](int /*from*/, detail::Reader& message) { all.emplace_back(message.take_text()); });
  return all;
}

void begin_folder(const std::string& path, bool is_folder, Output kind) {
  check_target(path, is_folder, kind);
  remove_unnamed_shards(make_folder_for(path, is_folder));
}

void write_shard(const fs::path& folder, detail::Shard shard, const SafetensorsContents& sealed) {
  write_sealed(folder / shard_file_name(shard, sealed.metadata.at(kHeaderChecksumKey)), Output::PART_OF_FOLDER, sealed);
}

void commit_sealed(const std::string& path, bool is_folder, const SafetensorsContents& manifest,
                   std::span<const SealedSave> deltas) {
  commit_folder(path, is_folder, manifest.metadata, deltas,
                [&] { write_sealed(folder_for(path, is_folder) / kManifestName, Output::PART_OF_FOLDER, manifest); });
}

}  // namespace

fs::path make_folder_for(const std::string& path, bool is_folder) {
  fs::path folder = folder_for(path, is_folder);
  std::error_code error;
  fs::create_directory(folder, error);
  if (error) throw Error(fmt::format("{}: cannot write: {}", folder.string(), error.message()));
  return folder;
}

void require_shards(const fs::path& folder, const std::vector<std::string>& checksums) {
  const auto ranks = static_cast<int>(checksums.size());
  std::error_code unknown;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!fs::exists(folder / shard_file_name({rank, ranks}, checksums[rank]), unknown))
      throw Error(fmt::format("{}: rank 0 cannot see the file of rank {}; {}", folder.string(), rank, kOneFolder));
  }
}

void commit_folder(const std::string& path, bool is_folder, const Metadata& fields, std::span<const SealedSave> deltas,
                   const std::function<void()>& write_manifest) {
  const fs::path folder = folder_for(path, is_folder);
  commit_with_deltas(path, fields, deltas, [&] {
    write_manifest();
    remove_unnamed_shards(folder);
    if (!is_folder) move_folder(folder, without_last_slashes(path));
  });
}

bool is_checkpoint_folder(const std::string& path) {
  std::error_code unknown;
  return !path.empty() && fs::is_regular_file(fs::path(path) / kManifestName, unknown);
}

void refuse_folder_of_data(const std::string& path) {
  const fs::path folder = folder_for(path, is_folder_now(path));
  if (path.empty() || is_checkpoint_folder(folder)) return;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (std::error_code unknown; name.starts_with('.') || name == "lost+found" || output_at(entry->path()) ||
                                 fs::is_empty(entry->path(), unknown) || unknown)
      continue;
    throw OverwriteError(
        fmt::format("{} would be saved into what looks like a folder of data, which has {}; choose a "
                    "new or an empty folder",
                    path, entry->path().string()));
  }
}

std::string save_folder(const detail::Ranks* ranks, detail::GroupMember* member, const std::string& path,
                        SafetensorsContents manifest, SafetensorsContents shard) {
  const bool leads = ranks == nullptr || ranks->rank() == 0;
  // A group's members hold the lock only while they write, so that one that freezes seldom keeps it.
  std::optional<WriterLock> lock;
  if (member == nullptr) {
    agree(ranks, "lock a folder", [&] {
      if (leads) lock.emplace(path, nullptr);
    });
  }
  // The members of a group look at different times, so each must look just before it writes.
  const bool was_folder = member == nullptr && is_folder_on_rank_0(ranks, path);
  const auto change_folder = [&](const std::function<void(bool is_folder)>& change) {
    write_once(member, path, [&] {
      const WriterLock own_turn(leads ? path : "", member);
      change(member != nullptr ? is_folder_now(path) : was_folder);
    });
  };
  agree(ranks, "make a folder", [&] {
    if (leads) change_folder([&](bool is_folder) { begin_folder(path, is_folder, output_for(manifest.metadata)); });
  });
  std::vector<std::string> checksums;
  std::string of_manifest;
  try {
    if (!shard.tensors.empty()) {
      std::string own;
      ranks->agree("write shards", [&] {
        shard.metadata[kShardKey] = shard_label({ranks->rank(), ranks->size()});
        own = seal(shard);
        change_folder([&](bool is_folder) {
          // Where ranks do not share the folder, rank 0 can then say so.
          write_shard(make_folder_for(path, is_folder), {ranks->rank(), ranks->size()}, shard);
        });
      });
      checksums = from_all(*ranks, "name shards", own);
    }
    agree(ranks, "write manifest", [&] {
      if (!leads) return;
      name_shard_files(manifest, checksums);
      of_manifest = seal(manifest);
      change_folder([&](bool is_folder) {
        require_shards(folder_for(path, is_folder), checksums);
        commit_sealed(path, is_folder, manifest, {});
      });
    });
  } catch (const Error&) {
    // In a group, another member may be completing the save. The next save removes what is left over.
    if (leads && member == nullptr) remove_unnamed_shards(folder_for(path, was_folder));
    throw;
  }
  return ranks == nullptr ? of_manifest : from_all(*ranks, "name the manifest", of_manifest).front();
}

void save_sealed_folder(const std::string& path, const SealedSave& save, std::span<const SealedSave> deltas) {
  const WriterLock lock(path, nullptr);
  const bool is_folder = is_folder_now(path);
  begin_folder(path, is_folder, output_for(save.whole.metadata));
  for (int rank = 0; const SafetensorsContents& shard : save.shards)
    write_shard(folder_for(path, is_folder), {rank++, static_cast<int>(save.shards.size())}, shard);
  commit_sealed(path, is_folder, save.whole, deltas);
}

bool remove_save(const std::string& path) {
  if (!is_folder_now(path)) return remove_file(path);
  // A delta's folder first leaves its name, so that no kill leaves half a delta.
  fs::path folder = path;
  if (const fs::path bin = folder_for(path, false); model_of_delta(path)) {
    if (is_folder_now(bin)) remove_save(bin);
    if (!move_away(path, bin)) return false;
    folder = bin;
  }
  remove_file(folder / kManifestName);
  remove_unnamed_shards(folder);
  ::rmdir(folder.c_str());
  return !is_checkpoint_folder(path);
}

void remove_checkpoint(detail::GroupMember* member, const std::string& path) {
  write_once(member, path, [&] {
    const WriterLock lock(path, member);
    // From the last, so that what is left is always a model.
    for (std::set<int64_t> deltas = delta_numbers(path); !deltas.empty(); deltas.erase(--deltas.end()))
      remove_save(delta_path(path, *deltas.rbegin()));
    remove_save(path);
  });
}

void remove_leftovers(const std::string& path) {
  if (path.empty() || is_stream(path)) return;
  const WriterLock lock(path, nullptr, WriterLock::For::A_RUN);
  const fs::path target = write_target(without_last_slashes(path));
  std::vector<fs::path> entries;
  std::error_code ignored;
  for (const fs::path& folder : {target.parent_path(), target}) {
    for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored))
      entries.push_back(entry->path());
  }
  for (const fs::path& entry : entries) {
    const std::string name = entry.filename(), saved = fs::path(entry).replace_extension();
    const bool is_half_removed = entry.extension() == ".removed" && is_job_folder_name(entry.stem());
    if (is_half_removed || (is_job_folder_name(name) && is_folder_now(entry / target.filename()))) {
      // That job was ending, or held this model's lock, so it has ended.
      fs::remove_all(entry, ignored);
    } else if (entry.extension() == ".saving" && (saved == target || model_of_delta(saved) == target.string())) {
      for (fs::directory_iterator inner(entry, ignored), end; inner != end; inner.increment(ignored)) {
        if (is_temporary_of(inner->path(), entry)) remove_file(inner->path());
      }
      if (is_folder_now(entry)) remove_save(entry);
    } else if (is_temporary_of(entry, target)) {
      fs::remove(entry, ignored);
    }
  }
  if (is_checkpoint_folder(target)) remove_unnamed_shards(target);
}

void check_checkpoint_path(const detail::Ranks* ranks, const std::string& path) {
  if (ranks == nullptr)
    return is_checkpoint_folder(path) ? check_target(path, true, Output::MODEL) : check_writable(path, Output::MODEL);
  const bool is_folder = is_folder_on_rank_0(ranks, path);
  ranks->agree("check a folder", [&] {
    if (ranks->rank() == 0) check_target(path, is_folder, Output::MODEL);
  });
  const std::string name = from_all(*ranks, "name a probe", fmt::format(".lacuna-{}.probe", ::getpid())).front();
  const fs::path probe = (is_folder ? fs::path(path) : folder_for(path, false).parent_path()) / name;
  ranks->agree("write a probe", [&] {
    if (ranks->rank() == 0) AtomicFile(probe, Output::UNIQUELY_NAMED).commit();
  });
  std::error_code unknown;
  const std::vector<int64_t> seen = ranks->from_each<int64_t>("see a probe", fs::exists(probe, unknown) ? 1 : 0);
  if (ranks->rank() == 0) fs::remove(probe, unknown);
  if (const auto blind = std::ranges::find(seen, 0); blind != seen.end())
    throw Error(fmt::format("{}: rank {} cannot see what rank 0 writes; {}", path, blind - seen.begin(), kOneFolder));
  // Under another name, since rank 0 may be removing the probe just now.
  ranks->agree("write beside a probe", [&] { check_writable(probe.string() + "-absent", Output::UNIQUELY_NAMED); });
}

}  // namespace lacuna::io

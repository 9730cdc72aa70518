// Files that name themselves in every error, and that are replaced whole or not at all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/output.h"

namespace lacuna::io {

/// Owns a POSIX file descriptor. A negative number means that there is no descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(-1); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  void reset(int number);

 private:
  int number_;
};

class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  /// Throws for a pipe or a device.
  uint64_t size() const;
  /// Throws if the file ends first.
  void read_at(uint64_t offset, std::span<std::byte> out) const;
  int descriptor() const { return descriptor_.get(); }
  /// Lets the kernel's cache use the memory of these bytes again.
  void drop_from_cache(uint64_t offset, uint64_t count) const;
  /// What `AtomicFile::set_remark` was given, or an empty text.
  std::string remark() const;

  /// True if this very file is at `path`, and not one that has replaced it.
  bool is_at(const std::string& path) const;
  /// It changes whenever the file is written to in place.
  int64_t time_of_change() const;
  /// Closes the descriptor, so that only `read_at` and `is_at` still work. If `keeps_contents`, they go on working
  /// after the file has been removed.
  void give_up_descriptor(bool keeps_contents);

  /// Throws "path: problem".
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  std::string path_;
  Descriptor descriptor_;
  /// The device and the inode.
  std::pair<uint64_t, uint64_t> identity_;
  /// A mapping that takes the descriptor's place in keeping the file.
  std::shared_ptr<const std::byte> kept_;
  uint64_t kept_size_ = 0;
};

/// Whether the file system that a write to `path` goes to has extended attributes.
bool takes_remarks(const std::string& path);

/// Nothing at `path` changes until `commit` puts the whole new file there. A symbolic link is followed, and the old
/// file's permissions are kept. A pipe or a device cannot be replaced, so it is written directly.
class AtomicFile {
 public:
  /// Throws an OverwriteError if the file at `path` is of another kind.
  AtomicFile(std::string path, Output kind);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  const std::string& path() const { return path_; }
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// For a large file that will not be read soon. Its bytes go straight to the disk, if the file system can do that,
  /// and push nothing out of the kernel's cache. Call it before the first write.
  void bypass_cache();
  /// Keeps a short text beside the file's bytes, if `takes_remarks`.
  void set_remark(std::string_view text);
  /// Replaces the first bytes. Nothing more may be written afterwards.
  void rewrite_start(std::string_view text);
  /// Returns once the bytes are on the disk, after which `commit` is quick.
  void sync();
  /// Returns once the file and its name are on the disk. Throws if the old file cannot be replaced. The new file is
  /// then left beside the old one, under the name that the error gives.
  void commit();
  /// Like `commit`, under another name in the same folder.
  void commit_as(const std::string& name);

 private:
  void open_temporary();
  void write_through(std::span<const std::byte> bytes);
  void stop_bypassing();
  /// Calls `create` with unused names in `temporary_folder_` until it succeeds.
  template <class Create>
  void name_temporary(const Create& create);
  [[noreturn]] void keep_beside_target();
  /// Throws, with errno's cause, unless `succeeded`.
  void check(bool succeeded) const;

  std::string path_;
  /// Empty when writing directly.
  std::string target_;
  std::string folder_;
  std::string temporary_folder_;
  /// Empty while the new file has no name.
  std::string temporary_;
  Descriptor descriptor_;
  /// While the cache is bypassed: memory for whole blocks, the part of it that is aligned, and the bytes that wait
  /// there.
  std::vector<std::byte> memory_;
  std::span<std::byte> blocks_;
  size_t waiting_ = 0;
};

/// While it exists, the files that this thread writes or removes pass through `folder`, which must be on their file
/// system. Whoever takes that folder away therefore stops the thread from changing any more files.
class [[nodiscard]] Staging {
 public:
  explicit Staging(std::filesystem::path folder);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();
};

/// Returns false if the file cannot be removed.
bool remove_file(const std::filesystem::path& path);
/// Renames a file or a folder that is about to be removed. Returns false if that fails.
bool move_away(const std::filesystem::path& path, const std::filesystem::path& bin);
/// True if an AtomicFile for `model`, for one of its deltas or for a file in its folder may have had this name.
bool is_temporary_of(const std::filesystem::path& file, const std::filesystem::path& model);

/// Where a write to `path` lands, even through a link whose target does not exist yet.
std::filesystem::path write_target(const std::string& path);

/// Puts a folder at `path` in one step, in place of the file that may be there. If that throws, the folder stays.
void move_folder(const std::string& folder, const std::string& path);

/// Throws if an AtomicFile could not be made at `path`, or could not replace the file there. It leaves nothing behind.
void check_writable(const std::string& path, Output kind);

/// True for a pipe, a device or one of the process's own outputs. Such an output counts even if it goes to a file,
/// because the shell may be appending to that file.
bool is_stream(const std::string& path);

/// True if writing to one path would replace the file at the other, whatever links or spellings the paths use.
bool same_file(const std::string& a, const std::string& b);

}  // namespace lacuna::io

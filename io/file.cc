#include "io/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

namespace lacuna::io {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRemarkAttribute = "user.lacuna.remark";

/// Empty outside a Staging.
thread_local fs::path staging_folder;

std::string last_cause() { return std::generic_category().message(errno); }

/// The same for a model and its deltas.
std::string temporary_ending(const fs::path& target) {
  const std::string name = target.filename();
  return fmt::format("-{:016x}.tmp", XXH3_64bits(name.data(), std::min(name.size(), name.rfind(".delta-"))));
}

/// A folder may be writable but not readable, and some file systems cannot sync one. Neither counts as a failure.
bool sync_folder(const std::string& path) {
  const Descriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return !folder || ::fsync(folder.get()) == 0 || errno == EINVAL;
}

}  // namespace

Staging::Staging(fs::path folder) { staging_folder = std::move(folder); }
Staging::~Staging() { staging_folder.clear(); }

bool remove_file(const fs::path& path) {
  const fs::path last_place = staging_folder.empty() ? path : staging_folder / "removed";
  return ::rename(path.c_str(), last_place.c_str()) == 0 && ::unlink(last_place.c_str()) == 0;
}

bool move_away(const fs::path& path, const fs::path& bin) {
  const fs::path last_place = staging_folder.empty() ? bin : staging_folder / "moved";
  return ::rename(path.c_str(), last_place.c_str()) == 0 && ::rename(last_place.c_str(), bin.c_str()) == 0;
}

bool is_temporary_of(const fs::path& file, const fs::path& model) {
  const std::string ending = file.parent_path() == model ? ".tmp" : temporary_ending(model);
  return file.filename().string().starts_with(".lacuna-") && file.string().ends_with(ending);
}

fs::path write_target(const std::string& path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; links < kMaxLinks && fs::is_symlink(target, error); ++links) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  const fs::path canonical = fs::weakly_canonical(target, error);
  return error ? target : canonical;
}

bool is_stream(const std::string& path) {
  std::error_code error;
  return fs::is_other(path, error) || path == "/dev/stdout" || path == "/dev/stderr";
}

void Descriptor::reset(int number) {
  if (number_ >= 0) ::close(number_);
  number_ = number;
}

InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status {};
  if (!descriptor_ || ::fstat(descriptor_.get(), &status) != 0) fail("cannot open: " + last_cause());
  identity_ = {status.st_dev, status.st_ino};
}

uint64_t InputFile::size() const {
  struct stat status {};
  if (::fstat(descriptor_.get(), &status) != 0) fail("cannot read: " + last_cause());
  if (!S_ISREG(status.st_mode)) fail("not a regular file");
  return status.st_size;
}

void InputFile::read_at(uint64_t offset, std::span<std::byte> out) const {
  Descriptor again;
  if (!descriptor_) {
    // A mapping would crash if the file were cut short. So it is read only once the file has lost its name.
    again.reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!again || !is_at(path_)) {
      if (offset + out.size() > kept_size_) fail("it has been removed since it was opened");
      std::copy_n(kept_.get() + offset, out.size(), out.data());
      return;
    }
  }
  const int descriptor = descriptor_ ? descriptor_.get() : again.get();
  for (size_t done = 0; done < out.size();) {
    const ssize_t count = ::pread(descriptor, out.data() + done, out.size() - done, offset + done);
    if (count == 0) fail("the file is truncated");
    if (count < 0 && errno != EINTR) fail("cannot read: " + last_cause());
    if (count > 0) done += count;
  }
}

void InputFile::drop_from_cache(uint64_t offset, uint64_t count) const {
  const Descriptor again(descriptor_ ? -1 : ::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  ::posix_fadvise(descriptor_ ? descriptor_.get() : again.get(), offset, count, POSIX_FADV_DONTNEED);
}

std::string InputFile::remark() const {
  std::string text(1 << 12, ' ');
  text.resize(std::max<ssize_t>(0, ::fgetxattr(descriptor_.get(), kRemarkAttribute, text.data(), text.size())));
  return text;
}

bool InputFile::is_at(const std::string& path) const {
  // Unlike `stat` alone, opening makes a network file system look again.
  const Descriptor now(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  const int result = now ? ::fstat(now.get(), &status) : ::stat(path.c_str(), &status);
  return result == 0 && identity_ == decltype(identity_)(status.st_dev, status.st_ino);
}

int64_t InputFile::time_of_change() const {
  struct stat status {};
  if (::fstat(descriptor_.get(), &status) != 0) fail("cannot read: " + last_cause());
  return status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
}

void InputFile::give_up_descriptor(bool keeps_contents) {
  const size_t length = size();
  void* const start = keeps_contents ? ::mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor(), 0) : MAP_FAILED;
  if (start != MAP_FAILED) {
    kept_.reset(static_cast<std::byte*>(start), [length](std::byte* mapped) { ::munmap(mapped, length); });
    kept_size_ = length;
  }
  descriptor_.reset(-1);
}

void InputFile::fail(std::string_view problem) const { throw Error(fmt::format("{}: {}", path_, problem)); }

bool takes_remarks(const std::string& path) {
  return ::getxattr(write_target(path).parent_path().c_str(), kRemarkAttribute, nullptr, 0) >= 0 || errno != ENOTSUP;
}

AtomicFile::AtomicFile(std::string path, Output kind) : path_(std::move(path)) {
  if (path_.empty()) throw Error("cannot write a file whose name is empty");
  struct stat old {};
  const bool exists = ::stat(path_.c_str(), &old) == 0;
  check(exists || errno == ENOENT);
  if (exists && (!S_ISREG(old.st_mode) || is_stream(path_))) {
    descriptor_.reset(::open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    check(descriptor_.get() >= 0);
    return;
  }
  require_replaceable(path_, kind);
  // Renaming would get round a read-only file's protection. A packed model is protected only from writing in place.
  const bool was_packed = exists && (old.st_mode & S_IWUSR) == 0 && output_at(path_) == Output::PACKED_MODEL;
  if (exists && !was_packed) check(::access(path_.c_str(), W_OK) == 0);
  const fs::path target = write_target(path_);
  target_ = target;
  folder_ = target.parent_path();
  temporary_folder_ = staging_folder.empty() ? target.parent_path() : staging_folder;
  open_temporary();
  if (!exists) ::fstat(descriptor_.get(), &old);
  mode_t mode = (old.st_mode & ACCESSPERMS) | (was_packed ? S_IWUSR : 0);
  if (kind == Output::PACKED_MODEL) mode &= ~(S_IWUSR | S_IWGRP | S_IWOTH);
  // Not checked: some file systems have no permissions to keep.
  if (exists || kind == Output::PACKED_MODEL) ::fchmod(descriptor_.get(), mode);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

template <class Create>
void AtomicFile::name_temporary(const Create& create) {
  for (int attempt = 0; temporary_.empty(); ++attempt) {
    const std::string name =
        fmt::format("{}/.lacuna-{}-{}{}", temporary_folder_, ::getpid(), attempt, temporary_ending(target_));
    if (create(name.c_str())) {
      temporary_ = name;
    } else {
      check(errno == EEXIST);
    }
  }
}

void AtomicFile::open_temporary() {
  // A file without a name vanishes even if the process is killed. Naming it later takes /proc.
  if (::access("/proc/self/fd", X_OK) == 0) {
    descriptor_.reset(::open(temporary_folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE));
  }
  if (descriptor_) return;
  name_temporary([&](const char* name) {
    descriptor_.reset(::open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DEFFILEMODE));
    return descriptor_.get() >= 0;
  });
}

void AtomicFile::bypass_cache() {
  constexpr size_t kAlignment = 1 << 12, kBytes = 4 << 20;
  if (target_.empty() || ::fcntl(descriptor_.get(), F_SETFL, O_DIRECT) != 0) return;
  memory_.resize(kBytes + kAlignment);
  blocks_ = std::span(memory_).subspan(-reinterpret_cast<uintptr_t>(memory_.data()) % kAlignment, kBytes);
}

void AtomicFile::stop_bypassing() {
  if (blocks_.empty()) return;
  check(::fcntl(descriptor_.get(), F_SETFL, 0) == 0);
  write_through(std::exchange(blocks_, {}).first(waiting_));
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  if (blocks_.empty()) return write_through(bytes);
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), blocks_.size() - waiting_);
    std::copy_n(bytes.data(), count, &blocks_[waiting_]);
    bytes = bytes.subspan(count);
    waiting_ = (waiting_ + count) % blocks_.size();
    if (waiting_ == 0) write_through(blocks_);
  }
}

void AtomicFile::set_remark(std::string_view text) {
  if (!target_.empty()) ::fsetxattr(descriptor_.get(), kRemarkAttribute, text.data(), text.size(), 0);
}

void AtomicFile::rewrite_start(std::string_view text) {
  stop_bypassing();
  check(::lseek(descriptor_.get(), 0, SEEK_SET) == 0);
  write(text);
}

void AtomicFile::write_through(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.get(), bytes.data(), bytes.size());
    // After a short write the rest is not aligned, and the cause is yet to be told.
    if (count < 0 && errno == EINVAL && (::fcntl(descriptor_.get(), F_GETFL) & O_DIRECT) != 0 &&
        ::fcntl(descriptor_.get(), F_SETFL, 0) == 0)
      continue;
    check(count >= 0 || errno == EINTR);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void AtomicFile::commit_as(const std::string& name) {
  path_ = fs::path(path_).replace_filename(name);
  target_ = fs::path(folder_) / name;
  commit();
}

void AtomicFile::sync() {
  stop_bypassing();
  if (!target_.empty()) check(::fsync(descriptor_.get()) == 0);
}

void AtomicFile::commit() {
  if (target_.empty()) return;
  sync();
  const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_.get());
  name_temporary(
      [&](const char* name) { return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0; });
  // A reader does not share the pages of a file that is open for writing.
  descriptor_.reset(-1);
  if (::rename(temporary_.c_str(), target_.c_str()) != 0) keep_beside_target();
  temporary_.clear();
  check(sync_folder(folder_));
}

void AtomicFile::keep_beside_target() {
  const std::string cause = last_cause();
  std::string kept = std::exchange(temporary_, {});
  const std::string beside = fmt::format("{}.new-{}", target_, ::getpid());
  if (::rename(kept.c_str(), beside.c_str()) == 0) kept = beside;
  throw Error(fmt::format("{}: cannot be replaced: {}; the new file is {}", path_, cause, kept));
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) throw Error(fmt::format("{}: cannot write: {}", path_, last_cause()));
}

void move_folder(const std::string& folder, const std::string& path) {
  const fs::path target = write_target(path);
  // A folder cannot be renamed over a file, but the two can change places.
  const bool is_moved =
      ::rename(folder.c_str(), target.c_str()) == 0 ||
      (errno == ENOTDIR && ::renameat2(AT_FDCWD, folder.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0);
  if (!is_moved)
    throw Error(fmt::format("{}: cannot be replaced: {}; the new folder is {}", path, last_cause(), folder));
  if (!sync_folder(target.parent_path())) throw Error(fmt::format("{}: cannot write: {}", path, last_cause()));
  ::unlink(folder.c_str());
}

void check_writable(const std::string& path, Output kind) {
  // Opening and closing a pipe would tell its reader that the output has ended.
  if (is_stream(path) && ::access(path.c_str(), W_OK) == 0) return;
  const AtomicFile trial(path, kind);
  if (std::error_code error; is_stream(path) || !fs::is_regular_file(path, error)) return;
  const fs::path target = write_target(path);
  struct statx status {};
  if (::statx(AT_FDCWD, target.c_str(), 0, 0, &status) == 0 && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0)
    throw Error(path + ": cannot be replaced, since the file itself is mounted here; mount its folder instead");
  // rmdir cannot remove a file, but it first checks the right to, as renaming over the file will.
  if (::rmdir(target.c_str()) != 0 && errno == EPERM) {
    throw Error(path +
                ": cannot be replaced, since it is another user's file in a sticky folder, or is append-only; "
                "choose another name");
  }
}

bool same_file(const std::string& a, const std::string& b) {
  if (is_stream(a) || is_stream(b)) return false;
  std::error_code error;
  return fs::equivalent(a, b, error) || write_target(a) == write_target(b);
}

}  // namespace lacuna::io

// The locks are on bytes of the folder that holds the model, because the model's own file is replaced by each save. The
// model's name chooses a range of bytes, and each writer locks one byte of that range for reading. A writer is alone if
// no other byte of the range is locked.
#include "io/checkpoint/writer_lock.h"

#include <fcntl.h>
#include <lacuna/graph/error.h>
#include <pthread.h>
#include <xxhash.h>

#include <chrono>
#include <filesystem>
#include <mutex>
#include <random>
#include <set>
#include <thread>

#include "graph/system/fork.h"
#include "io/checkpoint/delta_names.h"

namespace lacuna::io {
namespace {

constexpr int kWriterBits = 28;
constexpr int64_t kWriters = int64_t{1} << kWriterBits;
constexpr auto kLongestSave = std::chrono::minutes(1);

thread_local std::set<std::string> models_locked_here;

/// A forked child would keep its parent's locks alive, so it closes their folders.
struct OpenFolders {
  static void close_all() noexcept {
    for (Descriptor* const folder : all()) folder->reset(-1);
    all().clear();
    models_locked_here.clear();
  }
  /// It is never destroyed, since a thread may hold a lock while the process exits.
  static std::set<Descriptor*>& all() {
    static auto& folders = *new std::set<Descriptor*>;
    return folders;
  }

  static inline std::mutex mutex;
};

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, OpenFolders::close_all);

/// Returns the type that `fcntl` answers with, or F_UNLCK if the call fails.
int lock_bytes(const Descriptor& folder, int command, int type, int64_t first, int64_t count) {
  struct flock range {};
  range.l_type = static_cast<int16_t>(type);
  range.l_start = first;
  range.l_len = count;
  return count > 0 && ::fcntl(folder.get(), command, &range) == 0 ? range.l_type : F_UNLCK;
}

}  // namespace

void WriterLock::Folder::open(const std::string& path) {
  const detail::NoFork no_fork;
  const std::lock_guard lock(OpenFolders::mutex);
  OpenFolders::all().insert(this);
  reset(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

WriterLock::Folder::~Folder() {
  const detail::NoFork no_fork;
  const std::lock_guard lock(OpenFolders::mutex);
  OpenFolders::all().erase(this);
  reset(-1);
}

WriterLock::WriterLock(const std::string& path, const detail::GroupMember* member, For duration) {
  if (path.empty() || is_stream(path)) return;
  model_ = model_of_delta(path).value_or(write_target(without_last_slashes(path)));
  if (models_locked_here.contains(model_)) return;
  std::random_device random;
  writer_ = static_cast<int64_t>((member != nullptr ? member->job() : random()) % kWriters);
  folder_.open(std::filesystem::path(model_).parent_path());
  if (!folder_) return;

  // A run too takes a turn, so that of two runs that start together, one goes on.
  for (const auto start = std::chrono::steady_clock::now(); !try_lock(For::ONE_SAVE);) {
    if (std::chrono::steady_clock::now() - start > kLongestSave)
      throw Error(path + ": another process is saving this model, and has not finished for a minute");
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
  }
  const bool is_alone = duration == For::A_RUN ? try_lock(For::A_RUN) : !is_held_by_another(For::A_RUN);
  if (duration == For::A_RUN || !is_alone) unlock(For::ONE_SAVE);
  if (!is_alone)
    throw Error(path + ": another run is writing this model; end all of that run's processes, or choose another name");
  models_locked_here.insert(model_);
}

WriterLock::~WriterLock() {
  if (!folder_) return;
  models_locked_here.erase(model_);
  // Closing would not be enough while a child that has just been spawned has the descriptor too.
  for (const For duration : {For::ONE_SAVE, For::A_RUN}) unlock(duration);
}

int64_t WriterLock::first_byte(For duration) const {
  const std::string name = std::filesystem::path(model_).filename();
  const uint64_t range = XXH3_64bits(name.data(), name.size()) >> (kWriterBits + 2) << 1 | static_cast<int>(duration);
  return static_cast<int64_t>(range << kWriterBits);
}

bool WriterLock::try_lock(For duration) const {
  lock_bytes(folder_, F_OFD_SETLK, F_RDLCK, first_byte(duration) + writer_, 1);
  if (!is_held_by_another(duration)) return true;
  unlock(duration);
  return false;
}

bool WriterLock::is_held_by_another(For duration) const {
  const int64_t first = first_byte(duration);
  return lock_bytes(folder_, F_OFD_GETLK, F_WRLCK, first, writer_) != F_UNLCK ||
         lock_bytes(folder_, F_OFD_GETLK, F_WRLCK, first + writer_ + 1, kWriters - writer_ - 1) != F_UNLCK;
}

void WriterLock::unlock(For duration) const {
  lock_bytes(folder_, F_OFD_SETLK, F_UNLCK, first_byte(duration) + writer_, 1);
}

}  // namespace lacuna::io

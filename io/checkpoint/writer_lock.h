// One writer at a time for a model's files.
#pragma once

#include <cstdint>
#include <string>

#include "graph/system/group_member.h"
#include "io/file.h"

namespace lacuna::io {

/// Locks a model together with its deltas. The lock makes no file, and ends with its process. The members of a job's
/// groups count as one writer, so none of them waits for another. Where the file system has no locks, it does nothing.
/// A thread that has locked a model may lock it again.
class [[nodiscard]] WriterLock {
 public:
  enum class For {
    /// Other writers wait for their turn.
    ONE_SAVE,
    /// Other writers are refused.
    A_RUN,
  };

  /// Throws if another run holds the model, or if another save does not end within a minute. `member` is null unless
  /// the ranks are groups.
  WriterLock(const std::string& path, const detail::GroupMember* member, For duration = For::ONE_SAVE);
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;
  ~WriterLock();

 private:
  /// A descriptor that a forked child does not keep.
  struct Folder : Descriptor {
    ~Folder();
    void open(const std::string& path);
  };

  /// Returns false if another writer holds that kind of lock.
  bool try_lock(For duration) const;
  bool is_held_by_another(For duration) const;
  void unlock(For duration) const;
  int64_t first_byte(For duration) const;

  std::string model_;
  int64_t writer_ = 0;
  Folder folder_;
};

}  // namespace lacuna::io

// Which member of a group prints. It stays the same member until that one is late.
#pragma once

#include <cstdint>
#include <functional>

#include "distributed/groups/post.h"

namespace lacuna::detail::groups {

class Speaker {
 public:
  explicit Speaker(Post& post) : post_(post) {}

  /// Whether this member speaks at its position. It waits a moment for the speaker to come as far, and takes over if
  /// the speaker does not.
  bool is_here();
  /// Like `is_here`, but it waits until the speaker has said its last words, and then returns false.
  bool has_last_word();
  /// Whether this member is the speaker, as far as it knows.
  bool seems_here() const { return speaker() == membership_.own_process(); }
  /// How many members, from the speaker on, come before this one and seem able to act.
  int place_in_line() const;

  /// Call it whenever a peer's Status has come.
  void hear(const Status& status);

 private:
  int member_in(int64_t term) const;
  int speaker() const { return member_in(post_.status.term); }
  bool seems_able(int process) const;
  /// True if another member is the speaker, and has come as far as this one.
  bool is_speaker_at_work() const;
  /// Waits until this member is the speaker, or until `is_settled`.
  void await_turn(const std::function<bool()>& is_settled);

  Post& post_;
  const Membership& membership_ = post_.membership();
  /// A speaker that was replaced still speaks before this position.
  int64_t speaks_before_ = 0;
};

}  // namespace lacuna::detail::groups

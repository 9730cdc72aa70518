// The members agree through the file system. Each attempt at a write has a folder of its own, through which its files
// must pass. A later attempt takes that folder away, so a frozen writer that wakes has nothing left to rename. A
// finished attempt leaves its folder as a mark, until the job ends.
#include "io/write_once.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <limits>
#include <optional>
#include <sstream>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "io/file.h"

namespace lacuna::io {
namespace {

namespace fs = std::filesystem;

/// A member waits so long for each that comes before it in line.
constexpr auto kHeadStart = std::chrono::milliseconds(50);
constexpr auto kLookingInterval = std::chrono::milliseconds(2);

struct Attempt {
  static constexpr int64_t kFinished = std::numeric_limits<int64_t>::max();

  static std::optional<Attempt> named(const std::string& name) {
    Attempt attempt;
    std::istringstream fields(name);
    fields >> attempt.moment.collectives >> attempt.moment.writes >> attempt.group >> attempt.number >> attempt.process;
    return fields ? std::optional(attempt) : std::nullopt;
  }
  std::string name() const {
    return fmt::format("{} {} {} {} {}", moment.collectives, moment.writes, group, number, process);
  }

  bool is_same_write(const Attempt& other) const { return moment == other.moment && group == other.group; }
  /// Different groups write their shards side by side.
  bool overrules(const Attempt& other) const {
    return moment > other.moment ||
           (is_same_write(other) && std::tie(number, process) > std::tie(other.number, other.process));
  }

  detail::GroupMember::Moment moment{};
  int group = 0;
  /// One more than that of the attempt that it takes over from.
  int64_t number = 0;
  int process = 0;
};

/// A folder from which files can be renamed to `target`, or into it. It is the same before and after `target` is made.
fs::path folder_near(const fs::path& target) {
  struct statx status {};
  const bool is_mounted =
      ::statx(AT_FDCWD, target.c_str(), 0, 0, &status) == 0 && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
  std::error_code unknown;
  const bool must_be_inside = is_mounted || ::access(target.parent_path().c_str(), W_OK) != 0;
  return must_be_inside && fs::is_directory(target, unknown) ? target : target.parent_path();
}

class Attempts {
 public:
  Attempts(detail::GroupMember& member, const std::string& path) : member_(member), path_(path) {
    fs::path target = write_target(path);
    if (!target.has_filename()) target = target.parent_path();
    root_ = folder_near(target) / fmt::format(".lacuna-{:016x}", member.job());
    folder_ = root_ / target.filename();
    own_ = {member.begin_write(folder_), member.group(), 0, member.process()};
  }

  /// Returns false if there is nothing left to do.
  bool await_turn() {
    using Clock = std::chrono::steady_clock;
    std::string watched;
    for (auto watched_since = Clock::now(), waiting_since = watched_since;;
         std::this_thread::sleep_for(kLookingInterval)) {
      std::optional<Attempt> latest;
      for (const Attempt& other : list()) {
        if (other.moment > own_.moment || (other.is_same_write(own_) && other.number == Attempt::kFinished))
          return false;
        if (other.is_same_write(own_) && (!latest || other.overrules(*latest))) latest = other;
      }
      const auto now = Clock::now();
      if (latest && std::exchange(watched, latest->name()) != watched) watched_since = now;
      if (latest && is_worth_waiting_for(*latest, now - watched_since)) {
        waiting_since = now;
      } else if (now - waiting_since >= kHeadStart * member_.place_in_line()) {
        own_.number = latest ? latest->number + 1 : 0;
        return true;
      }
    }
  }

  /// Returns false if another attempt has overruled this one.
  bool attempt(const std::function<void()>& write) {
    const fs::path staging = folder_ / own_.name();
    make(staging);
    try {
      const std::vector<Attempt> others = list();
      // The marks go when the job ends, so the list counts only if the job was still running after it was made.
      member_.require_in_job();
      if (std::ranges::any_of(others, [&](const Attempt& other) { return other.overrules(own_); })) return give_up();
      for (const Attempt& other : others) {
        if (own_.overrules(other) && other.number != Attempt::kFinished) take_away(other);
      }
      run(write, staging);
    } catch (const OverruledError&) {
      return false;
    } catch (...) {
      give_up();
      throw;
    }
    Attempt finished = own_;
    finished.number = Attempt::kFinished;
    if (::rename(staging.c_str(), (folder_ / finished.name()).c_str()) != 0) return false;
    for (const Attempt& other : list()) {
      if (other.moment < own_.moment) take_away(other);
    }
    return true;
  }

 private:
  struct OverruledError {};

  /// A writer that answers may still hang on its disk. Each attempt gets twice the time of the one before, so that a
  /// long write is finished in the end.
  bool is_worth_waiting_for(const Attempt& other, std::chrono::duration<double> so_far) const {
    return other.process != own_.process && member_.answers(other.process) &&
           so_far.count() < std::ldexp(member_.timeout_seconds() / 2, static_cast<int>(other.number));
  }

  static void run(const std::function<void()>& write, const fs::path& staging) try {
    const Staging through(staging);
    write();
  } catch (const Error&) {
    if (std::error_code unknown; !fs::exists(staging, unknown)) throw OverruledError();
    throw;
  }

  std::vector<Attempt> list() const {
    std::vector<Attempt> attempts;
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error), end; entry != end; entry.increment(error)) {
      if (const std::optional<Attempt> attempt = Attempt::named(entry->path().filename())) attempts.push_back(*attempt);
    }
    return attempts;
  }

  void make(const fs::path& staging) {
    member_.at_end(root_, [root = root_] {
      std::error_code ignored;
      fs::remove_all(root, ignored);
    });
    for (const fs::path& folder : {root_, folder_, staging}) {
      std::error_code error;
      fs::create_directory(folder, error);
      if (error) throw Error(fmt::format("{}: cannot write: {}", path_, error.message()));
    }
  }

  /// Renaming ends the attempt in one step, whatever its writer is doing in the folder.
  void take_away(const Attempt& attempt) const {
    const fs::path bin = folder_ / fmt::format("removed by {} {}", own_.process, attempt.name());
    std::error_code error;
    fs::rename(folder_ / attempt.name(), bin, error);
    if (error && error != std::errc::no_such_file_or_directory)
      throw Error(fmt::format("{}: cannot write: {}", path_, error.message()));
    fs::remove_all(bin, error);
  }

  bool give_up() const {
    std::error_code ignored;
    fs::remove_all(folder_ / own_.name(), ignored);
    return false;
  }

  detail::GroupMember& member_;
  const std::string& path_;
  fs::path root_;
  fs::path folder_;
  Attempt own_;
};

}  // namespace

void write_once(detail::GroupMember* member, const std::string& path, const std::function<void()>& write) {
  if (member == nullptr || path.empty()) return write();
  // What has gone to a stream cannot be taken back.
  if (is_stream(path)) return member->place_in_line() == 0 ? write() : void();
  for (Attempts attempts(*member, path); attempts.await_turn() && !attempts.attempt(write);) {
  }
}

}  // namespace lacuna::io

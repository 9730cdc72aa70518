// The members agree through the file system. Each attempt at a write has a folder of its own, through which its files
// must pass. A later attempt takes that folder away, so a frozen writer that wakes has nothing left to rename. A
// finished attempt leaves its folder as a mark, until the job ends. After that, the target itself shows a late writer
// that it has come too late.
#include "io/write_once.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fnmatch.h>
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
constexpr double kSecondsForSilentWriter = 0.5;
constexpr auto kLookingInterval = std::chrono::milliseconds(2);

struct Attempt {
  static constexpr int64_t kFinished = std::numeric_limits<int64_t>::max();

  static std::optional<Attempt> named(const std::string& name) {
    Attempt attempt;
    std::istringstream fields(name);
    fields >> attempt.moment.collectives >> attempt.moment.is_regular >> attempt.moment.writes >> attempt.group >>
        attempt.number >> attempt.process;
    return fields ? std::optional(attempt) : std::nullopt;
  }
  std::string name() const {
    return fmt::format("{} {:d} {} {} {} {}", moment.collectives, moment.is_regular, moment.writes, group, number,
                       process);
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
  Attempts(detail::GroupMember& member, const std::string& path)
      : member_(member), path_(path), target_(write_target(path)) {
    if (!target_.has_filename()) target_ = target_.parent_path();
    root_ = folder_near(target_) / fmt::format(".lacuna-{:016x}", member.job());
    folder_ = root_ / target_.filename();
  }

  /// Returns once this write, or a later one, has been made.
  void complete(const std::function<void()>& write) {
    own_ = {member_.begin_write(folder_), member_.group(), 0, member_.process()};
    while (await_turn() && !attempt(write)) {
    }
  }

  bool attempt_at(detail::GroupMember::Moment moment, const std::function<void()>& write) {
    own_ = {moment, member_.group(), 0, member_.process()};
    return attempt(write);
  }

  const fs::path& folder() const { return folder_; }

  /// Leaves a mark that any write overrules.
  void expect() {
    own_ = {{.collectives = -1}, member_.group(), Attempt::kFinished, member_.process()};
    begin();
  }

 private:
  struct OverruledError {};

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
    if (!begin()) return false;
    const fs::path staging = folder_ / own_.name();
    try {
      const std::vector<Attempt> others = list();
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

  /// A writer that answers may still hang on its disk, and a silent one may be at work beyond a cut in the network.
  /// Each attempt gets twice the time of the one before, so that a long write is finished in the end.
  bool is_worth_waiting_for(const Attempt& other, std::chrono::duration<double> so_far) const {
    if (other.process == own_.process) return false;
    const double seconds = member_.answers(other.process) ? member_.timeout_seconds() / 2 : kSecondsForSilentWriter;
    return so_far.count() < std::ldexp(seconds, static_cast<int>(other.number));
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

  /// Makes the attempt's folder. Returns false if the job's folder was removed meanwhile.
  bool begin() {
    // Under this name it is no mark yet. If the job ends after the check, the rename fails.
    const fs::path draft = folder_ / fmt::format("draft of {}", own_.process);
    std::error_code error;
    for (const fs::path& folder : {root_, folder_, draft}) {
      fs::create_directory(folder, error);
      if (error == std::errc::no_such_file_or_directory && folder != root_) return false;
      if (error) throw Error(fmt::format("{}: cannot write: {}", path_, error.message()));
    }
    try {
      member_.require_no_result(target_, [this] { return !list().empty(); });
    } catch (const Error&) {
      // Each goes only if it is empty.
      for (const fs::path& folder : {draft, folder_, root_}) fs::remove(folder, error);
      throw;
    }
    member_.keep_folder(root_, target_);
    fs::rename(draft, folder_ / own_.name(), error);
    if (error && error != std::errc::no_such_file_or_directory)
      throw Error(fmt::format("{}: cannot write: {}", path_, error.message()));
    return !error;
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
  fs::path target_;
  fs::path root_;
  fs::path folder_;
  Attempt own_;
};

}  // namespace

void write_once(detail::GroupMember* member, const std::string& path, const std::function<void()>& write) {
  if (member == nullptr || path.empty()) return write();
  // What has gone to a stream cannot be taken back.
  if (is_stream(path)) return member->place_in_line() == 0 ? write() : void();
  Attempts(*member, path).complete(write);
}

WriteTurn begin_turn(detail::GroupMember& member, const std::string& path) {
  return {&member, member.begin_write(job_folder_for(member, path))};
}

bool write_alone(const WriteTurn& turn, const std::string& path, const std::function<void()>& write) {
  return Attempts(*turn.member, path).attempt_at(turn.moment, write);
}

bool is_job_folder_name(const std::string& name) { return ::fnmatch(".lacuna-????????????????", name.c_str(), 0) == 0; }

fs::path job_folder_for(detail::GroupMember& member, const std::string& path) {
  return Attempts(member, path).folder();
}

void expect_write(detail::GroupMember* member, const std::string& path) try {
  if (member != nullptr && !path.empty() && !is_stream(path)) Attempts(*member, path).expect();
} catch (const Error&) {
  // The member's next call, or the write itself, will say what is wrong.
}

}  // namespace lacuna::io

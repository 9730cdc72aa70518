#include "distributed/transport/liveness.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/distributed/world.h>

#include <algorithm>
#include <charconv>

namespace lacuna::detail {
namespace {

/// Short enough that MPI sends it at once, with no handshake that a stopped rank would leave unfinished.
constexpr size_t kLongestNotice = 2000;
constexpr double kRollCallSeconds = 1;
constexpr double kTolerantSeconds = 2;

/// -1 for text that is not a number.
int64_t number_in(std::string_view text) {
  int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

std::string ranks_text(const std::vector<int>& ranks) {
  return fmt::format("rank{} {}", ranks.size() > 1 ? "s" : "", fmt::join(ranks, ", "));
}

Liveness::Liveness(Transport* transport, double timeout_seconds)
    : transport_(transport),
      rank_(transport != nullptr ? transport->rank() : 0),
      timeout_seconds_(timeout_seconds),
      goodbyes_(transport != nullptr ? transport->size() : 1),
      present_(goodbyes_.size()),
      silent_(goodbyes_.size()),
      kept_from_(goodbyes_.size()) {}

void Liveness::tell(int rank, Notice notice, std::string_view text) {
  PendingNotice& pending = sending_.emplace_back(
      PendingNotice{rank, static_cast<char>(notice) + std::string(text.substr(0, kLongestNotice))});
  pending.request = transport_->send(rank, Tag::NOTICE, std::as_bytes(std::span(pending.text)));
}

void Liveness::tell_all(Notice notice, std::string_view text) {
  const bool is_verdict = notice == Notice::FAILED || notice == Notice::TOO_MANY_LOST || notice == Notice::SILENT;
  for (int rank = 0; transport_ != nullptr && rank < transport_->size(); ++rank) {
    if (rank != rank_ && !(is_verdict && kept_from_[rank])) tell(rank, notice, text);
  }
}

bool Liveness::keeps_verdicts() const { return std::ranges::count(kept_from_, true) > 0; }

void Liveness::announce_failure(std::string_view cause) { announce(Notice::FAILED, cause); }

void Liveness::fail_for_losses(std::string_view cause) {
  announce(Notice::TOO_MANY_LOST, cause);
  throw_failure();
}

void Liveness::throw_failure() const {
  if (kind_of_failure_ == Notice::TOO_MANY_LOST) throw distributed::StragglerError(*failure_);
  throw Error(*failure_);
}

void Liveness::announce(Notice kind, std::string_view cause) {
  poll();
  if (failure_) return;
  kind_of_failure_ = kind;
  failure_ =
      transport_ == nullptr || goodbyes_.size() == 1 ? std::string(cause) : fmt::format("rank {}: {}", rank_, cause);
  tell_all(kind_of_failure_, *failure_);
}

void Liveness::poll() {
  if (transport_ == nullptr) return;
  sending_.remove_if([&](PendingNotice& pending) { return transport_->finished(pending.request); });
  while (const std::optional<Transport::Arrival> arrival = transport_->probe(kAnyRank, Tag::NOTICE)) {
    PendingNotice& pending = receiving_.emplace_back(PendingNotice{arrival->from, std::string(arrival->bytes, '\0')});
    pending.request = transport_->receive(pending.rank, Tag::NOTICE, std::as_writable_bytes(std::span(pending.text)));
  }
  // A notice from a rank that has died may never finish. It holds up only that rank's later ones.
  for (auto pending = receiving_.begin(); pending != receiving_.end();) {
    pending->has_arrived = pending->has_arrived || transport_->finished(pending->request);
    if (!pending->has_arrived || std::ranges::find(receiving_, pending->rank, &PendingNotice::rank) != pending) {
      ++pending;
      continue;
    }
    const std::string_view text = pending->text;
    if (!text.empty()) take(pending->rank, static_cast<Notice>(text[0]), text.substr(1));
    pending = receiving_.erase(pending);
  }
}

std::shared_ptr<void> Liveness::release_buffers() {
  sending_.splice(sending_.end(), receiving_);
  // Nothing more is sent or received, since no one would keep its memory.
  transport_ = nullptr;
  return std::make_shared<std::list<PendingNotice>>(std::exchange(sending_, {}));
}

void Liveness::take(int from, Notice notice, std::string_view text) {
  present_[from] = true;
  if ((notice == Notice::FAILED || notice == Notice::TOO_MANY_LOST) && !failure_) {
    failure_ = text;
    kind_of_failure_ = notice;
  }
  if (notice == Notice::ROLL_CALL) tell(from, Notice::PRESENT);
  if (notice == Notice::GOODBYE) goodbyes_[from] = number_in(text);
  if (notice == Notice::SILENT && number_in(text) >= 0 && number_in(text) < std::ssize(silent_))
    silent_[number_in(text)] = true;
}

void Liveness::require_no_failure() {
  poll();
  if (failure_) throw_failure();
}

void Liveness::check(int64_t operation) {
  require_no_failure();
  for (size_t rank = 0; rank < goodbyes_.size(); ++rank) {
    if (goodbyes_[rank].value_or(operation) >= operation) continue;
    throw Error(fmt::format("rank {} has finished while this one goes on; every rank must run the same steps", rank));
  }
}

template <class Awaited, class HasTime>
std::vector<int> Liveness::wait_for(const Awaited& awaited, const HasTime& has_time) {
  for (IdleTimer idle_timer;; transport_->idle(idle_timer.elapsed())) {
    poll();
    std::vector<int> missing;
    for (int rank = 0; rank < transport_->size(); ++rank) {
      if (rank != rank_ && awaited(rank)) missing.push_back(rank);
    }
    if (missing.empty() || !has_time(idle_timer)) return missing;
  }
}

bool Liveness::hears_from_rank_0(IdleTimer& idle_timer) {
  const double interval = timeout_seconds_ / 8;
  if (has_asked_rank_0_ && present_[0]) {
    has_asked_rank_0_ = false;
    idle_timer.reset();
  }
  if (!has_asked_rank_0_ && idle_timer.is_past(interval)) {
    has_asked_rank_0_ = true;
    present_[0] = false;
    tell(0, Notice::ROLL_CALL);
  }
  return !idle_timer.is_past(interval + std::max(timeout_seconds_, kRollCallSeconds));
}

void Liveness::give_up_on(int rank) {
  silent_[rank] = true;
  tell_all(Notice::SILENT, std::to_string(rank));
}

bool Liveness::has_lost_ranks() const { return std::ranges::count(silent_, true) > 0; }

std::vector<int> Liveness::call_the_roll(bool is_after_failure) {
  if (transport_ == nullptr) return {};
  present_.assign(present_.size(), false);
  tell_all(Notice::ROLL_CALL);
  const std::vector<int> absent = wait_for(
      [&](int rank) { return !present_[rank] && (is_after_failure ? !silent_[rank] && !has_left(rank) : !failure_); },
      [](IdleTimer& idle_timer) { return !idle_timer.is_past(kRollCallSeconds); });
  for (const int rank : absent) give_up_on(rank);
  return absent;
}

std::string Liveness::describe_timeout(const std::vector<int>& silent, int awaited) const {
  if (silent.empty())
    return fmt::format("waited {} seconds for a message from {}", timeout_seconds_, ranks_text({awaited}));
  return fmt::format("{} stayed silent past the timeout of {} seconds", ranks_text(silent), timeout_seconds_);
}

void Liveness::leave(int64_t operations) {
  if (transport_ == nullptr || has_left()) return;
  goodbyes_[rank_] = operations;
  // Passed on first, or this goodbye could overtake the failure's own notice and be taken for the cause.
  for (int rank = 0; failure_ && rank < std::ssize(silent_); ++rank) {
    if (silent_[rank]) tell_all(Notice::SILENT, std::to_string(rank));
  }
  if (failure_) tell_all(kind_of_failure_, *failure_);
  const bool is_worker = rank_0_coordinates_ && rank_ != 0;
  if (is_worker) {
    tell(0, Notice::GOODBYE, std::to_string(operations));
  } else {
    tell_all(Notice::GOODBYE, std::to_string(operations));
  }
  const auto awaited = [&](int rank) {
    const auto is_for_rank = [&](const PendingNotice& pending) { return pending.rank == rank; };
    const bool is_busy = std::ranges::any_of(sending_, is_for_rank) || std::ranges::any_of(receiving_, is_for_rank);
    // A rank that was given up on has no one left to take its own goodbye.
    if (has_dropped_out_ && silent_[rank_]) return false;
    return (rank == 0 || !is_worker) && !silent_[rank] && (!has_left(rank) || (is_busy && !silent_[rank_]));
  };
  const auto is_tolerant = [this] { return tolerates_losses_ && !failure_; };
  // A worker stays for as long as rank 0 answers, even after a failure: the first rank to exit makes mpirun end them
  // all, and rank 0 may be saving the last good state.
  const std::vector<int> missing = wait_for(awaited, [&](IdleTimer& idle_timer) {
    const double seconds = is_tolerant() ? std::min(kTolerantSeconds, timeout_seconds_) : timeout_seconds_;
    return is_worker ? hears_from_rank_0(idle_timer) : !idle_timer.is_past(seconds);
  });
  for (const int rank : is_tolerant() ? missing : std::vector<int>()) give_up_on(rank);
  if (!missing.empty() && !is_tolerant())
    announce_failure(
        fmt::format("{} did not finish within the timeout of {} seconds", ranks_text(missing), timeout_seconds_));
}

}  // namespace lacuna::detail

#include "distributed/liveness.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <charconv>

namespace lacuna::detail {
namespace {

/// Short enough that MPI sends it at once, with no handshake that a stopped rank would leave unfinished.
constexpr size_t kLongestNotice = 2000;
constexpr double kRollCallSeconds = 1;
constexpr double kSavingSeconds = 60;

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
      timeout_seconds_(timeout_seconds),
      goodbyes_(transport != nullptr ? transport->size() : 1),
      present_(goodbyes_.size()),
      silent_(goodbyes_.size()) {}

void Liveness::tell(int rank, Notice notice, std::string_view text) {
  const std::string& kept = sent_.emplace_back(static_cast<char>(notice) + std::string(text.substr(0, kLongestNotice)));
  sending_.emplace_back(rank, transport_->send(rank, Tag::NOTICE, std::as_bytes(std::span(kept))));
}

void Liveness::tell_all(Notice notice, std::string_view text) {
  for (int rank = 0; transport_ != nullptr && rank < transport_->size(); ++rank) {
    if (rank != transport_->rank()) tell(rank, notice, text);
  }
}

void Liveness::announce_failure(std::string_view cause) {
  poll();
  if (failure_) return;
  failure_ = goodbyes_.size() == 1 ? std::string(cause) : fmt::format("rank {}: {}", transport_->rank(), cause);
  tell_all(Notice::FAILED, *failure_);
}

void Liveness::poll() {
  if (transport_ == nullptr) return;
  std::erase_if(sending_, [&](auto& send) { return transport_->finished(send.second); });
  while (const std::optional<Transport::Arrival> arrival = transport_->probe(kAnyRank, Tag::NOTICE)) {
    std::string text(arrival->bytes, '\0');
    Transport::Request request =
        transport_->receive(arrival->from, Tag::NOTICE, std::as_writable_bytes(std::span(text)));
    while (!transport_->finished(request)) transport_->idle({});
    if (!text.empty()) take(arrival->from, static_cast<Notice>(text[0]), std::string_view(text).substr(1));
  }
}

void Liveness::take(int from, Notice notice, std::string_view text) {
  present_[from] = true;
  if (notice == Notice::FAILED && !failure_) failure_ = text;
  if (notice == Notice::ROLL_CALL) tell(from, Notice::PRESENT);
  if (notice == Notice::GOODBYE) goodbyes_[from] = number_in(text);
  if (notice == Notice::SILENT && number_in(text) >= 0 && number_in(text) < std::ssize(silent_))
    silent_[number_in(text)] = true;
}

void Liveness::require_no_failure() {
  poll();
  if (failure_) throw Error(*failure_);
}

void Liveness::check(int64_t operation) {
  require_no_failure();
  for (size_t rank = 0; rank < goodbyes_.size(); ++rank) {
    if (goodbyes_[rank].value_or(operation) >= operation) continue;
    throw Error(fmt::format("rank {} has finished while this one goes on; every rank must run the same steps", rank));
  }
}

template <class Awaited>
std::vector<int> Liveness::wait_for(double seconds, const Awaited& awaited) {
  for (Quiet quiet;; transport_->idle(quiet.lasted())) {
    poll();
    std::vector<int> missing;
    for (int rank = 0; rank < transport_->size(); ++rank) {
      if (rank != transport_->rank() && awaited(rank)) missing.push_back(rank);
    }
    if (missing.empty() || quiet.is_past(seconds)) return missing;
  }
}

bool Liveness::answers(int rank) {
  present_[rank] = false;
  tell(rank, Notice::ROLL_CALL);
  return wait_for(kRollCallSeconds, [&](int other) { return other == rank && !present_[rank]; }).empty();
}

void Liveness::give_up_on(int rank) {
  silent_[rank] = true;
  tell_all(Notice::SILENT, std::to_string(rank));
}

bool Liveness::has_lost_ranks() const { return std::ranges::count(silent_, true) > 0; }

std::string Liveness::blame(int awaited) {
  present_.assign(present_.size(), false);
  tell_all(Notice::ROLL_CALL);
  const std::vector<int> absent = wait_for(kRollCallSeconds, [&](int rank) { return !failure_ && !present_[rank]; });
  for (const int rank : absent) give_up_on(rank);
  if (absent.empty())
    return fmt::format("waited {} seconds for a message from {}", timeout_seconds_, ranks_text({awaited}));
  return fmt::format("{} stayed silent past the timeout of {} seconds", ranks_text(absent), timeout_seconds_);
}

void Liveness::leave(int64_t operations) {
  if (transport_ == nullptr || has_left(transport_->rank())) return;
  goodbyes_[transport_->rank()] = operations;
  // Passed on first, or this goodbye could overtake the failure's own notice and be taken for the cause.
  if (failure_) tell_all(Notice::FAILED, *failure_);
  const bool follows_rank_0 = is_centred_ && transport_->rank() != 0;
  if (follows_rank_0) {
    tell(0, Notice::GOODBYE, std::to_string(operations));
  } else {
    tell_all(Notice::GOODBYE, std::to_string(operations));
  }
  const auto awaited = [&](int rank) {
    const bool still_sending = std::ranges::any_of(sending_, [&](const auto& send) { return send.first == rank; });
    // A rank that was given up on has no one left to take its own goodbye.
    return (rank == 0 || !follows_rank_0) && !silent_[rank] &&
           (!has_left(rank) || (still_sending && !silent_[transport_->rank()]));
  };
  // After a failure, the first rank to exit makes mpirun end them all, and rank 0 may be saving the last good state.
  const double seconds = follows_rank_0 && failure_ ? std::max(timeout_seconds_, kSavingSeconds) : timeout_seconds_;
  std::vector<int> missing = wait_for(seconds, awaited);
  while (follows_rank_0 && !missing.empty() && answers(0)) missing = wait_for(seconds, awaited);
  if (!missing.empty())
    announce_failure(
        fmt::format("{} did not finish within the timeout of {} seconds", ranks_text(missing), timeout_seconds_));
}

}  // namespace lacuna::detail

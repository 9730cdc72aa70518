#include "distributed/groups/replica.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <map>
#include <utility>

#include "distributed/groups/group_protocol.h"

namespace lacuna::detail::groups {
namespace {

/// Sending weights takes at most about one part in so many of a helper's time.
constexpr int kRestoringShare = 8;

enum class Ending : int64_t { RETURNED, ERROR, NON_FINITE_ERROR };

thread_local bool thread_is_in_kept_call = false;

struct [[nodiscard]] InKeptCall {
  InKeptCall() { thread_is_in_kept_call = true; }
  ~InKeptCall() { thread_is_in_kept_call = false; }
};

class MemberReplica final : public GroupReplica {
 public:
  MemberReplica(std::shared_ptr<WorldState> world, GroupProtocol& group, Store& store)
      : world_(std::move(world)), group_(group), store_(store) {}
  ~MemberReplica() override {
    group_.locked([this](Member& member) { member.set_stale(id_, false); });
  }

  GroupMember& member() override { return group_; }
  std::vector<int> late_processes() override {
    return group_.locked([](Member& member) { return member.late_peers(); });
  }

  void call(const KeptCall& call) override {
    const bool is_nested = call.kind == KeptCall::Kind::LOCAL
                               ? thread_is_in_kept_call
                               : group_.locked([](Member& member) { return member.is_in_call(); });
    if (is_nested) return void(call.run());
    const auto [key, is_stale] = key_and_staleness(call);
    std::optional<Outcome> outcome;
    if (call.kind == KeptCall::Kind::TRAINING) {
      if (!is_stale && steps_ > 0) stepping_ = Clock::now() - step_began_;
      outcome = is_stale ? rejoin_or_skip(key) : serve_or_skip(key);
      step_began_ = Clock::now();
      ++steps_;
    } else if (is_stale) {
      outcome = await_outcome(key);
    }
    if (!outcome) outcome = run(call, key);
    if (outcome) adopt(call, *outcome);
  }

 private:
  std::pair<uint64_t, bool> key_and_staleness(const KeptCall& call) const {
    const Store::Reader store(store_);
    return {mix(mix(mix(mix(call.key) + id_) + store.step_count()) + store.edits()), store.is_stale()};
  }

  Outcome await_outcome(uint64_t key) {
    std::optional<Outcome> outcome;
    group_.guarded([&](Member& member) {
      member.require_taking_part();
      outcome = member.await_outcome({key});
      if (outcome) return;
      member.quorum().drop_out(fmt::format(
          "rank {} has skipped steps, and no other member of its group has kept the result of this call; members must "
          "make the same calls, and a result must fit in half of backlog_bytes",
          group_.process()));
    });
    return *std::move(outcome);
  }

  uint64_t key_of_weights() const { return mix(mix(id_)); }

  void ask_for_weights(Member& member, int64_t since) const {
    member.journal().follow();
    if (member.post().status.wanted.replica == id_) return;
    member.post().status.wanted = {id_, since};
    member.post().tell_peers();
  }

  /// For a training step on weights that are out of date. Returns nothing if they have been replaced.
  std::optional<Outcome> rejoin_or_skip(uint64_t key) {
    std::optional<Outcome> outcome;
    group_.guarded([&](Member& member) {
      member.require_taking_part();
      ask_for_weights(member, current_until_);
      outcome = member.await_outcome({key_of_weights(), key});
      if (!outcome) member.drop_out_of_reach();
    });
    if (outcome->label().key == key) return outcome;
    const Clock::time_point start = Clock::now();
    fail_job_if_throws([&] { Store::Updater(store_).read_image(outcome->contents(), steps_); });
    group_.locked([&](Member& member) {
      restoring_ = Clock::now() - start + member.journal().time_of_weights();
      member.set_stale(id_, false);
    });
    return std::nullopt;
  }

  /// For a training step on current weights. Returns an outcome if this member is too far behind to run the step.
  std::optional<Outcome> serve_or_skip(uint64_t key) {
    std::optional<Outcome> outcome;
    std::vector<std::pair<int, int64_t>> requests;
    group_.guarded([&](Member& member) {
      member.require_taking_part();
      member.post().progress();
      outcome = outcome_if_far_behind(member, key);
      if (!outcome && Clock::now() >= serves_from_) requests = requests_for_weights(member.post());
    });
    if (outcome) return outcome;
    Store::Updater store(store_);
    store.set_time(steps_);
    for (const auto& [peer, since] : requests) send_weights(store, peer, since);
    return std::nullopt;
  }

  /// Running the missed steps would never catch up, so a member skips them once that is clearly quicker. It first gets
  /// all that it needs to rejoin. Until then it goes on running steps, and its group can still rely on it.
  std::optional<Outcome> outcome_if_far_behind(Member& member, uint64_t key) const {
    constexpr int64_t kLeastSteps = 3;
    constexpr std::chrono::milliseconds kLeastTime(200), kLeastTimeAtEnd(50);
    Post& post = member.post();
    if (const Outcome* const outcome = member.journal().find(key);
        outcome && member.journal().leads_to(key_of_weights()))
      return *outcome;
    int64_t lag = 0;
    for (const int peer : post.membership().peers()) {
      const int64_t steps = post.is_silent(peer) ? 0 : post.status_of(peer).steps - post.status.steps;
      // Once the group has finished, no weights will come, and none are needed.
      if (post.status_of(peer).stage == Stage::FINISHED && steps * stepping_ > kLeastTimeAtEnd)
        return member.try_for_outcome(key);
      lag = std::max(lag, steps);
    }
    if (lag >= kLeastSteps && lag * stepping_ > kLeastTime + kRestoringShare * restoring_) {
      ask_for_weights(member, steps_);
    } else if (lag == 0) {
      member.set_stale(id_, false);
    }
    return std::nullopt;
  }

  std::vector<std::pair<int, int64_t>> requests_for_weights(const Post& post) {
    std::vector<std::pair<int, int64_t>> requests;
    for (const int peer : post.membership().peers()) {
      const Status& status = post.status_of(peer);
      if (status.helper != group_.process() || status.wanted.replica != id_ || post.has_left(peer)) continue;
      // A peer that has not come as far as the last weights has yet to use them.
      if (const auto last = served_at_.find(peer); last != served_at_.end() && status.position <= last->second)
        continue;
      served_at_[peer] = post.status.position;
      requests.emplace_back(peer, status.wanted.since);
    }
    return requests;
  }

  void send_weights(const Store::Updater& store, int peer, int64_t since) {
    const Clock::time_point start = Clock::now();
    const Outcome weights(key_of_weights());
    weights.label().position = served_at_[peer];
    fail_job_if_throws([&] { store.write_image(since, weights.message()); });
    const Clock::duration taken = Clock::now() - start;
    serves_from_ = start + kRestoringShare * taken;
    group_.guarded([&](Member& member) {
      member.post().send(peer, PacketKind::WEIGHTS, weights.message().bytes(), weights.owner());
    });
  }

  void fail_job_if_throws(const std::function<void()>& work) try { work(); } catch (const std::exception& error) {
    world_->link().fail(error.what());
  }

  /// Makes the call, and keeps its outcome. Returns a peer's outcome if the call could not be finished.
  std::optional<Outcome> run(const KeptCall& call, uint64_t key) {
    const bool is_step = call.kind == KeptCall::Kind::TRAINING;
    if (call.kind != KeptCall::Kind::LOCAL) group_.locked([&](Member& member) { member.begin_call(key); });
    std::exception_ptr thrown;
    std::optional<Outcome> outcome;
    try {
      const InKeptCall in_call;
      outcome = start_outcome(key, Ending::RETURNED, call.run());
      if (outcome) call.write(outcome->message());
    } catch (const FellBehind&) {
      return group_.locked([&](Member& member) { return *member.journal().find(key); });
    } catch (const Error& error) {
      thrown = std::current_exception();
      const bool is_non_finite = dynamic_cast<const NonFiniteError*>(&error) != nullptr;
      if (dynamic_cast<const distributed::LeftBehindError*>(&error) == nullptr)
        outcome = start_outcome(key, is_non_finite ? Ending::NON_FINITE_ERROR : Ending::ERROR, 0);
      if (outcome) outcome->message().put_text(error.what());
    } catch (...) {
      thrown = std::current_exception();
      outcome.reset();
    }
    group_.locked([&](Member& member) {
      if (outcome) member.keep(*outcome);
      if (call.kind != KeptCall::Kind::LOCAL) member.end_call(is_step);
    });
    if (thrown) std::rethrow_exception(thrown);
    return std::nullopt;
  }

  /// Returns nothing if the outcome is not to be kept.
  std::optional<Outcome> start_outcome(uint64_t key, Ending ending, int64_t bytes) {
    if (!group_.locked([&](Member& member) { return member.journal().would_keep(bytes); })) return std::nullopt;
    Outcome outcome(key);
    outcome.message().put(ending);
    outcome.message().put(Store::Reader(store_).step_count());
    return outcome;
  }

  void adopt(const KeptCall& call, const Outcome& outcome) {
    const bool is_step = call.kind == KeptCall::Kind::TRAINING;
    Reader contents = outcome.contents();
    const auto ending = contents.get<Ending>();
    const auto step_count = contents.get<int64_t>();
    if (is_step) {
      Store::Updater store(store_);
      if (!store.is_stale()) current_until_ = steps_ - 1;
      Store::Writer writer(store);
      writer.set_stale(true);
      writer.set_step_count(step_count);
    }
    group_.guarded([&](Member& member) {
      if (is_step) member.set_stale(id_, true);
      if (member.journal().would_keep(0)) member.journal().keep(outcome);
      if (call.kind != KeptCall::Kind::LOCAL) member.adopt(outcome, is_step);
    });
    if (call.skip) call.skip();
    if (ending == Ending::NON_FINITE_ERROR) throw NonFiniteError(std::string(contents.take_text()));
    if (ending != Ending::RETURNED) throw Error(std::string(contents.take_text()));
    call.read(contents);
    contents.finish();
  }

  const std::shared_ptr<WorldState> world_;
  GroupProtocol& group_;
  Store& store_;
  const int64_t id_ = group_.new_replica();

  // Only training steps use the rest.
  /// The training steps that have begun, and the first whose update the weights may lack.
  int64_t steps_ = 0;
  int64_t current_until_ = 0;
  Clock::time_point step_began_;
  /// How long it took from the last step that ran to the next call, and how long the last weights took to arrive.
  Clock::duration stepping_{};
  Clock::duration restoring_{};
  Clock::time_point serves_from_;
  /// For each peer, the position of the last weights that it was sent.
  std::map<int, int64_t> served_at_;
};

}  // namespace

std::unique_ptr<GroupReplica> join(const std::shared_ptr<WorldState>& world, Store& store) {
  GroupProtocol* const group = GroupProtocol::of(*world);
  return group != nullptr ? std::make_unique<MemberReplica>(world, *group, store) : nullptr;
}

}  // namespace lacuna::detail::groups

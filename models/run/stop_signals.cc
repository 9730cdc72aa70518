#include "models/run/stop_signals.h"

#include <fmt/format.h>

#include "io/file.h"

namespace lacuna::models {
namespace {

constexpr const char* kStopNote = "stop";

std::string warning_note(int process) { return fmt::format("warned {}", process); }

}  // namespace

bool StopSignals::may_leave(const std::string& reason) {
  // A launcher's signal does not reach all the processes at once.
  constexpr std::chrono::milliseconds kSpread(200);
  detail::GroupMember& member = *run_.cluster.member;
  const io::Noticeboard& board = meetings_.board(member);
  if (!warned_at_) {
    warned_at_ = Clock::now();
    board.post(warning_note(member.process()), reason);
  }
  if (has_asked_job_) return false;
  if (member.is_spare([&](int peer) { return board.read(warning_note(peer)).has_value(); }))
    return Clock::now() - *warned_at_ > kSpread;
  board.post(kStopNote, reason);
  has_asked_job_ = true;
  return false;
}

std::optional<StopSignals::Decision> StopSignals::decide(const Runtime& runtime, bool is_saving) {
  const Cluster& cluster = run_.cluster;
  run_.request.has_just_come();
  const std::optional<std::string>& own = run_.request.reason();
  if (cluster.member != nullptr) {
    // Otherwise the last member of group 0 saves the model, and the other groups need not see its folder.
    const std::string& out = run_.options.out;
    const bool needs_every_group =
        (cluster.is_sharded || run_.options.continue_) && !out.empty() && !io::is_stream(out);
    if (own && (!needs_every_group || may_leave(*own)) && !is_saving) return Decision{*own, true};
    if (!needs_every_group) return std::nullopt;
  } else if (cluster.ranks == nullptr || (own && cluster.leads() && !cluster.is_sharded)) {
    return own && cluster.leads() ? std::optional(Decision{*own}) : std::nullopt;
  }

  const io::Company company{cluster.ranks, detail::state_of(runtime).replica};
  if (!meetings_.is_due(company)) return std::nullopt;
  std::optional<Decision> decision;
  meetings_.hold(
      company,
      [&](detail::Message& message) {
        const auto said = cluster.member != nullptr ? meetings_.board(*cluster.member).read(kStopNote) : own;
        message.put(said.has_value());
        message.put_text(said.value_or(""));
      },
      [&](int /*rank*/, detail::Reader& message) {
        if (message.get<bool>() && !decision) decision = Decision{std::string(message.take_text())};
      });
  return decision;
}

}  // namespace lacuna::models

// What a member of a group makes of the packets that it receives. The input decides the packets, with numbers small
// enough to meet the member's own, and the calls that the member makes meanwhile.
#include "distributed/collectives/collectives.h"
#include "distributed/groups/leaving.h"
#include "distributed/groups/member.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/fuzz.h"

namespace lacuna::test {
namespace {

namespace groups = detail::groups;
using groups::PacketKind;

/// The first two tags that a Link gives out.
constexpr Tag kHeadTag = Tag::FIRST_FREE;
constexpr auto kBodyTag = static_cast<Tag>(static_cast<int>(Tag::FIRST_FREE) + 1);
constexpr int64_t kLongestInlineBody = 2048;

struct Job {
  distributed::GroupOptions options;
  groups::Membership membership;
};

int64_t any_position(Choices& choices) {
  const int position = choices.below(6);
  return position == 5 ? groups::kForever : position;
}

groups::MessageId any_message(Choices& choices) { return {choices.below(4), choices.below(2)}; }

groups::Status any_status(Choices& choices) {
  return {.collectives = choices.below(5),
          .history = static_cast<uint64_t>(choices.below(2)),
          .position = choices.below(5),
          .steps = choices.below(5),
          .skips_before = any_position(choices),
          .term = choices.below(4),
          .term_start = choices.below(4),
          .helper = choices.below(3) - 1,
          .stage = static_cast<groups::Stage>(choices.below(3)),
          .is_stale = choices.below(2),
          .has_spoken_last = choices.below(2)};
}

/// What a group sends in `all_gather`.
void put_round(Message& message, int64_t value) {
  message.put(detail::CallSignature{});
  message.put(value);
}

Message any_outcome(Choices& choices) {
  Message outcome, round;
  outcome.put(groups::Outcome::Label{.position = choices.below(4),
                                     .key = static_cast<uint64_t>(choices.below(3)),
                                     .collectives = choices.below(6),
                                     .is_round = choices.below(2)});
  put_round(round, 1);
  for (int count = choices.below(3); count > 0; --count) outcome.put_list<std::byte>(round.bytes());
  return outcome;
}

/// Fills in the label, and returns the piece.
std::vector<std::byte> any_piece(Choices& choices, const Job& job, groups::PieceLabel& label) {
  const int members = static_cast<int>(job.membership.members(0).size());
  const groups::ErasureCode code(job.options.reduction, members);
  Message message;
  put_round(message, choices.below(2));
  if (choices.below(8) == 7) std::ranges::fill(message.extend(3 * kLongestInlineBody), std::byte{1});
  label = {any_message(choices), choices.below(members), std::ssize(message.bytes()), detail::digest(message.bytes())};
  std::vector<std::byte> room(code.piece_bytes(label.bytes));
  const std::span<const std::byte> piece = code.piece(message.bytes(), static_cast<int>(label.index), room);
  return {piece.begin(), piece.end()};
}

void add_packet(Choices& choices, const Job& job, Playback& playback) {
  const int from = 1 + choices.below(job.membership.processes() - 1);
  groups::PacketHeader header{.kind = static_cast<PacketKind>(choices.below(8)),
                              .status = any_status(choices),
                              .pairwise = {any_message(choices), any_message(choices), any_position(choices)},
                              .piece = {.index = choices.below(8)},
                              .released = choices.below(4),
                              .asked = choices.below(4),
                              .answered = choices.below(4)};
  std::vector<std::byte> body;
  if (header.kind == PacketKind::PIECE || header.kind == PacketKind::EXTRA_PIECE) {
    body = any_piece(choices, job, header.piece);
  } else {
    Message whole;
    if (header.kind == PacketKind::WEIGHTS || header.kind == PacketKind::GATHERED) whole = any_outcome(choices);
    for (int count = header.kind == PacketKind::OUTCOMES ? choices.below(4) : 0; count > 0; --count)
      whole.put_list<std::byte>(any_outcome(choices).bytes());
    // The digest is that of the damaged bytes, so that they reach their reader.
    body = choices.damaged(whole);
    header.body_digest = body.empty() ? 0 : detail::digest(body);
  }
  header.body_bytes = std::ssize(body);
  Message head;
  head.put(header);
  if (header.body_bytes <= kLongestInlineBody) head.put_all<std::byte>(body);
  const bool is_late = choices.below(2) == 1;
  std::vector<std::byte> bytes = choices.damaged(head);
  // A body may be a whole model, so a member asks for as much memory as the header says. libFuzzer forbids that.
  if (bytes.size() >= sizeof(header))
    std::fill_n(&bytes[offsetof(groups::PacketHeader, body_bytes) + 3], 4, std::byte{});
  playback.add(from, kHeadTag, is_late, std::move(bytes));
  if (header.body_bytes > kLongestInlineBody) playback.add(from, kBodyTag, choices.below(2) == 1, body);
}

void make_call(Choices& choices, groups::Member& member, detail::Link& link) {
  const auto gather = [&] {
    link.begin({});
    for (const int64_t value : detail::all_gather(link, int64_t{1}))
      require(value == 0 || value == 1 || choices.has_damaged, "a message is one that was sent");
    link.end();
  };
  const auto key = static_cast<uint64_t>(choices.below(3));
  switch (choices.below(7)) {
    case 0: return gather();
    case 1:
      try {
        member.begin_call(key);
        gather();
        member.keep(groups::Outcome(key));
        member.end_call(true);
      } catch (const groups::FellBehind&) {
        member.adopt(groups::Outcome(*member.journal().find(key)), true);
      }
      return;
    case 2:
      if (const std::optional<groups::Outcome> outcome = member.await_outcome({key})) member.adopt(*outcome, true);
      return;
    case 3: return void(member.try_for_outcome(key));
    case 4:
      for (const auto& [process, message] : member.gather(any_outcome(choices)))
        require(message != nullptr, "a gathered message can be read");
      return;
    case 5: return void(member.speaker().is_here());
    default: return member.quorum().time_out(1);
  }
}

}  // namespace

void fuzz(std::string_view input) {
  Choices choices(input);
  const distributed::GroupOptions options{1, 1 + choices.below(2), choices.below(2) == 0 ? 1 << 20 : 1000};
  const int members = options.stragglers + options.reduction, processes = members * (1 + choices.below(3));
  const Job job{options, {std::vector<uint64_t>(processes), members, 0}};
  auto playback = std::make_unique<Playback>(0, processes);
  for (int count = choices.below(16); count > 0; --count) add_packet(choices, job, *playback);

  detail::Link process(std::move(playback), {.timeout_seconds = 60});
  groups::Member member(process, job.membership, options, {});
  detail::Link link(process, member);
  accepts([&] {
    for (int count = 1 + choices.below(6); count > 0; --count) make_call(choices, member, link);
  });
  groups::leave(member.post(), member.quorum(), std::nullopt);
}

}  // namespace lacuna::test

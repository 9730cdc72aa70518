#include "io/checkpoint/meetings.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "io/file.h"

namespace lacuna::io {

const Noticeboard& Meetings::board(detail::GroupMember& member) {
  return board_ ? *board_ : board_.emplace(member, path_);
}

int64_t Meetings::next_gap(const Company& company) const {
  constexpr double kLongestGap = 1000;
  if (steps_ < gap_) return gap_ - steps_;
  const double wanted = company.replica != nullptr ? 0.1 : 0.02, steps = static_cast<double>(steps_);
  const std::chrono::duration<double> taken = Clock::now() - held_at_;
  return static_cast<int64_t>(std::clamp(steps * wanted / taken.count(), 1.0, std::min(2 * steps, kLongestGap)));
}

std::string Meetings::word_of_group(detail::GroupMember& member, std::string own) {
  constexpr int64_t kKeptMeetings = 3000;
  const Noticeboard& notes = board(member);
  const auto name = [&](int64_t back) { return fmt::format("{} {}", topic_, number_ - back); };
  if (notes.is_gone()) member.require_no_result(write_target(path_), [] { return false; });
  if (std::optional<std::string> first = notes.read(name(0))) return *std::move(first);
  if (notes.post(name(0), own)) {
    // Old notes are removed in order. So if the one before is missing, this one has been there too.
    if (number_ == 1 || notes.read(name(1))) {
      notes.remove(name(kKeptMeetings));
      return own;
    }
    notes.remove(name(0));
  } else if (std::optional<std::string> first = notes.read(name(0))) {
    return *std::move(first);
  }
  member.drop_out(fmt::format("rank {} is too late to learn what its group has decided", member.process()));
  return {};
}

void Meetings::hold(const Company& company, const std::function<void(detail::Message&)>& say,
                    const detail::Ranks::Read& hear) {
  using Kind = detail::KeptCall::Kind;
  const auto meet = [&] {
    detail::Message own, all;
    own.put(next_gap(company));
    say(own);
    std::string word(reinterpret_cast<const char*>(own.bytes().data()), own.bytes().size());
    if (company.replica != nullptr) word = word_of_group(*company.member(), std::move(word));
    all_gather(
        company.ranks, topic_, [&](detail::Message& message) { message.put_text(word); },
        [&](int /*from*/, detail::Reader& message) { all.put_text(message.take_text()); });
    return std::vector(all.bytes().begin(), all.bytes().end());
  };
  const std::vector<std::byte> words =
      detail::kept_call(company.replica, company.ranks != nullptr ? Kind::COLLECTIVE : Kind::LOCAL,
                        detail::key_with<char>(++number_, topic_), meet);
  detail::Reader all(words, 0);
  for (int rank = 0; !all.is_at_end(); ++rank) {
    detail::Reader word(all.take_list<std::byte>(), rank);
    if (const auto gap = word.get<int64_t>(); rank == 0) gap_ = gap;
    hear(rank, word);
  }
  steps_ = 0;
  held_at_ = Clock::now();
}

}  // namespace lacuna::io

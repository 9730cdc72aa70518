#include "graph/system/ranks.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>

#include <algorithm>
#include <exception>
#include <string>
#include <vector>

namespace lacuna::detail {

void Ranks::agree(std::string_view call, const std::function<void()>& attempt) const {
  struct Outcome {
    bool operator==(const Outcome&) const = default;
    /// Empty if the attempt succeeded.
    std::string error;
    bool is_non_finite = false;
  };
  Outcome own;
  std::exception_ptr thrown;
  try {
    attempt();
  } catch (const Error& error) {
    own = {error.what(), dynamic_cast<const NonFiniteError*>(&error) != nullptr};
    thrown = std::current_exception();
  }
  std::vector<Outcome> all;
  all_gather(
      call,
      [&](Message& message) {
        message.put_text(own.error);
        message.put<int64_t>(own.is_non_finite ? 1 : 0);
      },
      [&](int /*from*/, Reader& message) {
        all.push_back({std::string(message.take_text()), message.get<int64_t>() != 0});
      });
  const auto first = std::ranges::find_if(all, [](const Outcome& one) { return !one.error.empty(); });
  if (first == all.end()) return;
  if (std::ranges::count(all, *first) == size()) std::rethrow_exception(thrown);
  const std::string error = fmt::format("{} (on rank {})", first->error, first - all.begin());
  if (first->is_non_finite) throw NonFiniteError(error);
  throw Error(error);
}

void Ranks::require_same(std::string_view call, uint64_t value, std::string_view problem) const {
  const std::vector<uint64_t> all = from_each(call, value);
  const auto other = std::ranges::find_if(all, [&](uint64_t one) { return one != all[0]; });
  if (other != all.end()) throw Error(fmt::format("rank {} {}", other - all.begin(), problem));
}

}  // namespace lacuna::detail

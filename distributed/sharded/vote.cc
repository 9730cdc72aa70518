#include "distributed/sharded/vote.h"

#include <algorithm>
#include <string>

#include "distributed/collectives/collectives.h"
#include "graph/runtime/diagnosis.h"

namespace lacuna::detail {
namespace {

constexpr int64_t kNoVariable = -1;

struct Vote {
  /// The number of ranks, if no rank refuses.
  int64_t refusing_rank = 0;
  /// The variable whose gradient is not finite, if that is the reason.
  int64_t variable = kNoVariable;
  std::string reason{};
};

Vote own_vote(const Link& link, const std::exception_ptr& refusal, std::span<const Op* const> variables) try {
  if (refusal) std::rethrow_exception(refusal);
  return {link.size()};
} catch (const NonFiniteGradient& error) {
  return {link.rank(), std::ranges::find(variables, error.variable) - variables.begin(), error.what()};
} catch (const NonFiniteError& error) {
  return {link.rank(), kNoVariable, error.what()};
}

}  // namespace

std::exception_ptr first_refusal(Link& link, const std::exception_ptr& own, std::span<const Op* const> variables) {
  Vote first = own_vote(link, own, variables);
  const auto write = [&](Message& message) {
    message.put(first.refusing_rank);
    message.put(first.variable);
    message.put_text(first.reason);
  };
  butterfly(link, write, [&](std::span<Reader> messages) {
    for (Reader& message : messages) {
      Vote other{message.get<int64_t>(), message.get<int64_t>(), std::string(message.take_text())};
      message.require(other.variable >= kNoVariable && other.variable < std::ssize(variables), "it names no variable");
      message.finish();
      if (other.refusing_rank < first.refusing_rank) first = std::move(other);
    }
  });
  if (first.refusing_rank == link.size()) return nullptr;
  if (first.variable == kNoVariable) return std::make_exception_ptr(NonFiniteError(first.reason));
  return std::make_exception_ptr(NonFiniteGradient(first.reason, variables[first.variable]));
}

}  // namespace lacuna::detail

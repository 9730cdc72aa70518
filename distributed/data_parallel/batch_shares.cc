#include "distributed/data_parallel/batch_shares.h"

#include <fmt/format.h>

#include <algorithm>

#include "distributed/collectives/collectives.h"
#include "distributed/placement/agreement.h"
#include "graph/runtime/feeds.h"

namespace lacuna::detail {
namespace {

int64_t take_length(Reader& message) {
  const auto length = message.get<int64_t>();
  message.require(length >= 0 && length <= kMaxElements, "it has an impossible length");
  return length;
}

/// What a rank tells the others about its share.
struct ShareSummary {
  static ShareSummary of(const Share& fed) {
    std::vector<Feed> shared;
    std::ranges::copy_if(fed.feeds, std::back_inserter(shared),
                         [](const Feed& feed) { return !has_examples(FeedAccess::handle(feed)); });
    return {digest_of_batch(shared), fed.bindings};
  }

  static ShareSummary read(Reader& message) {
    ShareSummary summary{message.get<uint64_t>()};
    for (int64_t left = take_length(message); left > 0; --left) {
      const std::string symbol(message.take_text());
      summary.bindings[symbol] = take_length(message);
    }
    message.finish();
    return summary;
  }

  void write(Message& message) const {
    message.put(shared_feeds);
    message.put(std::ssize(bindings));
    for (const auto& [symbol, length] : bindings) {
      message.put_text(symbol);
      message.put(length);
    }
  }

  uint64_t shared_feeds = 0;
  Bindings bindings{};
};

/// Counts the share of a lower rank as coming before this one.
void put_after(const Bindings& earlier, BatchShare& place) {
  place.first_example += batch_size(earlier);
  for (const auto& [symbol, length] : earlier) {
    if (is_ragged(symbol)) place.first_ids[symbol] += length;
  }
}

}  // namespace

Share BatchShares::own_share(const Share& fed, ExchangeContext& context) {
  switch (context.options.batches) {
    case distributed::Batches::GLOBAL: return cut_from_batch(fed, context);
    case distributed::Batches::SHARES: return beside_other_shares(fed, context);
    default: return beside_other_batches(fed, context);
  }
}

Share BatchShares::cut_from_batch(const Share& fed, ExchangeContext& context) {
  GuardedLink& link = context.world->link();
  context.signature.batch = digest_of_batch(fed.feeds);
  // Ranks compare their signatures only when they send something.
  if (context.exchanges == 0) link.run(context.signature, barrier);
  Share own = slicer_.slice(fed, link.rank(), link.rank() + 1, link.size());
  bind_lengths(own);
  return own;
}

Share BatchShares::beside_other_batches(const Share& fed, const ExchangeContext& context) const {
  Share own = fed;
  context.world->link().run(context.signature, [&](Link& link) {
    ShareSummary{.bindings = fed.bindings}.write(link.write());
    link.allgather();
    for (int rank = 0; rank < link.size(); ++rank) {
      Reader message = link.read(rank);
      const Bindings theirs = ShareSummary::read(message).bindings;
      if (rank < link.rank()) put_after(theirs, own.place);
      for (const GlobalLength& length : lengths_)
        own.bindings[length.symbol] += evaluate(length.in_one_process, theirs);
    }
  });
  return own;
}

Share BatchShares::beside_other_shares(const Share& fed, const ExchangeContext& context) const {
  const ShareSummary summary = ShareSummary::of(fed);
  Share own = fed;
  own.place.whole = fed.bindings;
  context.world->link().run(context.signature, [&](Link& link) {
    summary.write(link.write());
    link.allgather();
    own.place.is_first = link.rank() == 0;
    for (const int rank : link.others()) {
      Reader message = link.read(rank);
      const ShareSummary other = ShareSummary::read(message);
      if (rank < link.rank()) put_after(other.bindings, own.place);
      for (auto& [symbol, length] : own.place.whole) {
        const auto theirs = other.bindings.find(symbol);
        if (theirs == other.bindings.end()) continue;
        if (counts_by_example(symbol)) {
          length += theirs->second;
        } else if (theirs->second != length) {
          throw Error(
              fmt::format("its feeds make {} = {}, but those of rank {} make it {}; with Batches::SHARES, only "
                          "the numbers of examples and of ids in bags may differ between ranks",
                          symbol, length, rank, theirs->second));
        }
      }
      if (other.shared_feeds != summary.shared_feeds)
        throw Error(fmt::format("rank {} was given other shared feeds; they must be the same on every rank", rank));
    }
  });
  bind_lengths(own);
  return own;
}

void BatchShares::bind_lengths(Share& share) const {
  // One length may be made of earlier ones.
  Bindings whole = share.place.whole;
  for (const GlobalLength& length : lengths_) {
    const int64_t value = evaluate(length.in_one_process, whole);
    whole[length.symbol] = share.bindings[length.symbol] = value;
  }
}

}  // namespace lacuna::detail

// Checks a step's feeds, and works out from them what the graph's symbols stand for.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <span>

#include "graph/dim_algebra.h"

namespace lacuna::detail {

struct FeedAccess {
  static const Value& handle(const Feed& feed) { return feed.feed_; }
  /// A Dense feed's values are in `weights`, and an Ids feed's in `ids`.
  static const BagsView& data(const Feed& feed) { return feed.data_; }
  static BagsView& data(Feed& feed) { return feed.data_; }
  static const std::optional<std::vector<int64_t>>& shape(const Feed& feed) { return feed.shape_; }
};

/// Throws if a feed is not one of `graph`'s, is malformed, or disagrees with another about a symbol.
Bindings bind_symbols(const Graph& graph, std::span<const Feed> feeds);

}  // namespace lacuna::detail

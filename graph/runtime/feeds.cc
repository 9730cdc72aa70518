#include "graph/runtime/feeds.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "graph/sources.h"

namespace lacuna {

Feed::Feed(Dense feed, const FeedValues<float>& values)
    : feed_(std::move(feed)), data_{.weights = values.values_}, kept_(values.kept_) {}

Feed::Feed(Dense feed, const FeedValues<float>& values, std::vector<int64_t> shape) : Feed(std::move(feed), values) {
  shape_ = std::move(shape);
}

Feed::Feed(Ids feed, const FeedValues<int64_t>& ids)
    : feed_(std::move(feed)), data_{.ids = ids.values_}, kept_(ids.kept_) {}

Feed::Feed(Ids feed, const FeedValues<int64_t>& ids, std::vector<int64_t> shape) : Feed(std::move(feed), ids) {
  shape_ = std::move(shape);
}

Feed::Feed(Bags feed, BagsView bags) : feed_(std::move(feed)), data_(bags) {}

namespace detail {
namespace {

[[noreturn]] void refuse_feed(const Value& feed, std::string_view problem) {
  throw Error(fmt::format("feed \"{}\", which is {}: {}", feed.name(), to_string(feed.type()), problem));
}

void check_bags(const Value& feed, const BagsView& bags) {
  if (bags.offsets.empty() || bags.offsets.front() != 0 || bags.offsets.back() != std::ssize(bags.ids)) {
    refuse_feed(feed,
                fmt::format("the offsets must run from 0 to the number of ids, {}, with one more offset than bags",
                            bags.ids.size()));
  }
  if (const auto fall = std::ranges::is_sorted_until(bags.offsets); fall != bags.offsets.end()) {
    refuse_feed(feed, fmt::format("offsets[{}] is less than the offset before it", fall - bags.offsets.begin()));
  }
  if (!feed.type().weighted && !bags.weights.empty()) {
    refuse_feed(feed, "weights were given, but the feed was not declared with {.weighted = true}");
  }
  if (feed.type().weighted && bags.weights.size() != bags.ids.size()) {
    refuse_feed(feed, fmt::format("there are {} weights for {} ids", bags.weights.size(), bags.ids.size()));
  }
}

class Binder {
 public:
  /// False if the feed has more than one unknown length, and must wait for other feeds.
  bool bind(const Feed& feed) {
    const Value& handle = FeedAccess::handle(feed);
    const BagsView& data = FeedAccess::data(feed);
    if (handle.is<Bags>()) {
      check_bags(handle, data);
      bind_shape(handle, std::array{std::ssize(data.offsets) - 1, std::ssize(data.ids)});
      return true;
    }
    const int64_t size = std::ssize(data.ids) + std::ssize(data.weights);
    if (const auto& shape = FeedAccess::shape(feed)) {
      bind_shape(handle, *shape);
      if (element_count(*shape) == size) return true;
      refuse_feed(handle, fmt::format("{} values do not fill the shape [{}]", size, fmt::join(*shape, ", ")));
    }
    return bind_size(handle, size);
  }

  Bindings bindings;

 private:
  std::optional<int64_t> known(const Dim& dim) const {
    if (dim.is_constant()) return dim.value();
    const auto bound = bindings.find(*as_symbol(dim));
    return bound == bindings.end() ? std::nullopt : std::optional(bound->second);
  }

  void set(const Value& feed, const Dim& dim, int64_t length) {
    bindings.emplace(*as_symbol(dim), length);
    bound_by_.emplace_back(&dim, &feed);
  }

  /// Says where the lengths that `feed` was held to came from.
  std::string reasons(const Value& feed) const {
    std::string text;
    for (const auto& [dim, other] : bound_by_) {
      if (std::ranges::count(feed.shape(), *dim) == 0) continue;
      text += fmt::format("; feed \"{}\" made {} = {}", other->name(), to_string(*dim), *known(*dim));
    }
    return text;
  }

  void bind_shape(const Value& feed, std::span<const int64_t> lengths) {
    bool fits = lengths.size() == feed.shape().size();
    for (size_t axis = 0; fits && axis < lengths.size(); ++axis) {
      const Dim& dim = feed.shape()[axis];
      fits = lengths[axis] >= 0 && known(dim).value_or(lengths[axis]) == lengths[axis];
      if (fits && !known(dim)) set(feed, dim, lengths[axis]);
    }
    if (fits) return;
    const std::string given = feed.is<Bags>() ? fmt::format("{} bags of {} ids do", lengths[0], lengths[1])
                                              : fmt::format("the shape [{}] does", fmt::join(lengths, ", "));
    refuse_feed(feed, fmt::format("{} not fit{}", given, reasons(feed)));
  }

  bool bind_size(const Value& feed, int64_t size) {
    const Dim* unknown = nullptr;
    std::array<int64_t, kMaxRank> lengths{};
    lengths.fill(1);
    for (size_t axis = 0; axis < feed.shape().size(); ++axis) {
      const std::optional<int64_t> length = known(feed.shape()[axis]);
      if (!length && unknown != nullptr) return false;
      if (!length) unknown = &feed.shape()[axis];
      lengths[axis] = length.value_or(1);
    }
    const int64_t product = element_count(lengths);
    if (unknown != nullptr && product == 0 && size == 0) return false;
    if (unknown == nullptr ? size != product : product == 0 || size % product != 0) {
      refuse_feed(feed, fmt::format("{} values were given, not {}{}{}", size,
                                    unknown != nullptr ? "a multiple of " : "", product, reasons(feed)));
    }
    if (unknown != nullptr) set(feed, *unknown, size / product);
    return true;
  }

  std::vector<std::pair<const Dim*, const Value*>> bound_by_;
};

}  // namespace

Bindings bind_symbols(const Graph& graph, std::span<const Feed> feeds) {
  Binder binder;
  std::vector<const Feed*> waiting;
  for (const Feed& feed : feeds) {
    const Value& handle = FeedAccess::handle(feed);
    if (Access::node(handle).op_as<Placeholder>() == nullptr) {
      throw Error(fmt::format("{} cannot be fed: it was not made by Graph::input, ids or bags", handle.name()));
    }
    if (!Access::belongs(handle, graph)) refuse_feed(handle, "it belongs to another graph");
    if (!binder.bind(feed)) waiting.push_back(&feed);
  }
  while (!waiting.empty()) {
    if (std::erase_if(waiting, [&](const Feed* feed) { return binder.bind(*feed); }) > 0) continue;
    refuse_feed(FeedAccess::handle(*waiting.front()),
                "its size does not tell its shape; give the shape too, as in {feed, values, {rows, columns}}");
  }
  return std::move(binder.bindings);
}

}  // namespace detail
}  // namespace lacuna

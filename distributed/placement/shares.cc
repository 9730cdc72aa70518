#include "distributed/placement/shares.h"

#include <fmt/format.h>

#include <algorithm>

#include "distributed/collectives/collectives.h"
#include "graph/runtime/feeds.h"

namespace lacuna::detail {
namespace {

class LoneStep final : public DistributedStep {
 public:
  explicit LoneStep(std::shared_ptr<WorldState> world) : world_(std::move(world)) {}

  std::optional<Result> call(const Share& fed, Store::Updater& /*store*/, const Run& run) override {
    world_->link().count_examples(batch_size(fed.bindings));
    return run({&fed, 1});
  }
  void post(std::function<void()> work) override { work(); }
  void count_wait(double /*seconds*/) override {}
  void fail(const std::exception& /*error*/) override {}

 private:
  std::shared_ptr<WorldState> world_;
};

}  // namespace

int64_t batch_size(const Bindings& bindings) {
  const auto batch = bindings.find(kBatch);
  return batch == bindings.end() ? 0 : batch->second;
}

bool has_examples(const Value& feed) { return !feed.shape().empty() && depends_on_batch(feed.shape()[0]); }

Share BatchSlicer::slice(const Share& fed, int first, int end, int parts) {
  const int64_t batch = batch_size(fed.bindings);
  const int64_t first_example = share_start(batch, first, parts);
  const int64_t count = share_start(batch, end, parts) - first_example;
  Share share{.bindings = fed.bindings, .place = {first_example, fed.bindings, first == 0}};
  feeds_.assign(fed.feeds.begin(), fed.feeds.end());
  offsets_.resize(feeds_.size());
  if (fed.bindings.contains(kBatch)) share.bindings[kBatch] = count;
  for (size_t i = 0; i < feeds_.size(); ++i) {
    const Value& handle = FeedAccess::handle(feeds_[i]);
    if (!handle.is<Bags>() || handle.type().example_axis() != 0) continue;
    std::span<const int64_t>& offsets = FeedAccess::data(feeds_[i]).offsets;
    const int64_t from = offsets[first_example];
    offsets_[i].resize(count + 1);
    std::ranges::transform(offsets.subspan(first_example, count + 1), offsets_[i].begin(),
                           [&](int64_t offset) { return offset - from; });
    offsets = offsets_[i];
    const std::string symbol = *as_symbol(handle.shape()[1]);
    share.bindings[symbol] = offsets.back();
    share.place.first_ids[symbol] = from;
  }
  for (Feed& feed : feeds_) {
    const Value& handle = FeedAccess::handle(feed);
    if (!has_examples(handle)) continue;
    const std::string symbol = *as_symbol(handle.shape()[handle.is<Bags>() ? 1 : 0]);
    if (symbol != kBatch && !share.place.first_ids.contains(symbol))
      throw Error(fmt::format("feed \"{}\" cannot be divided among ranks unless its bags are fed too", handle.name()));
    const int64_t from = symbol == kBatch ? first_example : share.place.first_ids[symbol];
    const auto cut = [&](auto& values) {
      const int64_t for_each = std::ssize(values) / std::max<int64_t>(1, bound_value(symbol, fed.bindings));
      values = values.subspan(from * for_each, share.bindings[symbol] * for_each);
    };
    cut(FeedAccess::data(feed).ids);
    cut(FeedAccess::data(feed).weights);
  }
  share.feeds = feeds_;
  return share;
}

std::unique_ptr<DistributedStep> lone_step(std::shared_ptr<WorldState> world) {
  return std::make_unique<LoneStep>(std::move(world));
}

}  // namespace lacuna::detail

#include "distributed/placement/shares.h"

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

Share BatchSlicer::slice(const Share& fed, int first, int end, int parts) {
  const int64_t batch = batch_size(fed.bindings);
  const int64_t first_example = share_start(batch, first, parts);
  const int64_t count = share_start(batch, end, parts) - first_example;
  Share share{.bindings = fed.bindings, .place = {first_example, fed.bindings, first == 0}};
  feeds_.clear();
  offsets_.resize(fed.feeds.size());
  for (const Feed& feed : fed.feeds) {
    const Value& handle = FeedAccess::handle(feed);
    BagsView& data = FeedAccess::data(feeds_.emplace_back(feed));
    if (handle.type().example_axis() != 0) continue;
    share.bindings[kBatch] = count;
    const int64_t per_example = batch == 0 ? 0 : (std::ssize(data.ids) + std::ssize(data.weights)) / batch;
    const int64_t from = handle.is<Bags>() ? data.offsets[first_example] : first_example * per_example;
    const int64_t to = handle.is<Bags>() ? data.offsets[first_example + count] : (first_example + count) * per_example;
    if (!data.ids.empty()) data.ids = data.ids.subspan(from, to - from);
    if (!data.weights.empty()) data.weights = data.weights.subspan(from, to - from);
    if (!handle.is<Bags>()) continue;
    std::vector<int64_t>& offsets = offsets_[feeds_.size() - 1];
    offsets.resize(count + 1);
    std::ranges::transform(data.offsets.subspan(first_example, count + 1), offsets.begin(),
                           [&](int64_t offset) { return offset - from; });
    data.offsets = offsets;
    share.bindings[*as_symbol(handle.shape()[1])] = to - from;
  }
  share.feeds = feeds_;
  return share;
}

std::unique_ptr<DistributedStep> lone_step(std::shared_ptr<WorldState> world) {
  return std::make_unique<LoneStep>(std::move(world));
}

}  // namespace lacuna::detail

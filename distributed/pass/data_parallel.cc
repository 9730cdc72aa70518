// The allreduce strategy: it rewrites a training step, and gives each call this rank's share of the batch.
#include <fmt/format.h>
#include <lacuna/distributed/allreduce.h>
#include <lacuna/graph/print.h>

#include <algorithm>
#include <array>
#include <bit>

#include "distributed/collectives.h"
#include "distributed/pass/agreement.h"
#include "distributed/pass/exchange.h"
#include "graph/runtime/distribution.h"
#include "graph/runtime/feeds.h"

namespace lacuna {
namespace detail {
namespace {

template <class T>
uint64_t digest_of_values(std::span<const T> values, bool sampled) {
  if (!sampled) return digest(std::as_bytes(values));
  constexpr size_t kSampled = 64;
  uint64_t result = values.size();
  for (size_t i = 0; i < values.size(); i += values.size() / kSampled + 1) {
    result = digest(std::as_bytes(values.subspan(i, 1)), result);
  }
  return result;
}

/// A shared feed counts in full, since a difference in it would make the replicas drift. Of the examples a sample will
/// do: it catches ranks that shuffle differently without reading a batch that may be a thousand times this rank's
/// share.
uint64_t digest_of_batch(std::span<const Feed> feeds) {
  uint64_t sum = 0;
  for (const Feed& feed : feeds) {
    const BagsView& data = FeedAccess::data(feed);
    const bool sampled = FeedAccess::handle(feed).type().example_axis().has_value();
    const std::array parts{digest_of_values(data.ids, sampled), digest_of_values(data.offsets, sampled),
                           digest_of_values(data.weights, sampled)};
    sum += digest(std::as_bytes(std::span(parts)), digest(FeedAccess::handle(feed).name()));
  }
  return sum;
}

int64_t batch_size(const Bindings& bindings) {
  const auto batch = bindings.find(kBatch);
  return batch == bindings.end() ? 0 : batch->second;
}

/// With one rank the step runs as it was written, and its examples are only counted.
class LoneStep final : public DistributedStep {
 public:
  explicit LoneStep(std::shared_ptr<Peers> peers) : peers_(std::move(peers)) {}

  std::span<const Feed> begin(std::span<const Feed> feeds, Bindings& bindings, BatchShare& /*share*/) override {
    peers_->count_examples(batch_size(bindings));
    return feeds;
  }
  void post(std::function<void()> work) override { work(); }
  void count_wait(double /*seconds*/) override {}
  void fail(const std::exception& /*error*/) override {}

 private:
  std::shared_ptr<Peers> peers_;
};

class DataParallelStep final : public DistributedStep {
 public:
  DataParallelStep(State& state, std::shared_ptr<ExchangeContext> context, std::vector<GlobalLength> lengths,
                   const Program& program)
      : state_(state),
        context_(std::move(context)),
        peers_(*context_->peers),
        lengths_(std::move(lengths)),
        step_(digest(to_text(program.graph), static_cast<uint64_t>(context_->options.batches))) {
    for (const NodeId write : program.writes)
      updates_.push_back(std::static_pointer_cast<const Builtin>(program.nodes()[write].op));
  }

  std::span<const Feed> begin(std::span<const Feed> feeds, Bindings& bindings, BatchShare& share) override {
    if (agreed_at_edit_ != state_.edits) agree_on_replicas(peers_, state_, step_);
    agreed_at_edit_ = state_.edits;
    context_->purpose = {.operation = step_ + state_.step_count};
    for (const auto& update : updates_) {
      context_->purpose.rates =
          mix(context_->purpose.rates + std::bit_cast<uint32_t>(update->rate_at(state_.step_count)));
    }
    context_->exchanges_done = 0;
    if (context_->options.batches == distributed::Batches::PER_RANK) {
      count_all_batches(bindings, share);
      return feeds;
    }
    context_->purpose.batch = digest_of_batch(feeds);
    // Ranks compare their purposes only when they send something.
    if (context_->exchanges == 0) peers_.run(context_->purpose, barrier);
    share_batch(feeds, bindings, share);
    return own_feeds_;
  }

  void post(std::function<void()> work) override { peers_.post(std::move(work)); }
  void count_wait(double seconds) override { peers_.count_wait(seconds); }

  void fail(const std::exception& error) override {
    // Summed gradients are the same everywhere, so all ranks refuse the step together and may go on.
    if (dynamic_cast<const NonFiniteError*>(&error) != nullptr && context_->exchanges_done == context_->exchanges)
      return;
    peers_.fail(error.what());
  }

 private:
  /// A rank cannot plan memory for the summed rows until it knows how large the others' batches are.
  void count_all_batches(Bindings& bindings, BatchShare& share) {
    peers_.run(context_->purpose, [&](Link& link) {
      Message& own = link.write();
      own.put(batch_size(bindings));
      for (const GlobalLength& length : lengths_) own.put(evaluate(length.alone, bindings));
      link.share_with_all();
      share.first_example = 0;
      for (int rank = 0; rank < link.size(); ++rank) {
        Reader message = link.read(rank);
        const std::span<const int64_t> counts = message.take<int64_t>(std::ssize(lengths_) + 1);
        message.require(std::ranges::min(counts) >= 0 && std::ranges::max(counts) <= kMaxElements,
                        "it has an impossible length");
        message.finish();
        if (rank < link.rank()) share.first_example += counts[0];
        for (size_t i = 0; i < lengths_.size(); ++i) bindings[lengths_[i].symbol] += counts[i + 1];
      }
    });
    peers_.count_examples(batch_size(bindings));
  }

  void share_batch(std::span<const Feed> feeds, Bindings& bindings, BatchShare& share) {
    for (const GlobalLength& length : lengths_) bindings[length.symbol] = evaluate(length.alone, bindings);
    const int64_t batch = batch_size(bindings);
    const int64_t first = share_start(batch, peers_.rank(), peers_.size());
    const int64_t count = share_start(batch, peers_.rank() + 1, peers_.size()) - first;
    share = {first, bindings};
    peers_.count_examples(count);

    own_feeds_.clear();
    own_offsets_.resize(feeds.size());
    for (const Feed& feed : feeds) {
      const Value& handle = FeedAccess::handle(feed);
      BagsView& data = FeedAccess::data(own_feeds_.emplace_back(feed));
      if (handle.type().example_axis() != 0) continue;
      bindings[kBatch] = count;
      const int64_t per_example = batch == 0 ? 0 : (std::ssize(data.ids) + std::ssize(data.weights)) / batch;
      const int64_t begin = handle.is<Bags>() ? data.offsets[first] : first * per_example;
      const int64_t end = handle.is<Bags>() ? data.offsets[first + count] : (first + count) * per_example;
      if (!data.ids.empty()) data.ids = data.ids.subspan(begin, end - begin);
      if (!data.weights.empty()) data.weights = data.weights.subspan(begin, end - begin);
      if (!handle.is<Bags>()) continue;
      std::vector<int64_t>& offsets = own_offsets_[own_feeds_.size() - 1];
      offsets.resize(count + 1);
      std::ranges::transform(data.offsets.subspan(first, count + 1), offsets.begin(),
                             [&](int64_t offset) { return offset - begin; });
      data.offsets = offsets;
      bindings[*as_symbol(handle.shape()[1])] = end - begin;
    }
  }

  State& state_;
  std::shared_ptr<ExchangeContext> context_;
  Peers& peers_;
  std::vector<GlobalLength> lengths_;
  uint64_t step_;
  std::vector<std::shared_ptr<const Builtin>> updates_;
  int64_t agreed_at_edit_ = -1;
  std::vector<Feed> own_feeds_;
  std::vector<std::vector<int64_t>> own_offsets_;
};

class DataParallel final : public Distribution {
 public:
  DataParallel(std::shared_ptr<Peers> peers, const distributed::AllreduceOptions& options)
      : peers_(std::move(peers)), options_(options) {}

  int share_of_cores() const override { return peers_->share_of_cores(); }

  std::unique_ptr<DistributedStep> distribute(Program& program, State& state) const override {
    if (peers_->size() == 1) return std::make_unique<LoneStep>(peers_);
    PlacedProgram placed = place_exchanges(program, options_.batches, peers_->rank());
    const auto context = std::make_shared<ExchangeContext>(ExchangeContext{peers_, options_});
    program = bundle_exchanges(placed.program, context);
    return std::make_unique<DataParallelStep>(state, context, std::move(placed.lengths), program);
  }

 private:
  std::shared_ptr<Peers> peers_;
  distributed::AllreduceOptions options_;
};

}  // namespace
}  // namespace detail

Strategy distributed::allreduce(const World& world, const AllreduceOptions& options) {
  return Strategy(std::make_shared<detail::DataParallel>(detail::WorldAccess::peers(world), options));
}

}  // namespace lacuna

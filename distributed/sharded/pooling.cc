#include "distributed/sharded/pooling.h"

#include <algorithm>
#include <array>

#include "ops/embedding/distinct_ids.h"
#include "ops/simd/rows.h"

namespace lacuna::detail {

struct Pooling::Route {
  /// The parts of this rank's bags that one owner has.
  struct Parts {
    /// For each part, the bag that it is of, and its number of ids.
    std::vector<int64_t> bags;
    std::vector<int64_t> lengths;
    std::vector<int64_t> slots;
    std::vector<float> weights;
    /// The number of slots in the parts that are finished.
    int64_t finished = 0;
  };

  ShardedRows rows;
  std::optional<int64_t> padding;
  Dim bags;
  bool is_weighted;

  int64_t bag_count = 0;
  std::vector<Parts> by_owner{};
  /// Where each rank's parts start among the Bags that this rank was sent.
  std::vector<int64_t> sender_starts{};
};

namespace {

using PoolRoute = Pooling::Route;

struct SplitBags final : Router {
  explicit SplitBags(std::shared_ptr<PoolRoute> shared) : route(std::move(shared)) {}

  std::string_view name() const override { return "route_bags"; }
  Shape dims_read() const override { return {route->bags}; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& input = frame.input(0);
    route->rows.check(kernel, input, route->padding);
    const std::span<const int64_t> ids = ids_of(input);
    const int64_t bags = route->bag_count = evaluate(route->bags, frame.environment->bindings);
    route->by_owner.resize(route->rows.shard.ranks);
    for (PoolRoute::Parts& parts : route->by_owner) {
      parts.bags.clear();
      parts.lengths.clear();
      parts.slots.clear();
      parts.weights.clear();
      parts.finished = 0;
    }
    const bool is_bags = input.node->type.kind == Kind::BAGS;
    const int64_t length = std::ssize(ids) / std::max<int64_t>(1, bags);
    for (int64_t bag = 0; bag < bags; ++bag)
      split(input, bag, is_bags ? input.offsets[bag] : bag * length,
            is_bags ? input.offsets[bag + 1] : (bag + 1) * length);
  }

  void split(const Slot& input, int64_t bag, int64_t begin, int64_t end) const {
    const Shard shard = route->rows.shard;
    const std::optional<int64_t> padding = route->padding;
    PoolRoute::Parts* const by_owner = route->by_owner.data();
    for (int64_t i = begin; i < end; ++i) {
      if (input.ints[i] == padding) continue;
      const Shard::Place place = shard.place_of(input.ints[i]);
      by_owner[place.owner].slots.push_back(place.slot);
      if (route->is_weighted) by_owner[place.owner].weights.push_back(input.floats[i]);
    }
    for (PoolRoute::Parts& parts : route->by_owner) {
      if (std::ssize(parts.slots) == parts.finished) continue;
      parts.bags.push_back(bag);
      parts.lengths.push_back(std::ssize(parts.slots) - std::exchange(parts.finished, std::ssize(parts.slots)));
    }
  }

  std::shared_ptr<PoolRoute> route;
};

class BagParts final : public Parcel {
 public:
  explicit BagParts(std::shared_ptr<PoolRoute> route) : route_(std::move(route)) {}

  std::string_view contents() const override { return "bags"; }

  void send(const Kernel& /*kernel*/, std::span<const Slot* const> /*inputs*/, std::span<Message* const> to) override {
    for (size_t owner = 0; owner < to.size(); ++owner) {
      const PoolRoute::Parts& parts = route_->by_owner[owner];
      const int64_t longest = parts.lengths.empty() ? 0 : std::ranges::max(parts.lengths);
      to[owner]->put(longest);
      lengths_format(longest).write_ids(parts.lengths, *to[owner]);
      route_->rows.format(true).write_ids(parts.slots, *to[owner]);
      to[owner]->put_all<float>(parts.weights);
    }
  }

  void receive(std::span<Reader> from) override {
    slots_.clear();
    weights_.clear();
    offsets_.assign(1, 0);
    route_->sender_starts.assign(1, 0);
    for (Reader& message : from) {
      const auto longest = message.get<int64_t>();
      message.require(longest >= 0 && longest <= DistinctIds::kMostIds, "it has a bag of an impossible length");
      const size_t first = offsets_.size();
      lengths_format(longest).read_ids(message, offsets_);
      for (size_t i = first; i < offsets_.size(); ++i) offsets_[i] += offsets_[i - 1];
      const int64_t count = route_->rows.format(true).read_ids(message, slots_);
      message.require(offsets_.back() == std::ssize(slots_), "its bags do not hold all its ids");
      const std::span<const float> weights = message.take<float>(route_->is_weighted ? count : 0);
      weights_.insert(weights_.end(), weights.begin(), weights.end());
      route_->sender_starts.push_back(std::ssize(offsets_) - 1);
    }
  }

  void show(const Kernel& kernel, std::span<const int64_t> most, Slot& out) override {
    shape_ = {std::ssize(offsets_) - 1, std::ssize(slots_)};
    require_expected(kernel, shape_[0], most[0]);
    require_expected(kernel, shape_[1], most[1]);
    out.shape = shape_;
    out.ints = slots_.data();
    out.floats = weights_.data();
    out.offsets = offsets_.data();
  }

 private:
  static RowFormat lengths_format(int64_t longest) { return {.id_limit = longest + 1, .ids_repeat = true}; }

  std::shared_ptr<PoolRoute> route_;
  std::vector<int64_t> slots_;
  std::vector<int64_t> offsets_;
  std::vector<float> weights_;
  std::array<int64_t, 2> shape_{};
};

class PartialSums final : public Parcel {
 public:
  PartialSums(std::shared_ptr<PoolRoute> route, int64_t width) : route_(std::move(route)), width_(width) {}

  std::string_view contents() const override { return "partial sums"; }

  void send(const Kernel& /*kernel*/, std::span<const Slot* const> inputs, std::span<Message* const> to) override {
    const std::vector<int64_t>& starts = route_->sender_starts;
    for (size_t rank = 0; rank < to.size(); ++rank)
      format_.write_values(
          std::span(inputs[0]->floats + starts[rank] * width_, inputs[0]->floats + starts[rank + 1] * width_),
          *to[rank]);
  }

  void receive(std::span<Reader> from) override {
    sums_.assign(route_->bag_count * width_, 0);
    for (size_t owner = 0; owner < from.size(); ++owner) {
      const std::vector<int64_t>& bags = route_->by_owner[owner].bags;
      scatter_add_rows(format_.read_values(from[owner], std::ssize(bags), widened_).data(), width_, bags, 0, 1,
                       sums_.data());
    }
  }

  void show(const Kernel& /*kernel*/, std::span<const int64_t> /*most*/, Slot& out) override {
    out.floats = sums_.data();
  }

 private:
  std::shared_ptr<PoolRoute> route_;
  int64_t width_;
  RowFormat format_{.width = width_, .wire_format = route_->rows.format().wire_format};
  std::vector<float> widened_;
  std::vector<float> sums_;
};

class BagGradients final : public Parcel {
 public:
  BagGradients(std::shared_ptr<PoolRoute> route, int64_t width, float factor)
      : route_(std::move(route)), width_(width), factor_(factor) {}

  std::string_view contents() const override { return "bag gradients"; }

  void send(const Kernel& /*kernel*/, std::span<const Slot* const> inputs, std::span<Message* const> to) override {
    for (size_t owner = 0; owner < to.size(); ++owner) {
      const std::vector<int64_t>& bags = route_->by_owner[owner].bags;
      route_->rows.format().write_values(PickedRows(inputs[0]->floats, width_, bags), *to[owner]);
    }
  }

  void receive(std::span<Reader> from) override {
    const std::vector<int64_t>& starts = route_->sender_starts;
    rows_.resize(starts.back() * width_);
    for (size_t rank = 0; rank < from.size(); ++rank)
      route_->rows.format().read_values(
          from[rank], std::span(rows_).first(starts[rank + 1] * width_).subspan(starts[rank] * width_));
    if (factor_ != 1) scale_floats(rows_.data(), factor_, std::ssize(rows_), rows_.data());
  }

  void show(const Kernel& /*kernel*/, std::span<const int64_t> /*most*/, Slot& out) override {
    shape_ = {route_->sender_starts.back(), width_};
    out.set_shape(shape_);
    out.floats = rows_.data();
  }

 private:
  std::shared_ptr<PoolRoute> route_;
  int64_t width_;
  float factor_;
  std::vector<float> rows_;
  std::array<int64_t, 2> shape_{};
};

}  // namespace

Pooling::Pooling(ShardedRows rows, std::optional<int64_t> padding, Dim bags, bool is_weighted)
    : route_(std::make_shared<Route>(Route{std::move(rows), padding, std::move(bags), is_weighted})) {}

std::shared_ptr<const Op> Pooling::split() const { return std::make_shared<SplitBags>(route_); }
std::shared_ptr<Parcel> Pooling::parts() const { return std::make_shared<BagParts>(route_); }
std::shared_ptr<Parcel> Pooling::sums(int64_t width) const { return std::make_shared<PartialSums>(route_, width); }
std::shared_ptr<Parcel> Pooling::gradients(int64_t width, float factor) const {
  return std::make_shared<BagGradients>(route_, width, factor);
}

}  // namespace lacuna::detail

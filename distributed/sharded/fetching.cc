#include "distributed/sharded/fetching.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/embedding/rows.h"

namespace lacuna::detail {

struct Fetching::Route {
  /// The slots that this rank wants from one owner, or that one rank wants from this one.
  static std::span<const int64_t> part(std::span<const int64_t> slots, const std::vector<int64_t>& starts, int rank) {
    return slots.subspan(starts[rank], starts[rank + 1] - starts[rank]);
  }

  ShardedRows rows;
  std::optional<int64_t> padding;

  // What this rank wants: each row's slot and id, sorted by owner, and where each owner's rows start.
  std::vector<int64_t> wanted_slots{};
  std::vector<int64_t> wanted_ids{};
  std::vector<int64_t> wanted_starts{};
  // What the ranks want from this one.
  std::vector<int64_t> asked_slots{};
  std::vector<int64_t> asked_starts{};

  // Working memory.
  IdNumbering numbering{};
  std::vector<int64_t> distinct{};
  std::vector<Shard::Place> places{};
};

namespace {

using FetchRoute = Fetching::Route;

struct RenumberIds final : Router {
  explicit RenumberIds(std::shared_ptr<FetchRoute> shared) : route(std::move(shared)) {}

  std::string_view name() const override { return "route_ids"; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    route->rows.check(kernel, frame.input(0), route->padding);
    route->numbering.number(ids_of(frame.input(0)), route->distinct);
    sort_by_owner(*route);
    std::vector<int64_t>& numbers = route->numbering.numbers;
    for (int64_t& number : numbers) number = route->distinct[number];
    frame.output->ints = numbers.data();
    frame.output->offsets = frame.input(0).offsets;
  }

  /// Lists the wanted rows, and replaces each distinct id by its position in that list.
  static void sort_by_owner(FetchRoute& route) {
    const Shard shard = route.rows.shard;
    std::vector<int64_t>& starts = route.wanted_starts;
    // Owner r is counted at r + 2. Placing the rows then moves its start from r + 1 up to that of the next owner.
    starts.assign(shard.ranks + 2, 0);
    route.places.resize(route.distinct.size());
    for (size_t i = 0; i < route.distinct.size(); ++i) {
      if (route.distinct[i] == route.padding) continue;
      route.places[i] = shard.place_of(route.distinct[i]);
      ++starts[route.places[i].owner + 2];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    route.wanted_slots.resize(starts.back());
    route.wanted_ids.resize(starts.back());
    for (size_t i = 0; i < route.distinct.size(); ++i) {
      int64_t& id = route.distinct[i];
      if (id == route.padding) {
        id = Fetching::kPadding;
        continue;
      }
      const int64_t position = starts[route.places[i].owner + 1]++;
      route.wanted_slots[position] = route.places[i].slot;
      route.wanted_ids[position] = std::exchange(id, position);
    }
  }

  std::shared_ptr<FetchRoute> route;
};

class WantedIds final : public Parcel {
 public:
  explicit WantedIds(std::shared_ptr<FetchRoute> route) : route_(std::move(route)) {}

  std::string_view contents() const override { return "ids"; }

  void send(const Kernel& /*kernel*/, std::span<const Slot* const> /*inputs*/, std::span<Message* const> to) override {
    for (int owner = 0; owner < std::ssize(to); ++owner)
      route_->rows.format().write_ids(FetchRoute::part(route_->wanted_slots, route_->wanted_starts, owner), *to[owner]);
  }

  void receive(std::span<Reader> from) override {
    route_->asked_slots.clear();
    route_->asked_starts.assign(1, 0);
    for (Reader& message : from) {
      route_->rows.format().read_ids(message, route_->asked_slots);
      route_->asked_starts.push_back(std::ssize(route_->asked_slots));
    }
  }

  void show(const Kernel& /*kernel*/, std::span<const int64_t> /*most*/, Slot& out) override {
    shape_[0] = std::ssize(route_->asked_slots);
    out.set_shape(shape_);
    out.ints = route_->asked_slots.data();
  }

 private:
  std::shared_ptr<FetchRoute> route_;
  std::array<int64_t, 1> shape_{};
};

class FetchedRows final : public Parcel {
 public:
  FetchedRows(std::shared_ptr<FetchRoute> route, int64_t width) : route_(std::move(route)), width_(width) {}

  std::string_view contents() const override { return "rows"; }

  void send(const Kernel& /*kernel*/, std::span<const Slot* const> inputs, std::span<Message* const> to) override {
    rows_.resize(route_->wanted_slots.size() * width_);
    const int own = route_->rows.shard.rank;
    for (int rank = 0; rank < std::ssize(to); ++rank) {
      const std::span<const int64_t> slots = FetchRoute::part(ids_of(*inputs[0]), route_->asked_starts, rank);
      gather_rows({inputs[1]->row_view(), slots},
                  rank == own ? rows_from(own).data() : to[rank]->add<float>(std::ssize(slots) * width_).data());
    }
  }

  void receive(std::span<Reader> from) override {
    for (int owner = 0; owner < std::ssize(from); ++owner) {
      if (owner == route_->rows.shard.rank) continue;
      const std::span<float> rows = rows_from(owner);
      std::ranges::copy(from[owner].take<float>(std::ssize(rows)), rows.begin());
    }
  }

  void show(const Kernel& /*kernel*/, std::span<const int64_t> /*most*/, Slot& out) override {
    shape_ = {std::ssize(route_->wanted_slots), width_};
    out.set_shape(shape_);
    out.stored = {rows_.data(), shape_[0], width_, width_};
  }

 private:
  std::span<float> rows_from(int owner) {
    const std::vector<int64_t>& starts = route_->wanted_starts;
    return std::span(rows_).subspan(starts[owner] * width_, (starts[owner + 1] - starts[owner]) * width_);
  }

  std::shared_ptr<FetchRoute> route_;
  int64_t width_;
  std::vector<float> rows_;
  std::array<int64_t, 2> shape_{};
};

struct OriginalIds final : Builtin {
  explicit OriginalIds(std::shared_ptr<FetchRoute> shared) : route(std::move(shared)) {}

  std::string_view name() const override { return "original_ids"; }
  Type infer(Inference& in) const override { return in.type(0); }
  bool equals(const Op& /*other*/) const override { return false; }
  Overwrite overwrites(size_t /*input*/, const Type& /*input_type*/, const Type& /*output_type*/) const override {
    return Overwrite::IF_FREE;
  }

  void run(Kernel& kernel) const override {
    const Slot& slices = frame_of(kernel).input(0);
    Slot& out = *frame_of(kernel).output;
    out.row_count = slices.row_count;
    std::ranges::transform(ids_of(slices), out.ints, [this](int64_t position) { return route->wanted_ids[position]; });
    parallel_copy(kernel, slices.floats, out.float_count(), out.floats);
  }

  std::shared_ptr<FetchRoute> route;
};

}  // namespace

Fetching::Fetching(ShardedRows rows, std::optional<int64_t> padding)
    : route_(std::make_shared<Route>(Route{std::move(rows), padding})) {}

std::shared_ptr<const Op> Fetching::renumber() const { return std::make_shared<RenumberIds>(route_); }
std::shared_ptr<Parcel> Fetching::ids() const { return std::make_shared<WantedIds>(route_); }
std::shared_ptr<Parcel> Fetching::rows(int64_t width) const { return std::make_shared<FetchedRows>(route_, width); }
std::shared_ptr<const Op> Fetching::original_ids() const { return std::make_shared<OriginalIds>(route_); }

}  // namespace lacuna::detail

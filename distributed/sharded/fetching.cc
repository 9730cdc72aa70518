#include "distributed/sharded/fetching.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/embedding/id_groups.h"
#include "ops/embedding/rows.h"

namespace lacuna::detail {

namespace {

using FetchRoute = Fetching::Route;

struct RenumberIds final : Router {
  explicit RenumberIds(std::shared_ptr<FetchRoute> shared) : route(std::move(shared)) {}

  std::string_view name() const override { return "route_ids"; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    route->rows.check(kernel, frame.input(0), route->padding);
    const IdGroups groups(frame.input(1));
    sort_by_owner(groups);
    renumbered.resize(groups.position_count);
    if (route->padding) std::ranges::fill(renumbered, Fetching::kPadding);
    groups.for_each_range(kernel, 1, [this](const IdGroups::Range& range) {
      if (range.groups.count == 0) return;
      const Shard::Place* place = &places[range.groups_before];
      const uint32_t* const positions = range.groups.positions;
      for (const uint32_t position :
           std::span(positions + range.groups.begin, positions + range.groups.ends[range.groups.count - 1])) {
        renumbered[position & ~PositionGroups::kLastOfGroup] = place->slot;
        place += position / PositionGroups::kLastOfGroup;
      }
    });
    frame.output->ints = renumbered.data();
    frame.output->offsets = frame.input(0).offsets;
  }

  /// Lists the wanted rows, and leaves each group's position in that list as the slot of its place.
  void sort_by_owner(const IdGroups& groups) const {
    const Shard shard = route->rows.shard;
    std::vector<int64_t>& starts = route->wanted_starts;
    // Owner r is counted at r + 2. Placing the rows then moves its start from r + 1 up to that of the next owner.
    starts.assign(shard.ranks + 2, 0);
    places.resize(groups.group_count());
    const auto for_each_group = [&](const auto& visit) {
      for (const IdGroups::Part& part : groups.parts) {
        for (int64_t i = 0; i < part.groups; ++i) visit(part.groups_before + i, groups.ids[part.first + i]);
      }
    };
    for_each_group([&](int64_t group, int64_t id) { ++starts[(places[group] = shard.place_of(id)).owner + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (auto* list : {&route->wanted_slots, &route->wanted_ids, &route->wanted_groups}) list->resize(places.size());
    for_each_group([&](int64_t group, int64_t id) {
      const int64_t position = starts[places[group].owner + 1]++;
      route->wanted_slots[position] = std::exchange(places[group].slot, position);
      route->wanted_ids[position] = id;
      route->wanted_groups[position] = group;
    });
  }

  mutable std::vector<Shard::Place> places;
  mutable std::vector<int64_t> renumbered;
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
    route_->distinct_slots.clear();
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
      const PickedRows picked(inputs[1]->row_view(), FetchRoute::part(ids_of(*inputs[0]), route_->asked_starts, rank));
      rank == own ? gather_rows(picked, rows_from(own).data()) : route_->rows.format().write_values(picked, *to[rank]);
    }
  }

  void receive(std::span<Reader> from) override {
    for (int owner = 0; owner < std::ssize(from); ++owner) {
      if (owner == route_->rows.shard.rank) continue;
      route_->rows.format().read_values(from[owner], rows_from(owner));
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

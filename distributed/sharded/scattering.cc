#include "distributed/sharded/scattering.h"

#include <algorithm>

#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

class GradientRows final : public Parcel {
 public:
  GradientRows(ShardedRows rows, const std::vector<std::shared_ptr<Fetching::Route>>& routes, float factor)
      : rows_(std::move(rows)), factor_(factor) {
    for (const auto& route : routes) terms_.push_back({route});
  }

  std::string_view contents() const override { return "gradient rows"; }

  void send(const Kernel& kernel, std::span<const Slot* const> inputs, std::span<Message* const> to) override {
    for (size_t i = 0; i < terms_.size(); ++i) {
      Term& term = terms_[i];
      term.values = inputs[i]->floats;
      if (!term.route) sort_by_owner(kernel, *inputs[i], term);
      for (int owner = 0; owner < std::ssize(to); ++owner) {
        if (!term.route) rows_.format().write_ids(term.by_owner[owner].slots, *to[owner]);
        if (owner != rows_.shard.rank) rows_.format().write_values(rows_for(term, owner), *to[owner]);
      }
    }
  }

  void receive(std::span<Reader> from) override {
    const RowFormat format = rows_.format();
    slots_.clear();
    arrivals_.clear();
    for (const Term& term : terms_) {
      if (term.route) slots_.insert(slots_.end(), term.route->asked_slots.begin(), term.route->asked_slots.end());
      for (int rank = 0; rank < std::ssize(from); ++rank) {
        const int64_t count = term.route ? term.route->asked_starts[rank + 1] - term.route->asked_starts[rank]
                                         : format.read_ids(from[rank], slots_);
        arrivals_.push_back({&term, rank, count, from[rank]});
        if (rank != rows_.shard.rank) from[rank].take<std::byte>(count * format.width * format.value_bytes());
      }
    }
    Fetching::Route* const sole = terms_.size() == 1 ? terms_[0].route.get() : nullptr;
    IdNumbering& numbering = sole != nullptr ? sole->numbering : numbering_;
    distinct_ = sole != nullptr ? &sole->distinct_slots : &own_distinct_;
    if (sole == nullptr || distinct_->empty()) numbering.number(slots_, *distinct_);
    add_up(numbering.numbers);
  }

  void show(const Kernel& kernel, std::span<const int64_t> most, Slot& out) override {
    require_expected(kernel, std::ssize(*distinct_), most[0]);
    out.row_count = std::ssize(*distinct_);
    out.ints = distinct_->data();
    out.floats = sums_.data();
  }

 private:
  struct Term {
    struct Rows {
      std::vector<int64_t> slots;
      std::vector<int64_t> positions;
    };

    std::shared_ptr<Fetching::Route> route;
    const float* values = nullptr;
    /// Only without a route.
    std::vector<Rows> by_owner{};
  };

  /// One rank's rows of one term.
  struct Arrival {
    const Term* term;
    int rank;
    int64_t count;
    Reader values;
  };

  void sort_by_owner(const Kernel& kernel, const Slot& slices, Term& term) const {
    rows_.check(kernel, slices, {});
    term.by_owner.resize(rows_.shard.ranks);
    for (Term::Rows& rows : term.by_owner) {
      rows.slots.clear();
      rows.positions.clear();
    }
    for (int64_t i = 0; i < slices.row_count; ++i) {
      const Shard::Place place = rows_.shard.place_of(slices.ints[i]);
      term.by_owner[place.owner].slots.push_back(place.slot);
      term.by_owner[place.owner].positions.push_back(i);
    }
  }

  PickedRows rows_for(const Term& term, int owner) const {
    return {term.values, rows_.width(),
            term.route ? Fetching::Route::part(term.route->wanted_groups, term.route->wanted_starts, owner)
                       : std::span<const int64_t>(term.by_owner[owner].positions)};
  }

  /// This rank's own rows are read where they were computed.
  void add_up(std::span<const int64_t> targets) {
    const int64_t width = rows_.width(), length = std::ssize(*distinct_) * width;
    sums_.resize(std::max<size_t>(sums_.size(), length));
    int64_t started = 0;
    for (Arrival& arrival : arrivals_) {
      const auto add = [&](int64_t first, std::span<const float> values) {
        started =
            accumulate_rows(values.data(), width, targets.subspan(first, values.size() / width), started, sums_.data());
      };
      if (arrival.rank == rows_.shard.rank) {
        for_each_gathered(rows_for(*arrival.term, arrival.rank), add);
      } else {
        add(0, rows_.format().read_values(arrival.values, arrival.count, widened_));
      }
      targets = targets.subspan(arrival.count);
    }
    if (factor_ != 1) scale_floats(sums_.data(), factor_, length, sums_.data());
  }

  ShardedRows rows_;
  float factor_;
  std::vector<Term> terms_;
  std::vector<Arrival> arrivals_;
  std::vector<int64_t> slots_;
  IdNumbering numbering_;
  std::vector<int64_t> own_distinct_;
  std::vector<int64_t>* distinct_ = &own_distinct_;
  std::vector<float> widened_;
  std::vector<float> sums_;
};

struct KeepOwnRows final : Builtin {
  explicit KeepOwnRows(ShardedRows of_table) : rows(std::move(of_table)) {}

  std::string_view name() const override { return "keep_own_rows"; }
  Type infer(Inference& in) const override { return in.type(0); }
  bool equals(const Op& /*other*/) const override { return false; }

  void run(Kernel& kernel) const override {
    const Slot& slices = frame_of(kernel).input(0);
    Slot& out = *frame_of(kernel).output;
    rows.check(kernel, slices, {});
    const int64_t width = out.width();
    out.row_count = 0;
    for (int64_t i = 0; i < slices.row_count; ++i) {
      const Shard::Place place = rows.shard.place_of(slices.ints[i]);
      if (place.owner != rows.shard.rank) continue;
      std::copy_n(slices.floats + i * width, width, out.floats + out.row_count * width);
      out.ints[out.row_count++] = place.slot;
    }
  }

  ShardedRows rows;
};

}  // namespace

std::shared_ptr<Parcel> gradient_rows(ShardedRows rows, const std::vector<std::shared_ptr<Fetching::Route>>& routes,
                                      float factor) {
  return std::make_shared<GradientRows>(std::move(rows), routes, factor);
}

std::shared_ptr<const Op> keep_own_rows(ShardedRows rows) { return std::make_shared<KeepOwnRows>(std::move(rows)); }

}  // namespace lacuna::detail

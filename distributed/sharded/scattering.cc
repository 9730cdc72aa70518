#include "distributed/sharded/scattering.h"

#include <algorithm>

#include "ops/simd/rows.h"

namespace lacuna::detail {
namespace {

class GradientRows final : public Parcel {
 public:
  GradientRows(ShardedRows rows, float factor) : rows_(std::move(rows)), factor_(factor) {}

  std::string_view contents() const override { return "gradient rows"; }

  void send(const Kernel& kernel, std::span<const Slot* const> inputs, std::span<Message* const> to) override {
    const Slot& slices = *inputs[0];
    rows_.check(kernel, slices, {});
    slots_.resize(slices.row_count);
    positions_.resize(to.size());
    for (int64_t i = 0; i < slices.row_count; ++i) {
      const Shard::Place place = rows_.shard.place_of(slices.ints[i]);
      slots_[i] = place.slot;
      positions_[place.owner].push_back(i);
    }
    for (size_t owner = 0; owner < to.size(); ++owner) {
      rows_.format().write({slots_, slices.floats, rows_.width()}, positions_[owner], *to[owner]);
      positions_[owner].clear();
    }
  }

  void receive(std::span<Reader> from) override {
    merger_.merge(rows_.format(), from, sum_);
    std::vector<float>& values = sum_.values.values;
    if (factor_ != 1) scale_floats(values.data(), factor_, std::ssize(values), values.data());
  }

  void show(const Kernel& kernel, std::span<const int64_t> most, Slot& out) override {
    require_expected(kernel, std::ssize(sum_.indices), most[0]);
    out.row_count = std::ssize(sum_.indices);
    out.ints = sum_.indices.data();
    out.floats = sum_.values.values.data();
  }

 private:
  ShardedRows rows_;
  float factor_;
  std::vector<int64_t> slots_;
  std::vector<std::vector<int64_t>> positions_;
  RowMerger merger_;
  SlicesTensor sum_;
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

std::shared_ptr<Parcel> gradient_rows(ShardedRows rows, float factor) {
  return std::make_shared<GradientRows>(std::move(rows), factor);
}

std::shared_ptr<const Op> keep_own_rows(ShardedRows rows) { return std::make_shared<KeepOwnRows>(std::move(rows)); }

}  // namespace lacuna::detail

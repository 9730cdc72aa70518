#include "distributed/placement/conversions.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/builtin.h"
#include "graph/runtime/frame.h"

namespace lacuna::detail {
namespace {

struct CountOnce final : Builtin {
  std::string_view name() const override { return "count_once"; }
  bool is_random() const override { return true; }
  Type infer(Inference& in) const override { return in.type(0); }
  void run(Kernel& kernel) const override {
    const Slot& whole = frame_of(kernel).input(0);
    Slot& out = *frame_of(kernel).output;
    const bool is_first = frame_of(kernel).environment->share.is_first;
    out.row_count = is_first ? whole.row_count : 0;
    std::copy_n(whole.ints, out.row_count, out.ints);
    if (is_first) {
      std::copy_n(whole.floats, out.float_count(), out.floats);
    } else {
      std::fill_n(out.floats, out.float_count(), 0.0F);
    }
  }
};

struct WithOtherRows : Builtin {
  explicit WithOtherRows(Dim count) : rows(std::move(count)) {}
  OpSettings settings() override { return {{"rows", &rows}}; }
  Type infer(Inference& in) const override {
    Type type = in.type(0);
    type.shape[0] = rows;
    return type;
  }

  Dim rows;
};

struct RowsOfShare final : WithOtherRows {
  using WithOtherRows::WithOtherRows;
  std::string_view name() const override { return "own_rows"; }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot &whole = frame.input(0), &out = *frame.output;
    const int64_t first = frame.elements_before(out);
    if (whole.node->type.kind == Kind::IDS) {
      std::copy_n(whole.ints + first, out.size, out.ints);
    } else {
      std::copy_n(whole.floats + first, out.size, out.floats);
    }
  }
};

struct RowsAsTerm final : WithOtherRows {
  using WithOtherRows::WithOtherRows;
  std::string_view name() const override { return "rows_as_term"; }
  Type infer(Inference& in) const override {
    Shape shape = WithOtherRows::infer(in).shape;
    if (in.type(0).kind == Kind::IDS) shape.emplace_back(int64_t{sizeof(int64_t)});
    return Type::dense(shape);
  }
  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot &own = frame.input(0), &out = *frame.output;
    const int64_t first = frame.elements_before(own);
    std::fill_n(out.floats, out.size, 0.0F);
    if (own.node->type.kind == Kind::IDS) {
      std::copy_n(reinterpret_cast<const uint8_t*>(own.ints), own.size * out.width(), out.floats + first * out.width());
    } else {
      std::copy_n(own.floats, own.size, out.floats + first);
    }
  }
};

struct IdsFromBytes final : Builtin {
  std::string_view name() const override { return "ids_from_bytes"; }
  Type infer(Inference& in) const override { return Type::ids({in.type(0).shape.begin(), in.type(0).shape.end() - 1}); }
  void run(Kernel& kernel) const override {
    std::ranges::transform(kernel.input(0).values, reinterpret_cast<uint8_t*>(frame_of(kernel).output->ints),
                           [](float byte) { return static_cast<uint8_t>(std::lrint(byte)); });
  }
};

}  // namespace

std::shared_ptr<const Op> count_once() { return std::make_shared<CountOnce>(); }
std::shared_ptr<const Op> rows_of_share(const Dim& rows) { return std::make_shared<RowsOfShare>(rows); }
std::shared_ptr<const Op> rows_as_term(const Dim& all_rows) { return std::make_shared<RowsAsTerm>(all_rows); }
std::shared_ptr<const Op> ids_from_bytes() { return std::make_shared<IdsFromBytes>(); }

}  // namespace lacuna::detail

// Adagrad and RowWiseAdagrad.
#include <cmath>

#include "optim/rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optim/adagrad.cc"
#include <hwy/foreach_target.h>

#include "optim/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void adagrad_rows(const RowsToUpdate rows, float epsilon, Forgetting forgetting) {
  update_weights<1>(rows, [&](auto d, auto w, auto g, auto& accumulator, auto&) HWY_ATTR {
    accumulator = hn::MulAdd(g, g, faded(d, accumulator, forgetting));
    return descend(d, rows, w, ratio_or_zero(d, g, hn::Add(hn::Sqrt(accumulator), hn::Set(d, epsilon))));
  });
}

HWY_FLATTEN void row_wise_rows(const RowsToUpdate rows, float epsilon, Forgetting forgetting) {
  const float inverse_width = 1 / static_cast<float>(rows.width());
  for_each_row<0>(rows, [&](const auto weights, int64_t row, const float* gradient) HWY_ATTR {
    float& accumulator = *rows.state[0].row(row);
    accumulator = forgetting.kept * accumulator + forgetting.added;
    accumulator += sum_lanes(rows.width(), [&](auto d, int64_t i) HWY_ATTR {
      const auto g = hn::LoadU(d, gradient + i);
      return hn::Mul(hn::Mul(g, hn::Set(d, inverse_width)), g);
    });
    const float root = std::sqrt(accumulator) + epsilon;
    const float factor = root == 0 ? 0 : 1 / root;
    for_lanes(rows.width(), [&](auto d, int64_t i) HWY_ATTR {
      const auto direction = hn::Mul(hn::LoadU(d, gradient + i), hn::Set(d, factor));
      weights.store(d, i, descend(d, rows, load_floats(d, weights.row, i), direction));
    });
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(adagrad_rows);
HWY_EXPORT(row_wise_rows);

struct AdagradRule final : Rule {
  template <class Options>
  AdagradRule(const Options& options, bool one_for_each_row) {
    name = one_for_each_row ? "row_wise_adagrad" : "adagrad";
    row_wise = one_for_each_row;
    forgetting = {*this, options.initial_accumulator, options.accumulator_decay};
    state = {{"accumulator", options.initial_accumulator}};
    epsilon = setting(*this, "epsilon", options.epsilon, Range::NOT_NEGATIVE);
  }
  void apply(const RowsToUpdate& rows) const override {
    (row_wise ? LACUNA_DISPATCH(row_wise_rows) : LACUNA_DISPATCH(adagrad_rows))(rows, epsilon, forgetting);
  }

  float epsilon;
  Forgetting forgetting;
};

}  // namespace
}  // namespace lacuna::detail

namespace lacuna::optim {

Adagrad::Adagrad(const AdagradOptions& options)
    : Optimizer(detail::make_optimizer(detail::AdagradRule(options, false), options)) {}

RowWiseAdagrad::RowWiseAdagrad(const RowWiseAdagradOptions& options)
    : Optimizer(detail::make_optimizer(detail::AdagradRule(options, true), options)) {}

}  // namespace lacuna::optim
#endif

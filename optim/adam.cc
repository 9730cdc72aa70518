// Adam and LazyAdam, which differ only in the rows that they are given.
#include <cmath>

#include "optim/rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optim/adam.cc"
#include <hwy/foreach_target.h>

#include "optim/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void adam_rows(const RowsToUpdate rows, double beta1, double beta2, float epsilon) {
  const auto t = static_cast<double>(rows.update_number);
  const auto mean_correction = static_cast<float>(1 / (1 - std::pow(beta1, t)));
  const auto root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, t)));
  const auto gain1 = static_cast<float>(1 - beta1);
  const auto gain2 = static_cast<float>(1 - beta2);
  update_weights<2>(rows, [&](auto d, auto w, auto g, auto& m, auto& v) HWY_ATTR {
    m = hn::MulAdd(hn::Set(d, gain1), hn::Sub(g, m), m);
    v = hn::MulAdd(hn::Set(d, gain2), hn::MulSub(g, g, v), v);
    const auto root = hn::MulAdd(hn::Sqrt(v), hn::Set(d, root_correction), hn::Set(d, epsilon));
    return descend(d, rows, w, ratio_or_zero(d, hn::Mul(m, hn::Set(d, mean_correction)), root));
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(adam_rows);

struct AdamRule final : Rule {
  template <class Options>
  AdamRule(const Options& options, Slices given_slices) : beta1(options.beta1), beta2(options.beta2) {
    name = given_slices == Slices::UPDATE_TOUCHED_ROWS ? "lazy_adam" : "adam";
    slices = given_slices;
    state = {{"first_moment"}, {"second_moment"}};
    counts_updates = true;
    setting(*this, "beta1", beta1, Range::BELOW_ONE);
    setting(*this, "beta2", beta2, Range::BELOW_ONE);
    epsilon = setting(*this, "epsilon", options.epsilon, Range::NOT_NEGATIVE);
  }
  void apply(const RowsToUpdate& rows) const override { LACUNA_DISPATCH(adam_rows)(rows, beta1, beta2, epsilon); }

  double beta1;
  double beta2;
  float epsilon;
};

}  // namespace
}  // namespace lacuna::detail

namespace lacuna::optim {

using Slices = detail::Rule::Slices;

Adam::Adam(const AdamOptions& options)
    : Optimizer(detail::make_optimizer(
          detail::AdamRule(options, options.update_all_rows ? Slices::UPDATE_ALL_ROWS : Slices::REFUSE), options)) {}

LazyAdam::LazyAdam(const LazyAdamOptions& options)
    : Optimizer(detail::make_optimizer(detail::AdamRule(options, Slices::UPDATE_TOUCHED_ROWS), options)) {}

}  // namespace lacuna::optim
#endif

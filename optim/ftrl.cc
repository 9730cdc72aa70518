#include "optim/rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optim/ftrl.cc"
#include <hwy/foreach_target.h>

#include "optim/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

// z is kept multiplied by the rate. As usually written, w would shrink along with a decaying rate.
HWY_FLATTEN void ftrl_rows(const RowsToUpdate rows, float l1, float l2, Forgetting forgetting) {
  update_weights<2>(rows, [&](auto d, auto w, auto g, auto& accumulator, auto& z) HWY_ATTR {
    const auto old_root = hn::Sqrt(accumulator);
    accumulator = hn::MulAdd(g, g, faded(d, accumulator, forgetting));
    const auto root = hn::Sqrt(accumulator);
    const auto pull = hn::Sub(hn::Set(d, rows.rate * rows.weight_decay), hn::Sub(root, old_root));
    z = hn::Add(z, hn::MulAdd(pull, w, hn::Mul(hn::Set(d, rows.rate), g)));
    const auto threshold = hn::Set(d, rows.rate * l1);
    const auto shrunk = hn::Sub(hn::Max(hn::Min(z, threshold), hn::Neg(threshold)), z);
    return ratio_or_zero(d, shrunk, hn::Add(root, hn::Set(d, 2 * rows.rate * l2)));
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(ftrl_rows);

struct FtrlRule final : Rule {
  explicit FtrlRule(const optim::FtrlOptions& options) {
    name = "ftrl";
    forgetting = {*this, options.initial_accumulator, options.accumulator_decay};
    state = {{"accumulator", options.initial_accumulator}, {"linear"}};
    l1 = setting(*this, "l1", options.l1, Range::NOT_NEGATIVE);
    l2 = setting(*this, "l2", options.l2, Range::NOT_NEGATIVE);
  }
  void apply(const RowsToUpdate& rows) const override { LACUNA_DISPATCH(ftrl_rows)(rows, l1, l2, forgetting); }

  float l1;
  float l2;
  Forgetting forgetting;
};

}  // namespace
}  // namespace lacuna::detail

namespace lacuna::optim {

Ftrl::Ftrl(const FtrlOptions& options) : Optimizer(detail::make_optimizer(detail::FtrlRule(options), options)) {}

}  // namespace lacuna::optim
#endif

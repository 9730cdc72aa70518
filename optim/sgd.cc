// Sgd and Momentum.
#include "optim/rule.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "optim/sgd.cc"
#include <hwy/foreach_target.h>

#include "optim/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void sgd_rows(const RowsToUpdate rows) {
  update_weights<0>(rows, [&](auto d, auto w, auto g, auto&, auto&) HWY_ATTR { return descend(d, rows, w, g); });
}

HWY_FLATTEN void momentum_rows(const RowsToUpdate rows, float momentum, bool nesterov) {
  update_weights<1>(rows, [&](auto d, auto w, auto g, auto& velocity, auto&) HWY_ATTR {
    velocity = hn::MulAdd(hn::Set(d, momentum), velocity, g);
    return descend(d, rows, w, nesterov ? hn::MulAdd(hn::Set(d, momentum), velocity, g) : velocity);
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lacuna::detail {
namespace {

HWY_EXPORT(sgd_rows);
HWY_EXPORT(momentum_rows);

struct SgdRule final : Rule {
  SgdRule() { name = "sgd"; }
  void apply(const RowsToUpdate& rows) const override { LACUNA_DISPATCH(sgd_rows)(rows); }
};

struct MomentumRule final : Rule {
  explicit MomentumRule(const optim::MomentumOptions& options) : nesterov(options.nesterov) {
    name = "momentum";
    state = {{"velocity"}};
    momentum = setting(*this, "momentum", options.momentum, Range::BELOW_ONE);
    if (nesterov) settings += ", nesterov";
  }
  void apply(const RowsToUpdate& rows) const override { LACUNA_DISPATCH(momentum_rows)(rows, momentum, nesterov); }

  float momentum;
  bool nesterov;
};

}  // namespace
}  // namespace lacuna::detail

namespace lacuna::optim {

Sgd::Sgd(const SgdOptions& options) : Optimizer(detail::make_optimizer(detail::SgdRule(), options)) {}

Momentum::Momentum(const MomentumOptions& options)
    : Optimizer(detail::make_optimizer(detail::MomentumRule(options), options)) {}

}  // namespace lacuna::optim
#endif

// Ops that rearrange elements. A negative axis counts from the last.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <vector>

namespace lacuna {

/// The same elements in the same order; nothing is copied. One dimension may be -1, which is worked out.
Dense reshape(Dense x, const Shape& shape, SourceLocation where = {});
Ids reshape(Ids ids, const Shape& shape, SourceLocation where = {});

/// With a new axis of length 1, which is the result's axis `axis`.
Dense expand_dims(Dense x, int axis, SourceLocation where = {});
Ids expand_dims(Ids ids, int axis, SourceLocation where = {});

/// Without an axis of length 1.
Dense squeeze(Dense x, int axis, SourceLocation where = {});
Ids squeeze(Ids ids, int axis, SourceLocation where = {});

/// Repeats `x` along its axes of length 1, and along any that `shape` has before them, as arithmetic does by itself.
Dense broadcast_to(Dense x, const Shape& shape, SourceLocation where = {});

/// Swaps the last two axes.
Dense transpose(Dense x, SourceLocation where = {});
/// Axis i of the result is axis `axes[i]` of `x`.
Dense transpose(Dense x, const std::vector<int>& axes, SourceLocation where = {});

Dense concat(const std::vector<Dense>& parts, int axis, SourceLocation where = {});

/// `length` positions along `axis`, from `begin`, which counts from the end if it is negative.
Dense slice(Dense x, int axis, const Dim& begin, const Dim& length, SourceLocation where = {});
Ids slice(Ids ids, int axis, const Dim& begin, const Dim& length, SourceLocation where = {});

/// One value for each position along an axis of constant length, without that axis.
std::vector<Dense> unstack(Dense x, int axis, SourceLocation where = {});
std::vector<Ids> unstack(Ids ids, int axis, SourceLocation where = {});

/// 0, 1, 2... for the positions along an axis of `x`. As labels, they pick the diagonal of a square matrix of scores.
Ids positions(const Value& x, int axis, SourceLocation where = {});

}  // namespace lacuna

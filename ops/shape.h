// Ops that rearrange elements. A negative axis counts from the last.
#pragma once

#include <lacuna/graph/graph.h>

#include <cstdint>
#include <vector>

namespace lacuna {

/// Gives the same elements, in the same order, a new shape. Nothing is copied. One dimension may be -1, and is then
/// inferred from the others.
Dense reshape(Dense x, const Shape& shape, SourceLocation where = {});
Ids reshape(Ids ids, const Shape& shape, SourceLocation where = {});

/// Inserts an axis of length 1, which becomes axis `axis` of the result.
Dense expand_dims(Dense x, int axis, SourceLocation where = {});
Ids expand_dims(Ids ids, int axis, SourceLocation where = {});

/// Removes an axis, which must have length 1.
Dense squeeze(Dense x, int axis, SourceLocation where = {});
Ids squeeze(Ids ids, int axis, SourceLocation where = {});

/// Repeats `x` along its axes of length 1, and along any extra leading axes of `shape`. Arithmetic broadcasts its
/// operands in the same way.
Dense broadcast_to(Dense x, const Shape& shape, SourceLocation where = {});

/// Swaps the last two axes.
Dense transpose(Dense x, SourceLocation where = {});
/// Axis i of the result is axis `axes[i]` of `x`.
Dense transpose(Dense x, const std::vector<int>& axes, SourceLocation where = {});

Dense concat(const std::vector<Dense>& parts, int axis, SourceLocation where = {});
Ids concat(const std::vector<Ids>& parts, int axis, SourceLocation where = {});

/// Takes `length` positions along `axis`, starting at `begin`. A negative `begin` counts from the end.
Dense slice(Dense x, int axis, const Dim& begin, const Dim& length, SourceLocation where = {});
Ids slice(Ids ids, int axis, const Dim& begin, const Dim& length, SourceLocation where = {});

/// Splits along an axis of constant length, and removes that axis. For example, axis 1 of [batch, 3] gives three values
/// of shape [batch].
std::vector<Dense> unstack(Dense x, int axis, SourceLocation where = {});
std::vector<Ids> unstack(Ids ids, int axis, SourceLocation where = {});

/// Takes one position of each example's sequence. `x` is [batch, length, ...] or has a ragged first axis, `positions`
/// is [batch], and the result is [batch, ...]. A negative position counts from the end. An empty sequence gives zeros,
/// or the id -1. Any other position outside its sequence fails the step.
Dense gather_at(Dense x, Ids positions, SourceLocation where = {});
Ids gather_at(Ids ids, Ids positions, SourceLocation where = {});

/// The ids 0, 1, 2..., one for each position along an axis of `x`. Used as labels, they pick the diagonal of a square
/// matrix of scores.
Ids positions(const Value& x, int axis, SourceLocation where = {});

}  // namespace lacuna

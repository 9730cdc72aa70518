// The ops that turn a value of one placement into another, with no messages.
#pragma once

#include <lacuna/graph/op.h>

#include <memory>

namespace lacuna::detail {

/// Turns a whole value into a term, so that a sum over the ranks counts it once.
std::shared_ptr<const Op> count_once();

/// Takes a whole Dense or Ids, and returns this share's part of the first axis, which has the length `rows`.
std::shared_ptr<const Op> rows_of_share(const Dim& rows);

/// Takes a share's part of a Dense or Ids, and returns a Dense of `all_rows` rows that is zero outside that part. An id
/// becomes its 8 bytes, along a new last axis, because a coded sum is exact only to rounding.
std::shared_ptr<const Op> rows_as_term(const Dim& all_rows);
/// Turns the sum of such terms into ids again.
std::shared_ptr<const Op> ids_from_bytes();

}  // namespace lacuna::detail

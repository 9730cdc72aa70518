// Dense and row-sparse gradients in a worker's reply, and their sums in the coordinator's answer.
//
// Dense values are coded as one vector. So are sparse ones where all of a group have computed the very same rows, and
// only enough of them to outnumber the stragglers send the ids. Otherwise a reply covers the rows of all the worker's
// subsets: each row is cut into parts, or, if it is a single number, `parts` neighbouring rows count as one. The true
// ids always travel, since rounding leaves residue on rows that no one touched.
#pragma once

#include <span>
#include <vector>

#include "distributed/coded/codes/design.h"
#include "distributed/collectives/rows.h"
#include "distributed/transport/message.h"

namespace lacuna::detail {

/// A dense value is one row with no id.
using GradientTerm = RowsView;

/// Its memory is kept from call to call.
class ReplyCoder {
 public:
  /// With `merges_subsets`, a group that shares all its subsets has one term for them all.
  ReplyCoder(const CodeDesign& code, bool merges_subsets) : code_(code), merges_subsets_(merges_subsets) {}

  bool has_one_term(const WorkerGroup& group) const { return merges_subsets_ && group.holds_all_subsets(); }

  // Each adds one value to a reply, from the worker's terms.
  void encode_dense(int worker, std::span<const GradientTerm> terms, Message& reply) const;
  void encode_rows(int worker, std::span<const GradientTerm> terms, Message& reply);

  // Each reads one value from the replies, by worker, that `decoding` uses, and adds their sum to `sum`.
  void decode_dense(std::span<const GroupDecoding> decoding, std::span<Reader> replies, int64_t size,
                    Message& sum) const;
  void decode_rows(std::span<const GroupDecoding> decoding, std::span<Reader> replies, int64_t width, Message& sum);

 private:
  int64_t part_width(int64_t width) const { return ceil_div(width, code_.parts); }
  /// Numbers the rows of a reply: sets `slots_`, and returns how many there are.
  int64_t number_slots(std::span<const int64_t> ids, int64_t width);
  void decode_identical(const GroupDecoding& group, std::span<Reader> replies, int64_t width);
  void decode_separate(const GroupDecoding& group, std::span<Reader> replies, int64_t width);

  const CodeDesign& code_;
  bool merges_subsets_;
  IdNumbering slots_;
  IdNumbering rows_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> keys_;
  std::vector<int64_t> distinct_;
  std::vector<double> sums_;
  std::vector<float> aligned_;
  std::vector<float> parts_;
  /// The groups' decoded rows, one group after another.
  std::vector<int64_t> decoded_ids_;
  std::vector<float> decoded_;
};

/// Reads what `decode_rows` wrote. The values are left in the message.
RowsView read_summed_rows(Reader& sum, int64_t width, std::vector<int64_t>& ids);

}  // namespace lacuna::detail

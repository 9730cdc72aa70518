// Dense and row-sparse gradients in a worker's reply, and their sums in the coordinator's answer.
//
// A dense value is coded as one vector. So is a sparse value if all workers of a group have computed the very same
// rows. Only stragglers + 1 of those workers then send the ids.
//
// Otherwise a reply covers the rows of all the worker's subsets, and each row is cut into parts. If a row is a single
// number, `parts` neighbouring rows count as one row. The true ids are always sent, because rounding leaves residue on
// rows that no worker touched.
#pragma once

#include <span>
#include <vector>

#include "distributed/coded/codes/design.h"
#include "distributed/collectives/rows.h"
#include "graph/system/message.h"

namespace lacuna::detail {

/// A dense value is one row with no id.
using GradientTerm = RowsView;

/// Encodes replies and decodes their sum. A ReplyCoder keeps its memory from call to call.
class ReplyCoder {
 public:
  /// With `merges_subsets`, a worker that holds all its group's subsets has one term for them all.
  ReplyCoder(const CodeDesign& code, bool merges_subsets) : code_(code), merges_subsets_(merges_subsets) {}

  bool has_one_term(const WorkerGroup& group) const { return merges_subsets_ && group.holds_all_subsets(); }

  // These encode the worker's terms of one value, and append the result to `reply`.
  void encode_dense(int worker, std::span<const GradientTerm> terms, Message& reply) const;
  void encode_rows(int worker, std::span<const GradientTerm> terms, Message& reply);

  // These decode one value, and append its sum to `sum`. `replies` is indexed by worker, and only the replies that
  // `decoding` names are read.
  void decode_dense(std::span<const GroupDecoding> decoding, std::span<Reader> replies, int64_t size,
                    Message& sum) const;
  void decode_rows(std::span<const GroupDecoding> decoding, std::span<Reader> replies, int64_t width, Message& sum);

 private:
  int64_t part_width(int64_t width) const { return ceil_div(width, code_.parts); }
  /// Numbers the rows of a reply in `slots_`, and returns the number of rows.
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

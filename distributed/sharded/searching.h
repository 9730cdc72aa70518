// `top_k` on a sharded table. Every rank sends its queries to every owner. An owner finds the best of its own rows, and
// the query's rank merges those.
#pragma once

#include <memory>

#include "distributed/sharded/routing.h"

namespace lacuna::detail {

class Searching {
 public:
  Searching(ShardedRows rows, int64_t k);

  /// Takes the queries and, if there are any, the bags of excluded rows. Its result is empty.
  std::shared_ptr<Parcel> queries() const;
  /// Takes the table and the result of `queries`. Its own result is empty too.
  std::shared_ptr<const Op> search() const;
  /// Takes the result of `search`. It brings the ids of this rank's queries.
  std::shared_ptr<Parcel> best_rows() const;

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace lacuna::detail

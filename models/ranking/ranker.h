// The vectors of a ranking model's users and items, and the items that score highest against a vector.
#pragma once

#include <lacuna/models/model.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "graph/system/ranks.h"
#include "graph/system/threads.h"
#include "models/ranking/catalog.h"
#include "ops/embedding/top_rows.h"

namespace lacuna::models {

/// Makes the feeds of a model's towers. They borrow this object's memory, until the next call for the same side.
class TowerFeeds {
 public:
  void add_members(const Model& model, const Catalog& catalog, Side side, std::span<const int64_t> members,
                   std::vector<Feed>& feeds);

 private:
  /// One for each input of the model.
  std::vector<io::Batch> bags_;
};

/// Computes vectors from a Runtime's current weights. Any number of threads may use it at once. With sharded tables,
/// every rank must make the same number of calls.
class Towers {
 public:
  Towers(const Model& of_model, Runtime& runtime, const Catalog& of);

  /// [members, width], row-major. A number that is no member's counts as a member of whom nothing is known. If the
  /// model reads histories, each user needs one.
  std::vector<float> vectors(Side side, std::span<const int64_t> members,
                             std::span<const History> histories = {}) const;

  const Model& model;
  const Catalog& catalog;
  const int64_t width;
  /// Null unless the model reads histories.
  const Model::Input* const history;

 private:
  std::array<Step, 2> steps_;
};

/// Divides each row by its length, unless that is zero.
void normalize_rows(std::span<float> matrix, int64_t width);

/// For each query, some items that it must not get.
struct Exclusions {
  void add_query(std::span<const int64_t> own) {
    items.insert(items.end(), own.begin(), own.end());
    offsets.push_back(std::ssize(items));
  }

  std::vector<int64_t> items{};
  std::vector<int64_t> offsets{0};
};

struct IndexOptions {
  /// With these, each rank holds a part of the items, and every function of the index is collective.
  const detail::Ranks* ranks = nullptr;
  /// True gives every vector a length of 1.
  bool normalizes = false;
  /// If set, only these items, in ascending order.
  std::optional<std::vector<int64_t>> items{};
};

/// Holds the items' vectors.
class ItemIndex {
 public:
  /// Throws NonFiniteError unless the vectors are finite.
  ItemIndex(const Towers& towers, IndexOptions options);
  /// The number of items that this rank holds.
  int64_t size() const { return std::ssize(items_); }

  /// The items whose vectors have the largest dot products with each query. Ties go to the lower number, and -1 pads.
  /// Without `threads`, it runs on the calling thread.
  detail::ScoredRows best(std::span<const float> queries, Exclusions excluded, int64_t k,
                          const detail::Threads* threads) const;

 private:
  const detail::Ranks* ranks_;
  int64_t width_;
  /// This rank's items, in ascending order.
  std::vector<int64_t> items_;
  std::vector<float> vectors_;
};

}  // namespace lacuna::models

// Drawing an id by its weight, while leaving some ids out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace lacuna::detail {

/// A binary tree whose leaves are the ids' weights, and whose other nodes are the sums of their children. The weight
/// of the ids that remain is found by adding whole subtrees. Subtracting the ids that are left out would lose it to
/// rounding, when those hold nearly all the weight.
class WeightTree {
 public:
  template <class WeightOf>
  WeightTree(int64_t ids, const WeightOf& weight_of) : ids_(ids), sums_(2 * ids) {
    for (int64_t id = 0; id < ids; ++id) sums_[ids + id] = weight_of(id);
    for (int64_t node = ids - 1; node > 0; --node) sums_[node] = sums_[2 * node] + sums_[2 * node + 1];
  }

  /// All the ids but some. The tree must outlive it.
  class Others {
   public:
    /// `left_out` is sorted. It may have repeats, and -1.
    Others(const WeightTree& tree, std::span<const int64_t> left_out) : tree_(tree) {
      int64_t begin = 0;
      for (const int64_t id : left_out) {
        add_ids(begin, id);
        begin = id + 1;
      }
      add_ids(begin, tree.ids_);
    }

    /// Turns random bits into an id. Returns -1 if no id with a weight remains.
    int64_t draw(uint64_t bits) const {
      if (subtrees_.empty()) return -1;
      double point = static_cast<double>(bits >> 11) * 0x1p-53 * total_;
      const Subtree& subtree = *(std::ranges::upper_bound(subtrees_, point, {}, &Subtree::weight_before) - 1);
      point -= subtree.weight_before;
      int64_t node = subtree.root;
      while (node < tree_.ids_) {
        node *= 2;
        // Rounding must not lead to a child that has no weight.
        if (point >= tree_.sums_[node] && tree_.sums_[node + 1] > 0) point -= tree_.sums_[node++];
      }
      return node - tree_.ids_;
    }

   private:
    struct Subtree {
      int64_t root;
      double weight_before;
    };

    void add_ids(int64_t begin, int64_t end) {
      for (begin += tree_.ids_, end += tree_.ids_; begin < end; begin /= 2, end /= 2) {
        if (begin % 2 == 1) add_subtree(begin++);
        if (end % 2 == 1) add_subtree(--end);
      }
    }

    void add_subtree(int64_t root) {
      if (tree_.sums_[root] > 0) subtrees_.push_back({root, total_});
      total_ += tree_.sums_[root];
    }

    const WeightTree& tree_;
    std::vector<Subtree> subtrees_;
    double total_ = 0;
  };

 private:
  int64_t ids_;
  /// Node 1 is the root, node n has the children 2 n and 2 n + 1, and id i is node `ids_ + i`.
  std::vector<double> sums_;
};

}  // namespace lacuna::detail

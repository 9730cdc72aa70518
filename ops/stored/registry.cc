#include "ops/stored/registry.h"

#include <fmt/format.h>
#include <lacuna/ops/stored_graph.h>

#include <map>
#include <mutex>
#include <typeindex>
#include <utility>

#include "graph/sources.h"

namespace lacuna::detail {
namespace {

/// Ops are only added, so a pointer to one stays valid.
class OpRegistry {
 public:
  OpRegistry() {
    for (const StoredOp& op : builtin_stored_ops()) add(op);
  }

  void add(const StoredOp& op) {
    const Key key = key_of(*op.make());
    const std::scoped_lock lock(mutex_);
    if (by_class_.contains(key)) return;
    const auto [added, is_new] = by_name_.emplace(op.name, op);
    if (!is_new) throw Error(fmt::format("register_op: another class has the name \"{}\"", key.second));
    by_class_[key] = &added->second;
  }

  const StoredOp* find(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : &found->second;
  }

  const StoredOp* find(const Op& op) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_class_.find(key_of(op));
    return found == by_class_.end() ? nullptr : found->second;
  }

 private:
  /// One class may serve several names, as Unary does.
  using Key = std::pair<std::type_index, std::string>;
  static Key key_of(const Op& op) { return {typeid(op), std::string(op.name())}; }

  std::mutex mutex_;
  std::map<std::string, StoredOp> by_name_;
  std::map<Key, const StoredOp*> by_class_;
};

OpRegistry& op_registry() {
  static OpRegistry registry;
  return registry;
}

}  // namespace

StoredOps builtin_stored_ops() {
  StoredOps all{stored(Constant(Type::dense({}), {}), 0)};
  for (const auto list : {arithmetic_ops,    attention_ops, bag_ops,         batch_norm_ops, dropout_ops, gru_ops,
                          id_arithmetic_ops, last_ids_ops,  log_sum_exp_ops, lookup_ops,     loss_ops,    matmul_ops,
                          merge_ops,         norm_ops,      ragged_move_ops, ragged_sum_ops, reduce_ops,  retrieval_ops,
                          sampling_ops,      shape_ops,     slices_ops,      softmax_ops,    top_k_ops,   unary_ops}) {
    for (StoredOp& op : list()) all.push_back(std::move(op));
  }
  return all;
}

void register_op(std::function<std::shared_ptr<Op>()> make) {
  const std::string name = fmt::format("{}{}", kCustomOp, make()->name());
  op_registry().add({name, {0, kAnyNumber}, std::move(make)});
}

const StoredOp* find_stored_op(const std::string& name) { return op_registry().find(name); }
const StoredOp* find_stored_op(const Op& op) { return op_registry().find(op); }

}  // namespace lacuna::detail

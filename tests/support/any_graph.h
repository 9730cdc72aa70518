// Graphs drawn from every op, with values of any shape and symbolic arguments.
#pragma once

#include "distributed/placement/placement.h"
#include "graph/dim_algebra.h"
#include "tests/support/random_model.h"

namespace lacuna::test {

struct AnyGraphOptions {
  /// True lets no op take the table whole.
  bool shardable = false;
  /// False also keeps the ops that ranks could not compute.
  bool splittable = true;
  /// True gives a batch of several tiles.
  bool large_batch = false;
};

/// It draws ops and arguments blindly, and keeps those that the type rules and the placement accept.
class AnyGraph {
 public:
  explicit AnyGraph(uint32_t seed, AnyGraphOptions options = {}) : random_(seed), options_(options) {
    const Dense wide = graph.input("wide", {kLong});
    pool_ = {wide,
             graph.input("x", {3}),
             graph.input("column"),
             graph.shared_input("shared", {length_, 3}),
             graph.parameter("long", {kLong}, init::normal(1)),
             graph.parameter("matrix", {3, 3}, init::normal(1)),
             graph.parameter("row", {3}, init::normal(1))};
    const int64_t batch = batch_ = std::array{1, 2, 5, 7}[pick(4)] + (options.large_batch ? 300 : 0);
    for (size_t i = 0; i < 4; ++i) {
      const Ints shape = detail::evaluate(pool_[i].shape(), {{"batch", batch}, {"length", 2}});
      feeds.emplace_back(pool_[i], random_floats(detail::element_count(shape), random_));
    }
    while (std::ssize(offsets_) <= batch)
      offsets_.push_back(offsets_.back() + pick(3) + (offsets_.size() == 1 ? 1 : 0));
    words_ = random_ids(offsets_.back(), 3, random_);
    feeds.insert(feeds.end(), {{ids_[0], random_ids(batch, 3, random_)},
                               {ids_[1], random_ids(2 * batch, 3, random_)},
                               {ids_[2], random_ids(3, 3, random_)},
                               {bags_, {words_, offsets_}}});
    loss = sum(lookup(table_, ids_[0]));
    for (const auto makers = all_ops(); pool_.size() < 30;) try_to_add(makers[pick(makers.size())]);
    probe = pool_[7 + pick(pool_.size() - 7)];
  }

  Graph graph;
  Dense loss;
  Dense probe;
  std::vector<Feed> feeds;

 private:
  using Maker = std::function<Dense()>;
  static constexpr int64_t kLong = 20;

  int64_t pick(size_t count) { return static_cast<int64_t>(random_() % count); }
  Dense any() { return pool_[pick(pool_.size())]; }
  Dense any_ragged() {
    const Dense x = any();
    return x.shape() == Shape{bags_.shape()[1], 3} ? x : lookup(table_, bags_) * mean(x);
  }
  Ids any_ids() { return ids_[pick(ids_.size())]; }
  int axis() { return static_cast<int>(pick(3)) - 1; }
  Dim any_dim() {
    const Dim batch = Dim::batch();
    return std::array<Dim, 9>{
        1, 3, batch, batch, 2 * batch, batch + 1, batch * batch, length_, bags_.shape()[1]}[pick(9)];
  }
  Dense with_ids(const Ids& ids) { return lookup(table_, ids_.emplace_back(accepted(ids))); }

  /// Throws if ranks could not compute it.
  template <class Handle>
  Handle accepted(const Handle& value) {
    if (!options_.splittable) return value;
    detail::place_exchanges({.graph = graph, .fetches = {detail::Access::id(value)}, .training = true},
                            distributed::Batches::GLOBAL);
    return value;
  }

  void try_to_add(const Maker& make) try {
    const Dense value = accepted(make());
    const int64_t batch = std::max<int64_t>(7, batch_);
    const Ints lengths =
        detail::evaluate(value.shape(), {{"batch", batch}, {"length", 2}, {"bags.ids", 2 * batch + 1}});
    if (detail::element_count(lengths) > (options_.large_batch ? 100'000 : 2000)) return;
    pool_.push_back(value);
    loss = loss + (pick(2) == 0 || options_.large_batch ? mean(tanh(value)) : 0.1 * sum(tanh(value)));
  } catch (const Error&) {
    // The arguments did not fit.
  }

  Dense symbolic_slice() {
    const Dense x = pool_[pick(2) == 0 ? 0 : 4] * sum(tanh(any()));
    const Dim begin = options_.large_batch ? length_ : any_dim();
    return slice(x, -1, begin == Dim::batch() * Dim::batch() ? Dim(-4) : begin, pick(2) == 0 ? Dim(3) : length_);
  }

  std::vector<Maker> all_ops() {
    return {
        [this] { return tanh(any() + any()); },
        [this] { return sigmoid(any() * any()) - any(); },
        [this] { return any() / (softplus(any()) + 1); },
        [this] { return log(square(any()) + 1) + sqrt(exp(-tanh(any()))); },
        [this] { return nn::log_sigmoid(any()) * relu(any() + 0.123); },
        [this] {
          const Dense x = any();
          return add_n({x, tanh(x + mean(any())), stop_gradient(x)});
        },
        [this] { return where(less(any(), 0.123), any(), greater(any(), -0.321)); },
        [this] { return maximum(any(), 0.123) + minimum(any(), -0.321); },
        [this] { return equal(any_ids(), any_ids()) + not_equal(any_ids(), 1); },
        [this] { return tanh(sum(any())) + mean(any()); },
        [this] { return sum(any(), axis(), {pick(2) == 0}); },
        [this] { return mean(any(), axis(), {pick(2) == 0}); },
        [this] { return reduce_max(pool_[pick(7)], axis()) + tanh(mean(any())); },
        [this] { return nn::norm(any(), axis()); },
        [this] { return dot(any(), any()); },
        [this] {
          return tanh(matmul(any(), any(), {pick(2) == 0, pick(2) == 0}));
        },
        [this] { return top_k(pool_[pick(7)], std::min<int64_t>(2, batch_)).values; },
        [this] { return with_ids(top_k(pool_[1], 2).indices); },
        [this] {
          const nn::TopKOptions options{.exclude = pick(2) == 0 ? bags_ : Bags()};
          const Dense queries = pool_[pick(7)];
          return tanh(pick(2) == 0 ? nn::top_k(queries, pool_[pick(7)], 2, options).values
                                   : nn::top_k(queries, table_, 2, options).values);
        },
        [this] {
          return reshape(any(), {any_dim(), -1});
        },
        [this] { return reshape(any(), {-1}); },
        [this] { return expand_dims(any(), axis()); },
        [this] { return squeeze(any(), axis()); },
        [this] {
          return broadcast_to(any(), {any_dim(), 3});
        },
        [this] {
          return broadcast_to(mean(any()), {any_dim(), any_dim()});
        },
        [this] { return transpose(any()); },
        [this] {
          return concat({any(), any()}, axis());
        },
        [this] { return slice(any(), axis(), 0, 1); },
        [this] { return symbolic_slice(); },
        [this] { return symbolic_slice(); },
        [this] { return unstack(any(), axis()).back(); },
        [this] { return equal(positions(any(), axis()), 1); },
        [this] { return lookup(table_, any_ids(), {.padding_id = 0}); },
        [this] { return bag_lookup(table_, bags_, {static_cast<Combiner>(pick(4))}); },
        [this] { return lookup(table_, last_ids(bags_, 2), {.padding_id = -1}); },
        [this] { return gather((options_.shardable ? pool_[5] : as_dense(table_)) * mean(any()), any_ids()); },
        [this] {
          const Ids rows = any_ids();
          const IndexedSlices slices = indexed_slices(rows, lookup(table_, rows) * mean(any()));
          return to_dense(scale(coalesce(slices), mean(any())), pick(2) == 0 ? Dim(3) : 3 + any_dim());
        },
        [this] { return with_ids(sampler_.sample(graph, {any_dim()})) * mean(sampler_.log_probability(any_ids())); },
        [this] {
          return lookup(table_, pick(2) == 0 ? sampler_.sample(bags_, 2) : sampler_.sample(any_ids(), 2),
                        {.padding_id = -1});
        },
        [this] { return lookup(table_, bags_) * ragged::repeat(pool_[1], bags_) + mean(any()); },
        [this] { return ragged::sum(any_ragged()) + ragged::max(any_ragged()) + ragged::last(any_ragged()); },
        [this] { return ragged::softmax(any_ragged()) + ragged::shift(ragged::cumsum(any_ragged()), pick(3) - 1); },
        [this] {
          return nn::attention(any_ragged(), any_ragged(), any_ragged(), {pick(2) == 0 ? 1 : 3, pick(2) == 0, 0.2});
        },
        [this] { return nn::gru("gru_" + std::to_string(layers_++), any_ragged(), 3); },
        [this] { return sin(cumsum(any(), axis())) + nn::gaussian_noise(any(), 0.1); },
        [this] { return gather_at(any(), ids_[0] % 2 - 1) * mean(bag_lookup(pool_[5] * mean(any()), bags_)); },
        [this] {
          return with_ids(concat({any_ids(), any_ids()}, axis()));
        },
        [this] {
          return nn::full_softmax_loss(pool_[1] * mean(any()), any(), ids_[0] * 0,
                                       {.reduction = static_cast<Reduction>(pick(3))});
        },
        [this] { return nn::dense(any(), pool_[5], pool_[6], {Activation::TANH}); },
        [this] { return nn::softmax(any(), {.mask = greater(any(), -0.321)}); },
        [this] { return nn::l2_normalize(any(), {0.1}) + nn::layer_norm(any(), pool_[6], pool_[6], {0.1}); },
        [this] { return nn::dropout(any(), 0.3); },
        [this] { return nn::gelu(any()) - nn::silu(any()); },
        [this] { return nn::abs(any() + 0.123) * nn::clip(any(), -0.321, 0.543); },
        [this] { return nn::log_softmax(any()); },
        [this] { return nn::batch_norm("norm_" + std::to_string(layers_++), any(), {.epsilon = 0.1}); },
        [this] {
          const Dense x = any();
          return nn::softmax_cross_entropy(x * any(), sigmoid(x), {.reduction = static_cast<Reduction>(pick(3))});
        },
        [this] {
          const Dense x = any();
          return nn::logistic_loss(x, sigmoid(x * 2), {sigmoid(x), static_cast<Reduction>(pick(3))});
        },
        [this] { return nn::softmax_cross_entropy(pool_[1] * any(), ids_[0]) + nn::squared_loss(any(), any()); },
    };
  }

  std::mt19937 random_;
  AnyGraphOptions options_;
  int64_t batch_ = 0;
  int layers_ = 0;
  Dim length_ = Dim::symbol("length");
  Table table_ = graph.table("table", 3, 3, init::normal(1));
  Bags bags_ = graph.bags("bags");
  std::vector<Ids> ids_{graph.ids("ids"), graph.ids("pairs", {2}), graph.shared_ids("picks", {3})};
  NegativeSampler sampler_{{3, 1, 2}};
  std::vector<Dense> pool_;
  Ints offsets_{0}, words_;
};

}  // namespace lacuna::test

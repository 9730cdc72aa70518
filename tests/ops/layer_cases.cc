#include "tests/ops/layer_cases.h"

#include <numeric>

#include "graph/dim_algebra.h"
#include "graph/sources.h"

namespace lacuna::test {
namespace {

constexpr bool kRandom = true;

Dense column(const Dense& x) { return expand_dims(x, 1); }
Dense scaled(const Dense& x, const Ids& ids) { return x * column(to_floats(ids)) / 50; }
Ids next_ids(LayerInputs& in) { return ragged::shift(ragged::ids(in.history), -1); }
Ids target(LayerInputs& in) { return in.example * 7 % 40; }
Dense bias(LayerInputs& in) { return in.graph.parameter("bias", {LayerInputs::kItems}, init::zeros()); }

std::vector<LayerCase> ragged_cases() {
  return {
      {"lookup", [](LayerInputs& in) { return lookup(in.items, in.history) * column(ragged::weights(in.history)); }},
      {"sum",
       [](LayerInputs& in) {
         return ragged::sum(reshape(in.x, {-1, 4, 5}));
       }},
      {"mean", [](LayerInputs& in) { return ragged::mean(in.x); }},
      {"max", [](LayerInputs& in) { return ragged::max(lookup(in.items, ragged::ids(in.history) % 3)); }},
      {"last", [](LayerInputs& in) { return scaled(ragged::last(in.x), ragged::last(ragged::ids(in.history))); }},
      {"softmax", [](LayerInputs& in) { return ragged::softmax(in.x * 9) * column(ragged::softmax(sum(in.x, 1))); }},
      {"ragged_cumsum", [](LayerInputs& in) { return ragged::cumsum(in.x); }},
      {"shift", [](LayerInputs& in) { return ragged::shift(in.x, 2) + scaled(ragged::shift(in.x, -1), next_ids(in)); }},
      {"repeat",
       [](LayerInputs& in) {
         return scaled(ragged::repeat(in.row, in.history), ragged::repeat(in.position, in.history));
       }},
      {"positions",
       [](LayerInputs& in) {
         const Ids lengths = ragged::repeat(ragged::lengths(in.history), in.history);
         return scaled(
             in.x, ragged::positions(in.history) * 2 + ragged::positions(in.history, {.from_end = true}) - lengths * 3);
       }},
      {"gather_at",
       [](LayerInputs& in) {
         return scaled(gather_at(in.x, in.position), gather_at(ragged::ids(in.history), in.position));
       }},
  };
}

std::vector<LayerCase> arithmetic_cases() {
  return {
      {"gather_at_padded",
       [](LayerInputs& in) {
         return gather_at(reshape(in.row, {-1, 5, 4}), in.example % 10 - 5);
       }},
      {"cumsum", [](LayerInputs& in) { return cumsum(in.row, 1) + cumsum(in.row, 0, {.reverse = true}); }},
      {"sin_cos", [](LayerInputs& in) { return sin(in.x * 7) * cos(in.x * 30); }},
      {"pow", [](LayerInputs& in) { return pow(in.x, 3) + pow(in.x + 1, in.x) + pow(2, in.x) + pow(relu(in.x), 2); }},
      {"id_arithmetic",
       [](LayerInputs& in) {
         const Ids ids = ragged::ids(in.history) - 70, parts = to_ids(ragged::weights(in.history) * 5);
         return scaled(in.x, ids / 7 + ids / -4 + ids % 9 + ids % -5 + maximum(ids, parts) - minimum(3, parts));
       }},
      {"concat_ids",
       [](LayerInputs& in) {
         return lookup(in.items, concat({expand_dims(target(in), 1), last_ids(in.history, 2)}, 1), {.padding_id = -1});
       }},
      {"noise",
       [](LayerInputs& in) { return nn::gaussian_noise(dropout(in.x, 0.3), ragged::repeat(exp(in.row), in.history)); },
       kRandom},
  };
}

std::vector<LayerCase> network_cases() {
  return {
      {"attention", [](LayerInputs& in) { return nn::attention(in.x * 5, lookup(in.items, in.history), tanh(in.x)); }},
      {"self_attention", [](LayerInputs& in) { return nn::self_attention("a", in.x, {.heads = 5}); }},
      {"causal_attention", [](LayerInputs& in) { return nn::self_attention("a", in.x, {.heads = 2, .causal = true}); }},
      {"attention_dropout",
       [](LayerInputs& in) {
         return nn::self_attention("a", in.x, {2, true, 0.4});
       },
       kRandom},
      {"target_attention", [](LayerInputs& in) { return nn::target_attention("a", in.row, in.x, {.hidden = {6}}); }},
      {"gru", [](LayerInputs& in) { return nn::gru("g", in.x, 21); }},
      {"layer_norm", [](LayerInputs& in) { return layer_norm("n", in.x + 3); }},
      {"perceptron",
       [](LayerInputs& in) {
         return nn::perceptron("p", in.x, {7, 5, 3}, {Activation::TANH, Activation::SIGMOID});
       }},
      {"field_pairs",
       [](LayerInputs& in) {
         return nn::field_pairs({in.row, ragged::sum(in.x), square(in.row), ragged::last(in.x)});
       }},
      {"graph_network",
       [](LayerInputs& in) {
         const Dense once = bag_lookup(in.items, in.neighbours), twice = bag_lookup(tanh(once), in.neighbours);
         const Dense attended =
             ragged::sum(ragged::softmax(gather(twice, ragged::ids(in.neighbours))) * lookup(in.items, in.neighbours));
         return bag_lookup(once + twice + attended, in.history, {Combiner::SQRT_N});
       }},
  };
}

std::vector<LayerCase> loss_cases() {
  return {
      {"ignored_class",
       [](LayerInputs& in) {
         return softmax_cross_entropy(in.x * 4, minimum(next_ids(in), 19), {.ignored_label = -1});
       }},
      {"ignored_numbers",
       [](LayerInputs& in) {
         const Dense labels = to_floats(minimum(next_ids(in) % 151 % 3, 2) - 1), logits = sum(in.x, 1);
         return logistic_loss(logits, labels, {.ignored_label = -1}) +
                squared_loss(logits, labels, {square(ragged::weights(in.history)), Reduction::MEAN, 1});
       }},
      {"bpr",
       [](LayerInputs& in) {
         return nn::bpr_loss(sum(in.row, 1), in.row * 3) + nn::bpr_loss(in.row, ragged::mean(in.x));
       }},
      {"full_softmax",
       [](LayerInputs& in) {
         return nn::full_softmax_loss(in.x * 9, in.items, next_ids(in), {bias(in), {}, Reduction::NONE, -1});
       }},
      {"full_softmax_in_batch",
       [](LayerInputs& in) {
         return nn::full_softmax_loss(in.row * 3, lookup(in.items, target(in)), positions(in.row, 0));
       }},
      {"sampled_softmax_of_one_item",
       [](LayerInputs& in) {
         Ints counts(LayerInputs::kItems);
         counts[7] = 1;
         return nn::sampled_softmax_loss(in.row * 3, in.items, target(in), NegativeSampler(counts), 5,
                                         {bias(in), {}, Reduction::NONE});
       }},
      {"sampled_softmax",
       [](LayerInputs& in) {
         return nn::sampled_softmax_loss(in.x, in.items, next_ids(in), NegativeSampler(Ints(LayerInputs::kItems, 1)),
                                         30, {.ignored_label = -1});
       },
       kRandom},
      {"in_batch_negatives",
       [](LayerInputs& in) {
         const Ids items = target(in), own = positions(items, 0);
         const Dense scores = matmul(in.row, lookup(in.items, items), {.transpose_b = true}) - to_floats(items) / 40;
         const auto same = [](const Ids& ids) { return equal(expand_dims(ids, 1), expand_dims(ids, 0)); };
         const Dense logits = where(same(items) - same(own), -1e9, scores);
         return softmax_cross_entropy(logits, own) + softmax_cross_entropy(transpose(logits), own) + mean(scores);
       }},
  };
}

template <class Handle>
Handle named(const Graph& graph, const std::string& name) {
  const detail::Nodes& nodes = detail::Access::nodes(graph);
  return detail::Access::value(graph, nodes.named(name)).as<Handle>();
}

Ints numbers_below(size_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace

std::vector<LayerCase> layer_cases() {
  std::vector<LayerCase> all;
  for (const std::vector<LayerCase>& some : {ragged_cases(), arithmetic_cases(), network_cases(), loss_cases()})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

Ints LayerBatch::many_lengths() {
  Ints lengths;
  for (int64_t i = 0; i < 110; ++i) lengths.push_back(i == 31 ? 130 : i == 80 ? 49 : i * i % 13);
  return lengths;
}

LayerBatch::LayerBatch(const Ints& lengths) {
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    offsets_.push_back(offsets_.back() + lengths[i]);
    positions_.push_back(lengths[i] == 0 ? 9 : i * 5 % (2 * lengths[i]) - lengths[i]);
  }
  for (int64_t i = 0; i < offsets_.back(); ++i) {
    ids_.push_back(i * i % LayerInputs::kItems);
    weights_.push_back(formula("weights", i));
  }
  for (int64_t item = 0; item < LayerInputs::kItems; ++item) {
    for (int64_t i = 0; i < item % 4; ++i) {
      neighbour_weights_.push_back(formula("neighbours", std::ssize(neighbours_)));
      neighbours_.push_back((item * 11 + i * 37) % LayerInputs::kItems);
    }
    neighbour_offsets_.push_back(std::ssize(neighbours_));
  }
}

std::vector<Feed> LayerBatch::feeds(const Graph& graph) const {
  return {{named<Bags>(graph, "history"), {ids_, offsets_, weights_}},
          {named<Ids>(graph, "place"), numbers_below(ids_.size())},
          {named<Ids>(graph, "example"), numbers_below(positions_.size())},
          {named<Ids>(graph, "position"), positions_},
          {named<Bags>(graph, "neighbours"), {neighbours_, neighbour_offsets_, neighbour_weights_}}};
}

LayerInstance::LayerInstance(const LayerCase& layer) : output(layer.build(inputs)), loss(sum(softplus(output))) {}

float formula(std::string_view name, int64_t element) {
  const int64_t salt = std::accumulate(name.begin(), name.end(), int64_t{0});
  return static_cast<float>((element * element * 31 + element * (salt + 17) + salt) % 2003 - 1001) / 1024;
}

void write_formulas(Runtime& runtime, const Graph& graph) {
  for (const Value& variable : graph.variables()) {
    const Ints& shape = detail::as_variable(variable)->shape;
    Floats values(detail::element_count(shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] = formula(variable.name(), static_cast<int64_t>(i)) / 2;
    if (variable.is<Table>()) {
      runtime.write_rows(variable.as<Table>(), numbers_below(shape[0]), values);
    } else {
      runtime.write(variable.as<Parameter>(), values);
    }
  }
}

}  // namespace lacuna::test

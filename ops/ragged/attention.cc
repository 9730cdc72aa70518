// Attention within each sequence. The weights exist only for a block of queries at a time, and the gradient computes
// them again.
#include <lacuna/ops/nn.h>
#include <lacuna/ops/shape.h>

#include "ops/ragged/segments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/ragged/attention.cc"
#include <hwy/foreach_target.h>

#include "ops/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lacuna::detail::HWY_NAMESPACE {
namespace {

/// Turns the gradient of the weights that dropout has `kept` into that of the scores, in place.
HWY_FLATTEN void gradient_of_scores(const float* weights, const float* kept, int64_t rows, int64_t width, float* g) {
  with_widest(width, [&](auto d) HWY_ATTR {
    for (int64_t first = 0; first < rows * width; first += width) {
      const auto term = [&](int64_t i)
                            HWY_ATTR { return hn::Mul(hn::LoadU(d, kept + first + i), hn::LoadU(d, g + first + i)); };
      const auto total = hn::SumOfLanes(d, partial_sums(d, width, term));
      set_row(d, width, g + first,
              [&](int64_t i) HWY_ATTR { return hn::NegMulAdd(hn::LoadU(d, weights + first + i), total, term(i)); });
    }
  });
}

}  // namespace
}  // namespace lacuna::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "graph/system/float_mode.h"
#include "ops/dense/dropout.h"
#include "ops/dense/softmax.h"
#include "ops/simd/product.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
namespace {

HWY_EXPORT(gradient_of_scores);

constexpr int64_t kQueriesInBlock = 8 * kProductRowUnit;

/// Some consecutive queries of one sequence, in one head.
struct QueryBlock {
  /// The sequence's first row, and the head's first column.
  int64_t start;
  int64_t column;
  /// The first query's position in the sequence, the number of queries, and the number of keys that they see.
  int64_t first;
  int64_t queries;
  int64_t keys;
  /// True for the first block that is visited, which sees all the keys.
  bool is_last;
};

/// Input 0 has each id's query, key and value side by side. The gradient op takes the output's gradient as input 1.
struct Attention final : WithinBags {
  Attention(int64_t head_count, bool is_causal, DropoutMask dropped, bool backward = false)
      : heads(head_count), causal(is_causal), dropout(std::move(dropped)), is_gradient(backward) {}
  std::string_view name() const override { return is_gradient ? "attention_gradient" : "attention"; }
  OpSettings settings() override { return joined({{"heads", &heads}, {"causal", &causal}}, dropout.settings()); }
  bool is_random() const override { return dropout.rate > 0; }
  bool equals(const Op& other) const override { return (!is_random() || is_gradient) && WithinBags::equals(other); }
  std::shared_ptr<const Op> in_evaluation() const override {
    return std::make_shared<Attention>(heads, causal, DropoutMask(), is_gradient);
  }

  Type infer(Inference& in) const override {
    const Shape& shape = along_bags(in, 0).shape;
    if (shape.size() != 2 || !shape[1].is_constant() || shape[1] == 0 || shape[1].value() % 3 != 0)
      in.fail("the queries, the keys and the values must be side by side");
    const int64_t width = shape[1].value() / 3;
    if (heads < 1 || width % heads != 0)
      in.fail(fmt::format("a width of {} cannot be divided among {} heads", width, heads));
    dropout.check(in);
    return is_gradient ? in.type(0) : Type::dense({shape[0], width});
  }

  void run(Kernel& kernel) const override;
  void gradient(Backward& back) const override {
    if (is_gradient) return Op::gradient(back);
    back.add(0, make_node(Attention(heads, causal, dropout.again(back), true),
                          {back.input(0), back.output_gradient(), back.input<Bags>(1)}));
  }

  int64_t heads;
  bool causal;
  DropoutMask dropout;
  bool is_gradient;
};

/// One thread's work on a node.
class Attender {
 public:
  Attender(const Attention& op, const Frame& frame)
      : op_(op),
        frame_(frame),
        width_(frame.input(0).width() / 3),
        depth_(width_ / op.heads),
        scale_(1 / std::sqrt(static_cast<float>(depth_))),
        key_(op.is_random() ? op.dropout.key(frame) : 0),
        rows_before_(op.is_random() ? frame.elements_before(frame.input(0)) / (3 * width_) : 0) {}

  void run(int64_t start, int64_t length, int64_t head) {
    memory_.resize(std::max<size_t>(memory_.size(), 3 * std::min(length, kQueriesInBlock) * length));
    for (int64_t end = length; end > 0; end -= kQueriesInBlock) {
      const int64_t first = std::max<int64_t>(0, end - kQueriesInBlock);
      const QueryBlock block{start, head * depth_, first, end - first, op_.causal ? end : length, end == length};
      op_.is_gradient ? backward(block) : forward(block);
    }
  }

 private:
  enum Part { QUERIES, KEYS, VALUES };

  /// Where a block's queries, keys or values start in input 0, and their gradients in the output.
  int64_t offset_of(const QueryBlock& block, Part part) const {
    return ((block.start + (part == QUERIES ? block.first : 0)) * 3 + part) * width_ + block.column;
  }
  MatrixView matrix(const QueryBlock& block, Part part) const {
    return {frame_.input(0).floats + offset_of(block, part), 3 * width_, 1};
  }
  /// Where a block's results start in a value of the output's shape.
  int64_t offset_of_results(const QueryBlock& block) const {
    return (block.start + block.first) * width_ + block.column;
  }

  /// Sets `out` to [queries, keys] dot products.
  void multiply_pairs(const QueryBlock& block, MatrixView queries, MatrixView keys, float scale, float* out) const {
    multiply_matrices_in_order({.rows = block.queries,
                                .columns = block.keys,
                                .depth = depth_,
                                .a = queries,
                                .b = keys.transposed(),
                                .scale = scale,
                                .out = out,
                                .out_step = block.keys});
  }

  /// Computes the weights, and returns them as they are after dropout. That is `spare` if any are dropped.
  const float* weigh(const QueryBlock& block, float* weights, float* spare) const {
    multiply_pairs(block, matrix(block, QUERIES), matrix(block, KEYS), scale_, weights);
    for (int64_t query = 0; op_.causal && query < block.queries; ++query) {
      float* const row = weights + query * block.keys;
      std::fill(row + block.first + query + 1, row + block.keys, -std::numeric_limits<float>::infinity());
    }
    softmax_in_place(weights, block.queries, block.keys);
    if (!op_.is_random()) return weights;
    const int64_t place = (rows_before_ + block.start + block.first) * width_ + block.column;
    op_.dropout.apply(weights, block.queries * block.keys, mix(key_ + place), 0, spare);
    return spare;
  }

  void forward(const QueryBlock& block) {
    const float* const weights = weigh(block, memory_.data(), memory_.data());
    multiply_matrices_in_order({.rows = block.queries,
                                .columns = depth_,
                                .depth = block.keys,
                                .a = {weights, block.keys, 1},
                                .b = matrix(block, VALUES),
                                .out = frame_.output->floats + offset_of_results(block),
                                .out_step = width_});
  }

  void backward(const QueryBlock& block) {
    const int64_t pairs = block.queries * block.keys;
    float *const weights = memory_.data(), *const of_scores = weights + pairs;
    const float* const kept = weigh(block, weights, of_scores + pairs);
    const MatrixView g{frame_.input(1).floats + offset_of_results(block), width_, 1};
    multiply_pairs(block, g, matrix(block, VALUES), 1, of_scores);
    LACUNA_DISPATCH(gradient_of_scores)(weights, kept, block.queries, block.keys, of_scores);

    const auto set_gradient = [&](Part part, const float* by_pair, MatrixView factor, float scale) {
      const MatrixView a{by_pair, block.keys, 1};
      const bool of_queries = part == QUERIES;
      float* const out = frame_.output->floats + offset_of(block, part);
      multiply_matrices_in_order({.rows = of_queries ? block.queries : block.keys,
                                  .columns = depth_,
                                  .depth = of_queries ? block.keys : block.queries,
                                  .a = of_queries ? a : a.transposed(),
                                  .b = factor,
                                  .scale = scale,
                                  .addend = of_queries || block.is_last ? nullptr : out,
                                  .addend_step = 3 * width_,
                                  .out = out,
                                  .out_step = 3 * width_});
    };
    set_gradient(QUERIES, of_scores, matrix(block, KEYS), scale_);
    set_gradient(KEYS, of_scores, matrix(block, QUERIES), scale_);
    set_gradient(VALUES, kept, g, 1);
  }

  const Attention& op_;
  const Frame& frame_;
  int64_t width_;
  /// The width of one head.
  int64_t depth_;
  float scale_;
  uint64_t key_;
  int64_t rows_before_;
  std::vector<float> memory_;
};

void Attention::run(Kernel& kernel) const {
  const Frame& frame = frame_of(kernel);
  const Segments bags(*frame.inputs.back());
  const int64_t mean_length = 1 + bags.start(bags.count) / (bags.count + 1);
  const int64_t cost = mean_length * (mean_length + 16) * (frame.input(0).width() / heads + 32);
  kernel.parallel_for(bags.count * heads, frame.is_alone() ? bags.count * heads + 1 : ceil_div(32 * kGrain, cost),
                      [&](int64_t begin, int64_t end) {
                        const FloatMode flushing(FloatMode::WITHOUT_DENORMALS);
                        Attender attender(*this, frame);
                        for (int64_t i = begin; i < end; ++i)
                          attender.run(bags.start(i / heads), bags.length(i / heads), i % heads);
                      });
}

Dense attend(const Dense& side_by_side, const Bags& bags, const nn::AttentionOptions& options) {
  return make_node(Attention(options.heads, options.causal, {options.dropout}), {side_by_side, bags});
}

}  // namespace

StoredOps attention_ops() { return {stored(Attention(1, false, {}), 2)}; }

}  // namespace detail

Dense nn::attention(Dense queries, Dense keys, Dense values, AttentionOptions options, SourceLocation where) {
  const detail::Composite call("attention", {queries, keys, values}, where);
  if (keys.shape() != queries.shape() || values.shape() != queries.shape()) call.fail("shapes differ");
  const Bags bags = detail::bags_of_rows(call, queries);
  return detail::attend(concat({queries, keys, values}, 1), bags, options);
}

Dense nn::self_attention(std::string_view name, Dense x, AttentionOptions options, SourceLocation where) {
  const detail::Composite call("self_attention", {x}, where);
  const Bags bags = detail::bags_of_rows(call, x);
  const int64_t width = x.shape()[1].value();
  const NameScope scope(x.graph(), name);
  return dense("out", detail::attend(dense("in", x, 3 * width), bags, options), width);
}

}  // namespace lacuna
#endif

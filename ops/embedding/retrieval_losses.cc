// Softmax losses whose classes are the rows of a table.
#include <fmt/format.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/nn.h>
#include <lacuna/ops/shape.h>

#include <cmath>
#include <limits>

#include "graph/node.h"
#include "ops/dense/losses.h"
#include "ops/embedding/log_sum_exp.h"

namespace lacuna {
namespace {

/// What both losses check and compute for the labels' own items.
class RetrievalLoss {
 public:
  RetrievalLoss(const detail::Composite& call, const Dense& queries, const Value& items, const Ids& labels,
                const nn::RetrievalLossOptions& options)
      : options_{options.weights, options.reduction, options.ignored_label},
        labels_(labels, options_),
        bias_(options.bias) {
    const Shape& shape = queries.shape();
    if (shape.size() != 2 || items.shape().size() != (items.is<Table>() ? 1 : 2) || shape[1] != items.shape().back())
      call.fail("the queries must be a matrix, as wide as the items");
    if (labels.shape() != Shape{shape[0]}) call.fail("there must be one label for each query");
    if (bias_ && bias_.shape() != Shape{items.is<Table>() ? items.as<Table>().rows() : items.shape()[0]})
      call.fail(fmt::format("the bias must have one number for each item, but is {}", to_string(bias_.type())));
  }

  const Ids& labels() const { return labels_.classes; }
  Dense plus_bias(const Dense& logits, const Ids& items) const {
    return bias_ ? logits + squeeze(gather(expand_dims(bias_, 1), items), 1) : logits;
  }
  Dense reduce(const Dense& losses) const { return detail::reduce_losses(losses, options_, labels_.counts); }

 private:
  LossOptions options_;
  detail::ClassLabels labels_;
  Dense bias_;
};

}  // namespace

Dense nn::full_softmax_loss(Dense queries, Dense items, Ids labels, const RetrievalLossOptions& options,
                            SourceLocation where) {
  const detail::Composite call("full_softmax_loss", {queries, items, labels}, where);
  const RetrievalLoss loss(call, queries, items, labels, options);
  const Dense bias = options.bias ? options.bias : broadcast_to(queries.graph().constant(0), {items.shape()[0]});
  const Dense own = loss.plus_bias(dot(queries, gather(items, loss.labels())), loss.labels());
  return loss.reduce(detail::log_sum_exp(queries, items, bias) - own);
}

Dense nn::full_softmax_loss(Dense queries, Table items, Ids labels, const RetrievalLossOptions& options,
                            SourceLocation where) {
  const detail::Composite call("full_softmax_loss", {queries, items, labels}, where);
  if (items.is_keyed())
    call.fail("a keyed table has no fixed rows to sum over; use the batch's own items as negatives");
  return full_softmax_loss(queries, as_dense(items), labels, options);
}

Dense nn::sampled_softmax_loss(Dense queries, Table items, Ids labels, const NegativeSampler& sampler, int64_t count,
                               const RetrievalLossOptions& options, SourceLocation where) {
  const detail::Composite call("sampled_softmax_loss", {queries, items, labels}, where);
  if (count < 1) call.fail(fmt::format("the count must be at least 1, not {}", count));
  const RetrievalLoss loss(call, queries, items, labels, options);
  const Ids drawn = sampler.sample(queries.graph(), {count});
  const Dense own = loss.plus_bias(dot(queries, lookup(items, loss.labels())), loss.labels());
  const Dense offsets = loss.plus_bias(-std::log(count) - sampler.log_probability(drawn), drawn);
  const Dense others =
      lacuna::where(equal(expand_dims(loss.labels(), 1), drawn), -std::numeric_limits<double>::infinity(),
                    matmul(queries, lookup(items, drawn), {.transpose_b = true}) + offsets);
  const Dense logits = concat({expand_dims(own, 1), others}, 1);
  return loss.reduce(softmax_cross_entropy(logits, loss.labels() * 0, {.reduction = Reduction::NONE}));
}

}  // namespace lacuna

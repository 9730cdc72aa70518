#include "graph/node.h"
#include "tests/support/support.h"

namespace lacuna::test {
namespace {

/// Expects the statement to fail with a message that starts at this line.
#define EXPECT_ERROR_HERE(statement, text) \
  EXPECT_ERROR(statement, "shape_errors_test.cc:" + std::to_string(__LINE__) + ": " text)

class ShapeErrors : public testing::Test {
 protected:
  Graph graph;
  Dense label = graph.input("label");
  Dense column = graph.input("column", {1});
  Dense x = graph.input("x", {3});
  Dense y = graph.input("y", {4});
  Ids id = graph.ids("id");
};

TEST_F(ShapeErrors, NameTheLineTheOpAndBothOperands) {
  const Dense p = lookup(graph.table("users", 5, 32, init::zeros()), id);
  const Dense q = lookup(graph.table("items", 5, 64, init::zeros()), id);
  EXPECT_ERROR_HERE(dot(p, q), "dot: widths differ: users/lookup is f32[batch, 32], items/lookup is f32[batch, 64]");
  EXPECT_ERROR_HERE(x + y, "add: shapes do not broadcast: x is f32[batch, 3], y is f32[batch, 4]");
  EXPECT_ERROR_HERE(where(x, 1, y), "where: shapes do not broadcast");
}

TEST_F(ShapeErrors, AColumnDoesNotSilentlyBroadcastAgainstAVectorOfLabels) {
  EXPECT_ERROR_HERE(column - label, "subtract: broadcasting would pair every position of an axis with every other");
  const Dense shared = graph.shared_input("shared", {Dim::symbol("k")});
  EXPECT_ERROR_HERE(reshape(shared, {-1, 1}) - shared, "subtract: broadcasting would pair");
  EXPECT_EQ(to_string((column - shared).type()), "f32[batch, k]");
  EXPECT_EQ(to_string(reshape(concat({label, shared}, 0), {Dim::batch() + Dim::symbol("k"), -1}).type()),
            "f32[batch + k, 1]");
  EXPECT_ERROR_HERE(logistic_loss(column, label), "logistic_loss: shapes differ");
  EXPECT_ERROR_HERE(squared_loss(column, label), "squared_loss: shapes differ");
  EXPECT_EQ(to_string((column - reshape(label, {1, -1})).type()), "f32[batch, batch]");
}

TEST_F(ShapeErrors, AFunctionMadeOfOtherOpsBlamesItsCaller) {
  EXPECT_ERROR_HERE(softmax(x, {.mask = y}),
                    "softmax: the mask does not broadcast to the logits: x is f32[batch, 3], y is");
  EXPECT_ERROR_HERE(mean(x, 2), "mean: there is no axis 2");
  EXPECT_ERROR_HERE(squared_loss(x, x, {.weights = y}), "squared_loss: the weights must have the labels' shape");
  EXPECT_ERROR_HERE(layer_norm(x, y, y), "layer_norm: gain and bias");
  EXPECT_ERROR_HERE(dense("layer", label, 2), "dense: the last axis must have a constant length");
}

TEST_F(ShapeErrors, ComeWhenTheNodeIsMade) {
  EXPECT_ERROR_HERE(matmul(x, y), "matmul: inner dimensions differ");
  EXPECT_ERROR_HERE(matmul(x, label), "matmul: each operand needs at least two axes");
  EXPECT_ERROR_HERE(reshape(x, {-1, 2}), "reshape: the elements do not fit [-1, 2]");
  EXPECT_ERROR_HERE(reshape(x, {-1, -1}), "reshape: only one dimension may be -1");
  EXPECT_ERROR_HERE(reshape(x, {6}), "reshape: the elements do not fit [6]");
  EXPECT_ERROR_HERE(expand_dims(x, 3), "expand_dims: the result would have no axis 3");
  EXPECT_ERROR_HERE(squeeze(x, -1), "squeeze: axis -1 must have length 1");
  EXPECT_ERROR_HERE(broadcast_to(x, {3}), "broadcast_to: it does not broadcast to [3]");
  EXPECT_ERROR_HERE(broadcast_to(x, y.shape()), "broadcast_to: it does not broadcast to [batch, 4]");
  EXPECT_ERROR_HERE(graph.ids("history", {Dim::batch(), 5}), "ids: give the shape of one example");
  EXPECT_ERROR_HERE(last_ids(graph.bags("bags"), 0), "last_ids: the count must be at least 1");
  EXPECT_ERROR_HERE(transpose(x, {0, 0}), "transpose: the axes 0, 0 are not each axis once");
  EXPECT_ERROR_HERE(concat({x, y}, 0), "concat: the parts differ on an axis other than 0");
  EXPECT_ERROR_HERE(concat(std::vector<Dense>(), 0), "concat: needs at least one input");
  EXPECT_ERROR_HERE(slice(x, 1, 2, 2), "slice: 2 positions from 2 do not fit axis 1");
  EXPECT_ERROR_HERE(slice(x, 1, -1, 2), "slice: 2 positions from -1 do not fit axis 1");
  EXPECT_ERROR_HERE(top_k(x, 4), "top_k: k must be from 1 to the length of the last axis, not 4");
  EXPECT_ERROR_HERE(softmax(column), "softmax: over a last axis of 1");
  EXPECT_ERROR_HERE(layer_norm("norm", column), "layer_norm: over a last axis of 1");
  EXPECT_ERROR_HERE(dropout(x, 1), "dropout: the rate must be at least 0 and less than 1");
  EXPECT_ERROR_HERE(softmax_cross_entropy(label, id), "softmax_cross_entropy: the labels must have");
  EXPECT_ERROR_HERE(indexed_slices(id, label), "indexed_slices: the values must have");
  EXPECT_ERROR_HERE(add_n({x, y}), "add_n: shapes differ");
  EXPECT_ERROR_HERE(relu(Dense()), "relu: input 0 is a handle that was never assigned");
  EXPECT_ERROR_HERE(x * Graph().input("other"), "multiply: x and other belong to different graphs");
}

TEST_F(ShapeErrors, ThoseThatDependOnTheBatchComeWhenTheStepRuns) {
  EXPECT_ERROR_HERE(evaluate(slice(label, 0, 1, 2), {{label, Floats{1, 2}}}), "slice: 2 positions from 1 do not fit");
  EXPECT_ERROR_HERE(evaluate(top_k(label, 3).values, {{label, Floats{1, 2}}}), "top_k: k is 3, but");
}

TEST_F(ShapeErrors, OpsKnowWhetherTheyKeepExamplesApart) {
  const auto separates = [&](const Value& value) {
    const detail::Node& node = detail::Access::node(value);
    Inference inference(detail::Access::nodes(graph), node);
    return node.op->separates_examples(inference);
  };
  for (const Value& value :
       std::vector<Value>{x * column, sum(x, 0), reduce_max(x, 1), softmax(x), concat({x, y}, 1), dense("layer", x, 2),
                          reshape(x, {-1}), matmul(x, y, {.transpose_a = true}), top_k(x, 1).indices}) {
    EXPECT_TRUE(separates(value)) << value.name();
  }
  for (const Value& value :
       std::vector<Value>{reduce_max(x, 0), softmax(label), concat({x, x}, 0), slice(x, 0, 0, 1), gather(x, id),
                          reshape(x, {3, -1}), matmul(x, x, {.transpose_b = true}), top_k(label, 1).indices}) {
    EXPECT_FALSE(separates(value)) << value.name();
  }
}

}  // namespace
}  // namespace lacuna::test

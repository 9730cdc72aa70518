// A batch norm between two weights, with the numbers that PyTorch gives for it.
#pragma once

#include "tests/support/support.h"

namespace lacuna::test {

struct BatchNormModel {
  /// Returns the losses, then `scale`, the gain, the bias, and the running mean and variance.
  Floats train(Runtime& runtime, const std::vector<Floats>& batches) const {
    const Step step = runtime.compile({loss}, optim::Sgd({.learning_rate = 0.1}).minimize(loss));
    Floats seen;
    for (const Floats& batch : batches) seen.push_back(step({{x, batch}}).scalar(loss));
    std::ranges::copy(all_weights(runtime, graph), std::back_inserter(seen));
    return seen;
  }

  Graph graph;
  Dense x = graph.input("x", {2});
  Parameter scale = graph.parameter("scale", {2}, init::values({1, 2}));
  Dense y = nn::batch_norm("norm", tanh(x* scale), {.decay = 0.75, .epsilon = 0.01});
  Dense loss = mean(square(y - x));

  std::vector<Floats> two_batches{{0.1, 0.5, -0.4, 0.2, 0.9, -0.3, 0.3, 0.0, -1.2, 0.7},
                                  {0.6, -0.1, 0.2, 0.4, -0.5, 0.3}};
  /// From torch.nn.BatchNorm1d(2, eps=0.01, momentum=0.25), in double precision.
  Floats after_two_batches{0.269320, 0.380952, 0.996184, 1.997165, 0.924691, 0.871078,
                           0.004600, 0.039800, 0.018674, 0.139477, 0.694584, 0.679922};
  /// The output for the second batch, in evaluation, after that training.
  Floats evaluated{0.573853, -0.313176, 0.200652, 0.589247, -0.523393, 0.456105};
};

}  // namespace lacuna::test

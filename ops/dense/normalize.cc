// l2_normalize and layer_norm, both made of other ops.
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>

#include "graph/node.h"

namespace lacuna {

Dense l2_normalize(Dense x, L2NormalizeOptions options, SourceLocation where) {
  const detail::Composite call("l2_normalize", {x}, where);
  call.axis(-1);
  if (!(options.epsilon >= 0)) call.fail("epsilon must not be negative");
  return x / sqrt(sum(square(x), -1, {.keep_axis = true}) + options.epsilon);
}

Dense layer_norm(Dense x, Dense gain, Dense bias, LayerNormOptions options, SourceLocation where) {
  const detail::Composite call("layer_norm", {x, gain, bias}, where);
  const Shape row{x.shape()[call.axis(-1)]};
  if (row[0] == 1) call.fail("over a last axis of 1 the result is constant; reshape that axis away");
  if (gain.shape() != row || bias.shape() != row) call.fail("gain and bias must be as long as the last axis");
  if (!(options.epsilon >= 0)) call.fail("epsilon must not be negative");
  const Dense centred = x - mean(x, -1, {.keep_axis = true});
  const Dense deviation = sqrt(mean(square(centred), -1, {.keep_axis = true}) + options.epsilon);
  return centred / deviation * gain + bias;
}

Dense layer_norm(std::string_view name, Dense x, LayerNormOptions options, SourceLocation where) {
  const detail::Composite call("layer_norm", {x}, where);
  const Shape row{x.shape()[call.axis(-1)]};
  Graph graph = x.graph();
  const NameScope scope(graph, name);
  const Parameter gain = graph.parameter("gain", row, init::constant(1));
  return layer_norm(x, gain, graph.parameter("bias", row, init::zeros()), options);
}

}  // namespace lacuna

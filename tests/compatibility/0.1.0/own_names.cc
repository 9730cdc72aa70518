// A program that has names of its own beside `using namespace lacuna`. A later release must make none of them
// ambiguous.
#include <lacuna/lacuna.h>

#include "print.h"

using namespace lacuna;

namespace {

Dense gelu(Dense x) { return x * sigmoid(1.702 * x); }
Dense silu(Dense x) { return x * sigmoid(x); }
Dense clip(Dense x, double low, double high) { return minimum(maximum(x, low), high); }
Dense abs(Dense x) { return maximum(x, -x); }
Dense norm(Dense x) { return sum(abs(x)); }
Dense log_sigmoid(Dense x) { return log(sigmoid(x)); }
Dense log_softmax(Dense x) { return log(softmax(x)); }
Dense batch_norm(Dense x) { return x - mean(x, 0); }

struct Model {
  Graph graph;
  Dense x = graph.input("x", {3});
};

class Predictor {
 public:
  Predictor(const Model& model, Dense output)
      : x_(model.x), output_(output), step_(Runtime(model.graph).compile({output})) {}
  std::vector<float> operator()(const std::vector<float>& x) const { return step_({{x_, x}}).tensor(output_).values; }

 private:
  Dense x_;
  Dense output_;
  Step step_;
};

}  // namespace

int main() {
  const Model model;
  const Dense x = model.x;
  for (const Dense& output :
       {gelu(x), silu(x), clip(x, -1, 1), norm(x), log_sigmoid(x), log_softmax(x), batch_norm(x)}) {
    print("output", Predictor(model, output)({-2, 0.5, 3, 1, 0, -1}));
  }
}

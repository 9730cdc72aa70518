// An op of your own, whole: the Huber loss, which is quadratic near zero and linear beyond `delta`. The example checks
// its gradient, stores its graph, then fits a line through generated points of which every tenth is a wild outlier.
#include <lacuna/lacuna.h>

#include <cmath>
#include <iostream>
#include <vector>

using namespace lacuna;

namespace {

struct Huber final : Op {
  explicit Huber(float threshold) : delta(threshold) {}

  std::string_view name() const override { return "huber"; }
  Type infer(Inference& in) const override { return in.dense(0); }

  void run(Kernel& kernel) const override {
    kernel.map([this](float x) { return std::abs(x) <= delta ? x * x / 2 : delta * (std::abs(x) - delta / 2); });
  }

  void gradient(Backward& back) const override {
    Dense x = back.input(0);
    Dense clamped = where(greater(x, delta), delta, where(less(x, -delta), -delta, x));
    back.add(0, back.output_gradient() * clamped);
  }

  // Optional: these tell the passes what they may assume.
  bool is_random() const override { return false; }
  bool separates_examples(Inference& /*in*/) const override { return true; }

  // Optional: this shows the field in dumps, and lets a graph with the op be stored.
  OpSettings settings() override { return {{"delta", &delta}}; }

  float delta;
};

// Passing `where` on makes a shape error point at the caller's line.
Dense huber(Dense x, float delta, SourceLocation where = {}) { return make_node(Huber(delta), {x}, where); }

}  // namespace

int main() {
  std::vector<float> xs, ys;
  for (int i = 0; i < 200; ++i) {
    xs.push_back(static_cast<float>(i) / 100 - 1);
    ys.push_back(3 * xs.back() + 1 + (i % 10 == 0 ? 50.0F : 0.0F));
  }

  Graph graph;
  Dense x = graph.input("x"), y = graph.input("y");
  Parameter slope = graph.parameter("slope", {}, init::zeros());
  Parameter intercept = graph.parameter("intercept", {}, init::zeros());
  Dense loss = mean(huber(slope * x + intercept - y, 0.5F));

  const GradientCheck check = check_gradients(loss, {slope, intercept}, {{x, xs}, {y, ys}});
  std::cout << "gradient check " << (check ? "passed" : "FAILED") << "; worst is " << check.message << '\n';
  if (!check) return 1;

  register_op(Huber(1));  // Needed only to save or load a graph.
  const LoadedGraph loaded = load_graph(save_graph({loss}));
  std::cout << "stored and loaded " << loaded.graph.size() << " nodes\n";

  Runtime runtime(graph);
  Step step = runtime.compile({}, optim::Momentum({.learning_rate = 0.1}).minimize(loss));
  for (int i = 0; i < 300; ++i) step({{x, xs}, {y, ys}});
  std::cout << "slope " << runtime.read(slope).values[0] << " (truly 3)\n"
            << "intercept " << runtime.read(intercept).values[0] << " (truly 1; least squares gives 6)\n";
}

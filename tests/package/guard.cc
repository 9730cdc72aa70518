// Exits with 0 if a NaN is refused, both in a gradient and in a save. The project may be built with -ffast-math.
#include <lacuna/lacuna.h>

#include <bit>
#include <cmath>

using namespace lacuna;

int main(int argc, char** /*argv*/) {
  const std::vector nan{std::bit_cast<float>(0x7FC00000 + argc)};
  // The linker may give the library these copies, which -ffast-math has made useless.
  const volatile bool unused = std::isnan(nan[0]) || std::isfinite(nan[0]) || std::isinf(nan[0]);
  static_cast<void>(unused);

  Graph graph;
  const Dense x = graph.input("x");
  const Parameter w = graph.parameter("w", {}, init::zeros());
  Runtime runtime(graph);
  const Step step = runtime.compile({}, optim::Sgd().minimize(sum(w * x)));
  io::save_checkpoint(runtime, "guard.safetensors");
  int refusals = 0;
  try {
    step({{x, nan}});
  } catch (const NonFiniteError&) {
    ++refusals;
  }
  try {
    runtime.write(w, nan);
    io::save_checkpoint(runtime, "guard.safetensors");
  } catch (const NonFiniteError&) {
    ++refusals;
  }
  return refusals == 2 ? 0 : 1;
}

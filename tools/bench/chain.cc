#include <lacuna/lacuna.h>

#include <optional>

#include "tools/bench/benchmarks.h"

namespace lacuna::bench {

std::vector<Line> chain(const Settings& settings) {
  std::vector<Line> lines;
  for (const int64_t length : {12'500, 25'000, 50'000, 100'000, 200'000}) {
    // Every other link reads one shared parameter, so its gradient has as many terms as the chain is long.
    Graph graph;
    const Dense x = graph.input("x", {4});
    const Parameter w = graph.parameter("w", {4}, init::constant(1));
    Dense y = x;
    const double build = milliseconds([&] {
      for (int64_t i = 0; i < length; ++i) y = i % 2 == 0 ? y * w : tanh(y);
    });
    Update update;
    const double differentiate = milliseconds([&] { update = optim::Sgd().minimize(mean(y)); });
    std::optional<Step> step;
    const std::vector<float> batch(8, 0.5F);
    // Planning waits for the first batch.
    const double compile = milliseconds([&] {
      step = Runtime(graph, {.threads = settings.threads}).compile({y}, update);
      (*step)({{x, batch}});
    });
    const double run = milliseconds([&] { (*step)({{x, batch}}); });
    lines.push_back(
        {{"length", length},
         {"build_ms", build},
         {"differentiate_ms", differentiate},
         {"compile_ms", compile},
         {"run_ms", run},
         {"total_us_per_link", (build + differentiate + compile + run) * 1000 / static_cast<double>(length)}});
  }
  return lines;
}

}  // namespace lacuna::bench

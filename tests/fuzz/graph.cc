// Reading a stored graph, and running it if it is small.
#include "tests/fuzz/fuzz.h"
#include "tests/support/stored_graphs.h"

namespace lacuna::test {

void fuzz(std::string_view input) {
  LoadedGraph loaded;
  if (!accepts([&] { loaded = load_graph(input); }) || loaded.roots.empty()) return;
  to_text(loaded.graph);
  to_dot(loaded.graph);
  const std::string bytes = save_graph(loaded.roots);
  require(save_graph(load_graph(bytes).roots) == bytes, "a saved graph loads, and saves to the same bytes");
  accepts([&] {
    if (is_small(loaded.graph)) evaluate_and_train(loaded.roots);
  });
}

}  // namespace lacuna::test

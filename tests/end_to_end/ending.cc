// A rank for the tests of how a job ends. Its argument says what is unusual about it.
#include <hwy/targets.h>
#include <lacuna/lacuna.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <string_view>

using namespace lacuna;

namespace {

std::optional<distributed::World> global_world;
bool freezes_last = false;

/// Prints a sum of all the bits of the weights.
void train_and_print(const distributed::World& world) {
  Graph graph;
  const Parameter w = graph.parameter("w", {100, 100}, init::normal(1));
  Runtime runtime(graph, {.threads = 1});
  runtime.use(distributed::allreduce(world));
  const Step step = runtime.compile({}, optim::Adam().minimize(sum(softmax(w) * tanh(matmul(w, w)))));
  for (int i = 0; i < 5; ++i) step();
  const std::vector<float> weights = runtime.read(w).values;
  const std::string_view bytes(reinterpret_cast<const char*>(weights.data()), weights.size() * sizeof(float));
  std::cout << std::to_string(std::hash<std::string_view>()(bytes)) + '\n';
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::string_view oddity = argv[1];
  // It runs after the handlers that a World registers.
  std::atexit([] {
    if (freezes_last) std::raise(SIGSTOP);
  });
  if (oddity == "narrow") hwy::DisableTargets(HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2);
  std::optional<distributed::World> first(std::in_place,
                                          distributed::WorldOptions{oddity.starts_with("brief") ? 2.0 : 60.0});
  if (oddity == "forks") {
    const pid_t child = ::fork();
    if (child == 0) std::exit(0);
    ::waitpid(child, nullptr, 0);
  }
  train_and_print(global_world.emplace());
  first.reset();
  if (oddity.starts_with("brief")) global_world.reset();
  if (oddity == "brief_and_frozen") std::raise(SIGSTOP);
  freezes_last = oddity == "brief_and_frozen_last";
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

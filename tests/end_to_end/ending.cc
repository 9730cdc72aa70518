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

void exit_during_a_barrier(const distributed::World& world) {
  // NOLINTNEXTLINE(bugprone-signal-handler): users do this.
  std::signal(SIGALRM, [](int) { std::exit(3); });
  ::alarm(1);
  world.barrier();
}

/// Stops this process in half a second, for longer than any of its deadlines.
void suspend_soon(bool has_work_left) {
  const std::string self = std::to_string(::getpid());
  // NOLINTNEXTLINE(bugprone-command-processor): the test writes the whole command.
  if (std::system(("(sleep 0.5; kill -STOP " + self + "; sleep 4.5; kill -CONT " + self + ") &").c_str()) != 0)
    std::exit(1);
  if (!has_work_left) return;
  ::sleep(1);
  std::cout << "the work is done\n";
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const std::string_view oddity = argv[1];
  // It runs after the handlers that a World registers.
  std::atexit([] {
    if (freezes_last) std::raise(SIGSTOP);
  });
  if (oddity == "narrow") hwy::DisableTargets(HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2);
  const distributed::WorldOptions options{oddity.starts_with("brief") ? 2.0 : 60.0};
  std::optional<distributed::World> first(std::in_place, options);
  if (oddity == "forks") {
    const pid_t child = ::fork();
    if (child == 0) std::exit(0);
    ::waitpid(child, nullptr, 0);
  }
  train_and_print(global_world.emplace(options));
  if (oddity == "exits_in_a_handler") exit_during_a_barrier(*first);
  if (oddity == "sleeps") ::sleep(60);
  first.reset();
  if (oddity.starts_with("brief")) global_world.reset();
  if (oddity == "brief_and_frozen") std::raise(SIGSTOP);
  freezes_last = oddity == "brief_and_frozen_last";
  if (oddity.starts_with("brief_and_suspended")) suspend_soon(oddity.ends_with("at_work"));
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

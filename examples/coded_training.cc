// Trains a factorization machine twice while the last rank keeps stalling: with allreduce, which waits for it, and with
// a gradient code, which gets the same model without it. The stalls are injected. Each run leaves a picture of its step
// and a timeline.
//
//   mpirun -np 3 coded_training [FILE.csv LABEL [NUMERIC_COLUMN...]]
#include <lacuna/lacuna.h>

#include <chrono>
#include <cstdio>
#include <thread>

#include "click_log.h"

using namespace lacuna;
using namespace std::chrono_literals;

namespace {

constexpr int kSteps = 100;

void train(const distributed::World& world, const io::Dataset& data, const std::string& name,
           const Strategy& strategy) {
  Graph graph;
  Ids ids = graph.ids("ids", {data.schema().ids_per_example()});
  Dense clicked = graph.input("clicked");
  Table table = graph.table("factors", data.schema().table_rows(), 16, init::normal(0.05));
  Dense loss;
  {
    const NameScope scope(graph, "model");
    Dense factors = lookup(table, ids, {.padding_id = io::kUnseen});
    loss = logistic_loss(sum(square(sum(factors, 1)) - sum(square(factors), 1), 1) / 2, clicked);
  }

  Runtime runtime(graph, {.seed = 1});
  runtime.use(strategy);
  Step step = runtime.compile({loss}, optim::Adagrad().minimize(loss));
  Profile profile(runtime, {.steps = kSteps});

  float last_loss = 0;
  io::Batch batch;
  const auto start = std::chrono::steady_clock::now();
  for (int pass = 0; runtime.step_count() < kSteps; ++pass) {
    for (io::Epoch epoch(data.size(), {.batch_size = 4096, .epoch = pass});
         runtime.step_count() < kSteps && epoch.next();) {
      if (world.rank() == world.size() - 1 && runtime.step_count() % 25 == 10) std::this_thread::sleep_for(200ms);
      data.gather(epoch.rows(), batch);
      last_loss = step({{ids, batch.ids}, {clicked, batch.labels}}).scalar(loss);
    }
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;

  distributed::gather_profile(world, profile);
  if (world.rank() != 0) return;
  std::printf("%-9s %9.5f %8.2f %28ld\n", name.c_str(), last_loss, taken.count(), world.late_steps().back());
  io::save_trace(profile, name + ".json");
  io::save_picture(step.graph(), name + ".svg", {.collapse = {"model"}});
}

}  // namespace

int main(int argc, char** argv) try {
  const distributed::World world;
  if (world.size() < 3) throw Error("this needs a coordinator and two workers; start it with mpirun -np 3, or more");
  const io::Dataset data = read_clicks(argc, argv);
  if (world.rank() == 0)
    std::printf("%-9s %9s %8s %28s\n", "summed by", "last loss", "seconds", "steps without the straggler");
  train(world, data, "allreduce", distributed::allreduce(world));
  train(world, data, "coded", distributed::coded(world, {.stragglers = 1}));
  if (world.rank() == 0)
    std::printf("The steps are drawn in allreduce.svg and coded.svg, and traced in allreduce.json and coded.json.\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

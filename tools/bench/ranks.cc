// A training step on several ranks, with one thread and the workload's batch on each rank.
#include <lacuna/lacuna.h>

#include <algorithm>
#include <deque>

#include "tools/bench/workloads.h"

namespace lacuna::bench {
namespace {

/// One way to run a workload. Without a strategy, rank 0 trains alone on one rank's batch.
class Contender {
 public:
  Contender(const distributed::World& world, const Recipe& recipe, std::string strategy)
      : name(std::move(strategy)),
        ranks(name == "alone" ? 1 : world.size()),
        world_(world),
        work_({}, recipe.batch_size * ranks),
        loss_(recipe.loss(work_)),
        runtime_(work_.graph, {.threads = 1}) {
    if (name != "alone") runtime_.use(name == "sharded" ? distributed::sharded(world) : distributed::allreduce(world));
    step_ =
        runtime_.compile({loss_}, optim::Adagrad({.learning_rate = 0.05, .initial_accumulator = 0.1}).minimize(loss_));
  }

  /// Runs some steps. The first of them only warms the caches.
  void run(int steps) {
    for (int i = 0; i <= steps; ++i) {
      const auto train = [&] { (*step_)(work_.batches[runtime_.step_count() % kBatches]); };
      if (ranks == 1) {
        if (world_.rank() != 0) break;
        if (const double time = milliseconds(train); i > 0) times.push_back(time);
        continue;
      }
      world_.barrier();
      const int64_t before = world_.statistics().bytes_sent;
      const double time = milliseconds([&] { train(), world_.barrier(); });
      if (i > 0) times.push_back(time);
      bytes_sent = world_.statistics().bytes_sent - before;
    }
    world_.barrier();
  }

  std::string name;
  int ranks;
  std::vector<double> times;
  int64_t bytes_sent = 0;

 private:
  distributed::World world_;
  Problem work_;
  Dense loss_;
  Runtime runtime_;
  std::optional<Step> step_;
};

}  // namespace

std::vector<Line> ranks(const Settings& settings) {
  constexpr int kStepsInTurn = 8;
  const distributed::World world;
  if (world.size() == 1) throw Error("this benchmark needs several ranks: mpirun -np 2 lacuna-bench ranks");
  std::vector<Line> lines;
  for (const Recipe& recipe : recipes()) {
    if (std::ranges::count(settings.ranks.workloads, recipe.name) == 0) continue;
    std::deque<Contender> contenders;
    contenders.emplace_back(world, recipe, "alone");
    for (const std::string& strategy : settings.ranks.strategies) contenders.emplace_back(world, recipe, strategy);
    for (int round = 0; round < settings.ranks.rounds; ++round) {
      for (Contender& contender : contenders) contender.run(kStepsInTurn);
    }
    for (size_t i = 0; world.rank() == 0 && i < contenders.size(); ++i) {
      const Contender& contender = contenders[i];
      lines.push_back({{"workload", recipe.name},
                       {"strategy", contender.name},
                       {"ranks", int64_t{contender.ranks}},
                       {"step_ms", median(contender.times)},
                       {"rate_over_alone", contender.ranks * median(contenders[0].times) / median(contender.times)},
                       {"bytes_sent", contender.bytes_sent}});
    }
  }
  return lines;
}

}  // namespace lacuna::bench

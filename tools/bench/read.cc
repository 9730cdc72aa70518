// Parsing a file on several ranks, with one thread on each.
#include <lacuna/lacuna.h>

#include "tools/bench/benchmarks.h"

namespace lacuna::bench {

std::vector<Line> read(const Settings& settings) {
  const distributed::World world({.timeout_seconds = 3600});
  if (world.size() == 1) throw Error("this benchmark needs several ranks: mpirun -np 2 lacuna-bench read FILE");
  const auto seconds_for = [&](bool together) {
    io::SchemaOptions options{.label = settings.read.label, .header = settings.read.header, .threads = 1};
    if (together) options.split_among = world;
    std::optional<io::Dataset> data;
    world.barrier();
    return milliseconds([&] {
             if (together || world.rank() == 0) data.emplace(std::vector{settings.read.data}, options);
             world.barrier();
           }) /
           1000;
  };
  std::vector<double> alone;
  std::vector<double> together;
  for (int round = 0; round < settings.read.rounds; ++round) {
    alone.push_back(seconds_for(false));
    together.push_back(seconds_for(true));
  }
  if (world.rank() != 0) return {};
  return {{{"ranks", int64_t{world.size()}},
           {"alone_seconds", median(alone)},
           {"together_seconds", median(together)},
           {"ratio", median(alone) / median(together)}}};
}

}  // namespace lacuna::bench

#include <lacuna/lacuna.h>
#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "distributed/collectives/algorithms.h"
#include "distributed/world/sparse_allreduce.h"
#include "tools/bench/benchmarks.h"

namespace lacuna::bench {
namespace {

using distributed::Algorithm;

/// Each rank's gradient, with its rows still repeated.
struct Workload {
  int64_t table_rows;
  int64_t ids;
  int64_t width;
  bool zipf;
  int rounds;
};

SlicesTensor gradient_of_rank(const Workload& workload, int rank) {
  std::mt19937_64 random(rank);
  SlicesTensor slices{.values = {.shape = {workload.ids, workload.width}}};
  const auto rows = static_cast<double>(workload.table_rows);
  for (int64_t i = 0; i < workload.ids; ++i) {
    const double u = std::uniform_real_distribution()(random);
    const auto popularity = static_cast<int64_t>(workload.zipf ? std::floor(std::pow(rows, u)) - 1 : u * rows);
    slices.indices.push_back(popularity * 2654435761 % workload.table_rows);
  }
  slices.values.values.resize(workload.ids * workload.width);
  std::ranges::generate(slices.values.values, [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  return slices;
}

double between_barriers(const std::function<void()>& work) {
  MPI_Barrier(MPI_COMM_WORLD);
  return milliseconds([&] {
    work();
    MPI_Barrier(MPI_COMM_WORLD);
  });
}

/// Horovod's method at its best: two bare allgathers into memory that is ready, and no merging.
double raw_allgather_ms(const SlicesTensor& own, int ranks, int rounds) {
  std::vector<int64_t> ids(own.indices.size() * ranks);
  std::vector<float> values(own.values.values.size() * ranks);
  const auto id_count = static_cast<int>(own.indices.size());
  const auto value_count = static_cast<int>(own.values.values.size());
  std::vector<double> times(rounds + 1);
  for (double& time : times) {
    time = between_barriers([&] {
      MPI_Allgather(own.indices.data(), id_count, MPI_INT64_T, ids.data(), id_count, MPI_INT64_T, MPI_COMM_WORLD);
      MPI_Allgather(own.values.values.data(), value_count, MPI_FLOAT, values.data(), value_count, MPI_FLOAT,
                    MPI_COMM_WORLD);
    });
  }
  return median({times.begin() + 1, times.end()});
}

void measure_workload(const distributed::World& world, const Workload& workload, bool with_raw,
                      std::vector<Line>& lines) {
  const SlicesTensor own = gradient_of_rank(workload, world.rank());
  std::vector<Algorithm> algorithms{Algorithm::AUTO, Algorithm::ALLGATHER, Algorithm::DOUBLING, Algorithm::PARTITION};
  // On a table that is mostly untouched it would only take long, and evict what the others have in cache.
  if (workload.table_rows <= 4 * workload.ids * world.size() / (workload.zipf ? 8 : 1))
    algorithms.push_back(Algorithm::DENSE);
  std::vector<std::vector<double>> times(algorithms.size());
  std::vector<int64_t> bytes(algorithms.size());
  std::vector<Algorithm> ran(algorithms.size());
  SlicesTensor slices;
  // The algorithms take turns in a new order each round, the same on all ranks. The first round is not counted.
  std::vector<size_t> order(algorithms.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(1);
  for (int round = 0; round <= workload.rounds; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    for (const size_t i : order) {
      slices = own;
      const int64_t before = world.statistics().bytes_sent;
      const double time =
          between_barriers([&] { ran[i] = detail::run_sparse_allreduce(world, slices, {algorithms[i]}); });
      if (round > 0) times[i].push_back(time);
      bytes[i] = world.statistics().bytes_sent - before;
    }
  }
  double best_fixed = median(times[1]);
  for (size_t i = 2; i < algorithms.size(); ++i) best_fixed = std::min(best_fixed, median(times[i]));
  const auto add_line = [&](std::string_view algorithm, std::string_view chosen, double ms, int64_t sent) {
    lines.push_back({{"ranks", int64_t{world.size()}},
                     {"table_rows", workload.table_rows},
                     {"ids", workload.ids},
                     {"width", workload.width},
                     {"union_rows", std::ssize(slices.indices)},
                     {"algorithm", std::string(algorithm)},
                     {"ran", std::string(chosen)},
                     {"ms", ms},
                     {"over_best_fixed", ms / best_fixed},
                     {"bytes_sent", sent}});
  };
  for (size_t i = 0; i < algorithms.size(); ++i)
    add_line(detail::name_of(algorithms[i]), detail::name_of(ran[i]), median(times[i]), bytes[i]);
  if (!with_raw) return;
  add_line("raw_allgather", "raw_allgather", raw_allgather_ms(own, world.size(), workload.rounds),
           (world.size() - 1) * workload.ids * (8 + 4 * workload.width));
}

}  // namespace

std::vector<Line> allreduce(const Settings& settings) {
  const distributed::World world;
  if (world.size() == 1) throw Error("this benchmark needs several ranks: mpirun -np 4 lacuna-bench allreduce");
  std::vector<Line> lines;
  if (settings.sweep) {
    for (const Workload& workload : {Workload{1'000'000, 32, 16, true, 401},
                                     {1'000'000, 1024, 16, true, 201},
                                     {1'000'000, 32'768, 64, true, 21},
                                     {1 << 22, 40'000, 1, true, 41},
                                     {1'000'000, 8192, 64, false, 31},
                                     {40'000, 8192, 64, false, 31},
                                     {10'000, 8192, 64, false, 41},
                                     {2000, 8192, 64, false, 81},
                                     {20'000, 40'000, 1, false, 81}}) {
      measure_workload(world, workload, false, lines);
    }
  } else {
    measure_workload(world, {1'000'000, 32'768, 64, true, 9}, true, lines);
  }
  return world.rank() == 0 ? lines : std::vector<Line>{};
}

}  // namespace lacuna::bench

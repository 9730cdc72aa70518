// Both strategies, the sparse allreduce and the codes, on 3 ranks.
#include <lacuna/distributed/allreduce.h>
#include <lacuna/distributed/code.h>
#include <lacuna/distributed/coded.h>
#include <lacuna/distributed/world.h>
#include <lacuna/ops/embedding.h>
#include <lacuna/ops/layers.h>
#include <lacuna/ops/math.h>
#include <lacuna/optim/optimizers.h>

#include "print.h"

using namespace lacuna;
using namespace lacuna::distributed;

namespace {

void train(const World& world, const Strategy& strategy) {
  Graph graph;
  const Ids ids = graph.ids("ids");
  const Table table = graph.table("table", 6, 2, init::normal(0.5));
  const Dense loss = mean(square(dense("layer", lookup(table, ids), 2) - 1));
  Runtime runtime(graph, {.seed = 1});
  runtime.use(strategy);
  const Step step = runtime.compile({loss}, optim::Sgd({.learning_rate = 0.2}).minimize(loss));
  Profile profile(runtime);
  for (int i = 0; i < 3; ++i) step({{ids, std::vector<int64_t>{5, 1, 1, 3, i}}});
  gather_profile(world, profile);
  if (world.rank() == 0) print("trained", runtime.read_rows(table).values);
}

void sum_rows(const World& world, const SparseAllreduceOptions& options) {
  SlicesTensor slices{.indices = {world.rank(), 1}, .values = {.shape = {2, 1}, .values = {1, 2}}};
  sparse_allreduce(world, slices, options);
  std::vector<float> rows(world.size());
  for (size_t i = 0; i < slices.indices.size(); ++i) rows[slices.indices[i]] = slices.values.values[i];
  if (world.rank() == 0) print("summed", rows);
}

void use_code(const CodeOptions& options) {
  const Code code(4, options);
  std::map<int, std::vector<double>> messages;
  for (const int worker : {0, 2, 3}) {
    std::vector<std::vector<double>> held;
    for (const int subset : code.subsets(worker)) held.push_back({1.0 + subset, -2.0 * subset});
    messages[worker] = code.encode(worker, held);
  }
  print("decoded", code.decode(messages, 2));
  print("code", std::vector<int64_t>{code.workers(), code.load(), code.stragglers(), code.reduction(),
                                     code.can_decode({0}), std::ssize(code.decoding_weights({0, 2, 3})),
                                     code.error_bound() < 1, code.coefficient(0, code.subsets(0)[0], 0) != 0});
}

}  // namespace

int main() {
  const World world({.timeout_seconds = 60});
  [[maybe_unused]] World (*const own_mpi)(int, const WorldOptions&) = World::from_communicator;
  try {
    for (const Algorithm algorithm :
         {Algorithm::AUTO, Algorithm::ALLGATHER, Algorithm::DOUBLING, Algorithm::PARTITION, Algorithm::DENSE})
      sum_rows(world, {algorithm, WireFormat::BFLOAT16, false});
    sum_rows(world, {.average = true});
    train(world, allreduce(world));
    train(world, allreduce(world, {Algorithm::ALLGATHER, WireFormat::FLOAT32, Batches::PER_RANK}));
    world.barrier();
    const double shared = world.broadcast(world.rank() + 0.5);
    train(world, coded(world, {1, 1, Scheme::GROUPED, 0.01, false, 1 << 20}));
    if (world.rank() != 0) return 0;
    const Statistics totals = world.statistics();
    print("world", std::vector<int64_t>{shared == 0.5, std::ssize(world.late_steps()), totals.examples > 0,
                                        totals.bytes_sent > 0, totals.bytes_received > 0, totals.seconds_waiting > 0});
  } catch (const LeftBehindError&) {
    return 0;
  } catch (const StragglerError& error) {
    world.fail(error.what());
  }
  use_code({1, 2, 3, Scheme::POLYNOMIAL, {-2, -1, 1, 2}, 0.01});
  for (const Scheme scheme :
       {Scheme::GROUPED, Scheme::RANDOM, Scheme::CYCLIC_REPETITION, Scheme::FRACTIONAL_REPETITION})
    use_code({.stragglers = 1, .scheme = scheme});
}

// Each user's best items, from two tables of normal random numbers.
#include <lacuna/lacuna.h>

#include <numeric>
#include <random>

#include "tools/bench/benchmarks.h"
#include "tools/bench/peak_memory.h"

namespace lacuna::bench {

std::vector<Line> top_k(const Settings& settings) {
  const TopKSettings& size = settings.top_k;
  Graph graph;
  const Ids user = graph.ids("user");
  const Bags seen = graph.bags("seen");
  const Table users = graph.table("users", size.users, size.width, init::normal(1));
  const Table items = graph.table("items", size.items, size.width, init::normal(1));
  const TopK best = nn::top_k(lookup(users, user), items, size.k, {.exclude = seen});

  std::vector<int64_t> everyone(size.users), excluded(size.users * size.excluded), offsets;
  std::iota(everyone.begin(), everyone.end(), 0);
  std::mt19937 random(1);
  for (int64_t& id : excluded) id = static_cast<int64_t>(random() % size.items);
  for (int64_t i = 0; i <= size.users; ++i) offsets.push_back(i * size.excluded);

  Runtime runtime(graph, {.threads = settings.threads});
  // A table gets its values when it is first read, and that is not to be measured.
  for (const Table& table : {users, items}) runtime.read_rows(table, {0});
  const PeakMemory peak;
  const Step step = runtime.compile({best.indices, best.values});
  std::vector<double> times(size.rounds);
  for (double& time : times) time = milliseconds([&] { step({{user, everyone}, {seen, {excluded, offsets}}}); });
  const double time = median(times);
  return {{{"ms", time},
           {"gflops", 2e-6 * static_cast<double>(size.users * size.items * size.width) / time},
           {"peak_mib", peak.mebibytes()}}};
}

}  // namespace lacuna::bench

#include "distributed/collectives/cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "distributed/collectives/collectives.h"
#include "graph/random.h"

namespace lacuna::detail {
namespace {

using distributed::Algorithm;

RowCounts count_own_rows(const RowsView& rows) {
  RowCounts counts{.width = rows.width, .total_rows = std::ssize(rows.ids), .most_rows = std::ssize(rows.ids)};
  for (const int64_t id : rows.ids) {
    counts.id_limit = id < 0 || id == RowFormat::kNoLimit ? RowFormat::kNoLimit : std::max(counts.id_limit, id + 1);
    const uint64_t hash = mix(static_cast<uint64_t>(id) + 1);
    uint8_t& most_zeros = counts.sketch[hash % counts.sketch.size()];
    most_zeros = std::max<uint8_t>(most_zeros, std::countl_zero(hash) + 1);
  }
  return counts;
}

void add_counts(RowCounts& sum, const RowCounts& term) {
  sum.id_limit = std::max(sum.id_limit, term.id_limit);
  sum.total_rows += term.total_rows;
  sum.most_rows = std::max(sum.most_rows, term.most_rows);
  std::ranges::transform(sum.sketch, term.sketch, sum.sketch.begin(),
                         [](uint8_t a, uint8_t b) { return std::max(a, b); });
}

// Costs are in bytes received. These say what other things cost beside one, and come from `lacuna-bench allreduce
// --sweep`.
constexpr double kCopiedByte = 0.5;
constexpr double kHashedRow = 64;
constexpr double kMessage = 6'000;
constexpr double kRound = 40'000;

/// One rank's work, in rows.
struct Work {
  double received = 0;
  double copied = 0;
  double hashed = 0;
};

Work doubling_work(double own, double united, int ranks) {
  const int stages = std::bit_width(static_cast<unsigned>(ranks)) - 1;
  const bool has_outer_ranks = !std::has_single_bit(static_cast<unsigned>(ranks));
  Work work;
  if (has_outer_ranks) work = {own + united, 3 * own + 2 * united, 2 * own + united};
  // The union of twice the ranks is taken to grow by the same factor each time.
  const double growth = own > 0 ? std::pow(united / own, 1 / std::log2(ranks)) : 1;
  double partial = own * std::pow(growth, std::log2(ranks) - stages);
  for (int stage = 0; stage < stages; ++stage, partial *= growth) {
    work = {work.received + partial, work.copied + 3 * partial, work.hashed + 2 * partial};
  }
  return work;
}

double table_cost(Algorithm algorithm, const RowCounts& counts, double united, const RowFormat& format, int ranks) {
  const double own = static_cast<double>(counts.total_rows) / ranks;
  const auto table = static_cast<double>(counts.id_limit);
  const double others = (ranks - 1.0) / ranks;
  Work work;
  switch (algorithm) {
    case Algorithm::ALLGATHER: work = {(ranks - 1) * own, (ranks + 1) * own, ranks * own}; break;
    case Algorithm::DOUBLING: work = doubling_work(own, united, ranks); break;
    case Algorithm::PARTITION:
      work = {others * (own + united), 2 * own + united / ranks + united, 1.5 * own + united / 8};
      break;
    default: work = {2 * others * table, 3 * table + own + united, (own + united) / 8};
  }
  const double id_bytes = algorithm == Algorithm::DENSE ? 1.0 / 8 : static_cast<double>(format.id_bytes());
  const auto width = static_cast<double>(format.width);
  return work.received * (id_bytes + width * static_cast<double>(format.value_bytes())) +
         work.copied * width * sizeof(float) * kCopiedByte + work.hashed * kHashedRow;
}

double latency_cost(Algorithm algorithm, int ranks) {
  if (algorithm == Algorithm::DOUBLING) {
    const auto count = static_cast<unsigned>(ranks);
    return (std::bit_width(count) - 1 + (std::has_single_bit(count) ? 0 : 2)) * (kRound + kMessage);
  }
  return (algorithm == Algorithm::ALLGATHER ? 1 : 2) * (kRound + (ranks - 1) * kMessage);
}

}  // namespace

double RowCounts::union_rows() const {
  const auto registers = static_cast<double>(sketch.size());
  double harmonic = 0;
  for (const uint8_t zeros : sketch) harmonic += 1 / static_cast<double>(int64_t{1} << std::min<int>(zeros, 62));
  double estimate = 0.7213 / (1 + 1.079 / registers) * registers * registers / harmonic;
  const auto empty = static_cast<double>(std::ranges::count(sketch, 0));
  if (estimate < 2.5 * registers && empty > 0) estimate = registers * std::log(registers / empty);
  return std::max(static_cast<double>(most_rows),
                  std::min(estimate, static_cast<double>(std::min(total_rows, id_limit))));
}

std::vector<RowCounts> count_rows_of_all_ranks(Link& link, std::span<const SparseTable> tables) {
  std::vector<RowCounts> counts(tables.size());
  std::ranges::transform(tables, counts.begin(), [](const SparseTable& table) { return count_own_rows(table.own); });
  const std::vector<RowCounts> own = counts;
  const auto merge = [&](std::span<Reader> messages) {
    for (size_t t = 0; t < counts.size(); ++t) {
      counts[t] = {.width = own[t].width};
      for (Reader& message : messages) {
        const auto term = message.get<RowCounts>();
        message.require(term.width == own[t].width, "its rows have another width than this rank's");
        message.require(term.total_rows >= 0 && term.total_rows < int64_t{1} << 48,
                        "it has an impossible number of rows");
        add_counts(counts[t], term);
      }
      messages.front().require(counts[t].id_limit >= own[t].id_limit, "it leaves out this rank's rows");
    }
    finish_all(messages);
  };
  butterfly(
      link, [&](Message& message) { message.put_all<RowCounts>(counts); }, merge);
  return counts;
}

Algorithm cheapest_algorithm(std::span<const RowCounts> counts, std::span<const SparseTable> tables, int ranks) {
  if (ranks == 1) return Algorithm::ALLGATHER;
  constexpr std::array kFixed{Algorithm::ALLGATHER, Algorithm::DOUBLING, Algorithm::PARTITION, Algorithm::DENSE};
  // As floats, so that the last bits of one host's logarithms are most unlikely to tip the choice. If they ever do, the
  // ranks' messages will not match.
  std::array<float, kFixed.size()> costs{};
  for (size_t i = 0; i < kFixed.size(); ++i) costs[i] = static_cast<float>(latency_cost(kFixed[i], ranks));
  for (size_t t = 0; t < tables.size(); ++t) {
    const double united = counts[t].union_rows();
    for (size_t i = 0; i < kFixed.size(); ++i) {
      costs[i] += static_cast<float>(table_cost(kFixed[i], counts[t], united, tables[t].format, ranks));
    }
  }
  return kFixed[std::ranges::min_element(costs) - costs.begin()];
}

}  // namespace lacuna::detail

#include <fmt/format.h>
#include <lacuna/ops/sampling.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "ops/embedding/ids.h"
#include "ops/simd/rows.h"

namespace lacuna {
namespace detail {

/// Walker's alias method: a draw picks a column evenly, and then either its own id or its alias.
struct AliasTable {
  struct Column {
    float own_chance;
    float log_probability;
    int64_t alias;
  };

  std::vector<Column> columns;
  /// Includes a digest of the counts and the power, so that ranks and passes can tell two samplers apart.
  std::string description;
};

namespace {

std::vector<AliasTable::Column> alias_columns(std::vector<double> weights) {
  const auto count = std::ssize(weights);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const int64_t commonest = std::ranges::max_element(weights) - weights.begin();
  std::vector<AliasTable::Column> columns(count);
  std::vector<int64_t> below, above;
  for (int64_t id = 0; id < count; ++id) {
    columns[id] = {
        .own_chance = 0, .log_probability = static_cast<float>(std::log(weights[id] / total)), .alias = commonest};
    weights[id] *= static_cast<double>(count) / total;
    (weights[id] < 1 ? below : above).push_back(id);
  }
  while (!below.empty() && !above.empty()) {
    const int64_t giver = above.back();
    columns[below.back()].alias = giver;
    weights[giver] -= 1 - weights[below.back()];
    below.pop_back();
    if (weights[giver] >= 1) continue;
    above.pop_back();
    below.push_back(giver);
  }
  for (int64_t id = 0; id < count; ++id) columns[id].own_chance = static_cast<float>(weights[id]);
  return columns;
}

struct Sample final : Builtin {
  Sample(std::shared_ptr<const AliasTable> from, Shape lengths) : table(std::move(from)), shape(std::move(lengths)) {}
  std::string_view name() const override { return "sample"; }
  std::string attributes() const override { return table->description; }
  Type infer(Inference& /*in*/) const override { return Type::ids(shape); }
  bool is_random() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const RandomStream random = frame.random(frame.output->node->written_name());
    const int64_t first = frame.elements_before(*frame.output);
    kernel.parallel_for(frame.output->size, kGrain / 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto id = static_cast<int64_t>(random.bits(2 * (first + i)) % table->columns.size());
        const AliasTable::Column& column = table->columns[id];
        frame.output->ints[i] = random.uniform(2 * (first + i) + 1) < column.own_chance ? id : column.alias;
      }
    });
  }

  std::shared_ptr<const AliasTable> table;
  Shape shape;
};

struct LogProbability final : Builtin {
  explicit LogProbability(std::shared_ptr<const AliasTable> from) : table(std::move(from)) {}
  std::string_view name() const override { return "log_probability"; }
  std::string attributes() const override { return table->description; }
  Type infer(Inference& in) const override { return Type::dense(in.ids(0).shape); }
  bool separates_examples(Inference& in) const override { return examples_lead(in, infer(in)); }

  void run(Kernel& kernel) const override {
    const int64_t count = std::ssize(table->columns);
    check_ids(kernel, frame_of(kernel).input(0), count, {},
              [&](int64_t) { return fmt::format("the sampler's {} ids", count); });
    std::ranges::transform(kernel.input_ids(0).values, kernel.output().values.begin(),
                           [&](int64_t id) { return table->columns[id].log_probability; });
  }

  std::shared_ptr<const AliasTable> table;
};

}  // namespace
}  // namespace detail

NegativeSampler::NegativeSampler(const std::vector<int64_t>& counts, NegativeSamplerOptions options) {
  const auto fail = [](std::string_view problem) { throw Error(fmt::format("NegativeSampler: {}", problem)); };
  if (!(options.power >= 0 && options.power <= 8))
    fail(fmt::format("power must be from 0 to 8, not {}", options.power));
  std::vector<double> weights(counts.size());
  auto digest = std::bit_cast<uint64_t>(options.power);
  for (size_t id = 0; id < counts.size(); ++id) {
    if (counts[id] < 0) fail(fmt::format("the count of id {} is {}", id, counts[id]));
    weights[id] = counts[id] == 0 ? 0 : std::pow(counts[id], options.power);
    digest = detail::mix(digest + 1 + counts[id]);
  }
  if (std::ranges::count(counts, 0) == std::ssize(counts)) fail("no id has a count above 0");
  table_ = std::make_shared<detail::AliasTable>(detail::AliasTable{
      detail::alias_columns(std::move(weights)), fmt::format("{} ids, digest={:016x}", counts.size(), digest)});
}

Ids NegativeSampler::sample(Graph graph, const Shape& shape, SourceLocation where) const {
  return graph.add(std::make_shared<detail::Sample>(table_, shape), {}, where).as<Ids>();
}

Dense NegativeSampler::log_probability(Ids ids, SourceLocation where) const {
  return make_node(detail::LogProbability(table_), {ids}, where);
}

}  // namespace lacuna

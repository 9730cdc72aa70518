#include <fmt/format.h>
#include <lacuna/ops/sampling.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/embedding/alias_table.h"
#include "ops/embedding/weight_tree.h"
#include "ops/simd/rows.h"
#include "ops/stored/registry.h"

namespace lacuna {
namespace detail {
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

struct Sample final : WithSampler {
  Sample(std::shared_ptr<AliasTable> from, Shape lengths) : WithSampler(std::move(from)), shape(std::move(lengths)) {}
  std::string_view name() const override { return "sample"; }
  OpSettings settings() override { return joined({{"shape", &shape}}, WithSampler::settings()); }
  Type infer(Inference& /*in*/) const override { return Type::ids(shape); }
  std::shared_ptr<const Op> resized(const Shape& output) const override {
    return std::make_shared<Sample>(table, output);
  }
  bool is_random() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const RandomStream random = frame.random(frame.output->node->written_name());
    const int64_t first = frame.elements_before(*frame.output);
    kernel.parallel_for(frame.output->size, kGrain / 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) frame.output->ints[i] = table->draw(random, first + i);
    });
  }

  Shape shape;
};

/// One example's positives. Scanning them is quickest for a few draws, and sorting them for many.
class Positives {
 public:
  explicit Positives(std::span<const int64_t> ids) : ids_(ids) {}

  bool contains(int64_t id) {
    constexpr int kScansWorthASort = 32;
    if (++searches_ > kScansWorthASort) return std::ranges::binary_search(sorted(), id);
    return std::ranges::find(ids_, id) != ids_.end();
  }

  std::span<const int64_t> sorted() {
    if (sorted_.empty()) {
      sorted_.assign(ids_.begin(), ids_.end());
      std::ranges::sort(sorted_);
    }
    return sorted_;
  }

 private:
  std::span<const int64_t> ids_;
  std::vector<int64_t> sorted_;
  int64_t searches_ = 0;
};

/// A draw that hits a positive is made again. After a few such tries, it is made directly from the other ids, which
/// costs more. Both ways give the same distribution.
struct SampleOthers final : WithSampler {
  static constexpr int64_t kTries = 7;

  SampleOthers(std::shared_ptr<AliasTable> from, int64_t draws) : WithSampler(std::move(from)), count(draws) {
    if (!table->columns.empty()) plant_tree();
  }
  std::string_view name() const override { return "sample"; }
  OpSettings settings() override { return joined({{"count", &count}}, WithSampler::settings()); }
  bool is_random() const override { return true; }
  bool equals(const Op& /*other*/) const override { return false; }
  void restore(Inference& in) override {
    WithSampler::restore(in);
    plant_tree();
  }
  /// Every tile would check the ids of all the bags.
  std::optional<TileRule> tile_rule(Inference& /*in*/, const Type& /*output*/) const override { return std::nullopt; }

  Type infer(Inference& in) const override {
    const Shape& shape = input_of_kind(in, 0, {Kind::BAGS, Kind::IDS}).shape;
    if (count < 1) in.fail(fmt::format("the count must be at least 1, not {}", count));
    if (shape.empty() || shape.size() > 2) in.fail("the positives must be bags, or ids with one or two axes");
    return Type::ids({shape[0], count});
  }

  void run(Kernel& kernel) const override {
    const Frame& frame = frame_of(kernel);
    const Slot& in = frame.input(0);
    table->check(kernel, in, -1);
    const RandomStream random = frame.random(frame.output->node->written_name());
    const int64_t first = frame.elements_before(*frame.output);
    const auto start_of = [&](int64_t example) {
      return in.ints + (in.node->type.kind == Kind::BAGS ? in.offsets[example] : example * (in.size / in.shape[0]));
    };
    kernel.parallel_for(in.shape[0], row_grain(16 * count), [&](int64_t begin, int64_t end) {
      for (int64_t example = begin; example < end; ++example) {
        draw(Positives({start_of(example), start_of(example + 1)}), random, first + example * count,
             frame.output->ints + example * count);
      }
    });
  }

  void plant_tree() {
    tree.emplace(std::ssize(table->columns),
                 [&](int64_t id) { return std::exp(double{table->columns[id].log_probability}); });
  }

  /// `first` is the position of `out` among all the draws of the batch.
  void draw(Positives positives, const RandomStream& random, int64_t first, int64_t* out) const {
    std::optional<WeightTree::Others> others;
    const auto draw_from = [&](int64_t number) {
      for (const int64_t last = number + kTries; number < last; ++number) {
        if (const int64_t id = table->draw(random, number); !positives.contains(id)) return id;
      }
      if (!others) others.emplace(*tree, positives.sorted());
      return others->draw(random.bits(2 * number));
    };
    for (int64_t i = 0; i < count; ++i) out[i] = draw_from((first + i) * (kTries + 1));
  }

  std::optional<WeightTree> tree;
  int64_t count;
};

struct LogProbability final : WithSampler {
  using WithSampler::WithSampler;
  std::string_view name() const override { return "log_probability"; }
  Type infer(Inference& in) const override { return Type::dense(in.ids(0).shape); }

  void run(Kernel& kernel) const override {
    table->check(kernel, frame_of(kernel).input(0), {});
    std::ranges::transform(kernel.input_ids(0).values, kernel.output().values.begin(),
                           [&](int64_t id) { return table->columns[id].log_probability; });
  }
};

}  // namespace

void AliasTable::build() {
  const auto fail = [](std::string_view problem) { throw Error(fmt::format("NegativeSampler: {}", problem)); };
  if (!(power >= 0 && power <= 8)) fail(fmt::format("power must be from 0 to 8, not {}", power));
  std::vector<double> weights(counts.size());
  for (size_t id = 0; id < counts.size(); ++id) {
    if (counts[id] < 0) fail(fmt::format("the count of id {} is {}", id, counts[id]));
    weights[id] = counts[id] == 0 ? 0 : std::pow(counts[id], power);
  }
  if (std::ranges::count(counts, 0) == std::ssize(counts)) fail("no id has a count above 0");
  columns = alias_columns(std::move(weights));
}

StoredOps sampling_ops() {
  return {{"sample", 0, [] { return std::make_shared<Sample>(std::make_shared<AliasTable>(), Shape()); }},
          {"sample_others", 1, [] { return std::make_shared<SampleOthers>(std::make_shared<AliasTable>(), 1); }},
          {"log_probability", 1, [] { return std::make_shared<LogProbability>(std::make_shared<AliasTable>()); }}};
}

}  // namespace detail

NegativeSampler::NegativeSampler(const std::vector<int64_t>& counts, NegativeSamplerOptions options)
    : table_(std::make_shared<detail::AliasTable>(detail::AliasTable{counts, options.power})) {
  table_->build();
}

Ids NegativeSampler::sample(Graph graph, const Shape& shape, SourceLocation where) const {
  return graph.add(std::make_shared<detail::Sample>(table_, shape), {}, where).as<Ids>();
}

Ids NegativeSampler::sample(Bags positives, int64_t count, SourceLocation where) const {
  return make_node<Ids>(detail::SampleOthers(table_, count), {positives}, where);
}

Ids NegativeSampler::sample(Ids positives, int64_t count, SourceLocation where) const {
  return make_node<Ids>(detail::SampleOthers(table_, count), {positives}, where);
}

Dense NegativeSampler::log_probability(Ids ids, SourceLocation where) const {
  return make_node(detail::LogProbability(table_), {ids}, where);
}

}  // namespace lacuna

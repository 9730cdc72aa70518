// The examples of a ranking with no histories: each pair of a log asks for its item, given its user.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "graph/random.h"
#include "graph/system/digest.h"
#include "io/parse/block_pipeline.h"
#include "models/ranking/ranking_examples.h"

namespace lacuna::models {
namespace {

class PairExamples final : public RankingExamples {
 public:
  PairExamples(RankingInput input, const TrainOptions& options, const Cluster& cluster, const Messenger& messenger)
      : RankingExamples(input, options, cluster), pairs_(std::move(input.pairs)) {
    knows_all_logs_ = is_whole_log_;
    read_exams(options, messenger);
  }

  int64_t size() const override { return std::ssize(pairs_); }
  uint64_t fingerprint() const override { return detail::digest(std::as_bytes(std::span(pairs_))); }

  Recipe new_recipe(const TrainOptions& given) const override {
    TrainOptions options = given;
    // A user's own towers learn their rows as fast as the ready-made ones.
    if (options.network && !options.optimizer && !options.table_optimizer && !options.table_learning_rate)
      options.table_learning_rate = default_learning_rate(OptimizerType::ADAGRAD, 1);
    Recipe recipe = recipe_for(options);
    recipe.optimizer.half_life = half_life(recipe);
    // The penalty drops every pattern that is weaker than it. Chance alone makes patterns about as strong as `noise`.
    constexpr double kPenaltyToNoise = 0.16;
    constexpr double kLargestPenalty = 0.1;
    double noise = 0;
    for (const auto side : {&Interaction::user, &Interaction::item}) {
      const int32_t last = std::ranges::max(pairs_, {}, side).*side;
      noise += std::sqrt((last + 1.0) / static_cast<double>(size()));
    }
    recipe.l2 = options.l2.value_or(std::min(kLargestPenalty, kPenaltyToNoise * noise));
    return recipe;
  }

  /// The users and items that the model knows get the new pairs' share of their gradients. With all of them, a day's
  /// few pairs would make it forget the rest.
  void take_as_new_rows(Recipe& recipe, int64_t step) override {
    catalog_.add_log(pairs_, is_whole_log_);
    const double all = std::reduce(catalog_.popularity().begin(), catalog_.popularity().end(), 0.0);
    recipe.model.known_share = static_cast<double>(std::ranges::count_if(pairs_, is_positive)) / all;
    recipe.optimizer.half_life = half_life(recipe);
    recipe.optimizer.first_step = step;
  }

  /// A pair has the time of its first row, and none if one of its rows has none.
  void find_times(const TrainOptions& options, const std::string& column,
                  io::Spool<io::RowTime>& times) const override {
    const auto order = [](const Interaction& pair) { return static_cast<uint64_t>(pair.mark()); };
    std::vector<int64_t> places;
    io::Spool<io::RowTime> of_rows;
    io::read_times(
        options.data, options.threads, catalog_.pair_schema(), column, of_rows, [&](const io::ParsedBlock& block) {
          for (size_t cell = 0; cell < block.ids.size(); cell += 2) {
            const int32_t user = block.ids[cell], item = block.ids[cell + 1];
            const Interaction pair{user, static_cast<int32_t>(item - catalog_.size(USERS)), 0};
            const bool is_pair = user != io::kUnseen && item != io::kUnseen;
            places.push_back(is_pair ? std::ranges::lower_bound(pairs_, order(pair), {}, order) - pairs_.begin()
                                     : size());
          }
        });
    std::vector<io::RowTime> firsts(size() + 1, std::numeric_limits<io::RowTime>::infinity());
    for (size_t row = 0; row < places.size(); ++row) {
      io::RowTime& first = firsts[places[row]];
      if (std::isnan(of_rows.values[row]) || of_rows.values[row] < first) first = of_rows.values[row];
    }
    times.append(std::span(firsts).first(size()));
    times.finish();
  }

  bool is_drawn(const HoldOut& split, int64_t row) const override {
    return detail::mix(detail::mix(split.seed) + row) % split.one_in == 0;
  }

  bool can_hold_out(const HoldOut& split) const override {
    std::array<int64_t, 2> counts{};
    for (int64_t row = 0; row < size(); ++row)
      counts[is_held_out(split, row) ? 1 : 0] += is_positive(pairs_[row]) ? 1 : 0;
    return std::ranges::min(counts) >= HoldOut::kFewestRows;
  }

  void begin(const std::optional<HoldOut>& split) override {
    Examples::begin(split);
    const auto is_trained = [this](const Interaction& pair) { return is_trained_on(&pair - pairs_.data()); };
    const auto positive_where = [&](bool trained) {
      return [=](const Interaction& pair) { return is_positive(pair) && is_trained(pair) == trained; };
    };
    trial_ = {};
    if (split)
      trial_ = {ItemsByUser(pairs_, positive_where(false)), ItemsByUser(pairs_, is_trained),
                popularity(positive_where(true))};
    sampler_ = CandidateSampler(popularity(is_trained), split ? trial_.popularity : catalog_.popularity(), kDrawn);
  }

  std::vector<Feed> feeds(const Trainer& trainer, const Recipe& recipe, std::span<const int64_t> rows) override {
    const int64_t from_batch = std::min(std::ssize(rows), CandidateSampler::kMostFromBatch);
    uint64_t seed = recipe.seed;
    for (const int64_t row : rows.first(from_batch)) seed = detail::mix(seed + 1 + row);
    const auto count = static_cast<float>(rows.size());
    std::vector<Lesson> lessons;
    for (const int64_t row : rows)
      lessons.push_back({pairs_[row].user, {}, {&pairs_[row].item, 1}, pairs_[row].weight / count});
    // The earlier logs are not here to show that the new items are rare. Their users, drawn at random, do that.
    const bool has_new_items = recipe.model.known_share < 1 && recipe.is_new_value(ITEMS, catalog_.size(ITEMS) - 1);
    for (const int64_t row : has_new_items ? rows : rows.first(0)) {
      lessons.push_back({earlier_user(recipe.known_values[USERS], detail::mix(seed - row)),
                         {},
                         {&pairs_[rows[0]].item, 1},
                         0,
                         static_cast<float>(1 / recipe.model.known_share - 1) / count});
    }
    return feeds_of(trainer.model(), recipe, lessons, from_batch, seed);
  }

 private:
  static constexpr int64_t kDrawn = 256;

  ItemsByUser own_items() const override { return ItemsByUser(pairs_); }
  Exam exam_of_training_rows() const override { return {ItemsByUser(pairs_, is_positive), {}, catalog_.popularity()}; }

  /// Without a falling rate, the best items keep changing with the latest batches.
  int64_t half_life(const Recipe& recipe) const {
    constexpr int64_t kEpochsInHalfLife = 6;
    return kEpochsInHalfLife * detail::ceil_div(size(), recipe.optimizer.batch_size);
  }

  /// Draws one of the `known` users. The more of them this log has, the better it shows how active each of them is.
  int64_t earlier_user(int64_t known, uint64_t draw) {
    if (!known_in_log_) {
      std::vector<bool> is_in_log(catalog_.size(USERS));
      for (const Interaction& pair : pairs_) is_in_log[pair.user] = pair.user < known;
      known_in_log_ = std::ranges::count(is_in_log, true);
    }
    const int64_t active = pairs_[detail::mix(draw) % pairs_.size()].user;
    const double coverage = static_cast<double>(*known_in_log_) / static_cast<double>(known);
    const bool takes_active = active < known && static_cast<double>(draw >> 40) * 0x1p-24 < coverage * coverage;
    return takes_active ? active : static_cast<int64_t>(draw % known);
  }

  /// Each item's number of pairs, among those that `keep` is true of.
  std::vector<int64_t> popularity(const ItemsByUser::Filter& keep) const {
    std::vector<int64_t> counts(catalog_.size(ITEMS));
    for (const Interaction& pair : pairs_) counts[pair.item] += keep(pair) ? 1 : 0;
    return counts;
  }

  const std::vector<Interaction> pairs_;
  std::optional<int64_t> known_in_log_;
};

}  // namespace

std::unique_ptr<Examples> pair_examples(RankingInput input, const TrainOptions& options, const Cluster& cluster,
                                        const Messenger& messenger) {
  return std::make_unique<PairExamples>(std::move(input), options, cluster, messenger);
}

}  // namespace lacuna::models

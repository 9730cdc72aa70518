// The examples of a ranking that reads histories: each stretch of a user's items asks for the items that come next.
#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "graph/random.h"
#include "graph/system/digest.h"
#include "io/parse/block_pipeline.h"
#include "models/ranking/ranking_examples.h"

namespace lacuna::models {
namespace {

using Events = std::span<const Histories::Event>;

void require_an_order(Events events, const std::string& name, const std::string& column) {
  const auto are_apart = [](const auto& a, const auto& b) { return a.user == b.user && a.time != b.time; };
  if (std::ranges::adjacent_find(events, are_apart) == events.end())
    throw Error(fmt::format("{}: no user has two different times in column {}, so there is no next item to learn", name,
                            io::quote(column)));
}

/// A user may well come back to an item now and then, and yet mostly want new ones. A copy of a row is no return.
bool has_many_repeats(Events events) {
  constexpr double kLeastShare = 0.05;
  std::vector<Histories::Event> by_item(events.begin(), events.end());
  std::ranges::sort(by_item, {}, [](const auto& one) { return std::tuple(one.user, one.item, one.time); });
  double repeats = 0;
  for (size_t i = 1; i < by_item.size(); ++i) {
    const Histories::Event &a = by_item[i - 1], &b = by_item[i];
    repeats += a.user == b.user && a.item == b.item && a.time != b.time ? 1 : 0;
  }
  return repeats >= kLeastShare * static_cast<double>(events.size());
}

/// Dates, seconds and milliseconds since 1970 lie far apart, and would be merged in a wrong order.
void require_same_unit(Events events, std::span<const double> known, const std::string& name) {
  constexpr double kLeastCalendarTime = 1e7, kLeastRatioOfUnits = 50;
  if (events.empty() || known.empty()) return;
  const auto [first, last] = std::ranges::minmax(events, {}, &Histories::Event::time);
  const auto [known_first, known_last] = std::ranges::minmax(known);
  if (last.time < known_first)
    throw Error(name +
                ": all its times come before the model's; write them in the form and the unit of the earlier logs or, "
                "if it is an older log, give it together with those");
  if (known_first > kLeastCalendarTime && first.time > kLeastRatioOfUnits * known_last)
    throw Error(name +
                ": its times are far beyond the model's; write them in the form and the unit of the earlier logs");
}

class SequenceExamples final : public RankingExamples {
 public:
  SequenceExamples(RankingInput input, const TrainOptions& options, const Cluster& cluster, const Messenger& messenger)
      : RankingExamples(input, options, cluster),
        pairs_(std::move(input.pairs)),
        fingerprint_(detail::digest(std::as_bytes(std::span(input.events)))),
        length_(input.history_length),
        is_by_position_(input.is_by_position) {
    const std::string name = io::name_of_files(options.data);
    if (options.resume.empty()) {
      require_an_order(input.events, name, histories_.time_column);
      catalog_.histories.has_repeats = has_many_repeats(input.events);
    } else {
      require_same_unit(input.events, histories_.times(), name);
    }
    if (histories_.has_repeats)
      messenger.note(
          "users often come back to an item, so their own items are ranked too; to leave those out, use {.exclude} "
          "when you recommend");
    cut_stretches(catalog_.histories.merge(input.events));
    // A log of first visits has no next item, but the model is still to keep them.
    if (stretches_.empty()) stretches_.push_back(earlier_.at(0));
    read_exams(options, messenger);
  }

  int64_t size() const override { return std::ssize(stretches_); }
  uint64_t fingerprint() const override { return fingerprint_; }

  Recipe new_recipe(const TrainOptions& given) const override {
    constexpr int64_t kItemsInBatch = 2048, kFewestSteps = 32;
    TrainOptions options = given;
    // Adagrad's first steps suit the number of examples, but here each of those has many gradients.
    if (!options.optimizer && !options.table_optimizer) options.table_optimizer = OptimizerType::LAZY_ADAM;
    if (is_by_position_ && !options.batch_size)
      options.batch_size =
          std::max<int64_t>(1, std::min(size() / kFewestSteps, kItemsInBatch * size() / wanted_count_));
    Recipe recipe = recipe_for(options);
    recipe.optimizer.half_life = half_life(recipe);
    return recipe;
  }

  void take_as_new_rows(Recipe& recipe, int64_t step) override {
    catalog_.add_log(pairs_, is_whole_log_);
    recipe.optimizer.half_life = half_life(recipe);
    recipe.optimizer.first_step = step;
  }

  int64_t patience() const override { return 10; }

  std::string own_hold_out() const override { return "each user's last item"; }
  bool is_drawn(const HoldOut& /*split*/, int64_t row) const override {
    return lesson_of(stretches_[row], true).wanted.empty();
  }
  bool can_hold_out(const HoldOut& /*split*/) const override {
    int64_t held = 0;
    for (int64_t user = 0; user < histories_.users(); ++user) held += can_hide_last(user) ? 1 : 0;
    return std::min(held, wanted_count_ - held) >= HoldOut::kFewestRows;
  }

  void begin(const std::optional<HoldOut>& split) override {
    constexpr int64_t kDrawn = 2048;
    Examples::begin(split);
    is_trial_ = split.has_value();
    trial_ = is_trial_ ? exam_of_training_rows() : Exam();
    const std::vector<int64_t> counts = counts_of_items(is_trial_);
    sampler_ = CandidateSampler(counts, counts, kDrawn);
  }

  void begin_epoch(int64_t epoch) override { epoch_ = epoch; }

  std::vector<Feed> feeds(const Trainer& trainer, const Recipe& recipe, std::span<const int64_t> rows) override {
    // A short log has the same batch in every epoch, and must not have the same draws.
    uint64_t seed = detail::mix(recipe.seed) + epoch_;
    for (const int64_t row : rows) seed = detail::mix(seed + 1 + row);
    std::vector<Lesson> lessons;
    for (const int64_t row : rows) lessons.push_back(lesson_of(stretches_[row], is_trial_));
    // With only the stretches of a new log, the model would forget the others.
    const int64_t recalled =
        earlier_.empty() ? 0 : std::max(std::ssize(rows), recipe.optimizer.batch_size - std::ssize(rows));
    for (int64_t i = 0; i < recalled; ++i)
      lessons.push_back(lesson_of(earlier_[detail::mix(seed + i) % earlier_.size()], false));
    float total = 0;
    for (const Lesson& lesson : lessons) total += lesson.weight;
    for (Lesson& lesson : lessons) lesson.weight /= total;
    return feeds_of(trainer.model(), recipe, lessons, 0, seed);
  }

 private:
  /// An example, whose last wanted item is the one before `end`.
  struct Stretch {
    int32_t user;
    int32_t end;
  };

  int64_t half_life(const Recipe& recipe) const {
    constexpr int64_t kEpochsInHalfLife = 12;
    return kEpochsInHalfLife * detail::ceil_div(size(), recipe.optimizer.batch_size);
  }

  bool can_hide_last(int64_t user) const { return histories_[user].size() > 1; }

  /// Its weight is its number of wanted items. Hiding the user's last item moves each stretch back by one.
  Lesson lesson_of(const Stretch& stretch, bool hides_last) const {
    const History all =
        histories_[stretch.user].first(stretch.end - (hides_last && can_hide_last(stretch.user) ? 1 : 0));
    if (all.empty()) return {stretch.user, {}, {}, 0};
    const History history = all.first(all.size() - 1).last(std::min<size_t>(all.size() - 1, length_));
    const History wanted = all.last(is_by_position_ ? history.size() : 1);
    return {stretch.user, history, wanted, static_cast<float>(wanted.size())};
  }

  void cut_stretches(const std::vector<bool>& is_in_log) {
    for (int32_t user = 0; user < histories_.users(); ++user) {
      for (Stretch stretch{user, static_cast<int32_t>(histories_[user].size())};;) {
        const auto count = static_cast<int32_t>(lesson_of(stretch, false).wanted.size());
        if (count == 0) break;
        const auto end = is_in_log.begin() + histories_.first_of(user) + stretch.end;
        const bool is_of_log = std::find(end - count, end, true) != end;
        (is_of_log ? stretches_ : earlier_).push_back(stretch);
        wanted_count_ += is_of_log ? count : 0;
        stretch.end -= count;
      }
    }
  }

  std::vector<int64_t> counts_of_items(bool hides_last) const {
    std::vector<int64_t> counts(catalog_.size(ITEMS));
    for (const int32_t item : histories_.items()) ++counts[item];
    for (int64_t user = 0; hides_last && user < histories_.users(); ++user) {
      if (can_hide_last(user)) --counts[histories_[user].back()];
    }
    return counts;
  }

  /// Asks for each user's last item, given the others.
  Exam exam_of_training_rows() const override {
    std::vector<Interaction> last, others;
    for (int32_t user = 0; user < histories_.users(); ++user) {
      if (!can_hide_last(user)) continue;
      const History all = histories_[user];
      last.push_back({user, all.back(), 1});
      for (const int32_t item : all.first(histories_.has_repeats ? 0 : all.size() - 1))
        others.push_back({user, item, 1});
    }
    return {ItemsByUser(last), ItemsByUser(others), counts_of_items(true), true};
  }

  ItemsByUser own_items() const override {
    std::vector<Interaction> rows;
    append_own_items(histories_, rows);
    return ItemsByUser(rows);
  }

  const Histories& histories_ = catalog_.histories;
  const std::vector<Interaction> pairs_;
  const uint64_t fingerprint_;
  const int64_t length_;
  const bool is_by_position_;
  /// Those that want an item of this log, and how many items they want; and those of the model's earlier logs.
  std::vector<Stretch> stretches_;
  int64_t wanted_count_ = 0;
  std::vector<Stretch> earlier_;
  bool is_trial_ = false;
  int64_t epoch_ = 0;
};

}  // namespace

std::unique_ptr<Examples> sequence_examples(RankingInput input, const TrainOptions& options, const Cluster& cluster,
                                            const Messenger& messenger) {
  return std::make_unique<SequenceExamples>(std::move(input), options, cluster, messenger);
}

}  // namespace lacuna::models

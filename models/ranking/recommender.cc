#include "models/ranking/recommender.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "io/parse/block_pipeline.h"
#include "io/text/text.h"
#include "models/ranking/ranking_scores.h"
#include "models/serve/scoring.h"

namespace lacuna::models {
namespace {

void tell(const FileOptions& options, const std::vector<std::string>& notes) {
  if (options.on_note) std::ranges::for_each(notes, options.on_note);
}

const Recommender& recommender_in(const OwnServing* serving) {
  const auto* const recommender = dynamic_cast<const Recommender*>(serving);
  if (recommender == nullptr) refuse_recommending();
  return *recommender;
}

Catalog with_features(Catalog catalog, const FeatureFiles& features, const FileOptions& options) {
  for (const Side side : kSides) {
    if (const std::vector<std::string>& paths = side == USERS ? features.users : features.items; !paths.empty())
      tell(options, catalog.set_features(side, read_more_features(catalog, side, paths, options.threads),
                                         io::name_of_files(paths)));
  }
  return catalog;
}

/// The pairs of `FileOptions::exclude`.
struct ExcludedPairs {
  ExcludedPairs(const Catalog& catalog, const FileOptions& options) {
    if (options.exclude.empty()) return;
    tell(options, log.emplace(options.exclude, catalog, false, options.threads).notes);
    items = ItemsByUser(log->rows);
    const auto is_known = [&](const Interaction& row) {
      return row.user < catalog.size(USERS) && row.item < catalog.size(ITEMS);
    };
    if (!log->rows.empty() && std::ranges::none_of(log->rows, is_known))
      tell(options, {io::name_of_files(options.exclude) + ": no row has both a user and an item of the model"});
  }

  std::span<const int64_t> of(std::string_view user) const { return items[log ? log->find_user(user) : io::kUnseen]; }

  std::optional<Log> log;
  ItemsByUser items;
};

/// The distinct ids of one side, in order: first those that are listed, and then those of some files.
io::Vocabulary distinct_ids(const Catalog& catalog, Side side, const std::vector<std::string>& listed,
                            const std::vector<std::string>& files = {}, const FileOptions& options = {}) {
  io::Vocabulary ids;
  for (const std::string& id : listed) ids.add(catalog.spelling(id));
  if (files.empty()) return ids;
  const io::Dataset data(files, catalog.log_schema({&side, 1}, false), {.extend = true, .threads = options.threads});
  tell(options, data.notes());
  add_all(detail::DatasetAccess::data(data.schema())->columns[0].values, ids);
  return ids;
}

}  // namespace

io::Dataset read_more_features(const Catalog& catalog, Side side, const std::vector<std::string>& paths, int threads) {
  if (!catalog.has_features(side))
    throw OptionError(fmt::format("the model was trained without {{.{}_features}}, so it has no use for {}",
                                  kSideNames[side], io::name_of_files(paths)));
  return {paths, catalog.features_schema(side), {.extend = true, .threads = threads}};
}

Recommender::Recommender(Catalog saved, const FeatureFiles& features, const FileOptions& options, const Model& model,
                         Runtime& runtime)
    : catalog_(with_features(std::move(saved), features, options)), towers_(model, runtime, catalog_) {}

void Recommender::score(io::ParsedBlock& block) const {
  // The vectors of so many pairs stay in the cache.
  const size_t at_once = 2 * (1 + (1 << 18) / towers_.width);
  block.outputs.clear();
  for (size_t first = 0; first < block.ids.size(); first += at_once) {
    const std::span pairs = std::span(block.ids).subspan(first, std::min(at_once, block.ids.size() - first));
    std::ranges::copy(score_pairs(pairs), std::back_inserter(block.outputs));
  }
}

std::vector<float> Recommender::score_pairs(std::span<const int32_t> pairs) const {
  std::array<std::vector<int64_t>, 2> members;
  for (size_t i = 0; i < pairs.size(); i += 2) {
    members[USERS].push_back(pairs[i]);
    members[ITEMS].push_back(pairs[i + 1] == io::kUnseen ? io::kUnseen : pairs[i + 1] - catalog_.size(USERS));
  }
  const std::vector<float> users = towers_.vectors(USERS, members[USERS]);
  const std::vector<float> items = towers_.vectors(ITEMS, members[ITEMS]);
  std::vector<float> scores;
  for (int64_t first = 0; first < std::ssize(users); first += towers_.width) {
    const auto user = users.begin() + first;
    scores.push_back(static_cast<float>(std::inner_product(user, user + towers_.width, items.begin() + first, 0.0)));
  }
  require_finite_outputs(scores);
  for (size_t i = 0; i < scores.size(); ++i) {
    if (members[ITEMS][i] == io::kUnseen) scores[i] = -std::numeric_limits<float>::infinity();
  }
  return scores;
}

std::vector<float> Recommender::vector(Side side, std::string_view id) const {
  return towers_.vectors(side, std::array{query_of(side, catalog_.spelling(id))});
}

std::shared_ptr<const ItemIndex> Recommender::candidates_for(Side queried, const io::Vocabulary* among) const {
  IndexOptions options{.normalizes = queried == ITEMS};
  if (among == nullptr) {
    LazyIndex& lazy = indexes_[queried];
    std::call_once(lazy.once, [&] { lazy.index = std::make_shared<ItemIndex>(towers_, options); });
    return lazy.index;
  }
  std::vector<int64_t>& items = options.items.emplace();
  for (int32_t number = 0; number < among->size(); ++number)
    items.push_back(catalog_.ids(ITEMS).find((*among)[number]));
  std::erase(items, io::kUnseen);
  std::ranges::sort(items);
  return std::make_shared<ItemIndex>(towers_, std::move(options));
}

int64_t Recommender::query_of(Side side, std::string_view id) const {
  const int64_t member = catalog_.ids(side).find(id);
  if (member == io::kUnseen && side == ITEMS) throw Error(fmt::format("item {} is not in the model", io::quote(id)));
  return member;
}

int64_t Recommender::checked_top(int64_t top) const {
  if (top < 1) throw OptionError(fmt::format("{{.top}} must be at least 1, not {}", top));
  return std::clamp<int64_t>(catalog_.size(ITEMS), 1, top);
}

std::vector<std::vector<Recommendation>> Recommender::best(const ItemIndex& index, Side side,
                                                           std::span<const int64_t> members, Exclusions excluded,
                                                           int64_t top, const detail::Threads* threads) const {
  std::vector<float> queries = towers_.vectors(side, members);
  if (side == ITEMS) normalize_rows(queries, towers_.width);
  const detail::ScoredRows found = index.best(queries, std::move(excluded), top, threads);
  std::vector<std::vector<Recommendation>> answers(members.size());
  for (size_t place = 0; place < found.rows.size(); ++place) {
    if (const auto item = static_cast<int32_t>(found.rows[place]); item >= 0)
      answers[place / top].push_back({std::string(catalog_.ids(ITEMS)[item]), found.scores[place]});
  }
  return answers;
}

std::vector<Recommendation> Recommender::answer(Side side, std::string_view id, const RecommendOptions& options) const {
  const int64_t member = query_of(side, catalog_.spelling(id));
  std::vector<int64_t> items{side == ITEMS ? member : io::kUnseen};
  for (const std::string& item : options.exclude) items.push_back(catalog_.ids(ITEMS).find(catalog_.spelling(item)));
  Exclusions excluded;
  excluded.add_query(items);
  const io::Vocabulary among = distinct_ids(catalog_, ITEMS, options.among);
  return best(*candidates_for(side, among.size() > 0 ? &among : nullptr), side, {&member, 1}, std::move(excluded),
              checked_top(options.top), nullptr)
      .front();
}

void Recommender::answer_each(const Queries& queries, const Predictor::UseRecommendations& use,
                              const FileOptions& options) const {
  const Side side = queries.similar_items ? ITEMS : USERS;
  if (side == ITEMS && !options.exclude.empty())
    throw OptionError("{.exclude} lists each user's items, so it cannot go with a search for similar items");
  const int64_t top = checked_top(queries.top);
  io::Vocabulary ids = distinct_ids(catalog_, side, queries.ids, queries.files, options);
  if (queries.all) add_all(catalog_.ids(side), ids);
  const io::Vocabulary among = distinct_ids(catalog_, ITEMS, {}, queries.among_files, options);
  const std::shared_ptr<const ItemIndex> index = candidates_for(side, queries.among_files.empty() ? nullptr : &among);
  if (const int64_t unknown = among.size() - index->size(); unknown > 0)
    tell(options, {fmt::format("{}: left out {} that the model lacks", io::name_of_files(queries.among_files),
                               io::counted(unknown, "item"))});
  std::vector<int64_t> members;
  for (int32_t number = 0; number < ids.size(); ++number) members.push_back(query_of(side, ids[number]));
  if (const auto unknown = std::ranges::find(members, io::kUnseen); unknown != members.end()) {
    tell(options, {fmt::format("the model lacks {}, such as {}; an unknown user gets what is popular with everyone",
                               io::counted(std::ranges::count(members, io::kUnseen), "user"),
                               io::quote(ids[static_cast<int32_t>(unknown - members.begin())]))});
  }
  const ExcludedPairs pairs(catalog_, options);
  const detail::Threads threads(options.threads);
  const int64_t at_once = std::clamp<int64_t>((1 << 20) / top, 1, 4096);
  for (int64_t first = 0; first < ids.size(); first += at_once) {
    const std::span some = std::span(members).subspan(first, std::min(at_once, ids.size() - first));
    const auto id = [&](size_t i) { return ids[static_cast<int32_t>(first + i)]; };
    Exclusions excluded;
    for (size_t i = 0; i < some.size(); ++i) excluded.add_query(side == ITEMS ? some.subspan(i, 1) : pairs.of(id(i)));
    const auto answers = best(*index, side, some, std::move(excluded), top, &threads);
    for (size_t i = 0; i < some.size(); ++i) use(id(i), answers[i]);
  }
}

Scores Recommender::evaluate(const std::vector<std::string>& paths, const FileOptions& options) const {
  const ExcludedPairs pairs(catalog_, options);
  if (options.exclude.empty())
    tell(options, {"the users' own items are ranked too, which lowers the scores; give their log as {.exclude}"});
  Log test(paths, catalog_, true, options.threads);
  const ItemsByUser wanted = wanted_items(test, io::name_of_files(paths), catalog_, pairs.items);
  tell(options, test.notes);
  return score_ranking(towers_, *candidates_for(USERS), {wanted, pairs.items, catalog_.popularity()},
                       detail::Threads(options.threads));
}

std::vector<Recommendation> Predictor::recommend(std::string_view user, const RecommendOptions& options) const {
  return recommender_in(own_serving()).answer(USERS, user, options);
}

std::vector<Recommendation> Predictor::similar_items(std::string_view item, const RecommendOptions& options) const {
  return recommender_in(own_serving()).answer(ITEMS, item, options);
}

void Predictor::recommend_each(const Queries& queries, const UseRecommendations& use,
                               const FileOptions& options) const {
  recommender_in(own_serving()).answer_each(queries, use, options);
}

std::vector<float> Predictor::user_vector(std::string_view user) const {
  return recommender_in(own_serving()).vector(USERS, user);
}
std::vector<float> Predictor::item_vector(std::string_view item) const {
  return recommender_in(own_serving()).vector(ITEMS, item);
}

}  // namespace lacuna::models

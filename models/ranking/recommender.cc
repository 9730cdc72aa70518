#include "models/ranking/recommender.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "io/parse/block_pipeline.h"
#include "io/text/text.h"
#include "models/network/builder.h"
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

Recommender::Recommender(Catalog saved, const ModelSpec& spec, const FeatureFiles& features, const FileOptions& options,
                         const Model& model, Runtime& runtime)
    : catalog_(with_features(std::move(saved), features, options)),
      towers_(model, runtime, catalog_),
      knows_strangers_(!spec.is_deep()) {
  if (features.histories.empty()) return;
  const Log log = read_histories(features.histories, catalog_, options.threads);
  tell(options, log.notes);
  for (const Interaction& row : log.rows) visitors_.add(catalog_.ids(USERS)[row.user]);
  std::ranges::remove_copy_if(log.rows, std::back_inserter(dislikes_), is_positive);
  disliked_ = ItemsByUser(dislikes_);
}

void Recommender::refuse_nameless_visitor() const {
  if (visitors_.find("") == io::kUnseen) return;
  throw Error(
      fmt::format("the {{.history}} has no column {}, so it is nobody's, and can only be given its own "
                  "recommendations; add that column",
                  io::quote(catalog_.column(USERS))));
}

const FoldIn& Recommender::fold_in() const {
  std::call_once(fold_in_once_, [&] { fold_in_.emplace(towers_); });
  return fold_in_.value();
}

bool Recommender::is_stranger(int64_t user, History history) const {
  if (knows_strangers_ || !history.empty()) return false;
  io::Batch own;
  catalog_.append_bag(USERS, user, std::nullopt, own);
  return own.bag_ids.empty() || !is_by_example(towers_.model.ranking.queries);
}

void Recommender::put_user_vectors(std::span<const int64_t> members, History given, std::span<float> vectors) const {
  std::vector<int64_t> users(members.begin(), members.end());
  std::vector<History> histories, visits;
  for (int64_t& user : users) {
    histories.push_back(given.empty() ? catalog_.histories[user] : given);
    // A visitor none of whose items is known is a stranger, whatever training saw of that user.
    if (user != io::kUnseen && histories.back().empty() && visitors_.size() > 0 &&
        visitors_.find(catalog_.ids(USERS)[static_cast<int32_t>(user)]) != io::kUnseen)
      user = io::kUnseen;
  }
  std::ranges::copy(towers_.vectors(USERS, users, histories), vectors.begin());
  std::vector<float*> places;
  for (size_t i = 0; i < users.size(); ++i) {
    if (is_stranger(users[i], histories[i])) {
      std::call_once(popular_once_, [&] { popular_ = fold_in().popular_vector(); });
      std::ranges::copy(popular_, &vectors[i * towers_.width]);
    } else if (towers_.history == nullptr && !histories[i].empty()) {
      places.push_back(&vectors[i * towers_.width]);
      visits.push_back(histories[i]);
    }
  }
  if (visits.empty()) return;
  const std::vector<float> fitted = fold_in().vectors(visits);
  for (size_t i = 0; i < places.size(); ++i) std::copy_n(&fitted[i * towers_.width], towers_.width, places[i]);
}

std::vector<float> Recommender::user_vectors(std::span<const int64_t> users, const detail::Threads* threads,
                                             History given) const {
  constexpr int64_t kUsersInPiece = 128;
  std::vector<float> vectors(users.size() * towers_.width);
  const auto put_piece = [&](int64_t piece) {
    const int64_t first = piece * kUsersInPiece, count = std::min(kUsersInPiece, std::ssize(users) - first);
    put_user_vectors(users.subspan(first, count), given, std::span(vectors).subspan(first * towers_.width));
  };
  const int64_t pieces = detail::ceil_div(std::ssize(users), kUsersInPiece);
  if (threads != nullptr) threads->for_each(pieces, put_piece);
  for (int64_t piece = 0; threads == nullptr && piece < pieces; ++piece) put_piece(piece);
  return vectors;
}

void Recommender::score(io::ParsedBlock& block) const {
  refuse_nameless_visitor();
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
    // A user's rows usually come together, and a history takes long to read.
    if (i == 0 || pairs[i] != pairs[i - 2]) members[USERS].push_back(pairs[i]);
    members[ITEMS].push_back(pairs[i + 1] == io::kUnseen ? io::kUnseen : pairs[i + 1] - catalog_.size(USERS));
  }
  const std::vector<float> users = user_vectors(members[USERS]);
  const std::vector<float> items = towers_.vectors(ITEMS, members[ITEMS]);
  std::vector<float> scores;
  auto user = users.begin();
  for (size_t i = 0; i < pairs.size(); i += 2) {
    user += i > 0 && pairs[i] != pairs[i - 2] ? towers_.width : 0;
    scores.push_back(
        static_cast<float>(std::inner_product(user, user + towers_.width, &items[i / 2 * towers_.width], 0.0)));
  }
  require_finite_outputs(scores);
  for (size_t i = 0; i < scores.size(); ++i) {
    if (members[ITEMS][i] == io::kUnseen) scores[i] = -std::numeric_limits<float>::infinity();
  }
  return scores;
}

std::vector<float> Recommender::vector(Side side, std::string_view id) const {
  const std::array member{query_of(side, catalog_.spelling(id))};
  return side == USERS ? user_vectors(member) : towers_.vectors(ITEMS, member);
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
  if (side == USERS && !id.empty()) refuse_nameless_visitor();
  const int64_t member = catalog_.ids(side).find(id);
  if (member == io::kUnseen && side == ITEMS) throw Error(fmt::format("item {} is not in the model", io::quote(id)));
  return member;
}

int64_t Recommender::checked_top(int64_t top) const {
  if (top < 1) throw OptionError(fmt::format("{{.top}} must be at least 1, not {}", top));
  return std::clamp<int64_t>(catalog_.size(ITEMS), 1, top);
}

Recommender::Listed Recommender::listed_items(Side side, const std::vector<std::string>& exclude,
                                              const std::vector<std::string>& history,
                                              const FileOptions& options) const {
  if (side == ITEMS && !history.empty()) throw OptionError("a search for similar items takes no {.history}");
  const auto known_among = [&](const std::vector<std::string>& items, std::string_view option) {
    std::vector<int32_t> known;
    std::vector<std::string> unknown;
    for (const std::string& item : items) {
      const int32_t member = catalog_.ids(ITEMS).find(catalog_.spelling(item));
      member == io::kUnseen ? unknown.push_back(item) : known.push_back(member);
    }
    if (!unknown.empty())
      tell(options, {fmt::format("the model lacks {} of {}: {}", io::counted(std::ssize(unknown), "item"), option,
                                 io::quote_list(unknown))});
    return known;
  };
  Listed listed{known_among(exclude, "{.exclude}"), known_among(history, "{.history}")};
  if (listed.history.empty() && !history.empty())
    throw Error(fmt::format("no item of the history is in the model; they are {}", io::quote_list(history)));
  return listed;
}

std::vector<std::vector<Recommendation>> Recommender::best(
    const ItemIndex& index, Side side, std::span<const int64_t> members, const Listed& listed,
    const std::function<std::span<const int64_t>(size_t)>& excluded, int64_t top,
    const detail::Threads* threads) const {
  Exclusions all;
  for (size_t i = 0; i < members.size(); ++i) {
    std::ranges::copy(listed.excluded, std::back_inserter(all.items));
    if (side == USERS && !catalog_.histories.has_repeats)
      std::ranges::copy(listed.history.empty() ? catalog_.histories[members[i]] : listed.history,
                        std::back_inserter(all.items));
    if (side == USERS) std::ranges::copy(disliked_[members[i]], std::back_inserter(all.items));
    all.add_query(side == ITEMS ? members.subspan(i, 1) : excluded(i));
  }
  std::vector<float> queries =
      side == USERS ? user_vectors(members, threads, listed.history) : towers_.vectors(ITEMS, members);
  if (side == ITEMS) normalize_rows(queries, towers_.width);
  const detail::ScoredRows found = index.best(queries, std::move(all), top, threads);
  std::vector<std::vector<Recommendation>> answers(members.size());
  for (size_t place = 0; place < found.rows.size(); ++place) {
    if (const auto item = static_cast<int32_t>(found.rows[place]); item >= 0)
      answers[place / top].push_back({std::string(catalog_.ids(ITEMS)[item]), found.scores[place]});
  }
  return answers;
}

std::vector<Recommendation> Recommender::answer(Side side, std::string_view id, const RecommendOptions& options) const {
  const int64_t member = query_of(side, catalog_.spelling(id));
  const io::Vocabulary among = distinct_ids(catalog_, ITEMS, options.among);
  return best(
             *candidates_for(side, among.size() > 0 ? &among : nullptr), side, {&member, 1},
             listed_items(side, options.exclude, options.history, {}),
             [](size_t /*i*/) { return std::span<const int64_t>(); }, checked_top(options.top), nullptr)
      .front();
}

void Recommender::answer_each(const Queries& queries, const Predictor::UseRecommendations& use,
                              const FileOptions& options) const {
  const Side side = queries.similar_items ? ITEMS : USERS;
  if (side == ITEMS && !options.exclude.empty())
    throw OptionError("{.exclude} lists each user's items, so it cannot go with a search for similar items");
  const int64_t top = checked_top(queries.top);
  io::Vocabulary ids = distinct_ids(catalog_, side, queries.ids, queries.files, options);
  const Listed listed = listed_items(side, queries.exclude, queries.history, options);
  if (queries.all) add_all(side == USERS && visitors_.size() > 0 ? visitors_ : catalog_.ids(side), ids);
  const io::Vocabulary among = distinct_ids(catalog_, ITEMS, {}, queries.among_files, options);
  const std::shared_ptr<const ItemIndex> index = candidates_for(side, queries.among_files.empty() ? nullptr : &among);
  if (const int64_t unknown = among.size() - index->size(); unknown > 0)
    tell(options, {fmt::format("{}: left out {} that the model lacks", io::name_of_files(queries.among_files),
                               io::counted(unknown, "item"))});
  std::vector<int64_t> members;
  for (int32_t number = 0; number < ids.size(); ++number) members.push_back(query_of(side, ids[number]));
  if (const auto unknown = std::ranges::find(members, io::kUnseen);
      unknown != members.end() && listed.history.empty()) {
    tell(options, {fmt::format("the model lacks {}, such as {}; an unknown user gets what is popular with everyone",
                               io::counted(std::ranges::count(members, io::kUnseen), "user"),
                               io::quote(ids[static_cast<int32_t>(unknown - members.begin())]))});
  }
  const ExcludedPairs pairs(catalog_, options);
  const detail::Threads threads(options.threads);
  const int64_t at_once = std::clamp<int64_t>((1 << 20) / (top + std::ssize(listed.excluded)), 1, 4096);
  for (int64_t first = 0; first < ids.size(); first += at_once) {
    const std::span some = std::span(members).subspan(first, std::min(at_once, ids.size() - first));
    const auto id = [&](size_t i) { return ids[static_cast<int32_t>(first + i)]; };
    const auto answers = best(
        *index, side, some, listed, [&](size_t i) { return pairs.of(id(i)); }, top, &threads);
    for (size_t i = 0; i < some.size(); ++i) use(id(i), answers[i]);
  }
}

Scores Recommender::evaluate(const std::vector<std::string>& paths, const FileOptions& options) const {
  refuse_nameless_visitor();
  const ExcludedPairs pairs(catalog_, options);
  std::vector<Interaction> own = pairs.log ? pairs.log->rows : std::vector<Interaction>();
  append_own_items(catalog_.histories, own);
  std::ranges::copy(dislikes_, std::back_inserter(own));
  const ItemsByUser excluded(own);
  Log test(paths, catalog_, true, options.threads);
  const ItemsByUser wanted = wanted_items(test, io::name_of_files(paths), catalog_, excluded);
  const auto lacks_history = [&](const Interaction& row) {
    return row.user < catalog_.size(USERS) && visitors_.find(catalog_.ids(USERS)[row.user]) == io::kUnseen;
  };
  if (options.exclude.empty() && towers_.history == nullptr && std::ranges::any_of(test.rows, lacks_history))
    tell(options, {"the users' own items are ranked too, which lowers the scores; give their log as {.exclude}"});
  tell(options, test.notes);
  const detail::Threads threads(options.threads);
  return score_ranking(
      catalog_, [&](std::span<const int64_t> users) { return user_vectors(users, &threads); }, *candidates_for(USERS),
      {wanted, excluded, catalog_.popularity()}, threads);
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

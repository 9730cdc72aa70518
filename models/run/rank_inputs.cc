#include "models/run/rank_inputs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "graph/system/digest.h"
#include "io/parse/streaming.h"
#include "io/rows/batches.h"
#include "io/text/byte_layer.h"
#include "models/run/input_names.h"

namespace lacuna::models {
namespace {

bool is_standard_input(const std::string& path) { return path == "/dev/stdin" || path.starts_with("/dev/fd/"); }

bool is_so_on_any(const detail::Ranks* ranks, std::string_view call, bool own) {
  return ranks == nullptr ? own : std::ranges::max(ranks->from_each(call, own ? 1 : 0)) != 0;
}

}  // namespace

void Offer::write(detail::Message& message) const {
  for (const int64_t number :
       {rows, int64_t{state}, bad_rows, int64_t{is_last}, int64_t{has_pipe}, std::ssize(notes), std::ssize(begun)})
    message.put(number);
  for (const std::string* const text : {&error, &reason}) message.put_text(*text);
  for (const std::string& note : notes) message.put_text(note);
  for (const auto& [mark, earlier] : begun) {
    message.put_text(mark.text());
    message.put_text(earlier);
  }
}

Offer Offer::read(detail::Reader& message) {
  Offer offer{message.get<int64_t>(), static_cast<State>(message.get<int64_t>()), message.get<int64_t>(),
              message.get<int64_t>() != 0, message.get<int64_t>() != 0};
  const auto notes = message.get<int64_t>(), begun = message.get<int64_t>();
  offer.error = message.take_text();
  offer.reason = message.take_text();
  while (std::ssize(offer.notes) < notes) offer.notes.emplace_back(message.take_text());
  while (std::ssize(offer.begun) < begun) {
    const std::optional<InputMark> mark = InputMark::from_text(message.take_text());
    message.require(mark.has_value(), "it has no mark of an input");
    offer.begun.emplace_back(mark.value(), message.take_text());
  }
  return offer;
}

bool RankInputs::starts_as_earlier(const std::string& path) const try {
  io::RowStream rows({path}, model_->schema(), 1);
  rows.start(model_->limits());
  io::Batch batch;
  while (!rows.peek(kMarkedRowsOfNamed, batch)) rows.take_bad_rows(kMarkedRowsOfNamed);
  InputMark seen;
  advance(seen, batch);
  return std::ranges::any_of(earlier_, [&](const InputMark& old) {
    return old.rows_done > 0 && seen.rows_done >= std::min(old.rows_done, kMarkedRowsOfNamed) &&
           (old.row_marks.starts_with(seen.row_marks) || seen.row_marks.starts_with(old.row_marks));
  });
} catch (const Error&) {
  // It is told if the run comes to this file.
  return false;
}

bool RankInputs::may_have_earlier_input() const {
  const auto may_be_earlier = [this](const auto& input) {
    return io::is_stream(input.first) || starts_as_earlier(input.first);
  };
  return is_so_on_any(run_.cluster.ranks, "know the inputs", std::ranges::any_of(waiting_, may_be_earlier));
}

RankInputs::RankInputs(const RunContext& run, SavedStream saved) : run_(run), saved_(std::move(saved)) {
  const detail::Ranks* const ranks = run.cluster.ranks;
  const int rank = run.cluster.world.rank(), size = run.cluster.world.size();
  std::vector<std::string> paths, given;
  // The ranks may have seen a growing file or folder at different moments. So they look until they agree, or until
  // none of them sees a change.
  bool are_same = false;
  for (bool has_changed = true; has_changed && !are_same;) {
    const std::vector<std::string> before = std::exchange(given, {});
    agree(ranks, "find the inputs", [&] {
      paths = io::files_to_stream(run.options.data);
      for (const std::string& path : paths) given.push_back(input_name(path));
    });
    const uint64_t own = detail::digest(fmt::format("{}", given));
    are_same = ranks == nullptr || std::ranges::count(ranks->from_each("name the inputs", own), own) == size;
    has_changed = is_so_on_any(ranks, "look at the inputs again", given != before);
  }
  if (are_same && std::ranges::none_of(paths, io::is_stream)) common_files_ = paths;
  for (size_t i = 0, dealt = 0; i < paths.size(); ++i) {
    const bool is_own = is_standard_input(paths[i]);
    if (!are_same || is_own || std::cmp_equal(dealt++ % size, rank))
      waiting_.emplace_back(paths[i], is_own ? input_name(paths[i], rank) : given[i]);
  }
  all_gather(
      ranks, "list the inputs",
      [&](detail::Message& message) {
        for (const auto& input : waiting_) message.put_text(input.second);
      },
      [&](int /*from*/, detail::Reader& message) {
        while (!message.is_at_end()) {
          if (!all_names_.emplace(message.take_text()).second)
            throw Error("a stream on several ranks is given one of its files twice");
        }
      });
}

io::RowStream* RankInputs::first_stream() {
  if (!unstarted_ && !waiting_.empty())
    unstarted_ =
        std::make_unique<io::RowStream>(std::vector{waiting_.front().first}, stream_reading(run_.options).threads);
  return unstarted_.get();
}

void RankInputs::start(const StreamLearner& model, std::vector<InputMark> earlier) {
  model_ = &model;
  earlier_ = std::move(earlier);
  // A short input may look like the start of another.
  std::ranges::stable_sort(earlier_, std::greater(), &InputMark::rows_done);
}

void RankInputs::open_next() {
  io::RowStream& rows = *first_stream();
  if (!rows.has_schema()) rows.use_schema(model_->schema());
  known_classes_ = rows.schema().classes().size();
  rows.allow_empty_files();
  rows.start(model_->limits());
  InputMark fresh{waiting_.front().second};
  // A file may have been renamed, and a pipe may have gone to another rank.
  std::deque<InputMark> candidates;
  for (const InputMark& saved : earlier_) {
    if (saved.name == fresh.name) {
      candidates.push_front(saved);
    } else if (rows.has_pipe() || !all_names_.contains(saved.name)) {
      candidates.push_back(saved);
    }
  }
  input_.emplace(run_, messenger_, saved_.path, std::vector{waiting_.front().first}, std::move(unstarted_),
                 std::move(fresh), std::move(candidates));
  waiting_.pop_front();
  has_caught_up_ = false;
}

bool RankInputs::go_on(Offer& offer) {
  if (!input_) {
    // A pipe that has been looked at has given rows already.
    if (waiting_.empty() || (run_.is_stopping() && !(unstarted_ && unstarted_->has_pipe()))) {
      offer.state = Offer::HAS_ENDED;
      return false;
    }
    open_next();
  }
  StreamInput& input = input_.value();
  const bool is_pipe = input.rows().has_pipe();
  if (!has_caught_up_) {
    has_caught_up_ = input.catch_up();
    // The members of a group must take as long as each other.
    if (!has_caught_up_ && run_.cluster.member != nullptr) return true;
    if (!has_caught_up_) offer.state = is_pipe ? Offer::HAS_MORE : Offer::IS_SKIPPING;
    if (!has_caught_up_) return false;
    offer.begun.emplace_back(input.mark, input.earlier_name.value_or(""));
  }
  const std::optional<int64_t> count = input.look_for_some(model_->recipe().optimizer.batch_size);
  if (count != 0) {
    offer.rows = count.value_or(0);
    offer.is_last = offer.rows > 0 && offer.rows < model_->recipe().optimizer.batch_size && input.has_ended();
    return !count && !is_pipe;
  }
  input.judge();
  input.tell_notes();
  earlier_bad_rows_ += input.bad_rows();
  input_.reset();
  return true;
}

Offer RankInputs::offer() {
  Offer offer = failure_.value_or(Offer());
  run_.stop_has_just_come();
  try {
    while (!failure_ && go_on(offer)) continue;
  } catch (const Error& error) {
    offer.rows = 0;
    offer.state = dynamic_cast<const io::DamagedDataError*>(&error) != nullptr ? Offer::IS_DAMAGED : Offer::HAS_FAILED;
    offer.error = error.what();
    failure_ = Offer{.state = offer.state, .error = offer.error};
  }
  offer.has_pipe = !failure_ && input_ && input_->rows().has_pipe();
  offer.bad_rows = earlier_bad_rows_ + (input_ ? input_->bad_rows() : 0);
  offer.notes = std::exchange(notes_, {});
  if (run_.is_stopping()) offer.reason = run_.request.reason().value();
  return offer;
}

void RankInputs::put_rows(int64_t count, detail::Message& message) {
  const StreamInput& input = input_.value();
  io::clear_rows(model_->schema(), part_);
  io::append_rows(input.batch, 0, count, part_);
  message.put_text(input.mark.name);
  io::put_rows(part_, message);
  message.put(known_classes_);
  if (model_->schema().task() != io::Task::MULTICLASS) return;
  const auto needed = static_cast<size_t>(std::ranges::max(part_.labels)) + 1;
  if (needed <= known_classes_) return;
  const std::vector<std::string> classes = input.rows().classes();
  for (size_t late = known_classes_; late < needed; ++late) message.put_text(classes[late]);
}

}  // namespace lacuna::models

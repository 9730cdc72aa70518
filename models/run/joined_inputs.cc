// A stream on several ranks. Before each step the ranks say how many rows they have at hand, and the batch is made of
// those. Every rank gets the whole batch, so that all follow the data in the same way.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "io/rows/batches.h"
#include "io/text/byte_layer.h"
#include "models/run/continuing.h"
#include "models/run/input_names.h"
#include "models/run/rank_inputs.h"

namespace lacuna::models {
namespace {

/// How many rows each rank gives, as evenly as the offers allow. The ranks take turns at giving one more.
std::vector<int64_t> parts_of_batch(std::span<const Offer> offers, int64_t rows, int64_t turn) {
  std::vector<int64_t> parts(offers.size());
  for (int64_t open = std::ssize(offers); rows > 0 && open > 0;) {
    const int64_t each = std::max<int64_t>(1, rows / open);
    open = 0;
    for (size_t i = 0; i < offers.size(); ++i) {
      const size_t rank = (i + turn) % offers.size();
      const int64_t more = std::min({each, rows, offers[rank].rows - parts[rank]});
      parts[rank] += more;
      rows -= more;
      open += parts[rank] < offers[rank].rows ? 1 : 0;
    }
  }
  return parts;
}

class JoinedInputs final : public StreamRows {
 public:
  JoinedInputs(const RunContext& run, const SavedStream& saved) : run_(run), saved_(saved), own_(run, saved) {
    run.request.has_just_come();
    if (saved.file == nullptr) share_first_rows(first_with_rows());
  }

  const io::Schema& first_schema() const override { return first_schema_.value(); }
  const io::Batch& first_rows() const override { return first_rows_; }
  void start(const StreamLearner& model, Position& position) override;
  io::Batch* next() override;
  std::span<const std::string> classes() override { return classes_; }
  void skip() override;
  int64_t bad_rows() const override { return bad_rows_; }
  void tell_notes() override {
    if (std::exchange(told_bad_rows_, bad_rows_) < bad_rows_)
      run_.messenger.note(io::counted(bad_rows_, "bad row") + " so far, on all the ranks");
  }

 private:
  int first_with_rows();
  void share_first_rows(int source);
  std::vector<InputMark> marks_of_files(const InputMark& of_all) const;
  std::vector<Offer> exchange_offers();
  void take_part(detail::Reader& message);
  [[noreturn]] void throw_ending(std::span<const Offer> offers) const;
  InputMark& mark_of(const std::string& name);
  void begin_input(const InputMark& mark, const std::string& earlier_name);
  void forget_some_absent_inputs();

  const RunContext& run_;
  const SavedStream saved_;
  RankInputs own_;
  std::optional<io::Schema> first_schema_;
  io::Batch first_rows_;

  const StreamLearner* model_ = nullptr;
  Position* position_ = nullptr;
  std::set<std::string> begun_;
  std::vector<std::string> classes_;
  int64_t bad_rows_ = 0;
  int64_t told_bad_rows_ = 0;

  io::Batch batch_;
  io::Batch part_;
  /// This rank's rows in the batch, and where the inputs will stand after it.
  int64_t own_rows_ = 0;
  std::vector<InputMark> after_;
};

int JoinedInputs::first_with_rows() {
  enum Top : int64_t { HAS_ROWS, IS_SILENT, IS_EMPTY };
  for (;;) {
    Top own = IS_EMPTY;
    agree(run_.cluster.ranks, "look for rows", [&] {
      io::RowStream* const rows = own_.first_stream();
      if (rows == nullptr) return;
      if ((run_.stop_has_just_come() || run_.is_stopping()) && rows->has_pipe()) rows->stop();
      std::optional<bool> has_rows = rows->has_first_rows();
      while (!has_rows && !rows->has_pipe()) has_rows = rows->has_first_rows();
      own = !has_rows ? IS_SILENT : *has_rows ? HAS_ROWS : IS_EMPTY;
    });
    std::vector<Top> tops;
    all_gather(
        run_.cluster.ranks, "first rows", [&](detail::Message& message) { message.put(own); },
        [&](int /*from*/, detail::Reader& message) { tops.push_back(message.get<Top>()); });
    // If all are empty, rank 0 says so.
    if (const auto best = std::ranges::min_element(tops); *best != IS_SILENT)
      return static_cast<int>(best - tops.begin());
  }
}

void JoinedInputs::share_first_rows(int source) {
  io::RowStream* const rows = source == run_.cluster.world.rank() ? own_.first_stream() : nullptr;
  agree(run_.cluster.ranks, "fit a schema", [&] {
    if (rows != nullptr) fit_first_rows(run_, *rows);
  });
  all_gather(
      run_.cluster.ranks, "share a schema",
      [&](detail::Message& message) {
        if (rows == nullptr) return;
        io::put_schema(rows->schema(), message);
        io::put_rows(rows->first_rows(), message);
        for (const std::string& note : rows->take_notes()) message.put_text(note);
      },
      [&](int from, detail::Reader& message) {
        if (from != source) return;
        io::take_rows(first_schema_.emplace(io::take_schema(message)), message, first_rows_);
        while (!message.is_at_end()) run_.messenger.note(std::string(message.take_text()));
      });
}

/// One process has read all the files as one input. Every rank goes through them, to find where it stopped in each.
std::vector<InputMark> JoinedInputs::marks_of_files(const InputMark& of_all) const {
  std::vector<InputMark> marks;
  InputMark seen;
  io::Batch batch;
  for (const std::string& path : own_.common_files()) {
    io::RowStream rows({path}, model_->schema(), stream_reading(run_.options).threads);
    rows.start(model_->limits());
    InputMark mark{input_name(path)};
    while (seen.rows_done < of_all.rows_done) {
      const int64_t count = std::min(kFirstRows - seen.rows_done % kFirstRows, of_all.rows_done - seen.rows_done);
      const bool has_come = rows.peek(count, batch);
      rows.take_bad_rows(count);
      if (!has_come) continue;
      if (batch.labels.empty()) break;
      advance(seen, batch);
      advance(mark, batch);
      rows.skip(std::ssize(batch.labels));
      if (seen.rows_done == std::min(kFirstRows, of_all.rows_done) && seen.first_rows != of_all.first_rows)
        return {of_all};
    }
    marks.push_back(mark);
    if (seen.rows_done == of_all.rows_done) break;
  }
  // Otherwise the input that starts with those rows refuses them.
  return seen.rows == of_all.rows ? marks : std::vector{of_all};
}

void JoinedInputs::start(const StreamLearner& model, Position& position) {
  model_ = &model;
  position_ = &position;
  classes_ = model.schema().classes();
  if (position.inputs.empty() && position.rows_done > 0) position.inputs = marks_of_files(position.only_input());
  std::ranges::sort(position.inputs, {}, &InputMark::name);
  position.set_only_input({.rows_done = position.rows_done});
  own_.start(model, position.inputs);
  if (std::ranges::none_of(position.inputs, &InputMark::rows_done) || own_.may_have_earlier_input()) return;
  if (saved_.is_own_work) refuse_to_continue(saved_.path, "other files");
  run_.messenger.info(fmt::format("going on from {} with other rows", saved_.path));
}

void JoinedInputs::begin_input(const InputMark& mark, const std::string& earlier_name) {
  std::vector<InputMark>& inputs = position_->inputs;
  const auto earlier = std::ranges::find_if(inputs, [&](const InputMark& old) {
    return old.name.starts_with(earlier_name) && old.rows == mark.rows && !begun_.contains(old.name);
  });
  if (earlier != inputs.end()) inputs.erase(earlier);
  // The input that had this name may yet come back under another.
  if (InputMark other = std::exchange(mark_of(mark.name), mark); other.rows_done > 0) {
    other.name += fmt::format("-{:x}", other.rows);
    mark_of(other.name) = other;
  }
  begun_.insert(mark.name);
}

void JoinedInputs::forget_some_absent_inputs() {
  constexpr int64_t kMostAbsent = 10'000;
  int64_t absent = 0;
  std::erase_if(position_->inputs, [&](const InputMark& mark) {
    return !begun_.contains(mark.name) && (mark.rows_done == 0 || ++absent > kMostAbsent);
  });
}

InputMark& JoinedInputs::mark_of(const std::string& name) {
  std::vector<InputMark>& inputs = position_->inputs;
  const auto place = std::ranges::lower_bound(inputs, name, {}, &InputMark::name);
  return place != inputs.end() && place->name == name ? *place : *inputs.insert(place, {name});
}

std::vector<Offer> JoinedInputs::exchange_offers() {
  Offer own = own_.offer();
  // Which bad rows are named depends on the clock, and the members of a group must send the same.
  if (run_.cluster.member != nullptr) run_.messenger.notes(std::exchange(own.notes, {}));
  std::vector<Offer> offers;
  all_gather(
      run_.cluster.ranks, "offer rows", [&](detail::Message& message) { own.write(message); },
      [&](int /*from*/, detail::Reader& message) { offers.push_back(Offer::read(message)); });
  bad_rows_ = 0;
  for (const Offer& offer : offers) {
    bad_rows_ += offer.bad_rows;
    run_.messenger.notes(offer.notes);
    for (const auto& [mark, earlier_name] : offer.begun) begin_input(mark, earlier_name);
    // The other ranks then give what they have taken from their pipes.
    if (!offer.reason.empty() || !offer.error.empty())
      run_.request.take(offer.error.empty() ? offer.reason : offer.error);
  }
  position_->rows_done = 0;
  for (const InputMark& mark : position_->inputs)
    position_->rows_done += begun_.contains(mark.name) ? mark.rows_done : 0;
  return offers;
}

void JoinedInputs::throw_ending(std::span<const Offer> offers) const {
  for (const Offer& offer : offers) {
    if (offer.state == Offer::IS_DAMAGED) throw io::DamagedDataError(offer.error);
  }
  for (const Offer& offer : offers) {
    if (offer.state == Offer::HAS_FAILED) throw Error(offer.error);
  }
  throw Stopped{std::ranges::find_if(offers, [](const Offer& offer) { return !offer.reason.empty(); })->reason};
}

io::Batch* JoinedInputs::next() {
  constexpr std::chrono::milliseconds kWhileSilent(5);
  const std::vector<Offer> offers = exchange_offers();
  const auto any = [&](const auto& is_so) { return std::ranges::any_of(offers, is_so); };
  const bool is_ending = any([](const Offer& offer) { return !offer.reason.empty() || !offer.error.empty(); });
  const bool has_ended = !any([](const Offer& offer) { return offer.state < Offer::HAS_ENDED; });
  if (is_ending && !any([](const Offer& offer) { return offer.has_pipe; })) throw_ending(offers);
  // So a run that goes on makes the batches of one that never stopped.
  if (any([](const Offer& offer) { return offer.state == Offer::IS_SKIPPING; })) return nullptr;
  const int64_t batch_size = model_->recipe().optimizer.batch_size;
  const std::vector<int64_t> parts = parts_of_batch(offers, batch_size, model_->step_count());
  const int64_t rows = std::reduce(parts.begin(), parts.end());
  // The rest of a file or of a closed pipe must not wait for a silent pipe.
  if (!has_ended && (rows == 0 || (rows < batch_size && !any([](const Offer& offer) { return offer.is_last; })))) {
    std::this_thread::sleep_for(kWhileSilent);
    return nullptr;
  }
  io::clear_rows(model_->schema(), batch_);
  if (has_ended) {
    forget_some_absent_inputs();
    return &batch_;
  }
  own_rows_ = parts[run_.cluster.world.rank()];
  after_.clear();
  all_gather(
      run_.cluster.ranks, "share rows",
      [&](detail::Message& message) {
        if (own_rows_ > 0) own_.put_rows(own_rows_, message);
      },
      [&](int from, detail::Reader& message) {
        if (parts[from] > 0) take_part(message);
      });
  return &batch_;
}

void JoinedInputs::take_part(detail::Reader& message) {
  InputMark& mark = after_.emplace_back(mark_of(std::string(message.take_text())));
  io::take_rows(model_->schema(), message, part_);
  // Each input numbers its late classes in its own order.
  const auto known = static_cast<float>(message.get<size_t>());
  std::vector<float> numbers;
  while (!message.is_at_end()) {
    const std::string_view name = message.take_text();
    numbers.push_back(static_cast<float>(std::ranges::find(classes_, name) - classes_.begin()));
    if (numbers.back() == static_cast<float>(classes_.size())) classes_.emplace_back(name);
  }
  for (float& label : numbers.empty() ? std::span<float>() : part_.labels)
    label = label < known ? label : numbers.at(static_cast<size_t>(label - known));
  advance(mark, part_);
  io::append_rows(part_, 0, std::ssize(part_.labels), batch_);
}

void JoinedInputs::skip() {
  if (own_rows_ > 0) own_.skip(own_rows_);
  for (const InputMark& mark : after_) mark_of(mark.name) = mark;
  position_->rows_done += std::ssize(batch_.labels);
}

}  // namespace

std::unique_ptr<StreamRows> inputs_of_ranks(const RunContext& run, const SavedStream& saved) {
  return std::make_unique<JoinedInputs>(run, saved);
}

}  // namespace lacuna::models

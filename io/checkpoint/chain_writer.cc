#include "io/checkpoint/chain_writer.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>
#include <utility>

#include "graph/runtime/state.h"
#include "io/checkpoint/chain.h"
#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/saving.h"

namespace lacuna::io {
namespace {

using detail::Snapshot;

/// A model below this size is written in a few hundredths of a second.
constexpr int64_t kSmallModelBytes = 16 << 20;
/// Below this size, a full save costs no more than a delta.
constexpr int64_t kTinyModelBytes = 1 << 20;
constexpr int64_t kMostDeltas = 100;

Company company_of(const Runtime& runtime) {
  const detail::State& state = detail::state_of(runtime);
  return {state.owners(), state.replica};
}

std::string note_name(int64_t save, bool is_shard) {
  return fmt::format("save {} {}", save, is_shard ? "shard" : "end");
}

int64_t bytes_at(const std::filesystem::path& path) {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path, error));
  if (!error) return size;
  int64_t total = 0;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end; entry.increment(error))
    total += bytes_at(entry->path());
  return total;
}

}  // namespace

/// Each rank's part of the facts, and then the decision.
struct ChainWriter::Plan {
  int64_t whole_bytes = 0;
  int64_t delta_bytes = 0;
  /// The number of the delta, or 0 for a full save.
  int64_t delta = 0;
  int64_t writer = 0;
  // Only rank 0 knows the rest.
  int64_t chain_bytes = 0;
  int64_t was_folder = 0;
};

void ChainWriter::pause(Saved& saved, bool has_stepped) {
  if (!options_.every_steps && !options_.every_seconds) return;
  const Runtime& runtime = saved.runtime();
  // The first step also makes the weights, which is no work worth saving.
  if (has_stepped && saves_ == 0 && !has_unsaved_steps_) begun_at_ = Clock::now();
  has_unsaved_steps_ |= has_stepped;
  is_owed_ |= has_stepped && options_.every_steps && runtime.step_count() % *options_.every_steps == 0;
  // A large model's save is put off instead.
  if (is_owed_ && is_small_) wait(runtime);
  bool is_due = is_owed_;
  if (pending_ || (!is_owed_ && options_.every_seconds)) {
    if (meetings_.is_due(company_of(runtime)) || !has_stepped) is_due |= meet(runtime);
  }
  if (is_due && !pending_) begin(saved);
}

void ChainWriter::wait(const Runtime& runtime) {
  constexpr std::chrono::microseconds kShortest(100), kLongest(5000);
  for (auto sleep = kShortest; pending_; sleep = std::min(sleep * 5 / 4, kLongest)) {
    meet(runtime);
    if (pending_) std::this_thread::sleep_for(sleep);
  }
}

bool ChainWriter::meet(const Runtime& runtime) {
  const Company company = company_of(runtime);
  bool is_time = options_.every_seconds && has_unsaved_steps_ &&
                 std::chrono::duration<double>(Clock::now() - begun_at_).count() >= *options_.every_seconds;
  if (company.is_alone() && !has_news_.exchange(false)) return is_time;
  std::vector<SaveState> states;
  meetings_.hold(
      company,
      [&](detail::Message& message) {
        const SaveState own = pending_ ? state_of_pending(company) : SaveState();
        message.put(is_time);
        message.put(own.stage);
        message.put_text(own.text);
      },
      [&](int rank, detail::Reader& message) {
        if (const bool has_time_come = message.get<bool>(); rank == 0) is_time = has_time_come;
        states.push_back({message.get<SaveState::Stage>(), std::string(message.take_text())});
      });
  if (!pending_) return is_time;

  const auto count = [&](SaveState::Stage stage) { return std::ranges::count(states, stage, &SaveState::stage); };
  for (const SaveState::Stage bad : {SaveState::NOT_FINITE, SaveState::FAILED, SaveState::LOST}) {
    if (const auto found = std::ranges::find(states, bad, &SaveState::stage); found != states.end() && pending_)
      end_pending(runtime, *found);
  }
  if (!pending_ || count(SaveState::WRITING) > 0) return is_time;
  if (states[0].stage == SaveState::SAVED) {
    end_pending(runtime, states[0]);
  } else if (!std::exchange(pending_->has_named_shards, true) && own_part_) {
    std::vector<std::string> checksums(states.size());
    std::ranges::transform(states, checksums.begin(), &SaveState::text);
    own_part_->name_shards(std::move(checksums));
  }
  return is_time;
}

SaveState ChainWriter::state_of_pending(const Company& company) {
  detail::GroupMember* const member = company.member();
  if (member == nullptr) {
    const std::lock_guard lock(mutex_);
    return state_;
  }
  const bool is_there = pending_.value().writer == member->process() || member->answers(pending_.value().writer);
  for (const bool is_shard : {false, true}) {
    const std::optional<std::string> note = meetings_.board(*member).read(note_name(saves_, is_shard));
    // Group 0 has more to do after its shard.
    if (note && !note->empty() && (is_there || !is_shard || !company.leads()))
      return {static_cast<SaveState::Stage>(note->front()), note->substr(1)};
  }
  if (has_news_) {
    const std::lock_guard lock(mutex_);
    return state_;
  }
  return {is_there ? SaveState::WRITING : SaveState::LOST};
}

void ChainWriter::tell(const Noticeboard* board, int64_t save, const SaveState& state) {
  SaveState kept = state;
  try {
    if (board != nullptr)
      return void(board->post(note_name(save, state.stage == SaveState::HAS_SHARD), char{state.stage} + state.text));
  } catch (const Error& error) {
    kept = {SaveState::FAILED, error.what()};
  }
  const std::lock_guard lock(mutex_);
  state_ = std::move(kept);
  has_news_ = true;
}

void ChainWriter::end_pending(const Runtime& runtime, const SaveState& end) {
  const int64_t step = std::exchange(pending_, std::nullopt).value().step;
  own_part_.reset();
  detail::Store::Updater store(detail::state_of(runtime).store);
  std::optional<detail::SavePoint>& point = store.save_point();
  const bool is_ours = point && point->chain == path_;
  if (end.stage == SaveState::SAVED) {
    saved_step_ = step;
    if (is_ours) point->checksum = end.text;
    if (is_ours && point->number == 0) point->full_save = end.text;
    return;
  }
  if (is_ours) store.set_save_point({});
  has_unsaved_steps_ = true;
  if (end.stage == SaveState::NOT_FINITE) throw NonFiniteError(end.text);
  if (end.stage == SaveState::FAILED) throw Error(end.text);
  is_owed_ = true;
}

ChainWriter::Plan ChainWriter::own_plan(Saved& saved, const Company& company) const {
  detail::Store::Updater store(detail::state_of(saved.runtime()).store);
  const std::optional<detail::SavePoint>& last = store.save_point();
  const bool leads = company.leads();
  std::error_code unknown;
  Plan own{.whole_bytes = Snapshot::bytes(store, Snapshot::Rows::ALL, !leads),
           .writer = company.replica != nullptr ? company.member()->process() : 0,
           .was_folder = std::filesystem::is_directory(path_, unknown) ? 1 : 0};
  if (!last || last->has_weights_only || last->variables != store.variable_count()) return own;
  if (leads) {
    const std::optional<std::string> next = path_for_delta_after(*last, path_);
    // A folder may be mounted in one that cannot be written.
    if (!next || ::access(write_target(*next).parent_path().c_str(), W_OK) != 0) return own;
    const Archive full_save(path_);
    if (!saved.can_follow(full_save) || !(options_.prefers_deltas || full_save.has_field(kTakesDeltasKey))) return own;
    for (int64_t number = 1; number <= last->number; ++number) own.chain_bytes += bytes_at(delta_path(path_, number));
  }
  own.delta = last->number + 1;
  own.delta_bytes = Snapshot::bytes(store, Snapshot::Rows::CHANGED, !leads);
  return own;
}

ChainWriter::Plan ChainWriter::plan(Saved& saved, bool is_urgent) {
  const Company company = company_of(saved.runtime());
  if (saves_ == 0) {
    agree(company.replica == nullptr ? company.ranks : nullptr, "lock a folder", [&] {
      if (company.leads() && !lock_) lock_.emplace(path_, company.member(), WriterLock::For::A_RUN);
    });
  }
  Plan all;
  meetings_.hold(
      company, [&](detail::Message& message) { message.put(own_plan(saved, company)); },
      [&](int rank, detail::Reader& message) {
        const auto one = message.get<Plan>();
        if (rank == 0) return void(all = one);
        all.whole_bytes += one.whole_bytes;
        all.delta_bytes += one.delta_bytes;
        if (one.delta != all.delta) all.delta = 0;
        if (rank == company.ranks->rank()) all.writer = one.writer;
      });
  const int64_t room = options_.prefers_deltas ? std::max(all.whole_bytes, kSmallModelBytes) : all.whole_bytes;
  const bool has_room = all.delta <= kMostDeltas && all.chain_bytes + all.delta_bytes <= room;
  const bool is_worth_it =
      options_.prefers_deltas || (all.whole_bytes >= kTinyModelBytes && 2 * all.delta_bytes <= all.whole_bytes);
  // A warning leaves no time to fold a large model's chain.
  if (!is_worth_it || !(has_room || (is_urgent && all.whole_bytes >= kSmallModelBytes))) all.delta = 0;
  return all;
}

SafetensorsContents ChainWriter::extras(Saved& saved, const Plan& plan) const {
  SafetensorsContents contents = saved.extras(plan.delta > 0 ? Extent::DELTA : Extent::FULL);
  if (plan.delta == 0 && !options_.prefers_deltas && plan.whole_bytes >= kTinyModelBytes)
    contents.metadata[kTakesDeltasKey] = "1";
  return contents;
}

void ChainWriter::note_begun(const Plan& plan) {
  ++saves_;
  is_small_ = plan.whole_bytes < kSmallModelBytes;
  is_owed_ = has_unsaved_steps_ = false;
  begun_at_ = Clock::now();
}

void ChainWriter::begin(Saved& saved) {
  // The header of a file that is written in one pass is written last.
  if (is_stream(path_)) return save(saved);
  const Runtime& runtime = saved.runtime();
  detail::State& state = detail::state_of(runtime);
  const Company company = company_of(runtime);
  detail::GroupMember* const member = company.member();
  const Plan next = plan(saved, false);
  const bool is_delta = next.delta > 0;
  if (is_delta && company.ranks != nullptr) {
    state.reading(detail::key_with<char>(saves_, path_), [&] {
      detail::Store::Updater store(state.store);
      agree_on_changes(store, company.ranks);
      return true;
    });
  }
  note_begun(next);
  pending_ = {runtime.step_count(), static_cast<int>(next.writer)};
  state_ = {};
  has_news_ = false;
  SafetensorsContents contents = extras(saved, next);

  BackgroundSave::Target target{.model = path_,
                                .path = is_delta ? delta_path(path_, next.delta) : path_,
                                .is_folder = company.ranks != nullptr || (!is_delta && is_checkpoint_folder(path_)),
                                .was_folder = !is_delta && next.was_folder != 0};
  if (company.ranks != nullptr) target.shard = {company.ranks->rank(), company.ranks->size()};
  const Noticeboard* const board = member != nullptr ? &meetings_.board(*member) : nullptr;
  if (member != nullptr) {
    target.turn = begin_turn(*member, path_);
    for (const bool is_shard : {false, true}) board->remove(note_name(saves_ - 2, is_shard));
  }
  const auto tell_news = [this, board, save = saves_](const SaveState& news) { tell(board, save, news); };

  detail::Store::Updater store(state.store);
  if (store.is_stale()) return;
  const detail::SavePoint last = store.save_point().value_or(detail::SavePoint());
  if (is_delta) follow(last, contents.metadata);
  try {
    if (member == nullptr || member->process() == next.writer) {
      auto snapshot = std::make_unique<Snapshot>(store, is_delta ? Snapshot::Rows::CHANGED : Snapshot::Rows::ALL);
      snapshot->detach();
      own_part_ = std::make_unique<BackgroundSave>(target, std::move(snapshot), std::move(contents), tell_news);
    }
  } catch (const std::exception& error) {
    // The other ranks learn of it at the next meeting.
    tell_news({SaveState::FAILED, error.what()});
  }
  store.set_save_point(detail::SavePoint{.full_save = last.full_save, .number = next.delta, .chain = path_});
}

void ChainWriter::save(Saved& saved) {
  const Runtime& runtime = saved.runtime();
  try {
    wait(runtime);
  } catch (const NonFiniteError&) {
    throw;
  } catch (const Error&) {
    // This save may yet succeed, and says why if it does not.
  }
  const Plan next = plan(saved, true);
  note_begun(next);
  const auto set_chain = [&](const std::string& chain) {
    detail::Store::Updater store(detail::state_of(runtime).store);
    if (std::optional<detail::SavePoint>& point = store.save_point()) point->chain = chain;
  };
  // `extras` may change what a delta follows, so none may follow an earlier save if this one fails.
  if (next.delta == 0) detail::Store::Updater(detail::state_of(runtime).store).set_save_point({});
  set_chain("");
  save_variables(runtime, next.delta > 0 ? delta_path(path_, next.delta) : path_, extras(saved, next),
                 NonFinite::REFUSED, next.delta > 0 ? Extent::DELTA : Extent::FULL);
  set_chain(path_);
  saved_step_ = runtime.step_count();
}

void ChainWriter::close(const Runtime& runtime) {
  own_part_.reset();
  detail::Store::Updater store(detail::state_of(runtime).store);
  std::optional<detail::SavePoint>& point = store.save_point();
  if (point && point->chain == path_) pending_ ? store.set_save_point({}) : point->chain.clear();
  pending_.reset();
}

}  // namespace lacuna::io

#include "models/run/save_places.h"

#include <filesystem>
#include <utility>

#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/replacing.h"
#include "models/run/best_epoch.h"
#include "models/run/continuing.h"

namespace lacuna::models {
namespace {

/// `out` itself, and then the names that a run falls back on in turn.
std::string beside(const std::string& out, int place) {
  return place == 0 ? out : io::without_last_slashes(beside(out, place - 1)).append(kUnfinishedEnding);
}

bool holds_a_model(const std::string& path) { return io::output_at(path) || io::is_checkpoint_folder(path); }

/// True for data, and for a model that may be in use: a finished or a packed one. To a run with epochs, a stream's
/// model is one too.
bool must_outlast_checkpoints(const std::string& path, bool is_stream) try {
  io::require_replaceable_model(path, io::Output::MODEL);
  if (io::is_stream(path)) return false;
  const io::ModelFiles files(path);
  return files.full_save().has_field(io::kPackedKey) || (!is_stream && was_stream(files.newest())) ||
         is_finished(files.newest());
} catch (const io::OverwriteError&) {
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

SavePlaces::SavePlaces(const TrainOptions& options, const ModelArchive* resumed, const distributed::World& world)
    : out_(options.out) {
  const auto is_resumed = [&](const std::string& path) { return resumed != nullptr && resumed->archive.is_at(path); };
  // A stream and a chain of deltas are meant to grow in place.
  const bool goes_on_in_place =
      resumed != nullptr && (options.stream || options.deltas || !is_finished(resumed->newest()));
  const auto is_own = [&](const std::string& path) { return goes_on_in_place && is_resumed(path); };
  const auto first_place_from = [&](int place) {
    while (!out_.empty() && world.rank() == 0 && !is_own(beside(out_, place)) &&
           must_outlast_checkpoints(beside(out_, place), options.stream))
      ++place;
    return place;
  };
  const auto agreed = [&](int place) { return static_cast<int>(world.broadcast(place)); };
  const int last_place = agreed(first_place_from(0));
  checkpoints_ = beside(out_, last_place);
  stopping_ = beside(out_, agreed(holds_a_model(out_) && !is_own(out_) ? first_place_from(1) : 0));
  replaces_another_ = !options.continue_ && holds_a_model(stopping_) && !is_resumed(stopping_);
  for (const std::string& path : {out_, stopping_, best_epoch_path(out_)}) {
    if (world.rank() == 0) io::remove_leftovers(path);
  }
  for (int place = 0; options.continue_ && place <= std::max(1, last_place); ++place) {
    const std::string path = beside(out_, place);
    if (agreed(holds_a_model(path) && !is_resumed(path) ? 1 : 0) == 0) continue;
    try {
      candidates_.insert(path == checkpoints_ ? candidates_.begin() : candidates_.end(),
                         std::make_unique<ModelArchive>(path));
    } catch (const Error& error) {
      throw Error(fmt::format("{}; so {{.continue_}} cannot go on from it", error.what()));
    }
  }
}

std::unique_ptr<ModelArchive> SavePlaces::take_up(
    const std::function<std::optional<std::string>(const ModelArchive&)>& difference) {
  std::optional<std::pair<std::string, std::string>> refusal;
  for (std::unique_ptr<ModelArchive>& file : std::exchange(candidates_, {})) {
    const std::string& path = file->files.path();
    if (const std::optional<std::string> found = difference(*file)) {
      if (path == out_ || path == checkpoints_) refusal = {path, *found};
    } else if (path == out_ || !is_finished(file->newest())) {
      checkpoints_ = stopping_ = path;
      return std::move(file);
    }
  }
  if (refusal) refuse_to_continue(refusal->first, refusal->second);
  return nullptr;
}

void SavePlaces::claim(const detail::GroupMember* member, const Messenger& messenger) {
  if (stopping_ == out_) return;
  lock_.emplace(stopping_, member, io::WriterLock::For::A_RUN);
  if (replaces_another_)
    messenger.note(stopping_ + " holds an earlier run's model, which this run's unfinished one may replace");
}

}  // namespace lacuna::models

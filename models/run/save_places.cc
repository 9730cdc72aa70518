#include "models/run/save_places.h"

#include <filesystem>

#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/replacing.h"

namespace lacuna::models {
namespace {

/// `out` itself, and then the names that a run falls back on in turn.
std::string beside(const std::string& out, int place) {
  return place == 0 ? out : io::without_last_slashes(beside(out, place - 1)).append(kUnfinishedEnding);
}

bool holds_a_model(const std::string& path) { return io::output_at(path) || io::is_checkpoint_folder(path); }

/// True for data, and for a model that may be in use: a finished one, a packed one or that of a stream.
bool must_outlast_checkpoints(const std::string& path) try {
  io::require_replaceable_model(path, io::Output::MODEL);
  if (io::is_stream(path)) return false;
  const io::Archive file(path);
  return file.has_field(io::kPackedKey) || io::lists_rows(file.fields()) || is_finished(io::ModelFiles(path).newest());
} catch (const io::OverwriteError&) {
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

SavePlaces::SavePlaces(const TrainOptions& options, const ModelArchive* resumed, const distributed::World& world)
    : out_(options.out) {
  const auto is_resumed = [&](const std::string& path) { return resumed != nullptr && resumed->archive.is_at(path); };
  const auto is_anothers = [&](const std::string& path) { return holds_a_model(path) && !is_resumed(path); };
  const auto first_place_from = [&](int place) {
    while (!out_.empty() && world.rank() == 0 && !is_resumed(beside(out_, place)) &&
           must_outlast_checkpoints(beside(out_, place)))
      ++place;
    return place;
  };
  const auto agreed = [&](int place) { return beside(out_, static_cast<int>(world.broadcast(place))); };
  checkpoints_ = agreed(first_place_from(0));
  stopping_ = agreed(is_anothers(out_) ? first_place_from(1) : 0);
  replaces_another_ = is_anothers(stopping_);
}

void SavePlaces::claim(const detail::GroupMember* member, const Messenger& messenger) {
  if (stopping_ == out_) return;
  lock_.emplace(stopping_, member, io::WriterLock::For::A_RUN);
  if (replaces_another_)
    messenger.note(stopping_ + " holds an earlier run's model, which this run's unfinished one may replace");
}

}  // namespace lacuna::models

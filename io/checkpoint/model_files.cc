#include "io/checkpoint/model_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <filesystem>
#include <utility>

#include "io/checkpoint/chain.h"
#include "io/checkpoint/delta_names.h"

namespace lacuna::io {
namespace {

constexpr const char* kNewFullSaveKey = "lacuna.chain.full_save";
constexpr const char* kNewDeltasKey = "lacuna.chain.deltas";
/// A process has about 65,000 mappings. The later deltas of a longer chain can be read only until they are removed.
constexpr size_t kMostKeptDeltas = 1 << 14;

bool is_there(const std::string& path) {
  std::error_code unknown;
  return std::filesystem::exists(path, unknown);
}

bool follows(const Archive& delta, const Archive& full_save) {
  return delta.has_field(kDeltaNumberKey) && save_point_of(delta).full_save == save_point_of(full_save).full_save;
}

/// False for a file that does not open, since that may be a damaged delta of this chain.
bool is_of_another_chain(const std::string& path, const Archive& full_save) try {
  return !follows(Archive(path), full_save);
} catch (const Error&) {
  return false;
}

}  // namespace

ModelFiles::ModelFiles(std::string path) : path_(std::move(path)) {
  // A save changes the note or the full save before it touches any delta. So if those two have stayed as they were, the
  // deltas that were opened meanwhile are right, and so is an error.
  for (bool is_settled = false; !is_settled;) {
    deltas_.clear();
    full_save_.emplace(path_);
    if (full_save_->has_field(kDeltaNumberKey)) return;
    const std::optional<int64_t> noted = noted_delta_count(path_, full_save_->checksum());
    std::exception_ptr error;
    try {
      open_deltas(noted);
    } catch (const Error&) {
      error = std::current_exception();
    }
    is_settled = noted == noted_delta_count(path_, full_save_->checksum()) && full_save_->is_at(path_);
    if (is_settled && error) std::rethrow_exception(error);
  }
}

void ModelFiles::open_deltas(std::optional<int64_t> noted_count) {
  if (noted_count) {
    for (int64_t number = 1; number <= *noted_count; ++number) {
      try {
        add_delta(waiting_delta_path(path_, number));
      } catch (const Error&) {
        if (is_there(waiting_delta_path(path_, number))) throw;
        add_delta(delta_path(path_, number));
      }
    }
    return;
  }
  std::set<int64_t> numbers = delta_numbers(path_);
  numbers.erase(0);
  const auto is_old = [this](int64_t number) { return is_of_another_chain(delta_path(path_, number), full_save()); };
  if (std::ranges::all_of(numbers, is_old)) return;
  for (int64_t number = 1, last = *numbers.rbegin(); number <= last; ++number) {
    if (!is_there(delta_path(path_, number)))
      throw Error(fmt::format("{} is missing, so the deltas up to {} cannot be loaded", delta_path(path_, number),
                              delta_path(path_, last)));
    add_delta(delta_path(path_, number));
  }
}

void ModelFiles::add_delta(const std::string& path) {
  Archive& delta = deltas_.emplace_back(path);
  if (!follows(delta, full_save())) delta.fail("it does not follow the full save " + path_);
  // A chain may have more files than a process may open.
  delta.give_up_descriptor(deltas_.size() <= kMostKeptDeltas);
}

bool ModelFiles::are_at(const std::string& path) const try {
  return full_save().is_at(path) && ModelFiles(path).newest().checksum() == newest().checksum();
} catch (const Error&) {
  return false;
}

std::optional<std::string> ModelFiles::next_delta(const detail::SavePoint& reached) const {
  // A rerun may have saved the same full save again, and gone on with other deltas.
  const bool has_same_deltas = reached.number == 0 || full_save().is_at(path_) ||
                               checksum_at(delta_path(path_, reached.number)) == reached.checksum;
  if (is_there(path_) && (!has_same_deltas || checksum_at(path_) != full_save().checksum())) return std::nullopt;
  const std::string next = delta_path(path_, reached.number + 1);
  const bool has_old_deltas = noted_delta_count(path_, full_save().checksum()).has_value() ||
                              (reached.number == 0 && is_of_another_chain(next, full_save()));
  return has_old_deltas ? waiting_delta_path(path_, reached.number + 1) : next;
}

std::optional<std::string> path_for_delta_after(const detail::SavePoint& last, const std::string& path) try {
  if (is_stream(path)) return std::nullopt;
  const Archive full_save(path);
  std::set<int64_t> numbers = delta_numbers(path);
  numbers.erase(0);
  const bool ends_with_last = save_point_of(full_save).checksum == last.full_save &&
                              !noted_delta_count(path, full_save.checksum()) && std::ssize(numbers) == last.number &&
                              (numbers.empty() || (*numbers.rbegin() == last.number &&
                                                   checksum_at(delta_path(path, last.number)) == last.checksum));
  return ends_with_last ? std::optional(delta_path(path, last.number + 1)) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

SafetensorsContents note_of_new_chain(const std::string& checksum, int64_t deltas) {
  SafetensorsContents note{
      .metadata = {{kDeltaNumberKey, "0"}, {kNewFullSaveKey, checksum}, {kNewDeltasKey, std::to_string(deltas)}}};
  seal(note);
  return note;
}

std::optional<int64_t> noted_delta_count(const std::string& model, const std::string& checksum) try {
  if (!is_there(delta_path(model, 0))) return std::nullopt;
  const Archive note(delta_path(model, 0));
  return note.field(kNewFullSaveKey) == checksum ? std::optional(note.count_field(kNewDeltasKey)) : std::nullopt;
} catch (const Error&) {
  // The save has ended and removed it, or it is no note.
  return std::nullopt;
}

std::string checksum_at(const std::string& path) try { return Archive(path).checksum(); } catch (const Error&) {
  return "";
}

}  // namespace lacuna::io

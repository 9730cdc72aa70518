// The files and pipes that one rank of a stream reads, one after another.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/system/message.h"
#include "models/run/stream_input.h"
#include "models/run/stream_rows.h"

namespace lacuna::models {

/// What a rank tells the others before each step.
struct Offer {
  enum State { HAS_MORE, IS_SKIPPING, HAS_ENDED, HAS_FAILED, IS_DAMAGED };

  void write(detail::Message& message) const;
  static Offer read(detail::Reader& message);

  /// The rows that it has at hand, up to a batch.
  int64_t rows = 0;
  State state = HAS_MORE;
  int64_t bad_rows = 0;
  /// True if the rows are the last of their input.
  bool is_last = false;
  /// True if it has taken rows from a pipe that it has yet to give.
  bool has_pipe = false;
  /// Its error, and its reason to stop. Each may be empty.
  std::string error{};
  std::string reason{};
  std::vector<std::string> notes{};
  /// The inputs that have been begun since the last offer, each with its name in the saved run.
  std::vector<std::pair<InputMark, std::string>> begun{};
};

class RankInputs {
 public:
  /// Collective. If all the ranks name the same files, those are dealt out. Each has a standard input of its own.
  RankInputs(const RunContext& run, SavedStream saved);

  /// The first of this rank's inputs, before `start`. Null if it has none.
  io::RowStream* first_stream();
  /// Every file that any rank reads, if all name the same and none is a pipe.
  const std::vector<std::string>& common_files() const { return common_files_; }

  /// `earlier` says how far the saved run came in its inputs.
  void start(const StreamLearner& model, std::vector<InputMark> earlier);
  /// Collective, and only before the first offer. True if any rank has a pipe, or a file that starts as one of those.
  bool may_have_earlier_input() const;
  /// It waits for the rows of a file, but not for those of a pipe. An input's error goes into the offer.
  Offer offer();
  /// Adds the first rows of those that were offered, with the classes that the model lacked when their input began.
  void put_rows(int64_t count, detail::Message& message);
  void skip(int64_t count) { input_.value().skip(count); }

 private:
  bool starts_as_earlier(const std::string& path) const;
  void open_next();
  /// Returns false if the offer is complete.
  bool go_on(Offer& offer);

  const RunContext& run_;
  const SavedStream saved_;
  /// Each has its path and its name.
  std::deque<std::pair<std::string, std::string>> waiting_;
  std::set<std::string> all_names_;
  std::vector<std::string> common_files_;

  const StreamLearner* model_ = nullptr;
  std::vector<InputMark> earlier_;
  std::unique_ptr<io::RowStream> unstarted_;
  /// The notes wait here for the next offer.
  std::vector<std::string> notes_;
  const Callbacks keep_notes_{.on_message = [this](const Message& message) { notes_.push_back(message.text); }};
  const Messenger messenger_{keep_notes_};
  std::optional<StreamInput> input_;
  bool has_caught_up_ = false;
  size_t known_classes_ = 0;
  int64_t earlier_bad_rows_ = 0;
  std::optional<Offer> failure_;
  io::Batch part_;
};

}  // namespace lacuna::models

// Telling the caller's callbacks what a run is doing.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/training.h>

#include <exception>
#include <functional>
#include <new>
#include <string>
#include <vector>

#include "graph/system/limits.h"
#include "io/text/text.h"

namespace lacuna::models {

/// Passes messages to the callbacks. Only one process of a job speaks, and the others stay silent.
struct Messenger {
  std::string reworded(const std::string& text) const { return callbacks.reword ? callbacks.reword(text) : text; }
  /// An empty text says nothing.
  void say(Message::Kind kind, const std::string& text) const {
    if (!text.empty() && callbacks.on_message && speaks(true)) callbacks.on_message({kind, reworded(text)});
  }
  void info(const std::string& text) const { say(Message::INFO, text); }
  void note(const std::string& text) const { say(Message::NOTE, text); }
  void notes(const std::vector<std::string>& texts) const {
    for (const std::string& text : texts) note(text);
  }
  void warn(const std::string& text) const { say(Message::WARNING, text); }
  void rows(const std::vector<std::string>& paths, int64_t count, const io::Schema& schema) const {
    std::string columns = schema.describe();
    columns.pop_back();
    info(fmt::format("{}: {}\n{}", fmt::join(paths, ", "), io::counted(count, "row"), columns));
  }
  /// The run has failed already, so an exception from the callback is dropped.
  void fail(const std::string& cause) const try { say(Message::FAILURE, cause); } catch (const std::exception&) {
    // The RunError that follows gives the cause.
  }
  void result(const std::string& part, const Scores& scores) const {
    const std::string users = scores.ranking ? " of " + io::counted(scores.ranking->users, "user") : "";
    say(Message::RESULT,
        fmt::format("{}: {}{}, {}", part, io::counted(scores.examples, "row"), users, scores.describe()));
  }
  void progress(const Progress& progress) const {
    if (callbacks.on_progress && speaks(false)) callbacks.on_progress(progress);
  }
  std::optional<std::string> stop_reason() const {
    return callbacks.stop_reason ? callbacks.stop_reason() : std::nullopt;
  }

  const Callbacks& callbacks;
  /// Whether this process speaks. It may wait for a moment if it must be sure.
  std::function<bool(bool must_be_sure)> speaks = [](bool /*must_be_sure*/) { return true; };
};

/// The message of an error, in words that a user can act on.
inline std::string cause_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) == nullptr) return error.what();
  return "out of memory; " + detail::describe_memory_limit();
}

}  // namespace lacuna::models

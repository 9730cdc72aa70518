// Scalars for TensorBoard. docs/file-formats.md describes the files.
#pragma once

#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "models/run/messages.h"

namespace lacuna::models {

/// Only the process that speaks writes, and each run writes files of its own. With no folder, nothing is written.
class EventLog {
 public:
  EventLog(std::string folder, const Messenger& messenger) : folder_(std::move(folder)), messenger_(messenger) {}

  /// Call it before a model's first step in this run. What an earlier run has logged after `step` then counts no more.
  /// A trial has a folder of its own. Throws if the file cannot be made.
  void begin(bool is_trial, int64_t step);
  /// The values are in the file when it returns. If they cannot be written, there is one warning.
  void add(int64_t step, const std::string& prefix, const std::vector<std::pair<std::string, double>>& values);

 private:
  void open(int64_t step);
  void write_event(int64_t step, const std::string& content);

  const std::string folder_;
  const Messenger& messenger_;
  bool is_trial_ = false;
  bool has_failed_ = false;
  std::string path_;
  std::ofstream file_;
};

}  // namespace lacuna::models

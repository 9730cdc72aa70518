// Each user's items in the order of time, in the numbers of a Catalog.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/checkpoint/archive.h"
#include "io/text/dates.h"

namespace lacuna::models {

using History = std::span<const int32_t>;

class Histories {
 public:
  /// A model keeps so many of a user's latest items, and all those of the log that it has just learnt from.
  static constexpr int64_t kMostKept = 10'000;

  struct Event {
    int32_t user;
    int32_t item;
    double time;
  };

  Histories() = default;
  /// Reads those of a saved model, which may have none.
  explicit Histories(io::Archive& archive);
  /// The new tensors borrow this object's memory.
  void store(io::SafetensorsContents& contents) const;
  bool fits(int64_t users, int64_t items) const;

  /// Oldest first. Any number that is not a user's gives none.
  History operator[](int64_t user) const;
  int64_t users() const { return std::ssize(offsets_) - 1; }
  /// The position of the user's first item among those of all the users.
  int64_t first_of(int64_t user) const { return offsets_[user]; }
  std::span<const int32_t> items() const { return items_; }
  std::span<const double> times() const { return times_; }

  /// Adds events, which are sorted by user and then by time. One that is here already is not added twice. Returns for
  /// each of `items` whether it is among the events.
  std::vector<bool> merge(std::span<const Event> events);
  /// Forgets the items of each user for whom `is_forgotten` is true.
  void forget(const std::vector<bool>& is_forgotten);

  /// The log's column of times. Empty unless the model reads histories.
  std::string time_column;
  /// True if users often come back to an item, so that their own items are ranked too.
  bool has_repeats = false;
  /// How the logs are written. These hold for a later file whose own rows do not show it.
  io::DateOrder date_order = io::DateOrder::UNKNOWN;
  bool is_latest_first = false;

 private:
  std::vector<int64_t> offsets_{0};
  std::vector<int32_t> items_;
  std::vector<double> times_;
};

}  // namespace lacuna::models

// How often each value of the training rows has come.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "io/rows/stored_rows.h"

namespace lacuna::models {

/// Rows of one value that come close together in time, as those of an order or a session do, would all be new to a
/// model at once. So they count as one arrival. Time is the first column of dates, or else the order of the rows.
class Arrivals {
 public:
  /// The first `known[c]` values of column c have come often before. Collective if the rows are split.
  Arrivals(const detail::StoredRows& rows, std::span<const int64_t> known, const detail::Ranks* ranks);
  /// From 0 to 255, for a table row or a key. Rows past 2^26 share their counts.
  int of(int64_t row) const { return row == io::kUnseen ? 1 : at(place_of(row)); }

  // The counts lie in `size` places.
  size_t size() const { return counts_.size(); }
  size_t place_of(int64_t row) const { return (is_keyed_ ? io::hash_of_key(row) : row) & mask_; }
  int at(size_t place) const;

 private:
  static constexpr uint32_t kPlaces = 1 << 26, kMostRows = 255, kMostStretches = 24;

  struct Count {
    uint32_t rows : 8 = 0;
    /// A bit for each stretch of time that has one of the rows.
    uint32_t stretches : kMostStretches = 0;
  };

  void find_time(const detail::SchemaData& schema, std::span<const int64_t> firsts);
  void count(const detail::StoredRows& rows, int64_t first_slot, int64_t end_slot, bool with_lists);
  void add_up(const detail::Ranks& ranks);

  bool is_keyed_;
  /// Gives an id its place in `counts_`.
  uint32_t mask_ = kPlaces - 1;
  std::vector<Count> counts_;
  int64_t stretches_ = kMostStretches;
  /// If a column gives the time: its slot, its first table row, and the stretch of each of its rows.
  int64_t time_slot_ = -1;
  int64_t first_time_ = 0;
  std::vector<uint8_t> stretch_of_time_;
};

}  // namespace lacuna::models

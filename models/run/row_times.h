// The times of a run's rows, for a trial that holds out the latest.
#pragma once

#include <lacuna/models/training.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "io/parse/parsed_block.h"
#include "io/rows/spool.h"

namespace lacuna::models {

/// A number, or a date's nanoseconds since 1970. It holds any integer of 64 bits exactly. NaN stands for no time.
using RowTime = long double;

/// Reads the run's files once more, and gives `times` the time of each row. `use` is called with each block of rows.
void read_times(const TrainOptions& options, const io::Schema& schema, const std::string& column,
                io::Spool<RowTime>& times, const std::function<void(const io::ParsedBlock&)>& use = {});

/// Marks the latest of the rows that have a time: as near to one in `one_in` as can be without parting equal times.
/// Throws if there are no two different times.
std::vector<bool> latest_rows(std::span<const RowTime> times, int64_t one_in, const std::string& column);

}  // namespace lacuna::models

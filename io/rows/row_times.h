// The times of some rows, for a trial that holds out the latest, and for putting a log in order.
#pragma once

#include <lacuna/io/dataset.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "io/parse/parsed_block.h"
#include "io/rows/spool.h"
#include "io/text/dates.h"

namespace lacuna::io {

/// A number, or a date's nanoseconds since 1970. It holds any integer of 64 bits exactly. NaN stands for no time.
using RowTime = long double;

/// Reads files that have been read before, and gives `times` the time of each row. `use` is called with each block of
/// rows. Returns the order of day and month that the dates show. If they show none, `usual` holds, and is returned.
DateOrder read_times(const std::vector<std::string>& paths, int threads, const Schema& schema,
                     const std::string& column, Spool<RowTime>& times,
                     const std::function<void(const ParsedBlock&)>& use = {}, DateOrder usual = DateOrder::UNKNOWN);

/// Marks the latest of the rows that have a time: as near to one in `one_in` as can be without parting equal times.
/// Throws if there are no two different times.
std::vector<bool> latest_rows(std::span<const RowTime> times, int64_t one_in, const std::string& column);

}  // namespace lacuna::io

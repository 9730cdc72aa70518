// Going through files once with a known schema, in bounded memory, as their rows arrive.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/features/parsed_block.h"

namespace lacuna::io {

struct Stream {
  Extras extras{};
  /// Zero means one for each core.
  int threads = 0;
  /// Is called with each encoded block, on any thread, and several calls may run at once.
  std::function<void(ParsedBlock&)> work{};
  /// Is then called with each block in order. Its labels are final by then.
  std::function<void(const ParsedBlock&)> use{};
  /// Is called when all that `use` has been given is known to have been read rightly. That is after every block, except
  /// while a number such as 1,234 waits for a later one to show what its comma means.
  std::function<void()> confirm{};
};

/// Returns the notes that a Dataset of those files would have.
std::vector<std::string> stream_files(const std::vector<std::string>& paths, const Schema& schema,
                                      const Stream& stream);

}  // namespace lacuna::io

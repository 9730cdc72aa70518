// Going through files once with a known schema, in bounded memory, as their rows arrive.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/parse/parsed_block.h"

namespace lacuna::io {

struct Stream {
  Extras extras{};
  /// Zero means one for each core.
  int threads = 0;
  /// Called with each encoded block, on any thread. Several calls may run at once.
  std::function<void(ParsedBlock&)> work{};
  /// Called with each block after `work`, in the file's order. The block's labels are final by then.
  std::function<void(const ParsedBlock&)> use{};
  /// Called when all the blocks that `use` has received are known to have been read correctly. That is usually after
  /// every block. A number such as 1,234 delays the call until a later number shows what the comma means.
  std::function<void()> confirm{};
  /// Called once, after the last file.
  std::function<void(const std::vector<UnknownValues>&)> on_unknown{};
};

/// The files that some paths stand for. A misspelt name is refused here, before the files ahead of it are gone through.
std::vector<std::string> files_to_stream(const std::vector<std::string>& given);

/// Streams the files, and returns the notes that a Dataset of those files would have.
std::vector<std::string> stream_files(const std::vector<std::string>& given, const Schema& schema,
                                      const Stream& stream);

}  // namespace lacuna::io

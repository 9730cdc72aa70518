// Which values a model has learnt, and counting the others.
#pragma once

#include <lacuna/models/model.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "graph/system/per_thread.h"
#include "io/parse/parsed_block.h"

namespace lacuna::models {

/// Does `ParsedBlock::find_untrained` for an encoded block, if the schema needs that. Any number of threads may call
/// it.
void find_untrained(const Model& model, const Runtime& runtime, const io::Schema& schema, io::ParsedBlock& block);

/// A tally to which many threads add, each in cache lines of its own.
class SharedTally {
 public:
  explicit SharedTally(const detail::SchemaData& schema);
  SharedTally(const SharedTally&) = delete;
  SharedTally& operator=(const SharedTally&) = delete;
  ~SharedTally();

  void add(const io::ParsedBlock& block);
  /// Returns the sum, and starts again from nothing.
  io::UnknownTally take();

 private:
  struct Count {
    std::atomic<int64_t> values;
    std::atomic<int64_t> unknown;
    std::atomic<int64_t> unreadable;
  };
  /// One for each column. The `values` of one more are added to those of every single-valued column.
  using Counts = std::vector<Count>;

  size_t singles_;
  std::array<std::atomic<Counts*>, detail::kThreadSlots> parts_{};
  std::vector<std::atomic<bool>> has_example_;
  std::mutex mutex_;
  std::vector<std::string> examples_;
};

}  // namespace lacuna::models

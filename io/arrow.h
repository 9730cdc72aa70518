// Tables in memory, from any library that exports the Arrow C stream interface. See docs/data.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

// Arrow's C ABI, which every user declares for itself. The guards are the standard ones, so Arrow's own headers may be
// included before or after this one.
extern "C" {

#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  struct ArrowSchema** children;
  struct ArrowSchema* dictionary;
  void (*release)(struct ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  struct ArrowArray** children;
  struct ArrowArray* dictionary;
  void (*release)(struct ArrowArray*);
  void* private_data;
};

#endif

#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

struct ArrowArrayStream {
  int (*get_schema)(struct ArrowArrayStream*, struct ArrowSchema* out);
  int (*get_next)(struct ArrowArrayStream*, struct ArrowArray* out);
  const char* (*get_last_error)(struct ArrowArrayStream*);
  void (*release)(struct ArrowArrayStream*);
  void* private_data;
};

#endif
}

namespace lacuna::detail {
class MemoryTable;
}

namespace lacuna::io {

/// A table that stands in for a data file. It is a handle, and may be read any number of times, from any threads.
class ArrowTable {
 public:
  /// Reads the stream to its end and releases it, even if this throws. The batches are kept, and not copied. They are
  /// released when the last handle is gone and no reading is under way.
  explicit ArrowTable(ArrowArrayStream* stream, const std::string& name = "table");

  /// While a copy of the handle lives, every function that takes the path of a data file accepts this text. It is
  /// "<name>", or "<name 2>" and so on if another table has that path. Messages show it.
  const std::string& path() const;
  int64_t rows() const;

  /// Lets a table be given in place of a list of paths: `Dataset(table, options)` or `predictor.evaluate(table)`.
  operator std::vector<std::string>() const { return {path()}; }

 private:
  std::shared_ptr<const detail::MemoryTable> table_;
};

}  // namespace lacuna::io

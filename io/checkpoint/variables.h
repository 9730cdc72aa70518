// A checkpoint as part of a larger file, such as a model that also holds its vocabularies.
#pragma once

#include <lacuna/io/checkpoint.h>

#include <string>
#include <vector>

#include "io/checkpoint/archive.h"

namespace lacuna::io {

/// Weights that are not finite never replace a file. This says whether they may go into a new one.
enum class NonFinite { REFUSED, INTO_A_NEW_FILE };

/// As `save_checkpoint`, with `extras` beside the variables. Their tensors have reserved names.
void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras,
                    NonFinite non_finite = NonFinite::INTO_A_NEW_FILE);

/// Where the rows of tables that have since grown belong.
struct TableGrowth {
  struct Move {
    int64_t from = 0;
    int64_t to = 0;
    int64_t count = 0;
  };
  /// It applies to each matrix that has `old_rows` in the file and `new_rows` in the graph. Other rows stay as they
  /// are.
  int64_t old_rows = 0;
  int64_t new_rows = 0;
  std::vector<Move> moves{};
};

/// As `load_checkpoint`.
void load_variables(Runtime& runtime, const Archive& archive, const LoadOptions& options,
                    const TableGrowth& growth = {});

}  // namespace lacuna::io

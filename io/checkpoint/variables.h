// A checkpoint as part of a larger file, such as a model that also holds its vocabularies.
#pragma once

#include <lacuna/io/checkpoint.h>

#include <string>
#include <vector>

#include "graph/store/store.h"
#include "io/checkpoint/archive.h"
#include "io/checkpoint/model_files.h"

namespace lacuna::io {

inline constexpr const char* kStepKey = "lacuna.step";
inline constexpr const char* kSeedKey = "lacuna.seed";

/// With a tensor's name after it, marks a variable that no optimizer changes.
inline constexpr const char* kFrozenKeyPrefix = "lacuna.frozen.";

inline TensorType stored_type(const detail::VariableInfo& variable) {
  return {variable.is_counter ? "I64" : "F32", variable.shape};
}

/// Weights that are not finite never replace a file. NonFinite says whether they may be saved to a new file.
enum class NonFinite { REFUSED, INTO_A_NEW_FILE };

enum class Extent { FULL, DELTA };

/// Like `save_checkpoint` or `save_delta`, but also saves `extras`. The tensors in `extras` must have reserved names.
void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras,
                    NonFinite non_finite = NonFinite::INTO_A_NEW_FILE, Extent extent = Extent::FULL);

/// Saves the graph's variables, with the values that they have in the files, and `extras`. Only a small piece is in
/// memory at a time, unless a table is keyed or there are deltas. The files are verified whole, and values that are not
/// finite are refused.
void copy_weights(const Graph& graph, const ModelFiles& files, const std::string& path, SafetensorsContents extras);
/// Saves a copy of each of the files, and checks them on the way.
void copy_files(const ModelFiles& files, const std::string& path);

/// A source of the values that the archive holds for the variable. Throws if it holds none that fit.
detail::ChunkSource stored_values(Archive& archive, const detail::VariableInfo& variable);

/// Says where each saved row belongs in a table that has grown since the save.
struct TableGrowth {
  struct Move {
    int64_t from = 0;
    int64_t to = 0;
    int64_t count = 0;
  };
  /// Where a saved row belongs, or -1 if no move has it.
  int64_t moved(int64_t row) const;

  /// The growth applies to each matrix that has `old_rows` in the file and `new_rows` in the graph.
  int64_t old_rows = 0;
  int64_t new_rows = 0;
  /// The moves, in the order of the rows. A row that no move fills keeps its current value, or gets its initial value.
  std::vector<Move> moves{};
  /// The tables whose names start with this only gain rows at their end, whatever their size.
  std::optional<std::string> own_prefix{};
};

struct Loading {
  TableGrowth growth{};
  /// If true, a variable that has no values yet uses the mapped file as its memory.
  bool maps = false;
  /// A delta ignores the options, and is loaded as its full save was.
  Extent extent = Extent::FULL;
  /// True if nobody is likely to read the file again. It then passes through a small part of the kernel's cache.
  bool is_last_reading = false;
};

/// Like `load_checkpoint` or `load_delta`, for an open archive. The whole archive is verified.
void load_variables(Runtime& runtime, Archive& archive, const LoadOptions& options, const Loading& loading = {});
/// Loads the full save, and then each delta.
void load_variables(Runtime& runtime, const ModelFiles& files, const LoadOptions& options, Loading loading = {});

}  // namespace lacuna::io

// The file of a model. docs/file-formats.md specifies it.
#pragma once

#include <lacuna/models/model.h>

#include <memory>
#include <optional>
#include <string>

namespace lacuna::models {

class ModelArchive;

struct PackOptions {
  /// See `ModelSpec::table_precision`. By default the tables keep theirs.
  std::optional<Table::Precision> precision{};
};

/// An open file, or folder of shards, that `train` or `ModelFile::pack` wrote. Opening it reads and checks the schema,
/// and reads no weights. The model of a stream includes the deltas that lie beside it then. It stays the same
/// model if a save replaces those files. Any number of threads may use it at once.
class ModelFile {
 public:
  explicit ModelFile(const std::string& path);

  const ModelSpec& spec() const;
  const io::Schema& schema() const;
  /// Makes a new graph of the model. Throws if the graph is damaged, or has an op that this program lacks.
  Model model() const;
  bool is_packed() const;
  bool has_deltas() const;
  /// False if the run that saved the model was interrupted, or is still going on.
  bool is_finished() const;
  /// The path that was opened.
  const std::string& path() const;

  /// Loads the weights into a Runtime whose graph is that of a `model()`. It checks every checksum that
  /// opening did not. A packed file's weights are mapped and not copied, unless the Runtime has used its variables
  /// already. Changing them later changes neither the file nor another Runtime.
  void load_weights(Runtime& runtime) const;

  // These two read a variable of a `model()` straight from the file, so they suit a model that does
  // not fit in memory. The first call checks every checksum. They cannot read a keyed table, or a model with deltas.
  Tensor<float> read(const Parameter& parameter) const;
  Tensor<float> read_row_range(const Table& table, int64_t first, int64_t count) const;

  /// Writes a copy of the model, with its shards or its deltas. The copy replaces a model at `path` in one step, and
  /// replaces no other kind of file.
  void save(const std::string& path) const;

  /// Writes the model again, for serving. The packed file has no optimizer state, so training cannot go on from it.
  /// Loading it maps its weights and vocabularies into memory, so the processes of one host share a single copy. The
  /// write is atomic, and the file is read-only.
  void pack(const std::string& path, const PackOptions& options = {}) const;

 private:
  friend class ModelArchive;
  friend class Predictor;

  std::shared_ptr<const ModelArchive> archive_;
};

}  // namespace lacuna::models

// The parts of a model's file that both predicting and training use: a checkpoint, the schema and the ModelSpec.
#pragma once

#include <lacuna/models/model.h>
#include <lacuna/models/model_file.h>

#include <mutex>
#include <optional>
#include <string>

#include "io/checkpoint/model_files.h"
#include "io/text/text.h"

namespace lacuna::models {

class Catalog;

inline constexpr const char* kEpochsKey = "lacuna.training.epochs";
inline constexpr const char* kEpochsDoneKey = "lacuna.training.epochs_done";

/// The fields and tensors that say what the model is. They borrow the memory of the schema, and of the catalog that a
/// ranking model has.
io::SafetensorsContents describe_model(const ModelSpec& spec, const io::Schema& schema, const Catalog* catalog);

/// Throws an OptionError, whose message starts with `prefix`, if an output of this kind may not go to `path`. Writing
/// would be refused too, but only after the work is done.
void refuse_overwriting(std::string_view prefix, const std::string& path, io::Output kind, bool is_sharded = false);

/// Throws unless the archive is the full save of a model.
ModelSpec spec_of(const io::Archive& archive);
/// Those fields of a sealed full save that come from `describe_model`. The weights of one save can take the place of
/// another's if these are the same.
io::Metadata description_in(io::Metadata fields);
/// False if the run that saved the file was interrupted, or is still going on.
bool is_finished(const io::Archive& newest);

class ModelArchive {
 public:
  explicit ModelArchive(const std::string& model_path);
  /// Reads the same open files afresh.
  explicit ModelArchive(const ModelFile& file);

  bool is_packed() const;
  /// The file's model, with tables of this form. An error names the file.
  Model model(const ModelSpec& form) const;
  /// Reads the catalog of a ranking model.
  std::optional<Catalog> catalog() const;
  /// The last delta, or else the full save. It says how far training has come.
  const io::Archive& newest() const { return files.newest(); }
  /// Loads the variables of the file and its deltas into `runtime`. `grown` must be `schema`, or extend it.
  void load(Runtime& runtime, const io::Schema& grown, const io::LoadOptions& options) const;
  /// Fills `out`, whose shape is set, straight from the file. The first call verifies the file.
  void read(const Value& variable, int64_t first_row, Tensor<float>& out) const;

  template <class Number>
  Number number(const std::string& key) const {
    const std::optional<Number> found = io::parse<Number>(newest().field(key));
    if (!found) newest().refuse_unknown(key);
    return *found;
  }

  const io::ModelFiles files;
  /// The full save.
  io::Archive archive{files.full_save()};
  const ModelSpec spec = spec_of(archive);
  const io::Schema schema;

 private:
  mutable std::mutex mutex_;
  mutable std::optional<io::Archive> verified_;
  /// The time of change that the file had when it was verified.
  mutable int64_t verified_at_ = 0;
};

}  // namespace lacuna::models

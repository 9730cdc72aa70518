// The parts of a model's file that both predicting and training use: a checkpoint, the schema and the ModelSpec.
#pragma once

#include <lacuna/models/model.h>

#include <mutex>
#include <optional>
#include <string>

#include "io/checkpoint/archive.h"
#include "io/text/text.h"
#include "models/serving/catalog.h"

namespace lacuna::models {

inline constexpr const char* kEpochsKey = "lacuna.training.epochs";
inline constexpr const char* kEpochsDoneKey = "lacuna.training.epochs_done";

/// The fields and tensors that say what the model is. They borrow the memory of the schema, and of the catalog that a
/// ranking model has.
io::SafetensorsContents describe_model(const ModelSpec& spec, const io::Schema& schema, const Catalog* catalog);

/// Throws an OptionError if a file exists at `path` and has the ending of a data file. The message starts with
/// `prefix`. Without this check, `lacuna pack model --out day*.csv`, with the output's name forgotten, would replace
/// the first data file.
void refuse_data_file_as_out(std::string_view prefix, const std::string& path);

/// Like `refuse_data_file_as_out`, for a file of JSON. It also refuses a model, and never refuses older JSON.
void refuse_other_file_as_json(std::string_view prefix, const std::string& path);

class ModelArchive {
 public:
  explicit ModelArchive(const std::string& path);

  bool is_packed() const;
  /// Reads the catalog of a ranking model.
  std::optional<Catalog> catalog() const;
  /// Loads the file's variables into `runtime`. `grown` must be `schema`, or extend it.
  void load(Runtime& runtime, const io::Schema& grown, const io::LoadOptions& options) const;
  /// Fills `out`, whose shape is set, straight from the file. The first call verifies the file.
  void read(const Value& variable, int64_t first_row, Tensor<float>& out) const;

  template <class Number>
  Number number(const std::string& key) const {
    const std::optional<Number> found = io::parse<Number>(archive.field(key));
    if (!found) archive.refuse_unknown(key);
    return *found;
  }

  io::Archive archive;
  const ModelSpec spec;
  const io::Schema schema;

 private:
  ModelSpec read_spec() const;

  mutable std::mutex mutex_;
  mutable std::optional<io::Archive> verified_;
};

}  // namespace lacuna::models

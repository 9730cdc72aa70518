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

/// Where a model of a stream has its delta with this number, counted from 1.
std::string delta_path(const std::string& model, int64_t number);
/// The highest number of any delta beside the model, or 0.
int64_t last_delta_beside(const std::string& model);

class ModelArchive {
 public:
  explicit ModelArchive(const std::string& model_path);

  bool is_packed() const;
  /// Reads the catalog of a ranking model.
  std::optional<Catalog> catalog() const;
  /// The last delta, or else the full save. It says how far training has come.
  const io::Archive& newest() const { return last_delta_ ? *last_delta_ : archive; }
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

  io::Archive archive;
  const ModelSpec spec;
  const io::Schema schema;
  const std::string path;
  /// How many deltas follow the full save.
  const int64_t deltas = schema.is_keyed() ? last_delta_beside(path) : 0;

 private:
  ModelSpec read_spec() const;

  std::optional<io::Archive> last_delta_;
  mutable std::mutex mutex_;
  mutable std::optional<io::Archive> verified_;
};

}  // namespace lacuna::models

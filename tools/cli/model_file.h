// A model as one file: a checkpoint, the schema, the recipe and the position. docs/file-formats.md is the
// specification.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <string>

#include "io/checkpoint/archive.h"
#include "tools/cli/recipe.h"

namespace lacuna::cli {

void save_model(const std::string& path, const Runtime& runtime, const io::Schema& schema, const Recipe& recipe,
                const Position& position);

class ModelFile {
 public:
  explicit ModelFile(const std::string& path);

  void read_training(Recipe& recipe, Position& position) const;
  /// `grown` is `schema` or extends it.
  void load(Runtime& runtime, const io::Schema& grown, const io::LoadOptions& options) const;

  mutable io::Archive archive;
  const ModelSpec spec;
  const io::Schema schema;
};

/// Ready to predict with.
struct LoadedModel {
  /// It says so if the run that saved it had not finished.
  explicit LoadedModel(const std::string& path);

  ModelFile file;
  Model model{file.spec, file.schema};
  Runtime runtime{model.graph};
};

}  // namespace lacuna::cli

// A trained model as one file: a checkpoint, the schema and the model's name. docs/file-formats.md is the
// specification.
#pragma once

#include <lacuna/graph/runtime/runtime.h>

#include <string>

#include "io/schema.h"
#include "tools/cli/model.h"

namespace lacuna::cli {

void save_model(const std::string& path, const Runtime& runtime, const ModelSpec& spec, const io::Schema& schema,
                const std::string& label);

struct LoadedModel {
  io::Schema schema;
  Model model;
  Runtime runtime;
};

LoadedModel load_model(const std::string& path);

}  // namespace lacuna::cli

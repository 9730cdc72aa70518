// `lacuna pack`: a model for serving.
#include "commands.h"

namespace lacuna::cli {

void pack(const std::string& model, const std::string& out, const models::PackOptions& options) {
  models::ModelFile file(model);
  note_if_unfinished(file, model);
  file.pack(out, options);
}

}  // namespace lacuna::cli

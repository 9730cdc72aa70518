// All that serving needs to know of the kinds of model.
#pragma once

#include <lacuna/models/predictor.h>

#include "io/parse/parsed_block.h"

namespace lacuna::models {

/// Serves a model whose requests are not simply its graph's inputs.
class OwnServing {
 public:
  virtual ~OwnServing() = default;

  virtual io::Schema request_schema() const = 0;
  /// Sets the outputs of an encoded block.
  virtual void score(io::ParsedBlock& block) const = 0;
  virtual Scores evaluate(const std::vector<std::string>& paths, const FileOptions& options) const = 0;
};

/// Null if the model needs none. It borrows the last two.
std::unique_ptr<const OwnServing> own_serving(const ModelArchive& file, const FeatureFiles& features,
                                              const FileOptions& options, const Model& model, Runtime& runtime);

[[noreturn]] inline void refuse_recommending() {
  throw OptionError("the model was not trained with {.task = Task::RANKING}, so it has no users and items");
}

}  // namespace lacuna::models

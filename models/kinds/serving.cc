#include "models/kinds/serving.h"

#include <fmt/format.h>

#include "models/file/model_archive.h"
#include "models/network/stored_network.h"
#include "models/ranking/ranking_loss.h"
#include "models/ranking/recommender.h"
#include "models/ranking/two_towers.h"
#include "models/tabular/ready_made.h"

namespace lacuna::models {

Model::Model(const ModelSpec& spec, const io::Schema& schema) {
  if (spec.has_dim() && (spec.dim < 1 || spec.dim > kMaxDim))
    throw OptionError(fmt::format("{{.dim}} must be from 1 to {}, not {}", kMaxDim, spec.dim));
  if (schema.task() == io::Task::NONE) throw Error("a model needs a task, and this schema has none");
  if (spec.type >= ModelType::DEEP && !spec.network) throw Error("the spec of a network must come from its file");
  const bool is_ranking = schema.task() == io::Task::RANKING;
  if (spec.type == ModelType::SASREC && !is_ranking)
    throw OptionError("{.model = ModelType::SASREC} needs {.task = Task::RANKING}");
  const auto define = is_ranking ? define_recommender : define_ready_made;
  *this =
      spec.network ? load_network(spec, schema) : build_model([&](Network& net) { define(net, spec); }, spec, schema);
  if (is_ranking) add_ranking_loss(*this, spec);
}

std::unique_ptr<const OwnServing> own_serving(const ModelArchive& file, const FeatureFiles& features,
                                              const FileOptions& options, const Model& model, Runtime& runtime) {
  if (std::optional<Catalog> catalog = file.catalog())
    return std::make_unique<Recommender>(std::move(*catalog), file.spec, features, options, model, runtime);
  if (!features.users.empty() || !features.items.empty() || !features.histories.empty()) refuse_recommending();
  return nullptr;
}

}  // namespace lacuna::models

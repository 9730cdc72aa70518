#include "tools/cli/model_file.h"

#include <algorithm>
#include <utility>

#include "io/schema_file.h"
#include "io/variables.h"

namespace lacuna::cli {
namespace {

constexpr const char* kModelKey = "lacuna.model";
constexpr const char* kTaskKey = "lacuna.task";
constexpr const char* kDimKey = "lacuna.dim";
constexpr const char* kBinaryTask = "binary";

ModelSpec read_spec(const io::Archive& archive) {
  if (!archive.has_field(kModelKey)) archive.fail("a checkpoint of the library, not a model made by `lacuna train`");
  ModelSpec spec{.name = archive.field(kModelKey)};
  if (std::ranges::count(model_names(), spec.name) == 0) archive.refuse_unknown(kModelKey);
  if (archive.field(kTaskKey) != kBinaryTask) archive.refuse_unknown(kTaskKey);
  if (has_factors(spec.name)) spec.dim = archive.count_field(kDimKey);
  if (spec.dim > kMaxDim) archive.refuse_unknown(kDimKey);
  return spec;
}

}  // namespace

void save_model(const std::string& path, const Runtime& runtime, const ModelSpec& spec, const io::Schema& schema,
                const std::string& label) {
  io::SafetensorsContents extras{.metadata = {{kModelKey, spec.name}, {kTaskKey, kBinaryTask}}};
  if (has_factors(spec.name)) extras.metadata[kDimKey] = std::to_string(spec.dim);
  extras.tensors[io::reserved_tensor_name("label/name")] = io::text_tensor(label);
  io::store_schema(schema, extras);
  io::save_variables(runtime, path, std::move(extras));
}

LoadedModel load_model(const std::string& path) {
  const io::Archive archive(path);
  ModelSpec spec = read_spec(archive);
  io::Schema schema = io::load_schema(archive);
  spec.feature_count = schema.feature_count();
  spec.table_rows = schema.table_rows();
  io::check_model_size(path, spec.table_rows, 1 + spec.dim);
  const Model model(spec);
  Runtime runtime(model.graph);
  io::load_variables(runtime, archive, {.weights_only = true});
  return {std::move(schema), model, std::move(runtime)};
}

}  // namespace lacuna::cli

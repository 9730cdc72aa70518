#include <fmt/format.h>
#include <lacuna/models/model_file.h>

#include <cmath>
#include <utility>

#include "graph/dim_algebra.h"
#include "graph/system/fork.h"
#include "io/checkpoint/chain.h"
#include "io/checkpoint/folder.h"
#include "io/checkpoint/replacing.h"
#include "io/checkpoint/saving.h"
#include "io/schema/schema_file.h"
#include "models/file/model_archive.h"
#include "models/network/stored_network.h"
#include "models/ranking/catalog.h"

namespace lacuna::models {
namespace {

constexpr const char* kModelKey = "lacuna.model";
constexpr const char* kGraphTensor = "network/graph";
constexpr const char* kRolesTensor = "network/roles";
constexpr const char* kDimKey = "lacuna.dim";
constexpr const char* kScaleKey = "lacuna.scale";
constexpr const char* kLossKey = "lacuna.loss";
constexpr const char* kLongTailKey = "lacuna.long_tail";
constexpr const char* kFloorKey = "lacuna.floor";
constexpr const char* kPrecisionKey = "lacuna.table_precision";

std::string read_network_part(io::Archive& archive, const char* part) {
  const std::string tensor = io::reserved_tensor_name(part);
  if (archive.size_of(tensor) > kMostGraphBytes)
    archive.fail(fmt::format("its {} is past the limit of {} bytes", part, kMostGraphBytes));
  const std::vector<char> bytes = archive.read_all<char>(tensor, "U8");
  return {bytes.begin(), bytes.end()};
}

}  // namespace

io::SafetensorsContents describe_model(const ModelSpec& spec, const io::Schema& schema, const Catalog* catalog) {
  io::SafetensorsContents contents{
      .metadata = {{kModelKey, std::string(spec.name())}, {kScaleKey, fmt::to_string(spec.scale)}}};
  if (spec.has_dim()) contents.metadata[kDimKey] = std::to_string(spec.dim);
  if (spec.table_precision != Table::Precision::FLOAT32)
    contents.metadata[kPrecisionKey] = Table::kPrecisionNames[static_cast<size_t>(spec.table_precision)];
  if (spec.loss != Loss::SQUARED) contents.metadata[kLossKey] = kLossNames[static_cast<size_t>(spec.loss)];
  if (spec.has_long_tail) contents.metadata[kLongTailKey] = "1";
  if (spec.has_floor) contents.metadata[kFloorKey] = "1";
  if (spec.network) {
    contents.tensors[io::reserved_tensor_name(kGraphTensor)] = io::list_tensor("U8", spec.network->graph);
    contents.tensors[io::reserved_tensor_name(kRolesTensor)] = io::list_tensor("U8", spec.network->roles);
  }
  io::store_schema(schema, contents);
  if (catalog != nullptr) catalog->store(contents);
  return contents;
}

void refuse_overwriting(std::string_view prefix, const std::string& path, io::Output kind, bool is_sharded) try {
  io::is_model(kind) ? io::require_replaceable_model(path, kind) : io::require_replaceable(path, kind);
  if (is_sharded) io::refuse_folder_of_data(path);
} catch (const io::OverwriteError& error) {
  throw OptionError(fmt::format("{}{}", prefix, error.what()));
}

io::Metadata description_in(io::Metadata fields) {
  std::erase_if(fields, [](const auto& field) {
    return field.first.starts_with("lacuna.training.") || io::is_about_variables(field.first);
  });
  return fields;
}

bool is_finished(const io::Archive& newest) {
  if (!newest.has_field(kEpochsKey)) return true;
  const int64_t epochs = newest.count_field(kEpochsKey);
  return epochs > 0 && newest.count_field(kEpochsDoneKey) >= epochs;
}

ModelSpec spec_of(const io::Archive& archive) {
  io::require_full_save(archive);
  if (!archive.has_field(kModelKey)) archive.fail("a checkpoint of the library, not a model made by `lacuna train`");
  ModelSpec found{.type = ModelType::NETWORK};
  if (archive.field(kModelKey) != found.name()) found.type = archive.choice_field<ModelType>(kModelKey, kModelNames);
  if (found.type == ModelType::AUTO) archive.refuse_unknown(kModelKey);
  if (archive.has_field(kLossKey)) found.loss = archive.choice_field<Loss>(kLossKey, kLossNames);
  found.has_long_tail = archive.has_field(kLongTailKey);
  found.has_floor = archive.has_field(kFloorKey);
  if (found.is_deep()) {
    io::Archive own(archive);
    found.network = std::make_shared<StoredNetwork>(
        StoredNetwork{read_network_part(own, kGraphTensor), read_network_part(own, kRolesTensor)});
  }
  found.dim = found.has_dim() ? archive.count_field(kDimKey) : 0;
  if (found.dim > kMaxDim) archive.refuse_unknown(kDimKey);
  if (archive.has_field(kScaleKey)) found.scale = io::parse<double>(archive.field(kScaleKey)).value_or(0);
  if (!(found.scale > 0) || std::isinf(found.scale)) archive.refuse_unknown(kScaleKey);
  if (archive.has_field(kPrecisionKey))
    found.table_precision = archive.choice_field<Table::Precision>(kPrecisionKey, Table::kPrecisionNames);
  return found;
}

ModelArchive::ModelArchive(const std::string& model_path) : files(model_path), schema(io::load_schema(archive)) {}
ModelArchive::ModelArchive(const ModelFile& file) : files(file.archive_->files), schema(io::load_schema(archive)) {}

bool ModelArchive::is_packed() const { return archive.has_field(io::kPackedKey); }

std::optional<Catalog> ModelArchive::catalog() const {
  if (schema.task() != io::Task::RANKING) return std::nullopt;
  io::Archive own(archive);
  return Catalog(schema, own);
}

Model ModelArchive::model(const ModelSpec& form) const try { return {form, schema}; } catch (const OptionError&) {
  throw;
} catch (const Error& error) {
  archive.fail(error.what());
}

void ModelArchive::load(Runtime& runtime, const io::Schema& grown, const io::LoadOptions& options) const {
  io::TableGrowth growth = io::growth_between(schema, grown, archive);
  if (spec.network && has_own_tables(schema)) growth.own_prefix = "embed/";
  io::load_variables(runtime, files, options, {growth, is_packed()});
}

void ModelArchive::read(const Value& variable, int64_t first_row, Tensor<float>& out) const {
  if (!files.deltas().empty()) archive.fail("it has deltas, so its weights can be read only after load_weights");
  const detail::NoFork no_fork;
  const std::lock_guard lock(mutex_);
  const detail::VariableInfo stored{.name = variable.name(), .shape = detail::as_variable(variable)->shape};
  out.values.resize(detail::element_count(out.shape));
  // If the file has been overwritten in place, its checksums fail.
  do {
    if (const int64_t changed_at = archive.time_of_change(); !verified_ || changed_at != verified_at_) {
      io::Archive own(files.full_save());
      own.verify();
      verified_.emplace(own);
      verified_at_ = changed_at;
    }
    io::stored_values(*verified_, stored)(first_row * stored.row_bytes(),
                                          std::as_writable_bytes(std::span(out.values)));
  } while (archive.time_of_change() != verified_at_);
}

ModelFile::ModelFile(const std::string& path) : archive_(std::make_shared<ModelArchive>(path)) {}

const ModelSpec& ModelFile::spec() const { return archive_->spec; }
const io::Schema& ModelFile::schema() const { return archive_->schema; }
Model ModelFile::model() const { return archive_->model(spec()); }
bool ModelFile::is_packed() const { return archive_->is_packed(); }
bool ModelFile::has_deltas() const { return !archive_->files.deltas().empty(); }

bool ModelFile::is_finished() const { return models::is_finished(archive_->newest()); }
const std::string& ModelFile::path() const { return archive_->files.path(); }
void ModelFile::save(const std::string& path) const { io::copy_files(archive_->files, path); }

void ModelFile::load_weights(Runtime& runtime) const { archive_->load(runtime, schema(), {.weights_only = true}); }

Tensor<float> ModelFile::read(const Parameter& parameter) const {
  Tensor<float> copy{.shape = detail::as_variable(parameter)->shape};
  archive_->read(parameter, 0, copy);
  return copy;
}

Tensor<float> ModelFile::read_row_range(const Table& table, int64_t first, int64_t count) const {
  if (first < 0 || count < 0 || count > table.rows() - first)
    throw Error(fmt::format("{} rows from row {} are outside table \"{}\" ({} rows)", count, first, table.name(),
                            table.rows()));
  Tensor<float> copy{.shape = {count, table.row_width()}};
  archive_->read(table, first, copy);
  return copy;
}

void ModelFile::pack(const std::string& path, const PackOptions& options) const {
  const ModelArchive& file = *archive_;
  if (io::same_file(path, file.files.path()) || file.archive.is_at(path))
    throw OptionError(fmt::format("{} would overwrite the model that is being packed", path));
  refuse_overwriting("", path, io::Output::PACKED_MODEL);
  io::check_checkpoint_path(nullptr, path);
  const std::optional<Catalog> catalog = file.catalog();
  ModelSpec packed = file.spec;
  packed.table_precision = options.precision.value_or(packed.table_precision);
  io::SafetensorsContents contents = describe_model(packed, file.schema, catalog ? &*catalog : nullptr);
  io::store_indexes(file.schema, contents);
  contents.metadata[io::kPackedKey] = "1";
  for (const char* const key : {kEpochsKey, kEpochsDoneKey}) {
    if (file.newest().has_field(key)) contents.metadata[key] = file.newest().field(key);
  }
  io::copy_weights(file.model(packed).graph, file.files, path, std::move(contents));
}

}  // namespace lacuna::models

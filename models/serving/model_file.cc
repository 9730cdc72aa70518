#include <fmt/format.h>
#include <lacuna/models/model_file.h>

#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <utility>

#include "graph/dim_algebra.h"
#include "io/checkpoint/chain.h"
#include "io/features/schema_file.h"
#include "models/serving/model_archive.h"

namespace lacuna::models {
namespace {

constexpr const char* kModelKey = "lacuna.model";
constexpr const char* kDimKey = "lacuna.dim";
constexpr const char* kScaleKey = "lacuna.scale";
constexpr const char* kPrecisionKey = "lacuna.table_precision";
constexpr const char* kPackedKey = "lacuna.packed";

}  // namespace

io::SafetensorsContents describe_model(const ModelSpec& spec, const io::Schema& schema, const Catalog* catalog) {
  io::SafetensorsContents contents{
      .metadata = {{kModelKey, std::string(spec.name())}, {kScaleKey, fmt::to_string(spec.scale)}}};
  if (spec.has_factors()) contents.metadata[kDimKey] = std::to_string(spec.dim);
  if (spec.table_precision != Table::Precision::FLOAT32)
    contents.metadata[kPrecisionKey] = Table::kPrecisionNames[static_cast<size_t>(spec.table_precision)];
  io::store_schema(schema, contents);
  if (catalog != nullptr) catalog->store(contents);
  return contents;
}

void refuse_data_file_as_out(std::string_view prefix, const std::string& path) {
  if (std::error_code error; std::filesystem::exists(path, error) &&
                             io::is_one_of(std::filesystem::path(path).extension().string(),
                                           {".csv", ".tsv", ".txt", ".gz", ".zip", ".zst", ".xz", ".bz2", ".lz4",
                                            ".tar", ".dat", ".svm", ".libsvm", ".ffm", ".parquet"}))
    throw OptionError(fmt::format("{}{} would overwrite what looks like a data file", prefix, path));
}

void refuse_other_file_as_json(std::string_view prefix, const std::string& path) {
  if (std::error_code error; io::is_stream(path) || !std::filesystem::is_regular_file(path, error)) return;
  // In a safetensors file, a JSON header follows 8 bytes of length.
  std::array<char, 9> top{};
  if (std::ifstream(path).read(top.data(), top.size()).gcount() == 0 || top[0] == '{') return;
  if (top[7] == 0 && top[8] == '{') throw OptionError(fmt::format("{}{} would overwrite a model", prefix, path));
  refuse_data_file_as_out(prefix, path);
}

std::string delta_path(const std::string& model, int64_t number) {
  // A save goes through a link, so the deltas lie beside the link's target.
  std::error_code unknown;
  const bool is_link = std::filesystem::is_symlink(model, unknown);
  return fmt::format("{}.delta-{}", is_link ? io::write_target(model).string() : model, number);
}

int64_t last_delta_beside(const std::string& model) {
  const std::filesystem::path first = std::filesystem::absolute(delta_path(model, 1));
  std::string prefix = first.filename();
  prefix.pop_back();
  int64_t last = 0;
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator(first.parent_path(), unlisted)) {
    if (const std::string name = entry.path().filename(); name.starts_with(prefix))
      last = std::max<int64_t>(last, io::parse<int32_t>(name.substr(prefix.size())).value_or(0));
  }
  // A folder may let its files be opened but not listed.
  while (std::filesystem::exists(delta_path(model, last + 1), unlisted)) ++last;
  return last;
}

ModelArchive::ModelArchive(const std::string& model_path)
    : archive(model_path), spec(read_spec()), schema(io::load_schema(archive)), path(model_path) {
  for (int64_t number = 1; number < deltas; ++number) {
    if (!std::filesystem::exists(delta_path(path, number)))
      throw Error(fmt::format("{} is missing, so the deltas up to {} cannot be loaded", delta_path(path, number),
                              delta_path(path, deltas)));
  }
  if (deltas > 0) last_delta_.emplace(delta_path(path, deltas));
}

ModelSpec ModelArchive::read_spec() const {
  io::require_full_save(archive);
  if (!archive.has_field(kModelKey)) archive.fail("a checkpoint of the library, not a model made by `lacuna train`");
  ModelSpec found{.type = archive.choice_field<ModelType>(kModelKey, kModelNames)};
  found.dim = found.has_factors() ? archive.count_field(kDimKey) : 0;
  if (found.dim > kMaxDim) archive.refuse_unknown(kDimKey);
  if (archive.has_field(kScaleKey)) found.scale = io::parse<double>(archive.field(kScaleKey)).value_or(0);
  if (!(found.scale > 0) || std::isinf(found.scale)) archive.refuse_unknown(kScaleKey);
  if (archive.has_field(kPrecisionKey))
    found.table_precision = archive.choice_field<Table::Precision>(kPrecisionKey, Table::kPrecisionNames);
  return found;
}

bool ModelArchive::is_packed() const { return archive.has_field(kPackedKey); }

std::optional<Catalog> ModelArchive::catalog() const {
  if (schema.task() != io::Task::RANKING) return std::nullopt;
  io::Archive own(archive);
  return Catalog(schema, own);
}

void ModelArchive::load(Runtime& runtime, const io::Schema& grown, const io::LoadOptions& options) const {
  io::Archive own(archive);
  io::load_variables(runtime, own, options, {io::growth_between(schema, grown, archive), is_packed()});
  for (int64_t number = 1; number <= deltas; ++number) io::load_delta(runtime, delta_path(path, number));
}

void ModelArchive::read(const Value& variable, int64_t first_row, Tensor<float>& out) const {
  if (deltas > 0) archive.fail("it has deltas, so its weights can be read only after load_weights");
  const std::lock_guard lock(mutex_);
  if (!verified_) {
    io::Archive own(archive);
    own.verify();
    verified_.emplace(own);
  }
  const detail::VariableInfo stored{.name = variable.name(), .shape = detail::as_variable(variable)->shape};
  out.values.resize(detail::element_count(out.shape));
  io::stored_values(*verified_, stored)(first_row * stored.row_bytes(), std::as_writable_bytes(std::span(out.values)));
}

ModelFile::ModelFile(const std::string& path) : archive_(std::make_shared<ModelArchive>(path)) {}

const ModelSpec& ModelFile::spec() const { return archive_->spec; }
const io::Schema& ModelFile::schema() const { return archive_->schema; }
bool ModelFile::is_packed() const { return archive_->is_packed(); }

bool ModelFile::is_finished() const {
  const io::Archive& archive = archive_->newest();
  if (!archive.has_field(kEpochsKey)) return true;
  const int64_t epochs = archive.count_field(kEpochsKey);
  return epochs > 0 && archive.count_field(kEpochsDoneKey) >= epochs;
}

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
  bool is_part_of_model = file.archive.lies_in(path);
  for (int64_t number = 1; number <= file.deltas; ++number)
    is_part_of_model = is_part_of_model || io::same_file(path, delta_path(file.path, number));
  if (is_part_of_model) throw OptionError(fmt::format("{} would overwrite the model that is being packed", path));
  refuse_data_file_as_out("", path);
  io::check_writable(path);
  const std::optional<Catalog> catalog = file.catalog();
  ModelSpec packed = file.spec;
  packed.table_precision = options.precision.value_or(packed.table_precision);
  io::SafetensorsContents contents = describe_model(packed, file.schema, catalog ? &*catalog : nullptr);
  io::store_indexes(file.schema, contents);
  contents.metadata[kPackedKey] = "1";
  for (const char* const key : {kEpochsKey, kEpochsDoneKey}) {
    if (file.newest().has_field(key)) contents.metadata[key] = file.newest().field(key);
  }
  const Model model(packed, file.schema);
  if (file.deltas > 0) {
    Runtime runtime(model.graph, {.threads = 1});
    load_weights(runtime);
    return io::save_variables(runtime, path, std::move(contents), io::NonFinite::REFUSED);
  }
  io::Archive own(file.archive);
  io::copy_weights(model.graph, own, path, std::move(contents));
}

}  // namespace lacuna::models

#include "io/rows/row_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "io/file_hash.h"
#include "io/schema/schema_file.h"

namespace lacuna::io {
namespace {

/// Raise it when the same files and options come to give other rows within one release.
constexpr int kCacheVersion = 3;
constexpr const char* kCacheKey = "lacuna.cache";

thread_local std::string cache_folder;

/// The files as they are now.
class Contents {
 public:
  explicit Contents(const std::vector<std::string>& paths) : paths_(paths), stamps_(stamps()) {}

  std::string hash() const {
    std::string all;
    for (const std::string& path : paths_) all += fmt::format("{:?}{}", path, hash_of_file(path));
    return all;
  }
  bool have_changed() const { return stamps() != stamps_; }

 private:
  using Stamps = std::vector<std::pair<uint64_t, int64_t>>;
  Stamps stamps() const {
    Stamps all;
    for (const std::string& path : paths_) {
      const InputFile file(path);
      all.emplace_back(file.size(), file.time_of_change());
    }
    return all;
  }

  const std::vector<std::string>& paths_;
  const Stamps stamps_;
};

template <class Rows, class Visit>
void for_each_array(Rows& rows, const Visit& visit) {
  int number = 0;
  const auto visit_all = [&](auto&... spools) {
    (visit(reserved_tensor_name(fmt::format("cache/{}", number++)), spools), ...);
  };
  visit_all(rows.ids, rows.entries, rows.id_keys, rows.entry_keys, rows.entry_origins, rows.entry_ends, rows.labels,
            rows.weights, rows.numbers);
  for (auto& label : rows.more_labels) visit_all(label);
  for (auto& vector : rows.vectors) visit_all(vector);
}

std::string facts_tensor() { return reserved_tensor_name("cache/facts"); }

void keep_rows(const std::string& path, const detail::StoredRows& rows, bool has_own_schema) {
  nlohmann::json parts = nlohmann::json::array(), unknown = nlohmann::json::array();
  for (const auto& [first, count] : rows.parts) parts.push_back({first, count});
  for (const auto& [column, values, not_known, example, known_example] : rows.unknown_values)
    unknown.push_back({column, values, not_known, example, known_example});
  const nlohmann::json facts{{"count", rows.count},
                             {"held", {rows.held.first, rows.held.count}},
                             {"parts", parts},
                             {"place", {rows.rank, rows.ranks}},
                             {"width", rows.width},
                             {"has_weights", rows.has_weights},
                             {"more_labels", rows.more_labels.size()},
                             {"vectors", rows.vectors.size()},
                             {"notes", rows.notes},
                             {"unknown", unknown}};
  SafetensorsContents contents{.metadata = {{kCacheKey, std::filesystem::path(path).filename()}}};
  // Unlike JSON's text, CBOR takes strings that are not UTF-8.
  contents.tensors[facts_tensor()] = owning_tensor("U8", nlohmann::json::to_cbor(facts));
  const Schema schema = detail::DatasetAccess::schema(rows.schema);
  if (has_own_schema) store_schema(schema, contents);
  for_each_array(rows, [&]<class T>(const std::string& name, const Spool<T>& spool) {
    const std::span<const std::byte> bytes = std::as_bytes(spool.values);
    contents.tensors[name] = {{alignof(T) == 8 ? "I64" : "I32", {std::ssize(bytes) / int64_t{alignof(T)}}}, bytes};
  });
  AtomicFile file(path, Output::UNIQUELY_NAMED);
  write_unsealed(file, contents, [] {});
  seal_written(file, contents);
  file.commit();
}

/// Throws if the file is missing or damaged.
std::shared_ptr<detail::StoredRows> cached_rows(const std::string& path,
                                                const std::shared_ptr<const detail::SchemaData>& fixed_schema) {
  Archive archive(path);
  if (archive.field(kCacheKey) != std::filesystem::path(path).filename()) archive.fail("it holds other rows");
  const auto rows = std::make_shared<detail::StoredRows>();
  rows->schema = fixed_schema ? fixed_schema : detail::DatasetAccess::data(load_schema(archive));
  archive.verify();
  const auto facts = nlohmann::json::from_cbor(archive.read_all<uint8_t>(facts_tensor(), "U8"));
  rows->count = facts.at("count");
  rows->held = {facts.at("held").at(0), facts.at("held").at(1)};
  for (const nlohmann::json& part : facts.at("parts")) rows->parts.push_back({part.at(0), part.at(1)});
  rows->rank = facts.at("place").at(0);
  rows->ranks = facts.at("place").at(1);
  rows->width = facts.at("width");
  rows->has_weights = facts.at("has_weights");
  rows->more_labels.resize(facts.at("more_labels"));
  rows->vectors.resize(facts.at("vectors"));
  rows->notes = facts.at("notes");
  for (const nlohmann::json& one : facts.at("unknown"))
    rows->unknown_values.push_back({one.at(0), one.at(1), one.at(2), one.at(3), one.at(4)});
  for_each_array(*rows, [&]<class T>(const std::string& name, Spool<T>& spool) {
    spool.adopt(archive.map(name, alignof(T)), archive.size_of(name));
  });
  return rows;
}

template <class Value>
std::string spelled(const std::optional<Value>& value) {
  return value ? fmt::format("{}", std::tuple(*value)) : "none";
}

}  // namespace

RowCache::RowCache(const std::string& folder) : outer_(cache_folder) {
  std::error_code error;
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) throw Error(fmt::format("{}: cannot keep a cache there: {}", folder, error.message()));
  cache_folder = folder;
}

RowCache::~RowCache() { cache_folder = std::move(outer_); }

CachedReading::Rows CachedReading::rows(const std::function<Rows()>& read) const {
  if (cache_folder.empty()) return read();
  const detail::Ranks* const ranks = detail::Ranks::of(team);
  std::error_code unknown;
  const bool are_files = std::ranges::all_of(paths, [&](const std::string& path) {
    return !is_stream(path) && std::filesystem::is_regular_file(path, unknown);
  });
  std::optional<Contents> contents;
  std::string path, problem;
  Rows found;
  try {
    if (are_files) {
      const std::string key = fmt::format("{} {} {} {} {} {}", LACUNA_VERSION, kCacheVersion, ranks ? ranks->rank() : 0,
                                          ranks ? ranks->size() : 1, contents.emplace(paths).hash(), describe());
      path = std::filesystem::path(cache_folder) / (hash_text(std::as_bytes(std::span(key))) + ".rows");
    }
    if (are_files && std::filesystem::exists(path, unknown)) found = cached_rows(path, fixed_schema);
  } catch (const Error& error) {
    // If it is the data that cannot be read, the reading says so.
    problem = fmt::format("{}; the rows were parsed again", error.what());
  }
  // Each rank's part depends on all the others'.
  if (ranks != nullptr && std::ranges::min(ranks->from_each("cache", found ? 1 : 0)) == 0) found = nullptr;
  if (found) return found;
  const auto rows = std::const_pointer_cast<detail::StoredRows>(read());
  try {
    if (!path.empty() && !contents.value().have_changed()) keep_rows(path, *rows, fixed_schema == nullptr);
  } catch (const Error& error) {
    problem = fmt::format("{}; so the rows are not cached", error.what());
  }
  if (!problem.empty()) rows->notes.push_back(problem);
  return rows;
}

// Each of these names every member, so that a new option cannot be left out of the key.

std::string describe_reading(const SchemaOptions& options) {
  const auto& [label, task, positive, weight, format, header, columns, ignore, numeric, categorical, multi,
               multi_separator, cross, min_count, hash_rows, keep_numbers, threads, split_among, guess_by_value,
               delimiter, pad_rows, ids, more_labels, separate_bags, shared_vocabularies, classes, vectors,
               parallel_lists, sentences, keep_times] = options;
  std::string text = fmt::format(
      "{}", std::tuple(label, static_cast<int>(task), spelled(positive), weight,
                       format ? static_cast<int>(*format) : -1, header, columns, ignore, numeric, categorical, multi,
                       int{multi_separator}, cross, min_count, spelled(hash_rows), keep_numbers, guess_by_value,
                       delimiter, pad_rows, ids, separate_bags, shared_vocabularies, classes, sentences, keep_times));
  for (const auto& [name, its_task, its_positive] : more_labels)
    text += fmt::format("label{}", std::tuple(name, static_cast<int>(its_task), spelled(its_positive)));
  for (const auto& [name, width] : vectors) text += fmt::format("vector{}", std::tuple(name, width));
  for (const auto& [name, along, items] : parallel_lists)
    text += fmt::format("list{}", std::tuple(name, along, static_cast<int>(items)));
  return text;
}

std::string describe_reading(const Schema& schema, const ReadOptions& options) {
  const auto& [labels, extend, keep_numbers, threads, split_among] = options;
  SafetensorsContents contents;
  store_schema(schema, contents);
  return fmt::format("{} {} {} {}", seal(contents), labels, extend, keep_numbers);
}

}  // namespace lacuna::io

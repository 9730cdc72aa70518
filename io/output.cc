#include "io/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "io/checkpoint/delta_names.h"
#include "io/checkpoint/shards.h"
#include "io/file.h"

namespace lacuna::io {
namespace {

constexpr uint64_t kStartBytes = 1 << 12;
constexpr uint64_t kMostReportBytes = 1 << 24;

/// In the order of Output.
constexpr std::array<std::string_view, 8> kOutputNames{"a model",  "a model", "a delta",   "the model in its folder",
                                                       "a report", "a trace", "a picture", "an ONNX model"};

std::string start_of(const InputFile& file, uint64_t most) {
  std::string text(std::min(most, file.size()), '\0');
  file.read_at(0, std::as_writable_bytes(std::span(text)));
  return text;
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// The header is searched and not parsed, so that a damaged one is recognised too.
std::optional<Output> safetensors_output(const InputFile& file, std::string_view start) {
  uint64_t length = 0;
  if (start.size() <= sizeof(length) || start[sizeof(length) - 1] != 0 || start[sizeof(length)] != '{') return {};
  std::memcpy(&length, start.data(), sizeof(length));
  const std::string header = start_of(file, sizeof(length) + std::min(length, kMaxHeaderBytes));
  const auto has_key = [&](std::string_view key) { return has(header, fmt::format("\"{}\"", key)); };
  if (!has_key(kHeaderChecksumKey) && !has(header, "\"lacuna.checksum.") &&
      !has(header, '"' + reserved_tensor_name("")))
    return {};
  // A file that ends inside its header has lost its weights, so it is as little worth keeping as an old delta.
  if (has_key(kDeltaNumberKey) || header.size() < sizeof(length) + length) return Output::DELTA;
  if (has_key(kShardKey) || has_key(kShardCountKey)) return Output::PART_OF_FOLDER;
  return has_key(kPackedKey) ? Output::PACKED_MODEL : Output::MODEL;
}

bool is_report(const InputFile& file, std::string_view start) {
  if (!start.starts_with('{') || file.size() > kMostReportBytes) return false;
  const nlohmann::json json = nlohmann::json::parse(start_of(file, kMostReportBytes), nullptr, false);
  if (!json.contains("status") || (json["status"] != "ok" && json["status"] != "failed")) return false;
  return (json.contains("steps") && json.contains("ranks")) ||
         (json.contains("seconds") && (json.contains("test") || json.contains("error")));
}

bool is_picture(std::string_view start) {
  const std::string_view line = start.substr(0, start.find('\n'));
  const bool is_text = line.starts_with('%') && has(line, ": ") && has(line, " = ") && has(line, "()");
  const bool is_drawn = line.starts_with("<?xml") && has(start, "<title>lacuna</title>");
  const bool has_curves = line.starts_with("<svg ") && line.ends_with(R"(Arial, sans-serif" font-size="13">)");
  const bool is_png = line == "\x89PNG\r" && start.find(kPngMark) == kPngHeaderBytes;
  return is_text || is_drawn || has_curves || is_png || line == "digraph lacuna {";
}

bool may_replace(Output kind, Output old) {
  const bool saves_model = is_model(kind) || kind == Output::PART_OF_FOLDER;
  return old == kind || (saves_model && (is_model(old) || old == Output::DELTA));
}

std::optional<Output> output_in(const InputFile& file) {
  const std::string start = start_of(file, kStartBytes);
  if (start.starts_with("{\"traceEvents\":[\n")) return Output::TRACE;
  // Protobuf's field 1 is the format's version, and field 2 the producer's name.
  if (start.starts_with('\x08') && start.find("\x12\x06lacuna") == 2) return Output::ONNX;
  if (const std::optional<Output> kind = safetensors_output(file, start)) return kind;
  if (is_picture(start)) return Output::PICTURE;
  return is_report(file, start) ? std::optional(Output::REPORT) : std::nullopt;
}

struct Found {
  bool has_contents = false;
  std::optional<Output> kind{};
};

Found look_at(const std::string& path) {
  // Another save may remove the file just before it is opened.
  for (int attempt = 0; attempt < 3; ++attempt) {
    if (std::error_code unknown; is_stream(path) || !std::filesystem::is_regular_file(path, unknown)) return {};
    try {
      const InputFile file(path);
      return {file.size() > 0, output_in(file)};
    } catch (const Error&) {
      // What cannot be read is not known to be Lacuna's.
    }
  }
  return {.has_contents = true};
}

}  // namespace

std::optional<Output> output_at(const std::string& path) { return look_at(path).kind; }

void require_replaceable(const std::string& path, Output kind) {
  if (kind == Output::UNIQUELY_NAMED || path.empty() || is_stream(path)) return;
  if (const std::optional<std::string> model = model_of_delta(path); model && kind != Output::DELTA) {
    throw OverwriteError(fmt::format("{} would overwrite the model {}, whose deltas have such names; choose another",
                                     path, std::filesystem::path(*model).filename().string()));
  }
  const auto [has_contents, old] = look_at(path);
  if (old ? may_replace(kind, *old) : !has_contents) return;
  throw OverwriteError(fmt::format("{} would overwrite {}; choose another name, or remove that file", path,
                                   old ? kOutputNames[static_cast<size_t>(*old)] : "what looks like a data file"));
}

}  // namespace lacuna::io

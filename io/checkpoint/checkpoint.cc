#include <fmt/format.h>
#include <lacuna/io/checkpoint.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <filesystem>
#include <functional>
#include <limits>
#include <mutex>
#include <utility>
#include <vector>

#include "graph/dim_algebra.h"
#include "graph/runtime/state.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

constexpr const char* kStepKey = "lacuna.step";
constexpr const char* kSeedKey = "lacuna.seed";

TensorType stored_type(const detail::Storage& storage) { return {storage.is_integer ? "I64" : "F32", storage.shape}; }

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float from_float16(uint16_t bits) {
  const uint32_t exponent = (bits >> 10) & 0x1F;
  const uint32_t fraction = bits & 0x3FF;
  const uint32_t wide_exponent = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

/// Calls `visit(position, element)` for each of a tensor's `count` elements. A table may be too large to hold twice.
template <class Element, class Visit>
void for_each_element(const Archive& archive, const std::string& name, int64_t count, const Visit& visit) {
  constexpr int64_t kPiece = 1 << 15;
  std::vector<Element> piece;
  for (int64_t first = 0; first < count; first += kPiece) {
    piece.resize(std::min(kPiece, count - first));
    archive.read(name, std::as_writable_bytes(std::span(piece)), first * sizeof(Element));
    for (int64_t i = 0; i < std::ssize(piece); ++i) visit(first + i, piece[i]);
  }
}

StoredTensor tensor_of(const detail::Storage& storage, const LoadOptions& options) {
  const auto found = options.stored_as.find(storage.name);
  StoredTensor tensor = found == options.stored_as.end() ? StoredTensor{} : found->second;
  if (tensor.name.empty()) tensor.name = variable_tensor_name(storage.name);
  return tensor;
}

void check_stored_as(const Archive& archive, const std::vector<detail::Storage>& variables,
                     const LoadOptions& options) {
  for (const auto& [name, tensor] : options.stored_as) {
    const auto variable = std::ranges::find(variables, name, &detail::Storage::name);
    if (variable == variables.end()) {
      std::vector<std::string> names(variables.size());
      std::ranges::transform(variables, names.begin(), &detail::Storage::name);
      archive.fail(fmt::format("stored_as names {}, which is not among the graph's variables: {}", quote(name),
                               quote_list(names)));
    }
    if (tensor.transposed && variable->shape.size() != 2) {
      archive.fail(fmt::format("stored_as has {} transposed, but it is {}, not a matrix", quote(name),
                               describe(stored_type(*variable))));
    }
  }
}

[[noreturn]] void refuse_missing(const Archive& archive, const detail::Storage& storage, const std::string& name) {
  if (storage.is_optimizer_state) {
    archive.fail("it has no optimizer state " + quote(name) +
                 "; to go on with another optimizer, load with {.weights_only = true}");
  }
  const std::set<std::string> all = archive.tensor_names();
  std::vector<std::string> weights;
  std::ranges::copy_if(all, std::back_inserter(weights), [&](const std::string& tensor) {
    // Optimizer state is VARIABLE/OPTIMIZER/NAME.
    const std::string_view rule = std::string_view(tensor).substr(0, tensor.rfind('/'));
    const bool is_state =
        rule.find('/') != std::string_view::npos && all.contains(std::string(rule.substr(0, rule.rfind('/'))));
    return !is_state && !tensor.starts_with(reserved_tensor_name(""));
  });
  archive.fail(fmt::format("there is no tensor {}; stored_as can say which holds {}, of: {}", quote(name),
                           quote(storage.name), quote_list(weights)));
}

/// Throws unless `read_tensor` can fill the variable.
void check_tensor(const Archive& archive, const detail::Storage& storage, const StoredTensor& tensor) {
  const TensorType& found = archive.type_of(tensor.name);
  if (storage.is_integer) {
    archive.expect(tensor.name, stored_type(storage));
    if (!std::ranges::all_of(archive.read_all<int64_t>(tensor.name, "I64"), detail::is_possible_count))
      archive.fail(fmt::format("the file is corrupted: tensor {} holds an impossible count", quote(tensor.name)));
    return;
  }
  if (found.dtype != "F32" && found.dtype != "F64" && found.dtype != "F16" && found.dtype != "BF16") {
    archive.fail(
        fmt::format("tensor {} is {}, but F32, F64, F16 or BF16 is needed", quote(tensor.name), describe(found)));
  }
  TensorType needed{found.dtype, storage.shape};
  if (tensor.transposed) std::ranges::reverse(needed.shape);
  if (found != needed) {
    const bool fits_turned = found.shape.size() == 2 && needed.shape == std::vector{found.shape[1], found.shape[0]};
    archive.fail(fmt::format(
        "tensor {} is {}, but {} is needed{}", quote(tensor.name), describe(found), describe(needed),
        fits_turned
            ? fmt::format("; in stored_as, give {} {{.transposed = {}}}", quote(storage.name), !tensor.transposed)
            : ""));
  }
  if (found.dtype != "F64") return;
  for_each_element<double>(archive, tensor.name, detail::element_count(storage.shape), [&](int64_t, double value) {
    if (std::isfinite(value) && std::isinf(static_cast<float>(value)))
      archive.fail(fmt::format("tensor {} holds {}, which is too large for float32", quote(tensor.name), value));
  });
}

void read_tensor(const Archive& archive, const detail::Storage& storage, const StoredTensor& tensor) {
  const std::string& dtype = archive.type_of(tensor.name).dtype;
  if (dtype == stored_type(storage).dtype && !tensor.transposed) return archive.read(tensor.name, storage.bytes);
  const std::span values(reinterpret_cast<float*>(storage.bytes.data()), storage.bytes.size() / sizeof(float));
  const auto read = [&]<class Element>(float (*convert)(Element)) {
    for_each_element<Element>(archive, tensor.name, std::ssize(values), [&](int64_t i, Element element) {
      values[tensor.transposed ? i % storage.shape[0] * storage.shape[1] + i / storage.shape[0] : i] = convert(element);
    });
  };
  if (dtype == "F16") return read(from_float16);
  if (dtype == "BF16") return read(from_bfloat16);
  if (dtype == "F64") return read(+[](double value) { return static_cast<float>(value); });
  read(+[](float value) { return value; });
}

/// A frozen variable may be a mask, so it may hold infinities.
void require_finite(const detail::Storage& storage, const std::string& path) {
  constexpr int32_t kInfinity = 0x7F800000;
  if (storage.is_integer) return;
  // As integers, magnitudes keep their order and NaN is above infinity, whatever flags this was compiled with.
  int32_t largest = 0;
  for (const float value :
       std::span(reinterpret_cast<const float*>(storage.bytes.data()), storage.bytes.size() / sizeof(float)))
    largest = std::max(largest, std::bit_cast<int32_t>(value) & std::numeric_limits<int32_t>::max());
  if (largest < kInfinity || (largest == kInfinity && storage.is_frozen)) return;
  throw NonFiniteError(fmt::format("{}: {} holds {}, so nothing was saved", path, quote(storage.name),
                                   largest == kInfinity ? "an infinity" : "NaN"));
}

}  // namespace

void save_variables(const Runtime& runtime, const std::string& path, SafetensorsContents extras, NonFinite non_finite) {
  detail::State& state = detail::state_of(runtime);
  const std::lock_guard lock(state.mutex);
  state.require_current();
  std::error_code unknown;
  const bool must_be_finite = non_finite == NonFinite::REFUSED || std::filesystem::is_regular_file(path, unknown);
  for (const detail::Storage& storage : state.all_storage()) {
    if (must_be_finite) require_finite(storage, path);
    extras.tensors[variable_tensor_name(storage.name)] = {stored_type(storage), storage.bytes};
  }
  extras.metadata[kStepKey] = std::to_string(state.step_count);
  extras.metadata[kSeedKey] = std::to_string(state.seed);
  write_archive(path, std::move(extras));
}

void load_variables(Runtime& runtime, const Archive& archive, const LoadOptions& options, const TableGrowth& growth) {
  if (archive.is_foreign() && !options.weights_only)
    archive.fail("a safetensors file, but not Lacuna's; to take its weights, load with {.weights_only = true}");
  detail::State& state = detail::state_of(runtime);
  const std::lock_guard lock(state.mutex);
  const int64_t step_count = options.weights_only ? state.step_count : archive.count_field(kStepKey);
  if (!detail::is_possible_count(step_count))
    archive.fail(fmt::format("the file is corrupted: {} is {}, an impossible count", kStepKey, step_count));
  const std::optional<uint64_t> seed = options.weights_only ? state.seed : parse<uint64_t>(archive.field(kSeedKey));
  if (!seed) archive.refuse_unknown(kSeedKey);
  const auto wanted = [&](std::vector<detail::Storage> variables) {
    if (options.weights_only) std::erase_if(variables, std::mem_fn(&detail::Storage::is_optimizer_state));
    return variables;
  };
  const auto has_grown = [&](const detail::Storage& storage, const StoredTensor& tensor) {
    return growth.new_rows > growth.old_rows && storage.shape.size() == 2 && storage.shape[0] == growth.new_rows &&
           !tensor.transposed && archive.type_of(tensor.name) == TensorType{"F32", {growth.old_rows, storage.shape[1]}};
  };
  check_stored_as(archive, state.layout(), options);
  std::set<std::string> stored = archive.tensor_names();
  for (const detail::Storage& storage : wanted(state.layout())) {
    const StoredTensor tensor = tensor_of(storage, options);
    if (!stored.contains(tensor.name)) refuse_missing(archive, storage, tensor.name);
    if (!has_grown(storage, tensor)) check_tensor(archive, storage, tensor);
  }
  state.not_restored.clear();
  for (const detail::Storage& storage : wanted(state.all_storage())) {
    const StoredTensor tensor = tensor_of(storage, options);
    if (!has_grown(storage, tensor)) {
      read_tensor(archive, storage, tensor);
      continue;
    }
    const int64_t row_bytes = storage.shape[1] * int64_t{sizeof(float)};
    for (const auto& [from, to, count] : growth.moves)
      archive.read(tensor.name, storage.bytes.subspan(to * row_bytes, count * row_bytes), from * row_bytes);
  }
  ++state.edits;
  state.seed = *seed;
  state.step_count = step_count;
  if (!options.weights_only) state.not_restored = std::move(stored);
}

void save_checkpoint(const Runtime& runtime, const std::string& path) { save_variables(runtime, path, {}); }

void load_checkpoint(Runtime& runtime, const std::string& path, const LoadOptions& options) {
  load_variables(runtime, Archive(path, Archive::Foreign::ACCEPTED), options);
}

}  // namespace lacuna::io

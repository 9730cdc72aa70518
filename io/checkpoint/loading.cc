// From a file to a Runtime's variables.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "graph/runtime/state.h"
#include "io/checkpoint/conversion.h"
#include "io/checkpoint/variables.h"
#include "io/text/text.h"

namespace lacuna::io {
namespace {

using detail::VariableInfo;

StoredTensor tensor_of(const VariableInfo& variable, const LoadOptions& options) {
  const auto found = options.stored_as.find(variable.name);
  StoredTensor tensor = found == options.stored_as.end() ? StoredTensor{} : found->second;
  if (tensor.name.empty()) tensor.name = variable_tensor_name(variable.name);
  return tensor;
}

void check_stored_as(const Archive& archive, const std::vector<VariableInfo>& variables, const LoadOptions& options) {
  for (const auto& [name, tensor] : options.stored_as) {
    const auto variable = std::ranges::find(variables, name, &VariableInfo::name);
    if (variable == variables.end()) {
      std::vector<std::string> names(variables.size());
      std::ranges::transform(variables, names.begin(), &VariableInfo::name);
      archive.fail(fmt::format("stored_as names {}, which is not among the graph's variables: {}", quote(name),
                               quote_list(names)));
    }
    if (tensor.transposed && variable->shape.size() != 2) {
      archive.fail(fmt::format("stored_as has {} transposed, but it is {}, not a matrix", quote(name),
                               describe(stored_type(*variable))));
    }
  }
}

[[noreturn]] void refuse_missing(const Archive& archive, const VariableInfo& variable, const std::string& name) {
  if (variable.role == detail::Role::OPTIMIZER_STATE) {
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
                           quote(variable.name), quote_list(weights)));
}

/// Throws unless the tensor can fill a variable of this shape.
void check_tensor(Archive& archive, const VariableInfo& variable, const StoredTensor& tensor) {
  if (variable.is_counter) {
    archive.expect(tensor.name, stored_type(variable));
    if (!std::ranges::all_of(archive.read_all<int64_t>(tensor.name, "I64"), detail::is_possible_count))
      archive.fail(fmt::format("the file is corrupted: tensor {} holds an impossible count", quote(tensor.name)));
    return;
  }
  require_convertible(archive, tensor.name);
  const TensorType& found = archive.type_of(tensor.name);
  TensorType needed{found.dtype, variable.shape};
  if (tensor.transposed) std::ranges::reverse(needed.shape);
  if (found == needed) return;
  std::string advice;
  if (found.shape.size() == 2 && needed.shape == std::vector{found.shape[1], found.shape[0]}) {
    advice = fmt::format("; in stored_as, give {} {{.transposed = {}}}", quote(variable.name), !tensor.transposed);
  } else if (variable.is_table && found.shape.size() == 2 && found.shape[0] < needed.shape[0] &&
             found.shape[1] == needed.shape[1] && !tensor.transposed) {
    advice = "; to load it into the first rows of a larger table, use {.grow_tables = true}";
  }
  archive.fail(fmt::format("tensor {} is {}, but {} is needed{}", quote(tensor.name), describe(found), describe(needed),
                           advice));
}

/// How the rows of a tensor are placed in a variable that has more. Nothing if the variable has not grown, or may not.
std::optional<TableGrowth> growth_of(const Archive& archive, const VariableInfo& variable, const StoredTensor& tensor,
                                     const LoadOptions& options, const TableGrowth& of_schema) {
  const std::vector<int64_t>& shape = archive.type_of(tensor.name).shape;
  if (shape.size() != 2 || variable.shape.size() != 2) return std::nullopt;
  const int64_t rows = shape[tensor.transposed ? 1 : 0];
  if (rows >= variable.rows()) return std::nullopt;
  if (rows == of_schema.old_rows && variable.rows() == of_schema.new_rows && !tensor.transposed) return of_schema;
  if (options.grow_tables && variable.is_table) return TableGrowth{rows, variable.rows(), {{.count = rows}}};
  return std::nullopt;
}

detail::Fill moved_rows(const VariableInfo& variable, detail::ChunkSource stored,
                        std::vector<TableGrowth::Move> moves) {
  std::erase_if(moves, [](const TableGrowth::Move& move) { return move.count == 0; });
  std::vector<detail::RowInterval> rows(moves.size());
  std::ranges::transform(moves, rows.begin(), [](const auto& move) {
    return detail::RowInterval{move.to, move.count};
  });
  auto source = [stored = std::move(stored), moves = std::move(moves), row_bytes = variable.row_bytes()](
                    int64_t offset, std::span<std::byte> chunk) {
    const auto move = std::prev(std::ranges::upper_bound(moves, offset / row_bytes, {}, &TableGrowth::Move::to));
    stored(offset + (move->from - move->to) * row_bytes, chunk);
  };
  return {variable.id, std::move(source), std::move(rows)};
}

/// Throws if the archive cannot fill the variable.
detail::Fill fill_for(Archive& archive, const VariableInfo& variable, const LoadOptions& options,
                      const Loading& loading) {
  const StoredTensor tensor = tensor_of(variable, options);
  if (!archive.has_tensor(tensor.name)) refuse_missing(archive, variable, tensor.name);
  if (const std::optional<TableGrowth> growth = growth_of(archive, variable, tensor, options, loading.growth)) {
    VariableInfo before = variable;
    before.shape[0] = growth->old_rows;
    check_tensor(archive, before, tensor);
    return moved_rows(variable, converted(archive, tensor), growth->moves);
  }
  check_tensor(archive, variable, tensor);
  detail::Fill fill{variable.id, converted(archive, tensor)};
  if (loading.maps && !tensor.transposed && archive.type_of(tensor.name).dtype == "F32")
    fill.memory = archive.map(tensor.name, alignof(float));
  return fill;
}

}  // namespace

void load_variables(Runtime& runtime, Archive& archive, const LoadOptions& options, const Loading& loading) {
  if (archive.is_foreign() && !options.weights_only)
    archive.fail("a safetensors file, but not Lacuna's; to take its weights, load with {.weights_only = true}");
  detail::Store::Updater::Load load{.verify = [&] { archive.verify(); }};
  if (!options.weights_only) {
    load.step_count = archive.count_field(kStepKey);
    if (!detail::is_possible_count(*load.step_count))
      archive.fail(fmt::format("the file is corrupted: {} is {}, an impossible count", kStepKey, *load.step_count));
    load.seed = parse<uint64_t>(archive.field(kSeedKey));
    if (!load.seed) archive.refuse_unknown(kSeedKey);
  }
  detail::Store& all = detail::state_of(runtime).store;
  detail::Store::Updater store(all);
  const std::vector<VariableInfo> variables = all.variables();
  check_stored_as(archive, variables, options);
  for (const VariableInfo& variable : variables) {
    if (!options.weights_only || variable.role != detail::Role::OPTIMIZER_STATE)
      load.fills.push_back(fill_for(archive, variable, options, loading));
  }
  store.load(load);
  store.set_restored(options.weights_only ? std::set<std::string>() : archive.tensor_names());
}

void load_checkpoint(Runtime& runtime, const std::string& path, const LoadOptions& options) {
  Archive archive(path, Archive::Foreign::ACCEPTED);
  load_variables(runtime, archive, options);
}

}  // namespace lacuna::io

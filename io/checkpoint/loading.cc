// From a file to a Runtime's variables.
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "graph/runtime/state.h"
#include "graph/system/digest.h"
#include "io/checkpoint/chain.h"
#include "io/checkpoint/conversion.h"
#include "io/checkpoint/listed_rows.h"
#include "io/checkpoint/narrow_tensors.h"
#include "io/checkpoint/row_sources.h"
#include "io/checkpoint/stored_variables.h"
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
                 "; to go on with another optimizer, load with {.partial = &report} or {.weights_only = true}");
  }
  std::vector<std::string> weights;
  const StoredVariables stored(archive);
  std::ranges::copy_if(stored.names, std::back_inserter(weights),
                       [&](const std::string& tensor) { return !stored.is_state(tensor); });
  archive.fail(fmt::format(
      "there is no tensor {}; stored_as can say which holds {}, of: {}; or load the others with {{.partial = &report}}",
      quote(name), quote(variable.name), quote_list(weights)));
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
  const TensorType found = type_of_values(archive, tensor.name);
  TensorType needed{found.dtype, variable.shape};
  if (tensor.transposed) std::ranges::reverse(needed.shape);
  if (found == needed) return require_encodable(archive, tensor, variable, variable.rows(), std::identity());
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
  const bool is_own = of_schema.own_prefix && variable.name.starts_with(*of_schema.own_prefix);
  if (rows == of_schema.old_rows && variable.rows() == of_schema.new_rows && !tensor.transposed && !is_own)
    return of_schema;
  if ((options.grow_tables || is_own) && variable.is_table)
    return TableGrowth{rows, variable.rows(), {{.count = rows}}};
  return std::nullopt;
}

/// Keeps the first error of a reading, so that the ranks can go on exchanging rows and then all throw it together.
class DeferredError {
 public:
  template <class Function>
  Function guard(Function function) {
    return [this, function = std::move(function)](const auto&... arguments) {
      try {
        if (!error_) function(arguments...);
      } catch (const Error&) {
        error_ = std::current_exception();
      }
    };
  }
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::exception_ptr error_;
};

class Loader {
 public:
  Loader(Archive& archive, const LoadOptions& options, const Loading& loading, const detail::Ranks* owners)
      : archive_(archive), options_(options), loading_(loading), owners_(owners) {
    if (owners != nullptr) reader_ = {owners->rank(), owners->size()};
  }

  LoadReport load(detail::Store::Updater& store) {
    detail::Store::Updater::Load load;
    agree(owners_, "load", [&] { load = plan(store); });
    if (owners_ != nullptr) {
      owners_->require_same("load", detail::digest(archive_.checksum() + sharded_names_),
                            "loads another checkpoint than rank 0, or into other tables");
    }
    load.verify = [&] {
      agree(owners_, "verify", [&] {
        deferred_.rethrow();
        archive_.verify(reader_);
      });
    };
    const std::optional<int64_t> seen_at = options_.weights_only ? std::optional(store.step_count()) : std::nullopt;
    load.finish = [&](detail::Store::Writer& writer) {
      for (const ListedLoad& table : listed_) table.apply(writer, seen_at);
    };
    store.load(load);
    agree(owners_, "loaded", [&] { deferred_.rethrow(); });
    for (const std::string& name : loading_.is_last_reading ? archive_.tensor_names() : std::set<std::string>())
      archive_.drop_from_cache(name, archive_.size_of(name));
    return report_;
  }

 private:
  detail::Store::Updater::Load plan(detail::Store::Updater& store) {
    std::vector<VariableInfo> variables = store.place_all();
    if (archive_.is_foreign() && !options_.weights_only)
      archive_.fail("a safetensors file, but not Lacuna's; to take its weights, load with {.weights_only = true}");
    loading_.extent == Extent::DELTA ? require_next_delta(store, archive_) : require_full_save(archive_);
    detail::Store::Updater::Load load;
    if (!options_.weights_only) {
      load.step_count = archive_.count_field(kStepKey);
      if (!detail::is_possible_count(*load.step_count))
        archive_.fail(fmt::format("the file is corrupted: {} is {}, an impossible count", kStepKey, *load.step_count));
      load.seed = parse<uint64_t>(archive_.field(kSeedKey));
      if (!load.seed) archive_.refuse_unknown(kSeedKey);
    }
    check_stored_as(archive_, variables, options_);
    const auto is_state = [](const VariableInfo& variable) { return variable.role == detail::Role::OPTIMIZER_STATE; };
    if (options_.weights_only) std::erase_if(variables, is_state);
    if (loading_.extent == Extent::FULL) choose(variables);
    for (const VariableInfo& variable : variables) {
      if (!variable.is_keyed() && !(variable.is_table && loading_.extent == Extent::DELTA)) {
        load.fills.push_back(fill_for(variable));
      } else if (!is_state(variable)) {
        plan_listed(store, store.with_states(variable, variables));
      }
    }
    // This comes last, since a variable that the file lacks is more likely the cause.
    const bool names_each_tensor = !variables.empty() && options_.stored_as.size() >= variables.size();
    if (options_.partial == nullptr && !names_each_tensor) stored_.refuse_trained(report_.left_in_file);
    return load;
  }

  /// Leaves out the variables that a partial load does not take, and makes the report.
  void choose(std::vector<VariableInfo>& variables) {
    std::set<std::string> left = stored_.names, skipped;
    // Optimizer state comes after its variable, and is of no use without it.
    std::erase_if(variables, [&](const VariableInfo& variable) {
      const bool is_orphan = variable.role == detail::Role::OPTIMIZER_STATE &&
                             skipped.contains(std::string(owner_of_state(variable.name)));
      if (options_.partial != nullptr && (is_orphan || !fits(variable))) return skipped.insert(variable.name).second;
      left.erase(tensor_of(variable, options_).name);
      report_.taken.push_back(variable.name);
      return false;
    });
    std::ranges::sort(report_.taken);
    report_.not_loaded.assign(skipped.begin(), skipped.end());
    report_.left_in_file.assign(left.begin(), left.end());
    if (options_.partial != nullptr && variables.empty())
      archive_.fail("none of its tensors has the name and the shape of a variable of the graph");
  }

  bool fits(const VariableInfo& variable) const {
    const StoredTensor tensor = tensor_of(variable, options_);
    const std::string listed = listed_tensor_key(tensor.name);
    if (archive_.has_field(listed)) return archive_.field(listed) == listed_shape(variable);
    if (variable.is_keyed() || !archive_.has_tensor(tensor.name)) return false;
    std::vector<int64_t> shape =
        variable.is_counter ? archive_.type_of(tensor.name).shape : type_of_values(archive_, tensor.name).shape;
    if (tensor.transposed) std::ranges::reverse(shape);
    if (growth_of(archive_, variable, tensor, options_, loading_.growth)) shape[0] = variable.rows();
    return shape == variable.shape;
  }

  void plan_listed(detail::Store::Updater& store, const std::vector<VariableInfo>& group) {
    std::vector<std::string> tensors;
    std::vector<detail::NodeId> ids;
    for (const VariableInfo& variable : group) {
      const StoredTensor tensor = tensor_of(variable, options_);
      if (tensor.transposed) archive_.fail(fmt::format("keyed table {} cannot be transposed", quote(variable.name)));
      tensors.push_back(tensor.name);
      ids.push_back(variable.id);
      if (variable.shard.is_part()) sharded_names_ += variable.name;
    }
    listed_.emplace_back(archive_, group, std::move(tensors), loading_.growth);
    store.reserve(ids);
    listed_.back().require_room(store);
  }

  /// Throws if the archive cannot fill the variable.
  detail::Fill fill_for(const VariableInfo& variable) {
    const StoredTensor tensor = tensor_of(variable, options_);
    if (archive_.has_field(listed_tensor_key(tensor.name)))
      archive_.fail(fmt::format("tensor {} is a keyed table, and {} is not", quote(tensor.name), quote(variable.name)));
    if (!archive_.has_tensor(tensor.name)) refuse_missing(archive_, variable, tensor.name);
    const std::optional<TableGrowth> growth = growth_of(archive_, variable, tensor, options_, loading_.growth);
    VariableInfo stored = variable;
    if (growth) stored.shape[0] = growth->old_rows;
    check_tensor(archive_, stored, tensor);
    if (variable.shard.is_part()) {
      sharded_names_ += variable.name + describe(stored_type(variable));
      detail::SplitSource source = split_source(archive_, tensor, variable.row_bytes(), reader_);
      if (growth) source = with_moved_rows(std::move(source), growth->moves);
      source.read = deferred_.guard(std::move(source.read));
      return sent_to_owners(*owners_, variable, std::move(source));
    }
    detail::Fill fill{variable.id, converted(archive_, tensor)};
    if (loading_.is_last_reading && archive_.size_of(tensor.name) == static_cast<uint64_t>(stored.bytes())) {
      fill.source = [this, tensor, read = std::move(fill.source)](int64_t offset, std::span<std::byte> chunk) {
        read(offset, chunk);
        archive_.drop_from_cache(tensor.name, offset + chunk.size());
      };
    }
    if (owners_ != nullptr) fill.source = deferred_.guard(std::move(fill.source));
    if (growth) return moved_rows(variable, std::move(fill.source), growth->moves);
    if (loading_.maps && !tensor.transposed && !variable.is_counter &&
        archive_.type_of(tensor.name) == encoded_type(variable))
      fill.memory = archive_.map(tensor.name, detail::element_bytes(variable.precision));
    return fill;
  }

  Archive& archive_;
  const LoadOptions& options_;
  const Loading& loading_;
  const detail::Ranks* owners_;
  Readers reader_;
  DeferredError deferred_;
  std::string sharded_names_;
  std::vector<ListedLoad> listed_;
  const StoredVariables stored_{archive_};
  LoadReport report_;
};

}  // namespace

int64_t TableGrowth::moved(int64_t row) const {
  const auto move = std::ranges::upper_bound(moves, row, {}, [](const Move& one) { return one.from + one.count; });
  return move != moves.end() && row >= move->from ? move->to + row - move->from : -1;
}

detail::ChunkSource stored_values(Archive& archive, const VariableInfo& variable) {
  const StoredTensor tensor = tensor_of(variable, {});
  if (!archive.has_tensor(tensor.name)) refuse_missing(archive, variable, tensor.name);
  check_tensor(archive, variable, tensor);
  return converted(archive, tensor);
}

void load_variables(Runtime& runtime, Archive& archive, const LoadOptions& options, const Loading& loading) {
  detail::State& state = detail::state_of(runtime);
  const detail::Ranks* const owners = state.owners();
  detail::Store::Updater store(state.store);
  const bool is_delta = loading.extent == Extent::DELTA;
  const std::optional<detail::SavePoint> last = store.save_point();
  const LoadOptions used = is_delta ? LoadOptions{.weights_only = last && last->has_weights_only} : options;
  LoadReport report = Loader(archive, used, loading, owners).load(store);
  if (!is_delta)
    store.set_restored(used.weights_only || used.partial != nullptr ? std::set<std::string>()
                                                                    : StoredVariables(archive).names);

  detail::SavePoint point = save_point_of(archive);
  point.has_weights_only = used.weights_only;
  const bool is_as_saved = !archive.is_foreign() && used.stored_as.empty() && !used.grow_tables &&
                           used.partial == nullptr && loading.growth.old_rows == loading.growth.new_rows;
  store.set_save_point(is_as_saved ? std::optional(point) : std::nullopt);
  if (used.partial != nullptr) *used.partial = std::move(report);
}

void load_variables(Runtime& runtime, const ModelFiles& files, const LoadOptions& options, Loading loading) {
  Archive full_save(files.full_save());
  // A run that goes on from a checkpoint soon replaces it.
  loading.is_last_reading = full_save.has_field(kTakesDeltasKey) && !options.weights_only &&
                            detail::Store::Updater(detail::state_of(runtime).store).processes() == 1;
  load_variables(runtime, full_save, options, loading);
  detail::SavePoint last = save_point_of(full_save);
  for (Archive delta : files.deltas()) {
    // A grown table is not as it was saved, but the chain's own deltas grow in the same way.
    last.has_weights_only = options.weights_only;
    if (loading.growth.old_rows != loading.growth.new_rows)
      detail::Store::Updater(detail::state_of(runtime).store).set_save_point(last);
    load_variables(runtime, delta, {},
                   {.growth = loading.growth, .extent = Extent::DELTA, .is_last_reading = loading.is_last_reading});
    last = save_point_of(delta);
  }
}

void load_checkpoint(Runtime& runtime, const std::string& path, const LoadOptions& options) {
  std::optional<Archive> archive;
  std::optional<ModelFiles> chain;
  agree(detail::state_of(runtime).owners(), "open a checkpoint", [&] {
    if (!archive.emplace(path, Archive::Accepts::A_FOREIGN_FILE).has_field(kTakesDeltasKey)) return;
    if (!chain.emplace(path).deltas().empty() && (!options.stored_as.empty() || options.grow_tables || options.partial))
      throw Error(path + ": it has deltas, so it can be loaded only as it is; save a full checkpoint of it first");
  });
  chain ? load_variables(runtime, *chain, options) : load_variables(runtime, *archive, options);
}

void load_delta(Runtime& runtime, const std::string& path) {
  std::optional<Archive> archive;
  agree(detail::state_of(runtime).owners(), "open a delta", [&] { archive.emplace(path); });
  load_variables(runtime, *archive, {}, {.extent = Extent::DELTA});
}

}  // namespace lacuna::io

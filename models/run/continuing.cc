#include "models/run/continuing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/option_table.h>

#include <sys/xattr.h>

#include <algorithm>
#include <cmath>

#include "distributed/transport/digest.h"
#include "io/text/lists.h"

namespace lacuna::models {
namespace {

constexpr const char* kPlanAttribute = "user.lacuna.plan";
constexpr std::string_view kTrainingFields = "lacuna.training.";

/// The first key that only one of the two has, or for which `are_alike` is false.
template <class AreAlike>
std::optional<std::string> first_unlike(const io::Metadata& one, const io::Metadata& other, const AreAlike& are_alike) {
  for (const io::Metadata* const fields : {&one, &other}) {
    for (const auto& [key, value] : *fields) {
      if (!one.contains(key) || !other.contains(key) || !are_alike(one.at(key), other.at(key))) return key;
    }
  }
  return std::nullopt;
}

io::Metadata options_in(const std::string& plan) {
  io::Metadata options;
  io::for_each_item(plan, ',', false,
                    [&](std::string_view item) { options.emplace(item.substr(0, item.find('=')), item); });
  return options;
}

/// The fields that stay as they are while a run goes on, by their last names.
io::Metadata settings_in(const io::Metadata& fields) {
  constexpr std::array kProgress{"epochs",   "epochs_done", "batches_done", "best_epoch", "best_loss", "validation",
                                 "plateaus", "time",        "plan",         "rows",       "inputs"};
  io::Metadata settings{{"seed", fields.at(io::kSeedKey)}};
  for (const auto& [key, value] : fields) {
    if (key.starts_with(kTrainingFields)) settings[key.substr(kTrainingFields.size())] = value;
  }
  for (const char* const key : kProgress) settings.erase(key);
  return settings;
}

/// A default rate comes from sums, which another number of ranks rounds in another way.
bool are_alike_numbers(const std::string& a, const std::string& b) {
  const std::optional<double> x = io::parse<double>(a), y = io::parse<double>(b);
  return a == b || (x && y && a.find('.') != std::string::npos && std::abs(*x - *y) <= 1e-9 * std::abs(*x));
}

}  // namespace

std::string plan_of(const TrainOptions& options, uint64_t validation) {
  if (!options.continue_) return {};
  std::string plan = fmt::format("validation={:x}", validation);
  const auto spell = []<class Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, std::monostate>) {
      return std::string();
    } else {
      return fmt::format("{}", value);
    }
  };
  for (const Option& option : option_table()) {
    const bool decides = option.rules.on_resume != OptionRules::NOT_STORED || option.name == "time" ||
                         option.name == "resume" || option.name.starts_with("start_");
    if (decides && option.is_given(options))
      plan +=
          fmt::format(",{}={:08x}", option.name, detail::digest(std::visit(spell, option.field.get(options))) >> 32);
  }
  return plan;
}

// The attribute starts with a checksum, since a later run may change a folder or add a delta.
void attach_plan(const std::string& model, const std::string& plan) {
  const std::string text = io::ModelFiles(model).newest().checksum() + plan;
  ::setxattr(model.c_str(), kPlanAttribute, text.data(), text.size(), 0);
}

std::optional<std::string> saved_plan(const ModelArchive& file) {
  if (file.newest().has_field(kPlanKey)) return file.newest().field(kPlanKey);
  std::string text(1 << 12, ' ');
  text.resize(std::max<ssize_t>(0, ::getxattr(file.files.path().c_str(), kPlanAttribute, text.data(), text.size())));
  const std::string checksum = file.newest().checksum();
  return text.starts_with(checksum) ? std::optional(text.substr(checksum.size())) : std::nullopt;
}

std::optional<std::string> difference_in_plans(const std::string& one, const std::string& other) {
  const std::optional<std::string> option = first_unlike(options_in(one), options_in(other), std::equal_to());
  return option ? std::optional(fmt::format("another {{.{}}}", *option)) : std::nullopt;
}

std::optional<std::string> difference_in_training(const ModelArchive& file, const io::Schema& schema,
                                                  const Recipe& recipe, const Position& position) {
  const io::Archive& saved = file.newest();
  if (const std::optional<std::string> plan = saved_plan(file)) {
    if (std::optional<std::string> difference = difference_in_plans(position.plan, *plan)) return difference;
  }
  const std::optional<std::string> key = first_unlike(settings_in(describe_training(schema, recipe, position)),
                                                      settings_in(saved.fields()), are_alike_numbers);
  if (!key) return std::nullopt;
  return find_option(*key) != nullptr ? fmt::format("another {{.{}}}", *key) : "other settings";
}

std::optional<std::string> difference_in_run(const ModelArchive& file, const io::Schema& schema, const Catalog* catalog,
                                             const Recipe& recipe, const Position& position, uint64_t validation) {
  if (file.is_packed() || !has_recipe(file)) return "no state to go on from";
  Recipe saved_recipe;
  Position saved;
  read_recipe(file, saved_recipe, saved);
  if (saved_recipe.model.name() != recipe.model.name()) return "another {.model}";
  if (saved_recipe.model.dim != recipe.model.dim) return "another {.dim}";
  if (saved.rows != position.rows) return "other rows or columns";
  if (std::optional<std::string> difference = difference_in_training(file, schema, recipe, position)) return difference;
  io::SafetensorsContents own = describe_model(recipe.model, schema, catalog);
  io::seal(own);
  if (description_in(own.metadata) != description_in(file.archive.fields())) return "another model, or other columns";

  // A finished model keeps its best loss, but not the fingerprint of its validation rows.
  const bool has_ended = is_finished(file.newest());
  if (has_ended ? (validation != 0) != std::isfinite(saved.best_loss) : validation != saved.validation)
    return "other rows of {.validation}";
  const bool has_its_epochs =
      position.is_trial() || (validation != 0 ? saved.epochs <= position.epochs : saved.epochs == position.epochs);
  return has_its_epochs ? std::nullopt : std::optional("another {.epochs}");
}

void refuse_to_continue(const std::string& path, const std::string& difference) {
  throw OptionError(
      fmt::format("{} holds another run's model, with {}, so {{.continue_}} leaves it alone; choose another {{.out}}, "
                  "or go on from "
                  "that model with {{.resume}}",
                  path, difference));
}

}  // namespace lacuna::models

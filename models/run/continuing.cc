#include "models/run/continuing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/option_table.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "graph/system/digest.h"
#include "io/file_hash.h"
#include "io/text/lists.h"

namespace lacuna::models {
namespace {

constexpr const char* kPlanKey = "lacuna.training.plan";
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
  constexpr std::array kProgress{"epochs",     "epochs_done", "batches_done", "best_epoch",   "best_loss",
                                 "validation", "plateaus",    "time",         "plan",         "rows",
                                 "inputs",     "round",       "first_loss",   "first_epochs", "first_plateaus"};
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

std::string name_of_start(const TrainOptions& options) try {
  return io::ModelFiles(options.start_from).newest().checksum();
} catch (const Error&) {
  // A resumed run may do without the model.
  if (options.continue_) throw;
  return options.start_from;
}

io::Metadata options_of(const ModelArchive& file) {
  return options_in(file.newest().has_field(kPlanKey) ? file.newest().field(kPlanKey) : file.newest().remark());
}

/// `wish` is COLUMN=FILE, and either may hold an equals sign.
std::string name_of_table(const std::string& wish) {
  std::error_code unknown;
  for (size_t end = wish.find('='); end != std::string::npos; end = wish.find('=', end + 1)) {
    if (std::filesystem::is_regular_file(wish.substr(end + 1), unknown))
      return wish.substr(0, end) + io::hash_of_file(wish.substr(end + 1));
  }
  return wish;
}

}  // namespace

std::string plan_of(const TrainOptions& options, const ModelArchive* resumed, uint64_t validation,
                    const std::vector<bool>& is_latest) {
  if (options.out.empty()) return {};
  std::string plan = fmt::format("validation={:x}", validation);
  const auto add = [&](std::string_view name, const std::string& value) {
    plan += fmt::format(",{}={:08x}", name, detail::digest(value) >> 32);
  };
  const auto spell = []<class Value>(const Value& value) {
    if constexpr (std::is_same_v<Value, std::monostate>) {
      return std::string();
    } else {
      return fmt::format("{}", value);
    }
  };
  for (const Option& option : option_table()) {
    const bool decides = option.rules.on_resume != OptionRules::NOT_STORED && option.name != "time";
    if (decides && !option.name.starts_with("start_") && option.is_given(options))
      add(option.name, std::visit(spell, option.field.get(options)));
  }
  // The column of times may be no feature, so that the rows' fingerprint leaves it out.
  if (!options.time.empty()) add("time", options.time + std::string(is_latest.begin(), is_latest.end()));
  if (resumed != nullptr) add("resume", resumed->newest().checksum());
  if (resumed != nullptr && resumed->archive.is_at(options.out)) add("out", "in place");
  if (!options.start_from.empty()) add("start_from", name_of_start(options));
  std::string tables;
  for (const std::string& wish : options.start_tables) tables += name_of_table(wish);
  if (!tables.empty()) add("start_tables", tables);
  return plan;
}

// A checkpoint may be copied to the next machine in a way that loses remarks.
void add_plan(const std::string& plan, const TrainOptions& options, const Position& position,
              io::SafetensorsContents& contents) {
  contents.remark = plan;
  if (options.continue_ && (!position.is_finished() || !io::takes_remarks(options.out)))
    contents.metadata[kPlanKey] = plan;
}

std::optional<std::string> difference_in_plan(const ModelArchive& file, const std::string& plan) {
  const io::Metadata saved = options_of(file);
  if (!saved.contains("validation")) return "no record of its options";
  const std::optional<std::string> option = first_unlike(options_in(plan), saved, std::equal_to());
  return option ? std::optional(fmt::format("another {{.{}}}", *option)) : std::nullopt;
}

bool has_replaced_its_start(const ModelArchive& resumed, const std::string& plan) {
  io::Metadata own = options_in(plan), saved = options_of(resumed);
  own.erase("resume");
  saved.erase("resume");
  return own.contains("out") && own == saved && is_finished(resumed.newest());
}

std::optional<std::string> difference_in_training(const ModelArchive& file, const io::Schema& schema,
                                                  const Recipe& recipe, const Position& position) {
  const std::optional<std::string> key = first_unlike(settings_in(describe_training(schema, recipe, position)),
                                                      settings_in(file.newest().fields()), are_alike_numbers);
  if (!key) return std::nullopt;
  return find_option(*key) != nullptr ? fmt::format("another {{.{}}}", *key) : "other settings";
}

std::optional<std::string> difference_in_run(const ModelArchive& file, const io::Schema& schema, const Catalog* catalog,
                                             const Recipe& recipe, const Position& position, const std::string& plan) {
  if (file.is_packed() || !has_recipe(file)) return "no state to go on from";
  if (file.number<uint64_t>(kRowsKey) != position.rows) return "other rows or columns";
  if (std::optional<std::string> difference = difference_in_plan(file, plan)) return difference;
  if (std::optional<std::string> difference = difference_in_training(file, schema, recipe, position)) return difference;
  io::SafetensorsContents own = describe_model(recipe.model, schema, catalog);
  io::seal(own);
  if (description_in(own.metadata) != description_in(file.archive.fields())) return "another model, or other columns";
  return std::nullopt;
}

void refuse_to_continue(const std::string& path, const std::string& difference) {
  throw OptionError(
      fmt::format("{} holds another run's model, with {}, so {{.continue_}} leaves it alone; choose another {{.out}}, "
                  "or go on from "
                  "that model with {{.resume}}",
                  path, difference));
}

}  // namespace lacuna::models

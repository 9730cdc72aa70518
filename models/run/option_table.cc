#include <fmt/format.h>
#include <lacuna/distributed/code.h>
#include <lacuna/models/option_names.h>
#include <lacuna/models/option_table.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>
#include <type_traits>

#include "graph/system/threads.h"

namespace lacuna::models {
namespace {

/// An option's value as the table passes it.
template <class T>
auto widened(const T& value) {
  if constexpr (std::is_enum_v<T> || std::is_same_v<T, int>) {
    return static_cast<int64_t>(value);
  } else {
    return value;
  }
}

template <class T, class Owner>
Option::Field field(T Owner::*member, std::span<const std::string_view> choices = {}) {
  using Plain = typename decltype(std::optional(T{}))::value_type;
  using Wide = decltype(widened(Plain{}));
  const auto in = [member](auto& options) -> auto& {
    if constexpr (std::is_same_v<Owner, io::SchemaOptions>) {
      return options.schema.*member;
    } else if constexpr (std::is_same_v<Owner, distributed::WorldOptions>) {
      return options.world.*member;
    } else {
      return options.*member;
    }
  };
  const auto get = [in](const TrainOptions& options) {
    const std::optional<Plain>& value = in(options);
    return value ? Option::Value(widened(*value)) : Option::Value();
  };
  const auto set = [in](TrainOptions& options, const Option::Value& value) {
    in(options) = value == Option::Value() ? T{} : T(static_cast<Plain>(std::get<Wide>(value)));
  };
  return {Wide{}, choices, get, set};
}

Option::Field opposite_of(const Option::Field& flag) {
  return {false,
          {},
          [flag](const TrainOptions& options) { return !std::get<bool>(flag.get(options)); },
          [flag](TrainOptions& options, const Option::Value& value) { flag.set(options, !std::get<bool>(value)); }};
}

std::vector<Option> make_option_table() {
  using T = TrainOptions;
  using S = io::SchemaOptions;
  using enum OptionRules::Files;
  using enum OptionRules::OnResume;
  using Range = OptionRules::Range;
  constexpr Range kCount{1, std::numeric_limits<double>::infinity()}, kRate{1e-30, 1e38}, kSeconds{1e-9, 1e9};
  constexpr Range kBelow2To31{1, std::numeric_limits<int32_t>::max()};
  const OptionRules stored{.on_resume = STORED}, settled{.on_resume = SETTLED};
  const OptionRules stored_count{.range = kCount, .on_resume = STORED};

  std::vector<Option> table;
  const auto add = [&](std::string_view group, std::initializer_list<Option> options) {
    for (const Option& option : options) table.emplace_back(option).group = group;
  };
  // clang-format off
  add("Options", {
    {"data", field(&T::data), "FILE",
     "Delimited text, LIBSVM, libffm or Parquet; plain, compressed or a folder of parts", "", {.files = ROWS}},
    {"label", field(&S::label), "COLUMN", "The column to predict; LIBSVM and libffm need none", "", stored},
    {"test", field(&T::test), "FILE", "Rows to measure the model on; they never steer training", "", {.files = ROWS}},
    {"out", field(&T::out), "MODEL", "Save the model, as safetensors", "", {.files = MODEL}},
    {"report", field(&T::report), "FILE", "Write the outcome as JSON", "", {.files = REPORT}},
    {"graph", field(&T::graph), "FILE",
     "Draw the training step as .svg, .png, .dot or .txt; with --trace, it shows times", "", {.files = PICTURE}},
    {"curves", field(&T::curves), "FILE", "Plot the learning curves as .svg", "", {.files = PICTURE}},
    {"log_dir", field(&T::log_dir), "FOLDER", "Write the losses and scores for TensorBoard", "", {.files = FOLDER}},
    {"trace", field(&T::trace), "FILE", "Profile the first steps: print their costs, and write a Chrome trace", "",
     {.files = TRACE}},
    {"trace_steps", field(&T::trace_steps), "", "How many steps", "100 by default",
     {.range = kCount, .needs = "trace"}},
  });
  add(kModelGroup, {
    {"model", field(&T::model, kModelNames), "", "", "auto by default: a trial chooses linear or deep; fm for ranking",
     {.on_resume = STORED, .is_for_ready_made = true}},
    {"dim", field(&T::dim), "", "The width of the factors, of deep's vectors, or of sasrec's layers",
     fmt::format("{} by default, {} for deep and {} for ranking", kDefaultDim, kDefaultDeepDim, kDefaultRankingDim),
     {.range = Range{1, kMaxDim}, .on_resume = STORED, .is_for_ready_made = true}},
    {"loss", field(&T::loss, kLossNames), "", "What a regression lowers",
     "squared by default, unless the labels have a long tail", stored},
    {"table_precision", field(&T::table_precision, std::span(Table::kPrecisionNames).first(2)), "",
     "How the tables are stored", "float32 by default", stored},
    {"optimizer", field(&T::optimizer, kOptimizerNames), "", "",
     "adagrad by default, and adam for deep, sasrec or a model of your own", stored},
    {"table_optimizer", field(&T::table_optimizer, kOptimizerNames), "", "For the tables, in place of --optimizer", "",
     stored},
    {"l2", field(&T::l2), "", "A penalty on the squares of each example's factors or, for linear, weights", "",
     {.range = Range{0, 1e6}, .on_resume = STORED}},
    {"aggregation_method", field(&T::aggregation_method, kAggregationNames), "", "How gradient terms are summed", "",
     stored},
  });
  add("Columns and features", {
    {"task", field(&S::task, kTaskNames), "", "", "binary by default", settled},
    {"positive", field(&S::positive), "TEXT", "The label of class 1", "by default 1, true or yes, or else the rarer",
     settled},
    {"classes", field(&S::classes), "", "The label's classes, if some may come late; others are refused", "", settled},
    {"weight", field(&S::weight), "COLUMN", "How much each row counts", "", settled},
    {"format", field(&S::format, kFormatNames), "", "", "Guessed by default", settled},
    {"no_header", opposite_of(field(&S::header)), "", "The first line is a row; columns are named 1, 2, 3...", "",
     settled},
    {"delimiter", field(&S::delimiter), "TEXT", "What stands between the cells, with \\t for a tab",
     "guessed by default", settled},
    {"pad_rows", field(&S::pad_rows), "", "Take the cells that a short row lacks at its end as empty", "", settled},
    {"columns", field(&S::columns), "", "Learn from these columns only", "", settled},
    {"ignore", field(&S::ignore), "", "Leave these columns out", "", settled},
    {"numeric", field(&S::numeric), "", "Read these columns as amounts", "", settled},
    {"categorical", field(&S::categorical), "", "Read these columns as categories", "", settled},
    {"multi", field(&S::multi), "", "Read these columns as lists of categories", "", settled},
    {"text", field(&S::text), "", "Read these columns as sentences", "", settled},
    {"multi_separator", field(&S::multi_separator), "C", "What stands between a list's categories", "| by default",
     settled},
    {"cross", field(&S::cross), "", "Add a feature for every pair of columns", "", settled},
    {"min_count", field(&S::min_count), "", "Leave out values that occur less often", "",
     {.range = kCount, .on_resume = SETTLED}},
    {"hash_rows", field(&S::hash_rows), "", "Hash all values into this many rows, and keep no vocabulary", "",
     {.range = kBelow2To31, .on_resume = SETTLED}},
  });
  add("Ranking", {
    {"user", field(&T::user), "COLUMN", "The column of users", "", settled},
    {"item", field(&T::item), "COLUMN", "The column of items", "", settled},
    {"user_features", field(&T::user_features), "FILE", "A row for each user, with the --user column", "",
     {.files = ROWS}},
    {"item_features", field(&T::item_features), "FILE",
     "A row for each item, with the --item column; its new items are ranked too", "",
     {.files = ROWS}},
  });
  add("Training", {
    {"learning_rate", field(&T::learning_rate), "", "",
     "By default, chosen for the optimizer and the number of features", {.range = kRate, .on_resume = STORED}},
    {"table_learning_rate", field(&T::table_learning_rate), "", "For the tables, in place of --learning-rate", "",
     {.range = kRate, .on_resume = STORED}},
    {"batch_size", field(&T::batch_size), "", "", "256 by default; less for a small file, and up to 4096 for a large one", stored_count},
    {"seed", field(&T::seed), "", "The same seed gives the same model", "0 by default", stored},
    {"threads", field(&T::threads), "", "", "One for each core by default", {.range = Range{0, detail::kMostThreads}}},
    {"start_from", field(&T::start_from), "MODEL", "Start from the variables that this model has too", "",
     {.files = INPUT}},
    {"start_tables", field(&T::start_tables), "COLUMN=FILE",
     "Start a column's table from the vectors in a file: safetensors, .npy or word2vec", "",
     {.files = COLUMN_INPUTS}},
  });
  add("When to stop", {
    {"epochs", field(&T::epochs), "", "", "By default, chosen on a held-out part of DATA", stored_count},
    {"validation", field(&T::validation), "FILE", "Rows that decide when to stop; the best weights are kept", "",
     {.files = ROWS}},
    {"time", field(&T::time), "COLUMN", "Hold out the latest rows by this column; for sasrec, it orders each user's items"},
    {"patience", field(&T::patience), "", "Stop after so many epochs without a better held-out loss",
     "3 by default, 5 for ranking and 10 for sasrec", {.range = Range{1, 1e9}, .on_resume = STORED}},
    {"plateau_factor", field(&T::plateau_factor), "", "Multiply the learning rates by this after each such epoch",
     "",
     {.range = Range{0, 1, true}, .on_resume = STORED}},
  });
  add("Saving and going on", {
    {"checkpoint_every", field(&T::checkpoint_every), "", "Save to --out after every so many steps", "",
     {.range = kCount, .needs = "out"}},
    {"checkpoint_seconds", field(&T::checkpoint_seconds), "", "Save to --out after every so many seconds", "",
     {.range = kSeconds, .needs = "out"}},
    {"deltas", field(&T::deltas), "", "Prefer deltas, MODEL.delta-1, -2..., to whole saves, even for the last save", "",
     {.needs = "out"}},
    {"continue_", field(&T::continue_), "",
     "Start this run, or go on with it at --out; it saves every 30 seconds unless you say otherwise", "",
     {.needs = "out"}},
    {"cache", field(&T::cache), "FOLDER", "Keep the parsed rows here, so that later runs start at once", "",
     {.files = FOLDER}},
    {"resume", field(&T::resume), "MODEL", "Go on from this model, with the same rows or new ones", "",
     {.files = INPUT}},
  });
  add("Streams and keyed tables", {
    {"stream", field(&T::stream), "", "Learn from each row once, as it arrives; DATA may be a pipe without end", "",
     stored},
    {"max_bad_share", field(&T::max_bad_share), "",
     "Stop a stream if more than this share of recent rows are bad; 0 stops at the first",
     fmt::format("{} by default", kDefaultMaxBadShare), {.range = Range{0, 1}}},
    {"keyed", field(&T::keyed), "", "Key the tables by the values, and keep no vocabulary; --stream implies it", "",
     stored},
    {"admit_after", field(&T::admit_after), "", "Give a value its row once so many steps have held it", "1 by default",
     {.range = kBelow2To31, .on_resume = STORED}},
    {"forget_after", field(&T::forget_after), "", "Forget a value that so many steps in a row have not held", "",
     {.range = kBelow2To31, .on_resume = STORED}},
    {"max_rows", field(&T::max_rows), "", "Past so many values, forget those seen least recently",
     fmt::format("{} by default", kDefaultMaxRows), stored_count},
  });
  add(kMpirunGroup, {
    {"shard_tables", field(&T::shard_tables), "",
     "Divide the rows of large tables among the ranks; --out is then a folder"},
    {"allreduce", field(&T::allreduce, kAllreduceNames), "", "How sparse gradients are summed across ranks"},
    {"stragglers", field(&T::stragglers), "", "Sum by a gradient code, and do without this many ranks of each group",
     "", {.range = Range{0, distributed::kMostWorkers}}},
    {"reduction", field(&T::reduction), "", "Sum by a gradient code, with replies this many times shorter", "",
     {.range = Range{1, distributed::kMostWorkers}}},
    {"no_coordinator", field(&T::no_coordinator), "",
     "With either of those: groups act as ranks, so that rank 0 too may be late or lost"},
    {"timeout", field(&distributed::WorldOptions::timeout_seconds), "", "Seconds to wait for a silent rank",
     "300 by default", {.range = kSeconds}},
  });
  // clang-format on
  return table;
}

}  // namespace

std::span<const Option> option_table() {
  static const std::vector<Option> table = make_option_table();
  return table;
}

const Option* find_option(std::string_view name) {
  const auto found = std::ranges::find(option_table(), name, &Option::name);
  return found == option_table().end() ? nullptr : &*found;
}

bool Option::is_given(const TrainOptions& options) const { return field.get(options) != field.get({}); }

bool Option::has_what_it_needs(const TrainOptions& options) const {
  return rules.needs.empty() || find_option(rules.needs)->is_given(options);
}

void Option::check(const Value& value) const {
  if (!rules.range || value == Value()) return;
  const auto [low, high, excludes_ends] = *rules.range;
  const int64_t* const whole = std::get_if<int64_t>(&value);
  const double number = whole != nullptr ? static_cast<double>(*whole) : std::get<double>(value);
  if (excludes_ends ? number > low && number < high : number >= low && number <= high) return;
  const std::string wanted = excludes_ends      ? fmt::format("above {} and below {}", low, high)
                             : std::isinf(high) ? fmt::format("at least {}", low)
                                                : fmt::format("from {} to {}", low, high);
  throw OptionError(fmt::format("{{.{}}} must be {}, not {}", name, wanted,
                                whole != nullptr ? fmt::to_string(*whole) : fmt::to_string(number)));
}

std::string with_option_names(std::string_view message,
                              const std::function<std::string(std::string_view name, std::string_view value)>& rename) {
  // Messages also name these, which are the opposite of no_header and the options of other commands.
  constexpr std::array kOthers{"header", "collapse", "column", "exclude", "group", "history", "stage", "table", "top"};
  std::string text(message);
  for (size_t begin = text.find("{."); begin != std::string::npos; begin = text.find("{.", begin + 1)) {
    const size_t end = text.find('}', begin);
    if (end == std::string::npos) break;
    const std::string option = text.substr(begin + 2, end - begin - 2);
    const std::string name = option.substr(0, option.find(" = "));
    if (find_option(name) == nullptr && std::ranges::count(kOthers, name) == 0) continue;
    std::string value = name == option ? "" : option.substr(option.find_last_of(": ") + 1);
    std::ranges::transform(value, value.begin(), [](unsigned char letter) { return std::tolower(letter); });
    text.replace(begin, end + 1 - begin, rename(name, value));
  }
  return text;
}

}  // namespace lacuna::models

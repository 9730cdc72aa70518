#include "keywords.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lacuna/models/option_names.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

namespace lacuna::python {
namespace {

namespace py = pybind11;

template <class T>
struct Unwrapped {
  using Type = T;
};
template <class T>
struct Unwrapped<std::optional<T>> : Unwrapped<T> {};

template <class T>
constexpr std::string_view kWanted = std::is_same_v<T, bool>       ? "True or False"
                                     : std::is_same_v<T, char>     ? "one character"
                                     : std::is_unsigned_v<T>       ? "a whole number that is not negative"
                                     : std::is_integral_v<T>       ? "a whole number"
                                     : std::is_floating_point_v<T> ? "a number"
                                                                   : "a string";

/// The keywords that have not been taken yet.
class Keywords {
 public:
  explicit Keywords(const py::dict& all) : left_(all.attr("copy")()) {}

  template <class Target>
  void take(const char* name, Target& target) {
    using T = typename Unwrapped<Target>::Type;
    const py::object value = left_.attr("pop")(name, py::none());
    if (value.is_none()) return;
    py::detail::make_caster<T> caster;
    // With conversions, any value would pass for a bool.
    if (!caster.load(value, !std::is_same_v<T, bool>))
      throw py::type_error(fmt::format("{}= must be {}, not {}", name, kWanted<T>, std::string(py::repr(value))));
    target = py::detail::cast_op<T>(caster);
  }

  /// `names` is in the order of the enumeration. A value with no name is not offered.
  template <class Target>
  void take(const char* name, Target& target, std::span<const std::string_view> names) {
    std::optional<std::string> text;
    take(name, text);
    if (!text) return;
    const auto found = std::ranges::find(names, *text);
    if (found == names.end() || found->empty()) {
      std::vector<std::string_view> offered(names.begin(), names.end());
      std::erase(offered, "");
      throw models::OptionError(fmt::format("{}=\"{}\" is not one of {}", name, *text, fmt::join(offered, ", ")));
    }
    target = static_cast<typename Unwrapped<Target>::Type>(found - names.begin());
  }

  void require_none_left() const {
    if (left_.empty()) return;
    throw py::type_error(
        fmt::format("train() got an unexpected keyword argument {}", std::string(py::repr(left_.begin()->first))));
  }

 private:
  py::dict left_;
};

void take_schema(Keywords& keywords, io::SchemaOptions& schema) {
  keywords.take("task", schema.task, models::kTaskNames);
  keywords.take("format", schema.format, models::kFormatNames);
  keywords.take("label", schema.label);
  keywords.take("positive", schema.positive);
  keywords.take("classes", schema.classes);
  keywords.take("weight", schema.weight);
  bool no_header = false;
  keywords.take("no_header", no_header);
  schema.header = !no_header;
  keywords.take("delimiter", schema.delimiter);
  keywords.take("pad_rows", schema.pad_rows);
  keywords.take("columns", schema.columns);
  keywords.take("ignore", schema.ignore);
  keywords.take("numeric", schema.numeric);
  keywords.take("categorical", schema.categorical);
  keywords.take("multi", schema.multi);
  keywords.take("multi_separator", schema.multi_separator);
  keywords.take("cross", schema.cross);
  keywords.take("min_count", schema.min_count);
  keywords.take("hash_rows", schema.hash_rows);
}

}  // namespace

models::TrainOptions train_options(const py::dict& all) {
  Keywords keywords(all);
  models::TrainOptions options;
  take_schema(keywords, options.schema);
  keywords.take("data", options.data);
  keywords.take("test", options.test);
  keywords.take("user", options.user);
  keywords.take("item", options.item);
  keywords.take("user_features", options.user_features);
  keywords.take("item_features", options.item_features);

  keywords.take("model", options.model, models::kModelNames);
  keywords.take("dim", options.dim);
  keywords.take("table_precision", options.table_precision, Table::kPrecisionNames);
  keywords.take("optimizer", options.optimizer, models::kOptimizerNames);
  keywords.take("aggregation_method", options.aggregation_method, models::kAggregationNames);
  keywords.take("learning_rate", options.learning_rate);
  keywords.take("l2", options.l2);
  keywords.take("epochs", options.epochs);
  keywords.take("batch_size", options.batch_size);
  keywords.take("seed", options.seed);
  keywords.take("threads", options.threads);

  keywords.take("out", options.out);
  keywords.take("checkpoint_every", options.checkpoint_every);
  keywords.take("resume", options.resume);
  keywords.take("report", options.report);
  keywords.take("graph", options.graph);
  keywords.take("curves", options.curves);
  keywords.take("trace", options.trace);
  keywords.take("trace_steps", options.trace_steps);

  keywords.take("stream", options.stream);
  keywords.take("admit_after", options.admit_after);
  keywords.take("forget_after", options.forget_after);
  keywords.take("max_rows", options.max_rows);
  keywords.take("max_bad_share", options.max_bad_share);
  keywords.take("checkpoint_seconds", options.checkpoint_seconds);
  keywords.take("deltas", options.deltas);

  keywords.take("shard_tables", options.shard_tables);
  keywords.take("allreduce", options.allreduce, models::kAllreduceNames);
  keywords.take("stragglers", options.stragglers);
  keywords.take("reduction", options.reduction);
  keywords.take("no_coordinator", options.no_coordinator);
  keywords.take("timeout", options.world.timeout_seconds);
  keywords.require_none_left();
  return options;
}

std::string with_keywords(std::string_view message) {
  return models::with_option_names(message, [](std::string_view name, std::string_view value) {
    if (name == "header") return std::string("no_header=True");
    return value.empty() ? fmt::format("{}=", name) : fmt::format("{}=\"{}\"", name, value);
  });
}

}  // namespace lacuna::python

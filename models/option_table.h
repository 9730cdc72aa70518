// The options of `train` as data. The command's flags, Python's keywords and the library's checks all read this table.
#pragma once

#include <lacuna/models/training.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lacuna::models {

struct OptionRules {
  /// What the option's paths lead to, if it has any. A run reads ROWS, an INPUT and the files of COLUMN_INPUTS, which
  /// are written COLUMN=FILE. It writes the others.
  enum Files { NO_FILES, ROWS, INPUT, COLUMN_INPUTS, MODEL, REPORT, PICTURE, TRACE, FOLDER };

  /// A resumed run takes a STORED option from the model, unless it is given. It ignores a SETTLED one that is given.
  enum OnResume { NOT_STORED, STORED, SETTLED };

  struct Range {
    double low;
    /// It may be infinite.
    double high;
    bool excludes_ends = false;
  };

  std::optional<Range> range{};
  Files files = NO_FILES;
  /// The name of an option that must be given with this one.
  std::string_view needs{};
  OnResume on_resume = NOT_STORED;
  /// True if a model of your own has no use for the option.
  bool is_for_ready_made = false;
};

struct Option {
  /// std::monostate means that the option is not set. An enumeration's value is its position in `Field::choices`.
  using Value =
      std::variant<std::monostate, bool, char, int64_t, uint64_t, double, std::string, std::vector<std::string>>;

  /// The member of TrainOptions that holds the option.
  struct Field {
    /// A value of the option's type.
    Value type;
    /// For an enumeration, the names of its values. A value with no name is not offered.
    std::span<const std::string_view> choices;
    std::function<Value(const TrainOptions&)> get;
    /// Does not check the value. See `Option::check`.
    std::function<void(TrainOptions&, const Value&)> set;
  };

  /// Whether the option differs from its value in `TrainOptions{}`.
  bool is_given(const TrainOptions& options) const;
  /// Whether the option that this one needs, if there is one, is given.
  bool has_what_it_needs(const TrainOptions& options) const;
  /// Throws an OptionError if the value is out of range.
  void check(const Value& value) const;

  /// As Python spells it. The flag has hyphens in place of the underscores.
  std::string_view name;
  Field field;
  /// Stands for the value in the help, such as "FILE". It is empty if the type says enough.
  std::string_view placeholder;
  std::string_view help;
  /// The part of the help that tells the default.
  std::string usual{};
  OptionRules rules{};
  /// The heading in the help.
  std::string_view group{};
};

inline constexpr std::string_view kModelGroup = "Model";
inline constexpr std::string_view kMpirunGroup = "Under mpirun";

/// In the order of the help.
std::span<const Option> option_table();
/// Null if the table has no such option.
const Option* find_option(std::string_view name);

}  // namespace lacuna::models

#include <lacuna/models/option_names.h>

#include <algorithm>
#include <cctype>

namespace lacuna::models {
namespace {

/// The options that the command has flags for. Any other is left as the library wrote it.
constexpr std::string_view kRenamedOptions =
    " admit_after allreduce batch_size categorical checkpoint_every checkpoint_seconds classes collapse columns cross "
    "curves"
    " data delimiter deltas dim epochs exclude forget_after format graph group hash_rows header ignore item"
    " item_features l2 label learning_rate max_bad_share max_rows min_count model multi multi_separator"
    " no_coordinator numeric optimizer out pad_rows positive reduction report resume seed shard_tables stage"
    " stragglers stream table table_precision task test threads top trace trace_steps user user_features weight ";

}  // namespace

std::string with_option_names(std::string_view message,
                              const std::function<std::string(std::string_view name, std::string_view value)>& rename) {
  std::string text(message);
  for (size_t begin = text.find("{."); begin != std::string::npos; begin = text.find("{.", begin + 1)) {
    const size_t end = text.find('}', begin);
    if (end == std::string::npos) break;
    const std::string option = text.substr(begin + 2, end - begin - 2);
    const std::string name = option.substr(0, option.find(" = "));
    if (kRenamedOptions.find(' ' + name + ' ') == std::string_view::npos) continue;
    std::string value = name == option ? "" : option.substr(option.find_last_of(": ") + 1);
    std::ranges::transform(value, value.begin(), [](unsigned char letter) { return std::tolower(letter); });
    text.replace(begin, end + 1 - begin, rename(name, value));
  }
  return text;
}

}  // namespace lacuna::models

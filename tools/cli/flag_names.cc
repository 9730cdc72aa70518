#include "flag_names.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace lacuna::cli {
namespace {

/// The options whose flag has the same name. Any other is left as the library wrote it.
constexpr auto kOptionsWithFlags = std::to_array<std::string_view>({"admit_after",
                                                                    "allreduce",
                                                                    "batch_size",
                                                                    "categorical",
                                                                    "checkpoint_every",
                                                                    "checkpoint_seconds",
                                                                    "collapse",
                                                                    "columns",
                                                                    "cross",
                                                                    "curves",
                                                                    "delimiter",
                                                                    "deltas",
                                                                    "dim",
                                                                    "epochs",
                                                                    "exclude",
                                                                    "forget_after",
                                                                    "format",
                                                                    "graph",
                                                                    "group",
                                                                    "hash_rows",
                                                                    "ignore",
                                                                    "item",
                                                                    "item_features",
                                                                    "l2",
                                                                    "label",
                                                                    "learning_rate",
                                                                    "max_rows",
                                                                    "min_count",
                                                                    "model",
                                                                    "multi",
                                                                    "multi_separator",
                                                                    "no_coordinator",
                                                                    "numeric",
                                                                    "optimizer",
                                                                    "out",
                                                                    "pad_rows",
                                                                    "positive",
                                                                    "reduction",
                                                                    "report",
                                                                    "resume",
                                                                    "seed",
                                                                    "shard_tables",
                                                                    "stage",
                                                                    "stragglers",
                                                                    "stream",
                                                                    "task",
                                                                    "test",
                                                                    "top",
                                                                    "trace",
                                                                    "trace_steps",
                                                                    "user",
                                                                    "user_features",
                                                                    "weight",
                                                                    "table_precision"});

/// `option` is what stands between "{." and "}". Returns an empty text if it has no flag.
std::string flag_for(std::string_view option) {
  if (option == "data") return "DATA";
  if (option == "header = false") return "--no-header";
  const std::string_view name = option.substr(0, option.find(" = "));
  if (std::ranges::count(kOptionsWithFlags, name) == 0) return {};
  std::string flag = "--" + std::string(name);
  std::ranges::replace(flag, '_', '-');
  if (name.size() == option.size()) return flag;
  flag += ' ';
  for (const unsigned char letter : option.substr(option.find_last_of(": ") + 1))
    flag += static_cast<char>(std::tolower(letter));
  return flag;
}

}  // namespace

std::string with_flag_names(std::string_view message) {
  std::string text(message);
  for (size_t begin = text.find("{."); begin != std::string::npos; begin = text.find("{.", begin + 1)) {
    const size_t end = text.find('}', begin);
    if (end == std::string::npos) break;
    const std::string flag = flag_for(std::string_view(text).substr(begin + 2, end - begin - 2));
    if (!flag.empty()) text.replace(begin, end + 1 - begin, flag);
  }
  return text;
}

}  // namespace lacuna::cli

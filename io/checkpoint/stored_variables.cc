#include "io/checkpoint/stored_variables.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include "io/checkpoint/variables.h"
#include "io/text/text.h"

namespace lacuna::io {

std::string_view owner_of_state(std::string_view name) {
  const std::string_view rule = name.substr(0, name.rfind('/'));
  return rule.find('/') == std::string_view::npos ? std::string_view() : rule.substr(0, rule.rfind('/'));
}

StoredVariables::StoredVariables(const Archive& of) : archive(of), names(of.tensor_names()) {
  std::erase_if(names, [](const std::string& name) { return name.starts_with(reserved_tensor_name("")); });
  const std::string_view prefix = kListedKeyPrefix;
  for (const auto& field : archive.fields()) {
    if (field.first.starts_with(prefix)) names.insert(field.first.substr(prefix.size()));
  }
}

void StoredVariables::refuse_trained(std::span<const std::string> unused) const {
  std::vector<std::string> trained;
  std::ranges::copy_if(unused, std::back_inserter(trained), [&](const std::string& name) {
    if (!archive.is_foreign()) return !is_state(name) && !archive.has_field(kFrozenKeyPrefix + name);
    // PyTorch also saves whole numbers, such as a count of batches.
    return is_one_of(archive.type_of(name).dtype, {"F32", "F64", "F16", "BF16"});
  });
  if (trained.empty()) return;
  archive.fail(fmt::format("it has {} that the graph lacks: {}; to load only the others, use {{.partial = &report}}",
                           counted(std::ssize(trained), "trained variable"), quote_list(trained)));
}

std::string LoadReport::describe() const {
  std::string text;
  for (const auto& [what, list] :
       {std::pair{"taken", &taken}, {"not loaded", &not_loaded}, {"left in the file", &left_in_file}}) {
    if (!list->empty()) text += fmt::format("{}: {}\n", what, quote_list(*list));
  }
  return text;
}

}  // namespace lacuna::io
